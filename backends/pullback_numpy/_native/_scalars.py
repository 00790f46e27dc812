"""Small steps as straight-line C on single numbers, which stay in registers from step to step."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Sequence

from pullback.compiler import (
    Apply,
    Buffer,
    Constant,
    Gather,
    Load,
    Loop,
    Matmul,
    Reduce,
    RowReduce,
    Scatter,
    Store,
    View,
    Within,
)
from pullback_numpy._native import _vectors as c
from pullback_numpy._native._source import Source
from pullback_numpy._native._vectors import DType

_FUNCTION = re.compile(r"\b([a-z]\w*)\(")
_COMBINE = {
    "sum": "{0} + {1}",
    "prod": "{0} * {1}",
    "max": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "min": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
}


def pointer(buffer: Buffer) -> str:
    """A buffer's start, in the function that _drivers.py writes for a body."""
    start = f"(arena + {buffer.place})" if buffer.kind == "temp" else f"{buffer.kind}{buffer.place}"
    return f"(({c.element(buffer.dtype)} *){start})"


def _positions(shape: Sequence[int], strides: Sequence[int], first: int = 0) -> list[int]:
    positions = [first]
    for length, stride in zip(shape, strides, strict=True):
        positions = [start + i * stride for start in positions for i in range(length)]
    return positions


def _offsets(view: View) -> list[int]:
    return _positions(view.shape, view.strides, view.offset)


def _elements(view: View, step: Gather | Scatter, values: Sequence[Sequence[str]]) -> list[str]:
    """Name the element of memory that each point's subscripts lead to."""
    moves = [[f" + (i64){name} * {x.stride}" for name in values[x.arg]] for x in step.subscripts]
    points = zip(_offsets(view), *moves, strict=True)
    return [f"{pointer(view.buffer)}[{at}{''.join(moved)}]" for at, *moved in points]


