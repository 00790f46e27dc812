"""General, triangular and Cholesky solves, with the inverse, the determinant and the norm."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, batch_solves, scipy
from pullback_scipy._operands import tensors
from pullback_scipy.linalg._operands import (
    adjoint,
    check_matrices,
    check_right_side,
    finite_only,
    identity_like,
    mirrored,
    operands,
    square_matrix,
    transposed_by,
    triangle_of,
)

_MOST_COMPILED_ROWS = 16
"""Up to here, `pb.linalg` is as quick as SciPy, and becomes part of compiled code."""


@pb.op(name="scipy.solve_triangular", pure=True, holomorphic=True, fixed_shape=True)
def substitute(a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
    solve = scipy("linalg").solve_triangular
    return np.asarray(solve(a, b, lower=lower, unit_diagonal=unit_diagonal, check_finite=False))


batch_solves(substitute)


@substitute.backward
def _(g: Tensor, out: Tensor, a: Tensor, *, lower: bool, unit_diagonal: bool) -> tuple[Tensor, ...]:
    for_b = substitute(a.T, g, lower=not lower, unit_diagonal=unit_diagonal)
    for_a = -pb.outer(for_b, out) if g.ndim == 1 else -(for_b @ out.T)
    skipped = int(unit_diagonal)
    return pb.tril(for_a, -skipped) if lower else pb.triu(for_a, skipped), for_b


def substituted(a: Tensor, b: Tensor, lower: bool, *, unit_diagonal: bool = False) -> Tensor:
    """Solve from one triangle of `a`, by the quickest routine for the shapes and the device."""
    if a.ndim == 2 >= b.ndim and len(a) > _MOST_COMPILED_ROWS and a.device == b.device == "cpu":
        return substitute(a, b, lower=bool(lower), unit_diagonal=bool(unit_diagonal))
    return pb.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)


def in_columns(solve: Any, b: Tensor) -> Tensor:
    """Take a vector through several solves. After one with a stack, it would pass for a matrix."""
    x: Tensor = solve(b[:, None])[..., 0] if b.ndim == 1 else solve(b)
    return x


def system(caller: str, a: Any, b: Any, finite: bool) -> tuple[Tensor, Tensor]:
    matrix, right = operands(caller, a, b, finite=finite)
    check_matrices(caller, matrix)
    check_right_side(caller, matrix.shape[-1], right)
    return matrix, right


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Solve `a @ x = b` from one triangle of `a`."""
    matrix, right = system("solve_triangular", a, b, check_finite)
    matrix = transposed_by("solve_triangular", trans, matrix)
    is_lower = bool(lower) == (trans in (0, "N"))
    return substituted(matrix, right, is_lower, unit_diagonal=unit_diagonal)


def _factor(a: Tensor, lower: bool) -> Tensor:
    factor = pb.linalg.cholesky(mirrored(a, lower))
    return factor if lower else adjoint(factor)


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Tensor:
    """Give the upper or the `lower` Cholesky factor, from the same triangle of `a`."""
    return _factor(square_matrix("cholesky", a, finite=check_finite), lower)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """Give the pair that `cho_solve` takes. The factor's other triangle is that of `a`."""
    matrix = square_matrix("cho_factor", a, finite=check_finite)
    return pb.where(triangle_of(matrix, lower), _factor(matrix, lower), matrix), lower


def _solve_factored(factor: Tensor, lower: bool, b: Tensor) -> Tensor:
    first, second = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    return in_columns(lambda x: substituted(second, substituted(first, x, True), False), b)


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """Solve `a @ x = b` from the pair of a Cholesky factor and whether it is the lower one."""
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes the pair (factor, lower), as in cho_solve((c, True), b)")
    factor, right = system("cho_solve", c_and_lower[0], b, check_finite)
    return _solve_factored(factor, bool(c_and_lower[1]), right)


def _solve_assuming(
    caller: str, structure: str | None, lower: bool, a: Tensor, b: Tensor, transposed: bool = False
) -> Tensor:
    """Solve with the part of `a` that the structure leaves to be read."""
    match structure:
        case "pos" | "positive definite":
            return _solve_factored(_factor(a, lower), lower, b)
        case "upper triangular" | "lower triangular":
            is_lower = (structure == "lower triangular") != transposed
            return substituted(a.mT if transposed else a, b, is_lower)
        case "diagonal":
            return substituted(pb.tril(a), b, False)
        case "tridiagonal":
            a = pb.tril(pb.triu(a, -1), 1)
        case "sym" | "symmetric" | "her" | "hermitian":
            a = mirrored(a, lower, hermitian=structure.startswith("her"))
        case None | "gen" | "general" | "banded":
            pass
        case _:
            raise ValueError(f"{caller}: {structure!r} is not a recognized matrix structure")
    return pb.linalg.solve(a.mT if transposed else a, b)


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tensor:
    """Solve `a @ x = b`. With `assume_a`, only the part of `a` that it names is read."""
    matrix, right = operands("solve", a, b, finite=check_finite)
    matrix, right = pb.atleast_2d(matrix), pb.atleast_1d(right)
    check_matrices("solve", matrix)
    if transposed and matrix.dtype.kind == "c":
        raise NotImplementedError("solve takes transposed=True for real matrices only. Pass a.T.")
    if matrix.shape == (1, 1):  # which SciPy takes for a number, whatever shape `b` has
        return pb.linalg.solve(matrix, right.reshape(1, right.size)).reshape(right.shape)
    check_right_side("solve", matrix.shape[-1], right)
    return _solve_assuming("solve", assume_a, lower, matrix, right, bool(transposed))


def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Tensor:
    """Invert a matrix. With `assume_a`, only the part of it that this names is read."""
    (matrix,) = operands("inv", a, finite=check_finite)
    check_matrices("inv", matrix)
    if assume_a in (None, "gen", "general"):
        return pb.linalg.inv(matrix)
    return _solve_assuming("inv", assume_a, lower, matrix, identity_like(matrix))


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """Give the determinant, in double precision."""
    (matrix,) = operands("det", a, finite=check_finite)
    check_matrices("det", matrix)
    return pb.linalg.det(matrix.astype(np.result_type(matrix.dtype, np.float64)))


def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Tensor:
    """Give a norm of a vector or a matrix."""
    (x,) = tensors(a)
    return pb.linalg.norm(finite_only("norm", x) if check_finite else x, ord, axis, keepdims)
