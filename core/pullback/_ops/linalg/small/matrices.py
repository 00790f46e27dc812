"""Stacks of matrices in a lowering rule, so that an algorithm reads as it is printed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pullback._compiler.algebra.symbolic import Symbolic, require, where

__all__ = ["Matrices", "assembled", "joined", "require", "where"]


class Matrices(Symbolic):
    """A stack of matrices that compiled code will compute. A number is a 1 by 1 matrix."""

    def __matmul__(self, other: Matrices) -> Matrices:
        return self.beside(self.build.matmul(self.expr, other.expr))

    def __getitem__(self, index: tuple[int | slice, int | slice]) -> Matrices:
        """Index the rows and the columns. An integer keeps its axis."""
        kept = (slice(i, i + 1) if isinstance(i, int) else i for i in index)
        return self.beside(self.build.take(self.expr, (..., *kept)))

    @property
    def mT(self) -> Matrices:
        *stack, rows, columns = range(len(self.shape))
        return self.beside(self.build.transpose(self.expr, (*stack, columns, rows)))

    def number(self, value: float) -> Matrices:
        return self.beside(self.build.broadcast(self.build.cast(value, float), (1, 1)))

    def row_numbers(self) -> Matrices:
        """Give the column 0, 1, 2 and so on, as tall as this."""
        return joined([self.number(i) for i in range(self.shape[-2])], -2)

    def identity(self) -> Matrices:
        return where(self.row_numbers() == self.row_numbers().mT, 1.0, 0.0)

    def lower_mask(self) -> Matrices:
        return self.row_numbers() >= self.row_numbers().mT


def joined(parts: Sequence[Matrices], axis: int) -> Matrices:
    """Concatenate parts whose shapes broadcast together."""
    build, shape = parts[0].build, np.broadcast_shapes(*(x.shape for x in parts))
    return Matrices(build, build.concatenate([build.broadcast(x.expr, shape) for x in parts], axis))


def assembled(entries: Sequence[Sequence[Matrices]]) -> Matrices:
    return joined([joined(row, -1) for row in entries], -2)
