"""Derivatives of the columns that complete an orthonormal basis, in a full QR or SVD.

One real column is fixed, up to its sign, by being orthogonal to the columns of the matrix. Several
(or a complex one) can turn freely, so they have no derivative, and using them gives NaN.

`dual` gives the adjoint of the matrix's pseudo-inverse, and is called only if that is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback._graph.tensor import Tensor
from pullback._ops.arrays import reductions
from pullback._ops.linalg.common import adjoint, select, used_columns


def _is_unique(rest: Tensor) -> bool:
    return rest.shape[-1] == 1 and rest.dtype.kind != "c"


def pull(g: Tensor, rest: Tensor, live: Tensor | None, dual: Callable[[], Tensor]) -> Any:
    if _is_unique(rest):
        used = used_columns(live)
        return -(select(used, rest) @ (adjoint(g) @ select(used, dual())))
    return reductions.sum(select(live, g * float("nan")), axis=(-2, -1), keepdims=True)


def push(tangent: Tensor, rest: Tensor, dual: Callable[[], Tensor]) -> Any:
    if not tangent.size:
        return None
    if _is_unique(rest):
        return -(dual() @ (adjoint(tangent) @ rest))
    return reductions.sum(tangent, axis=(-2, -1), keepdims=True) * (rest * float("nan"))
