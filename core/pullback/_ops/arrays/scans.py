"""Running sums and products."""

from __future__ import annotations

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Out
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.product_slopes import cumprod_op, cumsum_op, prefixed
from pullback._ops.common import accumulating, on_axis
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.ufunc import deliver

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _scan(scan: Op, a: TensorLike, axis: int | None, dtype: DTypeLike | None) -> Tensor:
    x, axis = on_axis(asarray(a), axis)
    if dtype is None and x.dtype != np.float16:
        return scan.apply(x, axis=axis)  # type: ignore[no-any-return]
    x = x if dtype is None else prim.cast(x, dtype)
    return prim.cast(scan.apply(accumulating(x, (axis,)), axis=axis), x.dtype)


def cumsum(
    a: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Out | None = None
) -> Tensor:
    """Give the running sum along an axis, by default of the flattened tensor."""
    return deliver(_scan(cumsum_op, a, axis, dtype), out, "unsafe")


def cumprod(
    a: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Out | None = None
) -> Tensor:
    """Give the running product along an axis. Every derivative is right at zeros."""
    return deliver(_scan(cumprod_op, a, axis, dtype), out, "unsafe")


def _cumulative(
    scan: Op, a: TensorLike, axis: int | None, dtype: DTypeLike | None, initial: bool
) -> Tensor:
    if axis is None and asarray(a).ndim > 1:
        raise ValueError("a tensor with more than one axis needs axis=")
    x, axis = on_axis(_scan(scan, a, axis, dtype), axis)
    return layout.like(prefixed(x, axis, int(scan is cumprod_op)), x) if initial else x


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Give the running sum, after a 0 if `include_initial`."""
    return deliver(_cumulative(cumsum_op, x, axis, dtype, include_initial), out, "unsafe")


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Give the running product, after a 1 if `include_initial`."""
    return deliver(_cumulative(cumprod_op, x, axis, dtype, include_initial), out, "unsafe")
