"""The LU factorisation with partial pivoting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._operands import tensors
from pullback_scipy.linalg._operands import (
    check_matrices,
    identity_like,
    operands,
    over_batches,
    transposed_by,
)
from pullback_scipy.linalg._solves import substituted, system


@pb.op(name="scipy.lu_factor", pure=True, fixed_shape=True)
def factorise(a: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and the row that each row was exchanged with in its turn."""
    if not a.size:
        return a.copy(), np.zeros(0, np.int32)
    (getrf,) = scipy("linalg").get_lapack_funcs(("getrf",), (a,))
    packed, exchanges, _ = getrf(a)
    return packed, exchanges


@factorise.kernel("cupy")
def _(a: Array, *, backend: Any) -> tuple[Array, Array]:
    if not a.size:
        return a.copy(), backend.namespace.zeros(0, np.int32)
    packed, exchanges = backend.load("cupyx.scipy.linalg").lu_factor(a, check_finite=False)
    return packed, exchanges


@pb.op(name="scipy.lu_order", pure=True, fixed_shape=True)
def row_order(exchanges: Array, *, size: int, backend: Any, xp: Any) -> Array:
    """The rows in the order that the exchanges leave them in: `a[order]` is `l @ u`."""
    order = list(range(size))
    for i, j in enumerate(backend.to_host(exchanges).tolist()):
        order[i], order[j] = order[j], order[i]
    found: Array = xp.asarray(np.array(order, np.int32))
    return found


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    rank = min(packed.shape)
    return pb.tril(packed[:, :rank], -1) + identity_like(packed[:, :rank]), pb.triu(packed[:rank])


@factorise.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor]) -> Tensor:
    """For the leading square, `dL = L @ tril(F, -1)` and `dU = triu(F) @ U`, with
    `F = inv(L) @ dA @ inv(U)`. What lies beside or below that square is a solve with one factor.
    """
    packed, exchanges = pb.conj(out[0]), out[1]
    (height, width), rank = packed.shape, min(packed.shape)
    lower, upper = _triangles(packed[:rank, :rank])
    for_lower = for_upper = g[0][:rank, :rank]
    if height > rank:
        rest = substituted(upper, g[0][rank:].T, False).T
        for_upper = for_upper - packed[rank:].T @ rest
    elif width > rank:
        rest = substituted(lower.T, g[0][:, rank:], False, unit_diagonal=True)
        for_lower = for_lower - rest @ packed[:, rank:].T
    inner = pb.tril(lower.T @ pb.tril(for_lower, -1), -1) + pb.triu(pb.triu(for_upper) @ upper.T)
    halfway = substituted(lower.T, inner, False, unit_diagonal=True)
    found = substituted(upper, halfway.T, False).T
    if height != width:
        found = pb.concatenate([found, rest], axis=int(width > rank))
    return found[pb.argsort(row_order(exchanges, size=height))]


def lu_factor(
    a: Any, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, Tensor]:
    """Give the pair that `lu_solve` takes: both factors in one matrix, and the pivots."""
    (matrix,) = operands("lu_factor", a, finite=check_finite)
    check_matrices("lu_factor", matrix, square=False)
    packed, exchanges = over_batches(factorise, [2], matrix)
    return packed, exchanges


def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Solve `a @ x = b` from `lu_factor`'s pair. `trans` is 1 for `a.T`, 2 for its conjugate."""
    factors, pivots = lu_and_piv
    packed, right = system("lu_solve", factors, b, check_finite)
    exchanges = tensors(pivots, packed)[0]

    def one(packed: Tensor, exchanges: Tensor, b: Tensor) -> Tensor:
        order = row_order(exchanges, size=len(packed))
        if trans in (0, "N"):
            halfway = substituted(packed, b[order], True, unit_diagonal=True)
            return substituted(packed, halfway, False)
        flipped = transposed_by("lu_solve", trans, packed)
        halfway = substituted(flipped, b, True)
        return substituted(flipped, halfway, False, unit_diagonal=True)[pb.argsort(order)]

    x: Tensor = over_batches(one, [2, 1, 2], packed, exchanges, right)
    return x


def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Tensor, ...]:
    """Give `p`, `l` and `u`, whose product is `a`. With `permute_l`, give `p @ l` and `u`."""
    (matrix,) = operands("lu", a, finite=check_finite)
    check_matrices("lu", matrix, square=False)

    def one(a: Tensor) -> tuple[Tensor, ...]:
        packed, exchanges = factorise(a)
        lower, upper = _triangles(packed)
        rows = pb.argsort(row_order(exchanges, size=len(a))).astype(np.int32)
        if permute_l:
            return lower[rows], upper
        if p_indices:
            return rows, lower, upper
        return pb.eye(len(a), dtype=np.finfo(a.dtype).dtype, device=a.device)[rows], lower, upper

    return tuple(over_batches(one, [2], matrix))
