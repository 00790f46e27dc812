"""Unrolls short axes: an array of shape `(n, 3)` becomes three columns of shape `(n, 1)`.

A vector then holds several points, and not one point and a spare lane. Sums along the axis, slices
of it, `cross` and `stack` turn into plain arithmetic between columns, so they all fuse.

The columns of an expression are kept in a grid: a NumPy array of expressions, which is as long as
the array along each unrolled axis and 1 long along the others. Each column is the other way round.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from pullback._compiler.algebra.copying import Rewrite
from pullback._compiler.algebra.expr import Expr, Region, Shape

SHORT = 6
"""The longest last axis that vectors do badly on."""
_SHORT_OUTER = 3  # further out, an axis only keeps loops apart, and 4 is often a batch
_LONGEST = 16  # a record, such as a camera's parameters, that is taken apart
_MAX_COLUMNS = 64
MIN_POINTS = 64

Grid: TypeAlias = np.ndarray[Any, np.dtype[np.object_]]
Axis: TypeAlias = tuple[Expr, int]
_COMBINE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class ExpandSmallProducts(Rewrite):
    """A product with one long axis, such as `(n, 3) @ (3, 3)`, is a sum over short ones."""

    needs = ("matmul",)

    def replace(self, expr: Expr) -> Expr | None:
        if expr.kind != "matmul":
            return None
        a, b = (self.new[arg] for arg in expr.args)
        lengths = *a.shape[-2:], b.shape[-1]
        short = [n for n in lengths if n <= SHORT]
        points = math.prod(expr.shape) * a.shape[-1] // math.prod(short)
        limit = _MAX_COLUMNS if len(short) == 3 else _LONGEST
        if len(short) < 2 or math.prod(short) > limit or points < MIN_POINTS:
            return None
        build = self.build
        left = build.reshape(a, (*a.shape, 1))
        right = build.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        total = build.reduce("sum", build.apply("multiply", left, right), [len(expr.shape) - 1])
        return build.reshape(total, expr.shape)


def _links(expr: Expr) -> Iterator[tuple[Axis, Axis]]:
    """Pair the axes that are best unrolled together or not at all."""
    x = expr.args[0] if expr.args else expr
    match expr.kind:
        case "map" | "broadcast" | "slice" | "concatenate" | "update" | "reduce":
            yield from _aligned(expr, expr.args)
        case "transpose":
            yield from (((expr, new), (x, old)) for new, old in enumerate(expr.data))
        case "reshape":
            for new, old in _groups(expr.shape, x.shape):
                yield from (((expr, a), (x, b)) for a in new for b in old)
        case "gather" | "scatter":
            walked, *subscripts = (expr, *expr.args[1:]) if expr.kind == "gather" else expr.args[1:]
            yield from _aligned(walked, subscripts)


def _aligned(expr: Expr, operands: Iterable[Expr]) -> Iterator[tuple[Axis, Axis]]:
    for x in operands:
        skipped = len(expr.shape) - len(x.shape)
        yield from (((expr, skipped + axis), (x, axis)) for axis in range(len(x.shape)))


def _groups(new: Shape, old: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Split a reshape into the smallest groups of axes that it maps to each other."""
    ends = [[*accumulate(shape, mul)] for shape in (new, old)]
    done = 1
    for end in sorted({*ends[0]}.intersection(ends[1])):
        first, second = (
            [axis for axis, n in enumerate(shape) if n > 1 and done < own[axis] <= end]
            for shape, own in zip((new, old), ends, strict=True)
        )
        yield first, second
        done = end


def _gains(expr: Expr) -> Iterator[Axis]:
    """Give the axes that would leave this expression with short rows, or keep it from fusing."""
    walked = expr.args[1] if expr.kind == "scatter" else expr
    walked = expr.args[0] if expr.kind in ("reduce", "slice") else walked
    shape = walked.shape
    moving = [axis for axis, n in enumerate(shape) if n > 1]
    if not moving or math.prod(shape) < 2 * MIN_POINTS:
        return
    last, parts = moving[-1], [x.shape for x in (expr, *expr.args)]
    cut: list[int] = []
    match expr.kind:
        case "map":
            is_even = all(math.prod(x) in (1, math.prod(shape)) for x in parts)
        case "reduce":
            is_even = len(expr.data[1]) == len(moving)
            cut = [*expr.data[1]] if all(shape[a] <= SHORT for a in expr.data[1]) else []
        case "slice" | "concatenate" | "update":
            cut = [axis for axis in moving if any(x[axis] != shape[axis] for x in parts)]
            if last in cut and min(x[last] for x in parts) <= SHORT:
                yield walked, last
            is_even = True
        case kind:
            is_even = kind not in ("gather", "scatter")
    if not is_even and shape[last] <= SHORT:
        yield walked, last
    for axis in cut:
        if shape[axis] <= _SHORT_OUTER or math.prod(shape[axis:]) <= SHORT * _SHORT_OUTER:
            yield walked, axis


