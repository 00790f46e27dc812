"""The matrix exponential, and triangular and Cholesky solves."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, batch_solves, check_system, magnitude, on_cpu, scipy

_MOST_COMPILED_ROWS = 16
"""Up to here, `pb.linalg` is as quick as SciPy, and becomes part of compiled code."""


@pb.op(name="scipy.expm", pure=True, holomorphic=True, fixed_shape=True)
def exponential(a: Array) -> Array:
    return np.asarray(scipy("linalg").expm(a))


def _frechet(a: pb.Tensor, direction: pb.Tensor) -> Tensor:
    """The derivative of expm at `a` along E is the upper right block of expm([[a, E], [0, a]])."""
    size, scale = a.shape[-1], magnitude(direction, (-2, -1))
    top = pb.concatenate([a, direction / scale], axis=-1)
    bottom = pb.concatenate([pb.zeros_like(a), a], axis=-1)
    return exponential(pb.concatenate([top, bottom], axis=-2))[..., :size, size:] * scale


exponential.backward(a=lambda g, a: _frechet(a.mT, g))
exponential.tangent(lambda tangents, out, a: _frechet(a, tangents[0]))
exponential.batch(lambda mapped, a: exponential(a))


def expm(a: Any) -> pb.Tensor:
    """Give the exponential of a square matrix, or of each in a stack."""
    matrix = on_cpu("expm", a)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"expm needs square matrices, not shape {matrix.shape}")
    return exponential(matrix)


@pb.op(name="scipy.solve_triangular", pure=True, holomorphic=True, fixed_shape=True)
def substitute(a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
    solve = scipy("linalg").solve_triangular
    return np.asarray(solve(a, b, lower=lower, unit_diagonal=unit_diagonal, check_finite=False))


batch_solves(substitute)


@substitute.backward
def _(
    g: pb.Tensor, out: pb.Tensor, a: pb.Tensor, *, lower: bool, unit_diagonal: bool
) -> tuple[Tensor, ...]:
    for_b = substitute(a.T, g, lower=not lower, unit_diagonal=unit_diagonal)
    for_a = -pb.outer(for_b, out) if g.ndim == 1 else -(for_b @ out.T)
    skipped = int(unit_diagonal)
    return pb.tril(for_a, -skipped) if lower else pb.triu(for_a, skipped), for_b


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> pb.Tensor:
    """Solve `a @ x = b` from one triangle of `a`, as `scipy.linalg.solve_triangular` does."""
    matrix, right = on_cpu("solve_triangular", a), on_cpu("solve_triangular", b)
    check_system("solve_triangular", matrix.shape, right.shape)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'solve_triangular: trans must be "N", "T", "C" or 0 to 2, not {trans!r}')
    if trans not in (0, "N"):
        matrix, lower = matrix.T if trans in (1, "T") else pb.conj(matrix.T), not lower
    if len(matrix) <= _MOST_COMPILED_ROWS and np.float16 not in (matrix.dtype, right.dtype):
        return pb.linalg.solve_triangular(matrix, right, lower=lower, unit_diagonal=unit_diagonal)
    return substitute(matrix, right, lower=lower, unit_diagonal=bool(unit_diagonal))


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> pb.Tensor:
    """Solve `a @ x = b` from a Cholesky factor: `cho_solve((pb.linalg.cholesky(a), True), b)`."""
    if not isinstance(c_and_lower, tuple) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes the pair (factor, lower), as in cho_solve((c, True), b)")
    factor, lower = on_cpu("cho_solve", c_and_lower[0]), c_and_lower[1]
    first, second = ("N", "C") if lower else ("C", "N")
    halfway = solve_triangular(factor, on_cpu("cho_solve", b), first, lower)
    return solve_triangular(factor, halfway, second, lower)
