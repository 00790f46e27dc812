"""A lowering rule's values with NumPy's operators, so that an algorithm reads as it is printed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering, Value

Operand: TypeAlias = "Symbolic | float"


def _operator(name: str) -> Callable[[Symbolic, Operand], Symbolic]:
    return lambda x, y: x.ufunc(name, y)


def _value(x: Operand) -> Value:
    return x.expr if isinstance(x, Symbolic) else x


class Symbolic:
    """A stack of matrices that compiled code will compute. A number is a 1 by 1 matrix."""

    def __init__(self, build: Lowering, expr: Expr) -> None:
        self.build, self.expr, self.shape = build, expr, expr.shape

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")
    __lt__, __gt__, __ge__ = _operator("less"), _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    equals = _operator("equal")

    def __neg__(self) -> Symbolic:
        return self.ufunc("negative")

    def __abs__(self) -> Symbolic:
        return self.ufunc("absolute")

    def __matmul__(self, other: Symbolic) -> Symbolic:
        return self._with(self.build.matmul(self.expr, other.expr))

    def __getitem__(self, index: tuple[int | slice, int | slice]) -> Symbolic:
        """Index the rows and the columns. An integer keeps its axis."""
        kept = (slice(i, i + 1) if isinstance(i, int) else i for i in index)
        return self._with(self.build.take(self.expr, (..., *kept)))

    def _with(self, expr: Expr) -> Symbolic:
        return Symbolic(self.build, expr)

    def ufunc(self, name: str, *others: Operand) -> Symbolic:
        return self._with(self.build.ufunc(name, self.expr, *map(_value, others)))

    def reduce(self, name: str, *axes: int) -> Symbolic:
        return self._with(self.build.reduce(name, self.expr, axes))

    @property
    def mT(self) -> Symbolic:
        *stack, rows, columns = range(len(self.shape))
        return self._with(self.build.transpose(self.expr, (*stack, columns, rows)))

    def number(self, value: float) -> Symbolic:
        return self._with(self.build.broadcast(self.build.cast(value, float), (1, 1)))

    def row_numbers(self) -> Symbolic:
        """Give the column 0, 1, 2 and so on, as tall as this."""
        return joined([self.number(i) for i in range(self.shape[-2])], -2)

    def identity(self) -> Symbolic:
        return where(self.row_numbers().equals(self.row_numbers().mT), 1.0, 0.0)

    def lower_mask(self) -> Symbolic:
        return self.row_numbers() >= self.row_numbers().mT


def where(condition: Symbolic, a: Operand, b: Operand) -> Symbolic:
    return Symbolic(condition.build, condition.build.where(condition.expr, _value(a), _value(b)))


def require(condition: Symbolic) -> None:
    condition.build.require(condition.expr)


def joined(parts: Sequence[Symbolic], axis: int) -> Symbolic:
    """Concatenate parts whose shapes broadcast together."""
    build, shape = parts[0].build, np.broadcast_shapes(*(x.shape for x in parts))
    return Symbolic(build, build.concatenate([build.broadcast(x.expr, shape) for x in parts], axis))


def assembled(entries: Sequence[Sequence[Symbolic]]) -> Symbolic:
    return joined([joined(row, -1) for row in entries], -2)
