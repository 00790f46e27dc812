"""`pinv`, least squares and rank. Derivatives are taken at constant rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import reductions
from pullback._ops.arrays.diagonals import tril
from pullback._ops.arrays.joining import concatenate
from pullback._ops.arrays.shapes import broadcast_arrays
from pullback._ops.common import floating, reshaped, tensors
from pullback._ops.linalg import common
from pullback._ops.linalg.common import adjoint
from pullback._ops.linalg.pseudo_inverse import (
    default_cutoff,
    inverted_svd,
    negligible_cutoff,
    pinv_op,
    truncated,
)
from pullback._ops.linalg.singular import svd, svdvals
from pullback._registry.backend import Array

_NOT_GIVEN: Any = object()


def _from_lower_triangle(a: Tensor) -> Any:
    """Mirror the lower triangle, with the symmetric gradient that `eigh` has."""
    symmetric = common.hermitian_part(a)
    mirrored = common.hermitian_part(tril(a) + tril(a, -1))
    return symmetric + stop_gradient(mirrored - symmetric)


def pinv(
    a: TensorLike, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN
) -> Tensor:
    """The pseudo-inverse, without the singular values below `rcond` times the largest."""
    x = common.matrices("pinv", a, square=hermitian)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("pinv: give rcond or rtol, not both")
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else default_cutoff(x) if rtol is None else rtol
    x = _from_lower_triangle(x) if hermitian else x
    if np.ndim(rcond):
        cutoffs = convert(rcond, x.device)
        x, rcond = truncated(x, reshaped(cutoffs, (*cutoffs.shape, 1))), negligible_cutoff(x)
    elif rcond > negligible_cutoff(x) and x.requires_grad:
        x = truncated(x, float(rcond))
    return pinv_op.apply(x, cutoff=float(rcond))  # type: ignore[no-any-return]


@common.takes_stacks
@op(name="linalg.lstsq", pure=True, trusted=True, fixed_shape=True)
def lstsq_op(a: Array, b: Array, *, cutoff: float, xp: Namespace) -> tuple[Array, Array]:
    """The solution, and the rank."""
    if a.ndim == b.ndim == 2:
        x, _, rank, _ = xp.linalg.lstsq(common.finite(a, xp), b, cutoff)
        return x, xp.asarray(rank, np.int32)
    scaled, uh, rank = inverted_svd(a, cutoff, xp)
    x = scaled @ (uh @ b)
    return x, xp.broadcast_to(rank.astype(np.int32), x.shape[:-2])


@lstsq_op.backward
def _(
    g: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, b: Tensor, cutoff: float
) -> tuple[Tensor, ...]:
    x, inverse = out[0], pinv_op.apply(a, cutoff=cutoff)
    for_b = adjoint(inverse) @ g[0]
    unseen = g[0] - inverse @ (a @ g[0])
    left = concatenate(broadcast_arrays(-for_b, b - a @ x, adjoint(inverse) @ x), axis=-1)
    right = concatenate(broadcast_arrays(x, inverse @ for_b, unseen), axis=-1)
    return left @ adjoint(right), for_b


def lstsq(
    a: TensorLike, b: TensorLike, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Minimise `norm(a @ x - b)`. Give x, the squared residuals, the rank, the singular values."""
    matrix, target = tensors("lstsq", a, b)
    if matrix.ndim != 2 or target.ndim not in (1, 2) or len(matrix) != len(target):
        raise LinAlgError(
            f"lstsq: needs shapes (m, n) and (m,) or (m, k), not {matrix.shape} and "
            f"{target.shape}. For a stack of problems, use pb.vmap."
        )
    dtype = np.result_type(common.matrices("lstsq", matrix).dtype, floating(target).dtype)
    matrix, (m, n) = prim.cast(matrix, dtype), matrix.shape
    columns = reshaped(prim.cast(target, dtype), (m, 1) if target.ndim == 1 else target.shape)
    cutoff = default_cutoff(matrix) if rcond is None else float(rcond)
    if not 0 < cutoff < 1:  # as LAPACK takes it
        cutoff = float(np.finfo(np.float64).eps) / 2
    drops_much = cutoff > negligible_cutoff(matrix) and matrix.requires_grad
    solved = truncated(matrix, cutoff) if drops_much else matrix
    x, rank = lstsq_op.apply(solved, columns, cutoff=cutoff)
    error = columns - matrix @ x
    residuals = prim.copy.apply(common.from_row(common.real_part(common.column_dots(error, error))))
    if m <= n or not common.holds(rank == n, when_mapped=True):
        residuals = residuals[:0]
    return reshaped(x, (n, *target.shape[1:])), residuals, rank, svdvals(matrix)


def matrix_rank(
    A: TensorLike,
    tol: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = None,
) -> Tensor:
    """Count the singular values above a tolerance."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    x = stop_gradient(floating(tensors("matrix_rank", A)[0]))
    if x.ndim < 2:
        return prim.cast(reductions.any(x != 0), np.intp)
    s = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        share = convert(default_cutoff(x) if rtol is None else rtol, x.device)
        limit = share[..., None] * s[..., :1]
    else:
        limit = convert(tol, x.device)[..., None]
    return reductions.sum(s > limit, axis=-1)
