"""The QR, singular value and polar decompositions, and what is solved with them."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, on_cpu, scipy
from pullback_scipy._unsupported import refuses, unsupported
from pullback_scipy.linalg._equations import on_both_sides
from pullback_scipy.linalg._operands import (
    adjoint,
    check_matrices,
    check_right_side,
    hermitian_part,
    mirrored,
    operands,
    over_batches,
)


def _matrix(caller: str, a: Any, finite: bool = True, *, cpu: bool = False) -> Tensor:
    (matrix,) = operands(caller, a, finite=finite, cpu=cpu)
    check_matrices(caller, matrix, square=False)
    return matrix


def _rounding(a: Tensor) -> float:
    """The share of the largest singular value below which SciPy takes one for zero."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@pb.op(name="scipy.qr_order", pure=True, fixed_shape=True)
def column_order(a: Array) -> Array:
    return np.asarray(scipy("linalg").qr(a, mode="r", pivoting=True, check_finite=False)[1])


@refuses("lwork")
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Tensor, ...]:
    """Give `q` unless the mode is "r", then `r`, and with `pivoting` the order of the columns."""
    if mode == "raw":
        raise unsupported("qr", "mode", mode, 'Take "full", "economic" or "r".')
    if mode not in ("full", "qr", "economic", "r"):
        raise ValueError(f'qr: mode must be "full", "economic" or "r", not {mode!r}')

    def one(a: Tensor) -> tuple[Tensor, ...]:
        order = [column_order(on_cpu("qr with pivoting", a))] if pivoting else []
        a = a[:, order[0]] if pivoting else a
        if mode == "r":
            return pb.pad(pb.linalg.qr(a, "r"), ((0, len(a) - min(a.shape)), (0, 0))), *order
        return *pb.linalg.qr(a, "reduced" if mode == "economic" else "complete"), *order

    return tuple(over_batches(one, [2], _matrix("qr", a, check_finite)))


@refuses("lapack_driver")
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """Give `u`, the descending singular values and `vh`, or only the values."""
    matrix = _matrix("svd", a, check_finite)
    return tuple(pb.linalg.svd(matrix, full_matrices)) if compute_uv else pb.linalg.svdvals(matrix)


def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """Give the singular values, in descending order."""
    return pb.linalg.svdvals(_matrix("svdvals", a, check_finite))


def _rank(a: Tensor, values: Tensor, rcond: float | None) -> int:
    limit = pb.max(values, initial=0) * (_rounding(a) if rcond is None else rcond)
    return int(pb.sum(values > limit))


def _one_matrix(caller: str, a: Any, finite: bool) -> Tensor:
    matrix = _matrix(caller, a, finite)
    if matrix.ndim > 2:
        raise ValueError(f"{caller} takes one matrix, since its rank decides the result's shape")
    return matrix


def orth(A: Any, rcond: float | None = None) -> Tensor:
    """Give an orthonormal basis of the range, as columns."""
    matrix = _one_matrix("orth", A, True)
    u, values, _ = pb.linalg.svd(matrix, False)
    return u[:, : _rank(matrix, values, rcond)]