class _Known:
    """The variables that hold some elements of a buffer."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.names: dict[int, str] = {}
        self.unstored: set[int] = set()


class Registers:
    """A temp reaches memory only when a step that is not written here is about to use it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[tuple[str, int], _Known] = {}
        self._values: dict[tuple[str, str], str] = {}
        self._names = (f"r{n}" for n in itertools.count())

    def _of(self, buffer: Buffer) -> _Known:
        known = self._known.get(key := (buffer.kind, buffer.place))
        if known is None or known.buffer.dtype != buffer.dtype:  # the place has a new tenant
            known = self._known[key] = _Known(buffer)
        return known

    def _define(self, expression: str, dtype: DType) -> str:
        self._source.emit(f"const {c.element(dtype)} {(name := next(self._names))} = {expression};")
        return name

    def _compute(self, expression: str, dtype: DType) -> str:
        if (key := (expression, dtype.char)) not in self._values:
            self._values[key] = self._define(expression, dtype)
        return self._values[key]

    def load(self, view: View) -> list[str]:
        known, offsets = self._of(view.buffer), _offsets(view)
        for at in offsets:
            if at not in known.names:
                known.names[at] = self._define(f"{pointer(view.buffer)}[{at}]", view.buffer.dtype)
        return [known.names[at] for at in offsets]

    def _store(self, view: View, values: Sequence[str]) -> None:
        known = self._of(view.buffer)
        written = dict(zip(_offsets(view), values, strict=True))
        known.names.update(written)
        known.unstored.update(written)
        if view.buffer.kind != "temp":
            self._spill(known)

    def _spill(self, known: _Known) -> None:
        for at in sorted(known.unstored):
            self._source.emit(f"{pointer(known.buffer)}[{at}] = {known.names[at]};")
        known.unstored.clear()

    def spill_all(self) -> None:
        for known in self._known.values():
            self._spill(known)

    def hand_over(self, reads: Sequence[View], writes: Sequence[View]) -> None:
        """Bring memory up to date for other code, which is about to read and write these."""
        for view in (*reads, *writes):
            self._spill(self._of(view.buffer))
        for view in writes:
            self._of(view.buffer).names.clear()

    def _fold(self, op: str, values: Sequence[str], dtype: DType) -> str:
        """Combine in a tree, which is both more accurate and quicker than a chain."""
        if len(values) == 1:
            return values[0]
        halves = values[: len(values) // 2], values[len(values) // 2 :]
        text = "{0} | {1}" if op == "sum" and dtype.kind == "b" else _COMBINE[op]
        return self._compute(text.format(*(self._fold(op, x, dtype) for x in halves)), dtype)

    def _reduce(self, op: str, values: Sequence[str], dtype: DType) -> str:
        return self._fold(op, ["0", *values] if op == "sum" else values, dtype)

    def loop(self, loop: Loop) -> None:
        size, row, dtypes = math.prod(loop.shape), loop.shape[-1], loop.dtypes
        values: list[list[str]] = []  # of each instruction, at each point
        stores = []
        for step, dtype in zip(loop.body, dtypes, strict=True):
            own: list[str] = []
            if isinstance(step, Load):
                own = self.load(loop.views[step.view])
            elif isinstance(step, Within):
                positions = _positions(loop.shape, step.strides)
                own = [str(int(step.start <= at < step.stop)) for at in positions]
            elif isinstance(step, Gather):
                self.hand_over([loop.views[step.view]], [])
                for point, element in enumerate(_elements(loop.views[step.view], step, values)):
                    masks = " & ".join(values[mask][point] for mask in step.masks) or "1"
                    own.append(self._define(f"{masks} ? {element} : 0", dtype))
            elif isinstance(step, Scatter):
                self.hand_over([], [loop.views[step.view]])
                sign = "=" if not step.accumulate else "|=" if dtype.kind == "b" else "+="
                pairs = zip(
                    _elements(loop.views[step.view], step, values), values[step.arg], strict=True
                )
                self._source.emit(*(f"{element} {sign} {value};" for element, value in pairs))
            elif isinstance(step, Constant):
                own = [self._compute(c.literal(step.value, dtype), dtype)] * size
            elif isinstance(step, Apply):
                text = _with_builtins(step.expression, dtypes[step.args[-1]])
                points = zip(*(values[a] for a in step.args), strict=True)
                own = [self._compute(text.format(*args), dtype) for args in points]
            elif isinstance(step, RowReduce):
                for start in range(0, size, row):
                    own += [
                        self._reduce(step.op, values[step.arg][start : start + row], dtype)
                    ] * row
            elif isinstance(step, Reduce):
                count = row if step.columns else 1
                totals = [
                    self._reduce(step.op, values[step.arg][n::count], dtype) for n in range(count)
                ]
                stores.append((step.view, totals * (size // count)))
            else:
                assert isinstance(step, Store)
                stores.append((step.view, values[step.arg]))
            values.append(own)
        for view, written in stores:
            self._store(loop.views[view], written)

    def matmul(self, step: Matmul) -> None:
        a, b, dtype = self.load(step.a), self.load(step.b), step.out.buffer.dtype
        *_, m, n = step.out.shape
        k, totals = step.a.shape[-1], []
        before = self.load(step.out) if step.accumulate else []
        for position in range(math.prod(step.out.shape)):
            (row, j), first = divmod(position, n), position // (m * n) * k * n
            pairs = zip(a[row * k : (row + 1) * k], b[first + j :: n], strict=False)
            terms = [self._compute(f"{x} * {y}", dtype) for x, y in pairs]
            totals.append(self._fold("sum", before[position : position + 1] + terms, dtype))
        self._store(step.out, totals)


@functools.cache
def _with_builtins(expression: str, dtype: DType) -> str:
    """Name each function of <math.h> in a way that needs no header, which is slow to compile."""
    return _FUNCTION.sub(rf"__builtin_\1{'f' * (dtype.itemsize == 4)}(", expression)
