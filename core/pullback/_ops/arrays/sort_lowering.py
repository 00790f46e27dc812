"""Sorting and searching for compiled code, with the same steps whatever the values are."""

from __future__ import annotations

import math

import numpy as np

from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback._compiler.algebra.symbolic import Symbolic, where
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

_SHORT_AXIS = 8
_MAX_PAIRS = 2**13
"""About as many as take the time that leaving compiled code for the kernel does."""


def _is_before(a: Symbolic, b: Symbolic) -> Symbolic:
    return (a < b) | ((a == a) & (b != b))  # NaN sorts last


def _spread(build: Lowering, x: Expr, at: int) -> Symbolic:
    return Symbolic(build, build.reshape(x, (*x.shape[:at], 1, *x.shape[at:])))


def _positions(build: Lowering, x: Expr, axis: int) -> Expr:
    """Count along an axis that is about to be paired with itself."""
    length = x.shape[axis]
    if length > _SHORT_AXIS and length * math.prod(x.shape) > _MAX_PAIRS:
        raise NotFusable("it is too large to compare all pairs")
    shape = [length if i == axis else 1 for i in range(len(x.shape))]
    return build.array(np.arange(length).reshape(shape))


def _ranks(build: Lowering, x: Expr, axis: int) -> Expr:
    """Count the elements that come before each in the stable order."""
    (own, at), (other, other_at) = (
        [_spread(build, y, new) for y in (x, _positions(build, x, axis))]
        for new in (axis + 1, axis)
    )
    comes_first = _is_before(other, own) | (~_is_before(own, other) & (other_at < at))
    return build.reshape(comes_first.reduce("sum", axis + 1).expr, x.shape)


def unsort(build: Lowering, out: ArrayType, x: Expr, order: Expr, axis: int) -> Expr:
    is_mine = _spread(build, order, axis) == _spread(build, _positions(build, x, axis), axis + 1)
    # A sum would lose the sign of a zero.
    name, nothing = ("max", -math.inf) if x.dtype.kind == "f" else ("sum", 0)
    return where(is_mine, _spread(build, x, axis), nothing).reduce(name, axis + 1).expr


def sort(build: Lowering, out: ArrayType, x: Expr, axis: int) -> Expr:
    return unsort(build, out, x, _ranks(build, x, axis), axis)


def argsort(build: Lowering, out: ArrayType, x: Expr, axis: int) -> Expr:
    return unsort(build, out, _positions(build, x, axis), _ranks(build, x, axis), axis)


def bisect(build: Lowering, out: ArrayType, table: Expr, x: Expr, side: str) -> Expr:
    values = Symbolic(build, x)
    start = values.beside(build.broadcast(build.cast(0, np.intp), x.shape))
    choices = table.shape[0] + 1
    while half := choices // 2:
        entry = values.beside(build.take(table, ((start + (half - 1)).expr,)))
        is_past = _is_before(entry, values) if side == "left" else ~_is_before(values, entry)
        start, choices = where(is_past, start + half, start), choices - half
    return start.expr
