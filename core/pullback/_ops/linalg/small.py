"""Factorisations of small matrices as arithmetic on their entries, for compiled code.

Each entry is an array over the whole stack, so a batch is vectorised. A pivot that is in doubt
fails a requirement, and LAPACK then decides what the answer or the error is. These ops have no
shape rule, so that a trace runs them, and an error reaches the `try` that waits for it.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering

MAX_ROWS = 6
_DOUBTFUL = 1e-14
"""A pivot that is this share of its column, or less, may be what rounding has left of a zero."""


def entries(build: Lowering, a: Expr) -> list[list[Expr]]:
    """Give the entries as stacks of 1 by 1 matrices, in float64, in which NumPy works too."""
    rows = rows_of(build, a)
    return [[build.take(row, (..., slice(j, j + 1))) for j in range(len(rows))] for row in rows]


def rows_of(build: Lowering, a: Expr) -> list[Expr]:
    """Give the rows as stacks of matrices of one row, in float64."""
    if a.shape[-2] > MAX_ROWS:
        raise NotFusable(f"it has more than {MAX_ROWS} rows")
    a = build.cast(a, float)
    return [build.take(a, (..., slice(i, i + 1), slice(None))) for i in range(a.shape[-2])]


def eliminated(build: Lowering, rows: list[list[Expr]]) -> tuple[list[list[Expr]], list[Expr]]:
    """Make a matrix upper triangular, with partial pivoting. What follows its entries goes along.

    Also give whether each possible exchange of two rows was made.
    """
    ufunc, rows, exchanges = build.ufunc, [*map(list, rows)], []
    larger = functools.partial(ufunc, "maximum")
    columns = [[ufunc("absolute", row[j]) for row in rows] for j in range(len(rows))]
    for j, top in enumerate(rows):
        for row in rows[j + 1 :]:
            wins = ufunc("greater", ufunc("absolute", row[j]), ufunc("absolute", top[j]))
            exchanges.append(wins)
            for k in range(j, len(top)):
                top[k], row[k] = (
                    build.where(wins, row[k], top[k]),
                    build.where(wins, top[k], row[k]),
                )
        least = ufunc("multiply", functools.reduce(larger, columns[j]), _DOUBTFUL)
        build.require(ufunc("greater", ufunc("absolute", top[j]), least))
        for row in rows[j + 1 :]:
            factor = ufunc("divide", row[j], top[j])
            for k in range(j + 1, len(top)):
                row[k] = ufunc("subtract", row[k], ufunc("multiply", factor, top[k]))
    return rows, exchanges


def solved(build: Lowering, a: Expr, right: list[Expr]) -> Expr:
    """Solve `a @ x = b`, from the rows of `b`."""
    ufunc = build.ufunc
    augmented = [[*row, side] for row, side in zip(entries(build, a), right, strict=True)]
    known: dict[int, Expr] = {}
    for i, row in reversed([*enumerate(eliminated(build, augmented)[0])]):
        rest = row[-1]
        for j, x in known.items():
            rest = ufunc("subtract", rest, ufunc("multiply", row[j], x))
        known[i] = ufunc("divide", rest, row[i])
    shape = np.broadcast_shapes(*(x.shape for x in known.values()))
    return build.concatenate([build.broadcast(known[i], shape) for i in sorted(known)], -2)


def inverted(build: Lowering, a: Expr) -> Expr:
    n = len(entries(build, a))
    zeros = build.broadcast(build.cast(0, float), (1, n))
    return solved(build, a, [build.update(zeros, (0, i), 1) for i in range(n)])