def _choose_axes(exprs: list[Expr]) -> dict[Expr, frozenset[int]]:
    def may_unroll(axis: Axis) -> bool:
        shape, n = axis[0].shape, axis[0].shape[axis[1]]
        return 1 < n <= _LONGEST and math.prod(shape) >= n * MIN_POINTS

    reached = {axis for expr in exprs for axis in _gains(expr) if may_unroll(axis)}
    neighbours: dict[Axis, list[Axis]] = {}
    for expr in exprs if reached else ():
        for a, b in _links(expr):
            if may_unroll(a) and may_unroll(b):
                neighbours.setdefault(a, []).append(b)
                neighbours.setdefault(b, []).append(a)
    chosen: dict[Expr, frozenset[int]] = {}
    waiting = [*reached]
    while waiting:
        expr, axis = waiting.pop()
        chosen[expr] = chosen.get(expr, frozenset()) | {axis}
        waiting += (new := {*neighbours.get((expr, axis), ())} - reached)
        reached |= new
    counts = {expr: math.prod(expr.shape[a] for a in axes) for expr, axes in chosen.items()}
    return {
        expr: chosen[expr]
        for expr, count in counts.items()
        if count <= _MAX_COLUMNS and math.prod(expr.shape) >= count * MIN_POINTS
    }


def _each(function: Callable[..., Expr], *grids: Any) -> Grid:
    spread = np.broadcast_arrays(*grids)
    return np.fromiter(map(function, *(x.flat for x in spread)), object).reshape(spread[0].shape)


def _only(shape: Shape, axes: Iterable[int]) -> Shape:
    return tuple(n if axis in axes else 1 for axis, n in enumerate(shape))


