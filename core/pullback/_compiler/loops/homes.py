"""Destination passing: each value is computed where it will be wanted, so nothing copies it.

A value's *home* is that window: an output, a part of a concatenation, or what an update overwrites.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from pullback._compiler.algebra.expr import VIEWS, Expr, overwritten, whole
from pullback._compiler.loops.windows import Block, Window

MAX_BLAS = 2**31 - 1


class Homes(dict[Expr, Window]):
    """The window in which to make an expression, for those that an output or an update asks for."""

    def __init__(self, exprs: Sequence[Expr]) -> None:
        self.of_results: dict[Expr, list[Window]] = {}
        """Where each loop or branch writes."""
        self._exprs = exprs
        self._results = {(x.args[0], x.data): x for x in exprs if x.kind == "result"}
        self._uses = Counter(arg for expr in exprs for arg in expr.args)
        self.detached: set[Expr] = set()
        """Small slices that outlive a write to their array. Copying them saves copying that."""
        self._find_last_uses()
        written_at = {self._owner[x.args[i]]: x.serial for x in exprs[::-1] for i in overwritten(x)}
        deadlines = {
            x: written_at[array]
            for x in exprs
            if x.kind == "slice" and x.serial < written_at.get(array := self._owner[x], 0)
            and 4 * math.prod(x.shape) <= math.prod(array.shape)
        }  # fmt: skip
        if deadlines:
            self.detached = set(deadlines)
            self._find_last_uses()
            self.detached = {x for x in deadlines if self._last_use.get(x, math.inf) > deadlines[x]}
            self._find_last_uses()

    def _find_last_uses(self) -> None:
        self._owner: dict[Expr, Expr] = {}  # whose memory a view shows
        self._last_use: dict[Expr, float] = {}
        for expr in self._exprs:
            is_view = expr.kind in VIEWS and expr not in self.detached
            self._owner[expr] = self._owner[expr.args[0]] if is_view else expr
            for arg in expr.args:
                self._last_use[self._owner[arg]] = expr.serial
            if bases := overwritten(expr):  # the others are read as it is written
                for arg in (x for i, x in enumerate(expr.args) if i not in bases):
                    self._last_use[self._owner[arg]] = expr.serial + 0.5

    def last_use(self, expr: Expr) -> float:
        """The serial of the last expression that reads this one's memory."""
        return self._last_use[self._owner[expr]]

    def choose(self, outputs: Sequence[tuple[Expr, Block]]) -> None:
        for expr, block in outputs:
            self._last_use[self._owner[expr]] = math.inf
            self.setdefault(expr, block.window())
        reused: dict[Expr, float] = {}  # when an update will reuse each home

        def offer(expr: Expr, window: Window | None, until: float) -> None:
            if window and expr not in self and self.last_use(expr) <= until:
                self[expr], reused[expr] = window, until

        for expr in reversed(self._exprs):
            bases = overwritten(expr)
            if expr.kind == "flow":
                self.of_results[expr] = self._homes_of_results(expr)
                for n, i in expr.data.starts.items():
                    offer(expr.args[i], self.of_results[expr][n], expr.serial)
                continue
            if expr.kind == "matmul" and expr in self and not suits_blas(self[expr]):
                del self[expr]
            if expr not in self and (
                expr.kind == "concatenate" or bases or self._turns_a_product(expr)
            ):
                self[expr] = Block(expr.shape, expr.dtype).window()
            if expr not in self:
                continue
            home, until = self[expr], reused.get(expr, math.inf)
            if expr.kind == "reshape":
                offer(expr.args[0], home.reshape(expr.args[0].shape), until)
            elif expr.kind == "transpose":
                inverse = sorted(range(len(expr.data)), key=expr.data.__getitem__)
                offer(expr.args[0], home.transpose(inverse), until)
            elif bases:
                offer(expr.args[bases[0]], home, expr.serial)
            elif expr.kind == "concatenate":
                for arg, part in zip(expr.args, parts_of(expr, home), strict=True):
                    offer(arg, part, until)

    def _homes_of_results(self, flow: Expr) -> list[Window]:
        """A body writes in C order, so it can use only those homes that are."""
        windows = []
        for n, (shape, dtype) in enumerate(flow.data.results):
            fresh, result = Block(shape, dtype).window(), self._results.get((flow, n))
            home = self.get(result, fresh) if result else fresh
            windows.append(home if home.strides == fresh.strides else fresh)
        return windows

    def _turns_a_product(self, expr: Expr) -> bool:
        """BLAS can write in this order itself: a transposed weight's gradient, or merged heads."""
        return (
            expr.kind == "transpose"
            and expr.args[0].kind == "matmul"
            and self._uses[expr.args[0]] == 1
        )


def parts_of(expr: Expr, window: Window) -> list[Window]:
    """Where the operands of a concatenation go."""
    parts, region, start = [], list(whole(expr.shape)), 0
    for arg in expr.args:
        region[expr.data] = range(start, start + arg.shape[expr.data])
        start = region[expr.data].stop
        parts.append(window.slice(tuple(region)))
    return parts


def suits_blas(window: Window) -> bool:
    (rows, columns), (down, across) = window.shape[-2:], window.strides[-2:]
    return (across == 1 and columns <= down <= MAX_BLAS) or (
        down == 1 and rows <= across <= MAX_BLAS
    )
