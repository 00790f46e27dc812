"""Running sums, products and recurrences for compiled code, whose loops carry nothing along.

A short axis is written out. A long one is cut into blocks: their totals are a shorter problem of
the same kind, and then all the blocks run side by side, each from its own start.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback._compiler.algebra.symbolic import Symbolic, maximum, require, where
from pullback._graph.lowering import takes_complex
from pullback._ops.common import with_length
from pullback._primitives.indexing import along
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

_State: TypeAlias = Sequence[Expr]

_MAX_UNROLLED = 32
_BLOCK = 8


def _cut(build: Lowering, xs: _State, axis: int, *bounds: int | None) -> list[Expr]:
    return [build.take(x, along(axis, slice(*bounds))) for x in xs]


def _joined(build: Lowering, states: Sequence[_State], axis: int) -> list[Expr]:
    return [build.concatenate(parts, axis) for parts in zip(*states, strict=True)]


def _running(
    build: Lowering, combine: Callable[[_State, _State], _State], xs: _State, axis: int
) -> list[Expr]:
    """Give the inclusive scan of arrays of one shape. `combine` must be associative."""
    shape, length = xs[0].shape, xs[0].shape[axis]

    def terms(xs: _State, axis: int, start: int, stop: int) -> list[list[Expr]]:
        return [_cut(build, xs, axis, i, i + 1) for i in range(start, stop)]

    def reshaped(xs: _State, *lengths: int) -> list[Expr]:
        return [build.reshape(x, (*shape[:axis], *lengths, *shape[axis + 1 :])) for x in xs]

    if length <= _MAX_UNROLLED:
        return _joined(build, [*itertools.accumulate(terms(xs, axis, 0, length), combine)], axis)
    count = (length - 1) // _BLOCK
    end = count * _BLOCK
    blocks = terms(reshaped(_cut(build, xs, axis, 1, end + 1), count, _BLOCK), axis + 1, 0, _BLOCK)
    totals = reshaped(functools.reduce(combine, blocks), count)
    starts = _running(
        build, combine, _joined(build, [_cut(build, xs, axis, 1), totals], axis), axis
    )
    first = reshaped(_cut(build, starts, axis, count), count, 1)
    inside = _joined(build, [*itertools.accumulate([first, *blocks[:-1]], combine)], axis + 1)
    rest = [_cut(build, starts, axis, count, None), *terms(xs, axis, end + 1, length)]
    return _joined(build, [reshaped(inside, end), *itertools.accumulate(rest, combine)], axis)


def _require_any_grouping(build: Lowering, factors: Expr, axis: int) -> None:
    """A block's product must not overflow or underflow where the running one would not."""
    if factors.shape[axis] <= _MAX_UNROLLED or factors.dtype.kind not in "fc":
        return
    limits, sizes = np.finfo(factors.dtype), Symbolic(build, build.ufunc("absolute", factors))
    most = maximum(sizes, 1).reduce("prod", axis)
    least = where((sizes < 1) & (sizes > 0), sizes, 1).reduce("prod", axis)
    stays_normal = (most <= float(limits.max)) & (least >= float(limits.tiny))
    require(stays_normal | (most <= float(1 / limits.eps)))


def _accumulated(build: Lowering, ufunc: str, x: Expr, axis: int) -> Expr:
    if ufunc == "multiply":
        _require_any_grouping(build, x, axis)
    return _running(build, lambda a, b: [build.ufunc(ufunc, *a, *b)], [x], axis)[0]


def accumulation(ufunc: str) -> Callable[..., Expr]:
    """Make the lowering rule of `cumsum` or `cumprod`."""
    return takes_complex(
        lambda build, out, x, axis: _accumulated(build, ufunc, build.cast(x, out.dtype), axis)
    )


@takes_complex
def linear_recurrence(build: Lowering, out: ArrayType, a: Expr, b: Expr, axis: int) -> Expr:
    def then(first: _State, second: _State) -> _State:
        factor, carried = (build.ufunc("multiply", second[0], x) for x in first)
        return factor, build.ufunc("add", carried, second[1])

    _require_any_grouping(build, a, axis)
    return _running(build, then, [build.cast(x, out.dtype) for x in (a, b)], axis)[1]


def _reversed(build: Lowering, x: Expr, axis: int) -> Expr:
    return build.take(x, along(axis, slice(None, None, -1)))


def _delayed(build: Lowering, x: Expr, axis: int, fill: int) -> Expr:
    first = build.broadcast(build.cast(fill, x.dtype), with_length(x.shape, axis, 1))
    rest = _cut(build, [x], axis, -1) if x.shape[axis] > 1 else []
    return build.concatenate([first, *rest], axis)


def _divided_or(
    build: Lowering, top: Expr, x: Expr, products: Expr, otherwise: Expr, axis: int
) -> Expr:
    limits, sizes = np.finfo(x.dtype), abs(Symbolic(build, products))
    is_safe = ((sizes >= float(limits.tiny)) & (sizes <= float(limits.max))).reduce("min", axis)
    return where(is_safe, sizes.beside(top) / sizes.beside(x), sizes.beside(otherwise)).expr


def prod_slope(build: Lowering, out: ArrayType, x: Expr, total: Expr, axis: int) -> Expr:
    if x.shape[axis] > _MAX_UNROLLED:
        raise NotFusable("on a long axis, its kernel mostly gets by with one division")
    before, after = (
        _accumulated(build, "multiply", _delayed(build, side, axis, 1), axis)
        for side in (x, _reversed(build, x, axis))
    )
    others = build.ufunc("multiply", before, _reversed(build, after, axis))
    return _divided_or(build, total, x, total, others, axis)


def cumprod_slope(
    build: Lowering, out: ArrayType, weights: Expr, x: Expr, products: Expr, axis: int
) -> Expr:
    reverse = functools.partial(_reversed, build, axis=axis)
    factors = _delayed(build, reverse(x), axis, 0)
    after = linear_recurrence(build, out, factors, reverse(weights), axis)
    others = build.ufunc("multiply", _delayed(build, products, axis, 1), reverse(after))
    tails = _accumulated(build, "add", reverse(build.ufunc("multiply", weights, products)), axis)
    return _divided_or(build, reverse(tails), x, products, others, axis)
