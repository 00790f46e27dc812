"""Factorisations as arithmetic on single entries.

Each entry is an array over the whole stack, so a stack is vectorised, and is read once. But the
code grows as the cube of the number of rows.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from pullback._ops.linalg.small.matrices import Matrices, assembled, joined, where

Entry = Callable[[int, int], Matrices]


class LU:
    """Gaussian elimination with partial pivoting. `solve` repeats its steps on a right side."""

    def __init__(self, a: Matrices) -> None:
        n = a.shape[-1]
        rows = self._upper = [[a[i, j] for j in range(n)] for i in range(n)]
        self._exchanges: dict[tuple[int, int], Matrices] = {}
        self._multipliers: dict[tuple[int, int], Matrices] = {}
        self.scales = [
            functools.reduce(lambda x, y: x.ufunc("maximum", y), map(abs, column))
            for column in zip(*rows, strict=True)
        ]
        self.sign = a.number(1)
        for j, top in enumerate(rows):
            for i, row in enumerate(rows[j + 1 :], j + 1):
                wins = self._exchanges[i, j] = abs(row[j]) > abs(top[j])
                self.sign = where(wins, -self.sign, self.sign)
                for k in range(j, n):
                    top[k], row[k] = where(wins, row[k], top[k]), where(wins, top[k], row[k])
            pivot = where(top[j] == 0, 1, top[j])  # below a zero there are only zeros
            for i, row in enumerate(rows[j + 1 :], j + 1):
                multiplier = self._multipliers[i, j] = row[j] / pivot
                for k in range(j + 1, n):
                    row[k] -= multiplier * top[k]
        self.pivots = [row[j] for j, row in enumerate(rows)]

    def solve(self, b: Matrices) -> Matrices:
        rows = _rows(b)
        for j in range(len(rows)):
            for i in range(j + 1, len(rows)):
                wins = self._exchanges[i, j]
                rows[j], rows[i] = where(wins, rows[i], rows[j]), where(wins, rows[j], rows[i])
            for i in range(j + 1, len(rows)):
                rows[i] -= self._multipliers[i, j] * rows[j]
        return _substituted(lambda i, j: self._upper[i][j], rows, lower=False)


def _rows(b: Matrices) -> list[Matrices]:
    return [b[i, :] for i in range(b.shape[-2])]


def _substituted(entry: Entry, rows: list[Matrices], lower: bool) -> Matrices:
    known: dict[int, Matrices] = {}
    for i in range(len(rows))[:: 1 if lower else -1]:
        rest = rows[i]
        for j, x in known.items():
            rest -= entry(i, j) * x
        known[i] = rest / entry(i, i)
    return joined([known[i] for i in sorted(known)], -2)


def solve_triangular(a: Matrices, b: Matrices, lower: bool) -> Matrices:
    return _substituted(lambda i, j: a[i, j], _rows(b), lower)


def cholesky(a: Matrices) -> tuple[Matrices, list[Matrices]]:
    """Give the factor, and the squares of its diagonal."""
    n = a.shape[-1]
    factor, pivots = [[a.number(0)] * n for _ in range(n)], []
    for j, i in itertools.combinations_with_replacement(range(n), 2):
        rest = a[i, j]
        for k in range(j):
            rest -= factor[i][k] * factor[j][k]
        if i == j:
            pivots.append(rest)
        factor[i][j] = rest.ufunc("sqrt") if i == j else rest / factor[j][j]
    return assembled(factor), pivots
