"""Factorisations as one sweep over the whole matrix for each pivot.

Finished rows are masked or ignored, and never cut off. That triples the arithmetic, but every sweep
is then the same few loops, so the code to compile does not grow with the matrix.
"""

from __future__ import annotations

from pullback._ops.linalg.small.matrices import Matrices, joined, where


class LU:
    """Gaussian elimination with partial pivoting. No row moves: a mask picks out each pivot's."""

    def __init__(self, a: Matrices) -> None:
        n, numbers = a.shape[-1], a.row_numbers()
        largest = abs(a).reduce("max", -2)
        self.scales = [largest[0, j] for j in range(n)]
        self.pivots: list[Matrices] = []
        self._sweeps: list[tuple[Matrices, Matrices]] = []
        is_done, rows, places = numbers < 0, [], []
        for j in range(n):
            sizes = where(is_done, -1, abs(a[:, j]))
            size = sizes.reduce("max", -2)
            places.append(where(sizes == size, numbers, n).reduce("min", -2))
            is_chosen = numbers == places[-1]
            is_done |= is_chosen
            rows.append(_chosen_row(is_chosen, a))
            self.pivots.append(size.ufunc("copysign", rows[-1][0, j]))  # a NaN chooses no row
            multipliers = a[:, j] / where(size == 0, 1, rows[-1][0, j])
            self._sweeps.append((is_chosen, multipliers))
            a -= multipliers * rows[-1]
        self._upper, order = joined(rows, -2), joined(places, -2)
        is_inversion = (order > order.mT) & (numbers < numbers.mT)
        self.sign = where(is_inversion, -1.0, 1.0).reduce("prod", -2, -1)

    def solve(self, b: Matrices) -> Matrices:
        rows = []
        for is_chosen, multipliers in self._sweeps:
            rows.append(_chosen_row(is_chosen, b))
            b -= multipliers * rows[-1]
        return solve_triangular(self._upper, joined(rows, -2), lower=False)


def _chosen_row(is_chosen: Matrices, x: Matrices) -> Matrices:
    return where(is_chosen, x, 0).reduce("sum", -2)


def solve_triangular(a: Matrices, b: Matrices, lower: bool) -> Matrices:
    known = {}
    for j in range(a.shape[-1])[:: 1 if lower else -1]:
        known[j] = b[j, :] / a[j, j]
        b -= a[:, j] * known[j]  # the other triangle reaches only the rows that are finished
    return joined([known[j] for j in sorted(known)], -2)


def cholesky(a: Matrices) -> tuple[Matrices, list[Matrices]]:
    """Give the factor, and the squares of its diagonal."""
    numbers, columns, pivots = a.row_numbers(), [], []
    for j in range(a.shape[-1]):
        pivots.append(a[j, j])
        columns.append(where(numbers >= numbers[j, 0], a[:, j] / pivots[-1].ufunc("sqrt"), 0))
        a -= columns[-1] * columns[-1].mT
    return joined(columns, -1), pivots