@refuses("lapack_driver")
def null_space(
    A: Any,
    rcond: float | None = None,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Tensor:
    """Give an orthonormal basis of the null space, as columns."""
    matrix = _one_matrix("null_space", A, check_finite)
    _, values, vh = pb.linalg.svd(matrix)
    return adjoint(vh[_rank(matrix, values, rcond) :])


def lstsq(
    a: Any,
    b: Any,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Tensor, ...]:
    """Minimise `norm(a @ x - b)`. Give x, the squared residuals, the rank, the singular values."""
    if lapack_driver not in (None, "gelsd"):
        raise unsupported("lstsq", "lapack_driver", lapack_driver)
    matrix, right = operands("lstsq", a, b, finite=check_finite)
    check_matrices("lstsq", matrix, square=False)
    check_right_side("lstsq", matrix.shape[-2], right)
    cutoff = float(np.finfo(matrix.dtype).eps) if cond is None else cond

    def one(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        x, residuals, rank, values = pb.linalg.lstsq(a, b, cutoff)
        residuals = residuals[0] if b.ndim == 1 and residuals.size else residuals
        return x, residuals, rank.astype(int), values

    return tuple(over_batches(one, [2, 2], matrix, right))


def _pseudo_inverse(a: Tensor, atol: float | None, rtol: float | None, return_rank: bool) -> Any:
    cutoff: Any = _rounding(a) if rtol is None else rtol
    if cutoff < 0 or (atol or 0) < 0:
        raise ValueError(f"atol and rtol must not be negative, and are {atol} and {rtol}")
    if atol or return_rank:
        values = pb.linalg.svdvals(a.detach())
        largest = pb.max(values, axis=-1, initial=np.finfo(a.dtype).tiny)
        rank = pb.sum(values > ((atol or 0) + cutoff * largest)[..., None], axis=-1)
    if atol:  # a cutoff for each matrix of a stack, which `pinv` does not read as a number
        inverse = pb.linalg.pinv(a[None], (cutoff + atol / largest)[None])[0]
    else:
        inverse = pb.linalg.pinv(a, cutoff)
    return (inverse, rank) if return_rank else inverse


def pinv(
    a: Any,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """Give the pseudo-inverse, without the singular values up to `atol + rtol * largest`."""
    return _pseudo_inverse(_matrix("pinv", a, check_finite), atol, rtol, return_rank)


def pinvh(
    a: Any,
    atol: float | None = None,
    rtol: float | None = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """Give the pseudo-inverse of a Hermitian matrix, from one triangle."""
    matrix = _matrix("pinvh", a, check_finite)
    check_matrices("pinvh", matrix)
    return _pseudo_inverse(mirrored(matrix, lower), atol, rtol, return_rank)


@pb.op(name="scipy.polar", pure=True, fixed_shape=True)
def unitary_factor(a: Array) -> Array:
    """Of a matrix that is not wide. Unlike the singular vectors, it is smooth where they tie."""
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return np.asarray(u @ vh)


@unitary_factor.backward
def _(g: Tensor, out: Tensor, a: Tensor) -> Tensor:
    stretch, within = hermitian_part(adjoint(out) @ a), adjoint(out) @ g
    turning = out @ on_both_sides(stretch, within - adjoint(within), (False, False))
    if a.shape[0] == a.shape[1]:
        return turning
    return turning + adjoint(pb.linalg.solve(stretch, adjoint(g - out @ within)))


def _unitary(a: Tensor) -> Tensor:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_unitary(adjoint(a)))
    u: Tensor = over_batches(unitary_factor, [2], a)
    return u


def polar(a: Any, side: str = "right") -> tuple[Tensor, Tensor]:
    """Give a unitary `u` and a Hermitian `p`, such that `a` is `u @ p`, or on the left `p @ u`."""
    if side not in ("right", "left"):
        raise ValueError(f'polar: side must be "right" or "left", not {side!r}')
    matrix = _matrix("polar", a, cpu=True)
    u = _unitary(matrix)
    return u, hermitian_part(adjoint(u) @ matrix if side == "right" else matrix @ adjoint(u))


def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """Give the unitary `r` that minimises `norm(A @ r - B)`, and the trace that it maximises."""
    source, target = operands("orthogonal_procrustes", A, B, finite=check_finite, cpu=True)
    check_matrices("orthogonal_procrustes", source, target, square=False)
    if source.shape[-2:] != target.shape[-2:]:
        raise ValueError(
            f"orthogonal_procrustes: A and B differ in shape, {source.shape} and {target.shape}"
        )
    overlap = adjoint(source) @ target
    rotation = _unitary(overlap)
    return rotation, pb.sum(pb.conj(rotation) * overlap, axis=(-2, -1)).real