def _without(shape: Shape, axes: Iterable[int]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def _split(region: Region, axes: frozenset[int]) -> tuple[tuple[Any, ...], Region]:
    """Give the part of a grid that a region takes, and the part of each column."""
    outer = np.ix_(*([*taken] if axis in axes else [0] for axis, taken in enumerate(region)))
    return outer, tuple(range(1) if axis in axes else taken for axis, taken in enumerate(region))


class Unroll(Rewrite):
    """Each unrolled expression is also joined again, which is dead code unless someone needs it."""

    needs = ("map", "reduce", "gather", "scatter")

    def __init__(self, exprs: list[Expr], outputs: list[Expr]) -> None:
        super().__init__(exprs, outputs)
        self.axes = _choose_axes(exprs)
        self.grids: dict[Expr, Grid] = {}

    def run(self) -> list[Expr]:
        return super().run() if self.axes else self.outputs

    def replace(self, expr: Expr) -> Expr | None:
        if expr.kind == "scatter":
            return self._scatter(expr)
        if (grid := self._unrolled(expr)) is None:
            return None
        self.grids[expr] = grid
        return self._joined(grid, 0)

    def _joined(self, grid: Any, axis: int) -> Expr:
        if isinstance(grid, Expr):
            return grid
        return (
            self.build.concatenate([self._joined(x, axis + 1) for x in grid], axis)
            if grid.ndim
            else grid.item()
        )

    def _grid(self, expr: Expr, axes: Iterable[int], rank: int | None = None) -> Grid:
        """Give the columns along these axes, which count as in an array of this rank."""
        skipped = 0 if rank is None else rank - len(expr.shape)
        wanted = _only(expr.shape, [axis - skipped for axis in axes])
        have = self.grids.get(expr)
        if have is None or any(n > m for n, m in zip(have.shape, wanted, strict=True)):
            have = np.full((1,) * len(wanted), self.new[expr], object)
        if have.shape == wanted:
            return have
        grid = np.broadcast_to(have, wanted).copy()
        for at, x in np.ndenumerate(grid):
            lengths = zip(at, wanted, have.shape, x.shape, strict=True)
            region = tuple(range(i, i + 1) if n > m else range(own) for i, n, m, own in lengths)
            grid[at] = self.build.slice(x, region)
        return grid

    def _unrolled(self, expr: Expr) -> Grid | None:
        build, rank, x = self.build, len(expr.shape), expr.args[0] if expr.args else expr
        axes = self.axes.get(expr, frozenset())
        match expr.kind:
            case "map" if axes:
                name, text = expr.data
                apply = functools.partial(build.apply, name, dtype=expr.dtype, text=text)
                return _each(apply, *(self._grid(arg, axes, rank) for arg in expr.args))
            case "broadcast" if axes:
                grid = np.broadcast_to(self._grid(x, axes, rank), _only(expr.shape, axes))
                return _each(lambda y: build.broadcast(y, _without(expr.shape, axes)), grid)
            case "transpose" if x in self.grids:
                return _each(lambda y: build.transpose(y, expr.data), self.grids[x]).transpose(
                    expr.data
                )
            case "reshape" if x in self.grids:
                return self._reshape(self.grids[x], x.shape, expr.shape)
            case "slice" if x in self.grids and x in self.axes:
                outer, inner = _split(expr.data, self.axes[x])
                return _each(lambda y: build.slice(y, inner), self._grid(x, self.axes[x])[outer])
            case "concatenate" if axes:
                grids = [self._grid(arg, axes) for arg in expr.args]
                if expr.data in axes:
                    return np.concatenate(grids, expr.data)
                return _each(lambda *parts: build.concatenate(parts, expr.data), *grids)
            case "update" if axes:
                (outer, inner), grid = _split(expr.data[0], axes), self._grid(x, axes).copy()
                update = lambda old, new: build.update(old, inner, new, expr.data[1])  # noqa: E731
                grid[outer] = _each(update, grid[outer], self._grid(expr.args[1], axes))
                return grid
            case "reduce" if x in self.axes:
                return self._reduce(self._grid(x, self.axes[x]), *expr.data)
            case "gather" if axes:
                grid = np.empty(_only(expr.shape, axes), object)
                for at, how, subscripts in self._subscripts(expr, expr.shape, expr.args[1:], axes):
                    shape = _without(expr.shape, axes)
                    grid[at] = build.make("gather", (self.new[x], *subscripts), shape, x.dtype, how)
                return grid
        return None

    def _reshape(self, grid: Grid, old: Shape, new: Shape) -> Grid | None:
        axes: list[int] = []
        for to, given in _groups(new, old):
            unrolled = {grid.shape[axis] > 1 for axis in given}
            if len(unrolled) > 1:
                return None
            axes += to if any(unrolled) else ()
        shape = _without(new, axes)
        return _each(lambda y: self.build.reshape(y, shape), grid).reshape(_only(new, axes))

    def _reduce(self, grid: Grid, op: str, axes: Shape) -> Grid:
        def total(*terms: Expr) -> Expr:
            combined = functools.reduce(functools.partial(self.build.apply, _COMBINE[op]), terms)
            return self.build.reduce(op, combined, axes)

        totals = np.empty(_without(grid.shape, axes), object)
        for at in np.ndindex(totals.shape):
            totals[at] = total(
                *grid[*(slice(None) if a in axes else i for a, i in enumerate(at)), ...].flat
            )
        return totals

    def _scatter(self, expr: Expr) -> Expr | None:
        """Plain writes stay whole, because their order matters."""
        total, value = self.new[expr.args[0]], expr.args[1]
        if not expr.data[2] or (axes := self.axes.get(value)) is None:
            return None
        columns = self._grid(value, axes)
        for at, how, subscripts in self._subscripts(expr, value.shape, expr.args[2:], axes):
            args = total, columns[at], *subscripts
            total = self.build.make("scatter", args, expr.shape, expr.dtype, (*how, True))
        return total

    def _subscripts(
        self, expr: Expr, shape: Shape, subscripts: tuple[Expr, ...], axes: frozenset[int]
    ) -> Iterator[tuple[Shape, tuple[Region, Shape], list[Expr]]]:
        """For each column of a gather or a scatter, give its place, its data and its subscripts."""
        region, indexed = expr.data[:2]
        others = [axis for axis in range(len(region)) if axis not in indexed]
        own, extent = len(shape) - len(others), _only(shape, axes)
        grids = [np.broadcast_to(self._grid(s, axes, len(shape)), extent) for s in subscripts]
        for at in np.ndindex(extent):
            taken = [*region]
            for position, axis in enumerate(others, own):
                if position in axes:
                    taken[axis] = region[axis][at[position] : at[position] + 1]
            yield at, (tuple(taken), indexed), [grid.item(at) for grid in grids]
