"""Banded systems, in time and memory that grow as the band does.

As in LAPACK, `ab[upper + i - j, j]` holds `a[i, j]`. The corners of `ab` hold nothing.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import Array, batch_solves, scipy
from pullback_scipy.linalg._operands import check_matrices, check_right_side, operands, over_batches


def _rows(shape: tuple[int, ...], upper: int) -> tuple[Array, Array]:
    """Give the row of the matrix that each element of a band is in, and which lie inside it."""
    rows = np.add.outer(np.arange(shape[0]) - upper, np.arange(shape[1]))
    inside = (rows >= 0) & (rows < shape[1])
    return np.where(inside, rows, 0), inside


def _transposed(ab: Tensor, upper: int) -> Tensor:
    """The band of the transpose."""
    count = len(ab)
    rows, inside = _rows(ab.shape, count - 1 - upper)
    return pb.where(inside, ab[np.arange(count)[::-1, None], rows], 0)


@pb.op(name="scipy.solve_banded", pure=True, holomorphic=True, fixed_shape=True)
def banded_solve(ab: Array, b: Array, *, upper: int, transposed: bool, definite: bool) -> Array:
    count, size = ab.shape
    if transposed:
        original, ab, upper = ab, np.zeros_like(ab), count - 1 - upper
        for k, shift in enumerate(range(-upper, count - upper)):
            kept = max(size - abs(shift), 0)
            ab[k, max(-shift, 0) :][:kept] = original[count - 1 - k, max(shift, 0) :][:kept]
    linalg = scipy("linalg")
    if definite:  # LAPACK's tridiagonal routine cannot take a matrix of one row
        half = ab[: upper + 1][-size:]
        return np.asarray(linalg.solveh_banded(half, b, check_finite=False))
    if size == 1 and not ab[upper, 0]:  # SciPy divides
        raise LinAlgError("singular matrix")
    return np.asarray(linalg.solve_banded((count - 1 - upper, upper), ab, b, check_finite=False))


batch_solves(banded_solve)


@banded_solve.backward
def _(
    g: Tensor, out: Tensor, ab: Tensor, *, upper: int, transposed: bool, definite: bool
) -> tuple[Tensor, ...]:
    for_b = banded_solve(ab, g, upper=upper, transposed=not transposed, definite=definite)
    left, right = (out, -for_b) if transposed else (-for_b, out)
    count, size = ab.shape
    padded = pb.pad(left, [(upper, count - 1 - upper)] + [(0, 0)] * (g.ndim - 1))
    for_ab = pb.stack([padded[k : k + size] for k in range(count)]) * right
    return for_ab if g.ndim == 1 else for_ab.sum(axis=-1), for_b


def _solved(ab: Tensor, b: Tensor, upper: int, *, definite: bool = False) -> Tensor:
    return banded_solve(ab, b, upper=upper, transposed=False, definite=definite)


def _system(caller: str, ab: Any, b: Any, finite: bool) -> tuple[Tensor, Tensor]:
    band, right = operands(caller, ab, b, finite=finite, cpu=True)
    check_matrices(caller, band, square=False)
    check_right_side(caller, band.shape[-1], right)
    return band, right


def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Solve `a @ x = b`, where `ab` holds `l` diagonals below the main one and `u` above it."""
    lower, upper = map(operator.index, l_and_u)
    band, right = _system("solve_banded", ab, b, check_finite)
    if min(lower, upper) < 0 or lower + upper + 1 != band.shape[-2]:
        raise ValueError(
            f"solve_banded: {lower} lower and {upper} upper diagonals do not fit the "
            f"{band.shape[-2]} rows of ab"
        )
    x: Tensor = over_batches(functools.partial(_solved, upper=upper), [2, 2], band, right)
    return x


def _other_half(ab: Tensor, lower: bool) -> Tensor:
    """The band of a triangle's conjugate transpose."""
    return pb.conj(_transposed(ab, 0 if lower else len(ab) - 1))


def _both_halves(ab: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    """Give the upper triangle's band and the lower's, from either."""
    return (_other_half(ab, lower), ab) if lower else (ab, _other_half(ab, lower))


def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Solve `a @ x = b` for a positive definite `a`, from the band of one triangle."""

    def one(ab: Tensor, b: Tensor) -> Tensor:
        above, below = _both_halves(ab, lower)
        whole = pb.concatenate([above[:-1], below[:1].real, below[1:]])
        return _solved(whole, b, len(ab) - 1, definite=True)

    x: Tensor = over_batches(one, [2, 2], *_system("solveh_banded", ab, b, check_finite))
    return x


def _lower_factor(ab: Tensor) -> Tensor:
    """Eliminate a column in each step, and carry what that takes from the columns after it."""
    count = len(ab)
    ahead = np.arange(1, count + 1)[:, None]

    def step(taken: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
        column = column - taken[0]
        root = pb.sqrt(pb.where(column[0].real > 0, column[0].real, np.inf))
        factor = pb.concatenate([root[None], column[1:] / root])
        padded = pb.pad(factor, (0, count))
        update = padded[ahead + np.arange(count)] * pb.conj(padded[ahead])
        return pb.pad(taken[1:], ((0, 1), (0, 0))) + update, factor

    start = pb.zeros((count, count), ab.dtype, device=ab.device)
    factor = pb.scan(step, start, pb.where(_rows(ab.shape, 0)[1], ab, 0).T)[1].T
    message = "cholesky_banded: the matrix is not positive definite"
    return checked(factor, factor[0].real < np.inf, LinAlgError, message)


def cholesky_banded(
    ab: Any, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Tensor:
    """Give the band of a Cholesky factor, from that of the same triangle of the matrix."""
    (band,) = operands("cholesky_banded", ab, finite=check_finite)
    check_matrices("cholesky_banded", band, square=False)

    def one(ab: Tensor) -> Tensor:
        factor = _lower_factor(ab if lower else _other_half(ab, False))
        inside = _rows(ab.shape, 0 if lower else len(ab) - 1)[1]
        return pb.where(inside, factor if lower else _other_half(factor, True), ab)

    return over_batches(one, [2], band) if band.size else band.copy()


def cho_solve_banded(
    cb_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """Solve `a @ x = b` from the pair of a banded Cholesky factor and whether it is the lower."""
    cb, lower = cb_and_lower

    def one(cb: Tensor, b: Tensor) -> Tensor:
        above, below = _both_halves(cb, lower)
        return _solved(above, _solved(below, b, 0), len(cb) - 1)

    x: Tensor = over_batches(one, [2, 2], *_system("cho_solve_banded", cb, b, check_finite))
    return x
