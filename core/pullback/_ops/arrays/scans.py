"""Running sums and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops import primitives as prim
from pullback._ops.arrays.joining import joined
from pullback._ops.common import accumulating, choose_where, on_axis, sliced, with_length
from pullback._ops.converting import asarray
from pullback._ops.partial import Masked
from pullback._ops.ufuncs.ufunc import deliver
from pullback._registry.backend import Array
from pullback._registry.op import Op, op

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


@op(name="cumsum", kind="rearrange", pure=True)
def cumsum_op(x: Array, *, axis: int, xp: Any) -> Array:
    return xp.cumsum(x, axis=axis)


@op(name="cumprod", pure=True, fixed_shape=True)
def cumprod_op(x: Array, *, axis: int, xp: Any) -> Array:
    return xp.cumprod(x, axis=axis)


def reverse(x: Tensor, axis: int) -> Tensor:
    return sliced(x, axis, None, None, -1)


def _prefixed(x: Tensor, axis: int, fill: int) -> Tensor:
    return joined(axis, prim.filled(with_length(x.shape, axis, 1), fill, x.dtype, x.device), x)


def delayed(x: Tensor, axis: int, fill: int) -> Tensor:
    return _prefixed(sliced(x, axis, None, -1), axis, fill) if x.shape[axis] else x


def _sums_from_the_end(g: Tensor, axis: int) -> Tensor:
    return reverse(cumsum_op.apply(reverse(g, axis), axis=axis), axis)


def _cumprod_gradient(g: Tensor, out: Tensor, x: Tensor, axis: int, live: Tensor | None) -> Any:
    from pullback._ops.arrays.product_slopes import cumprod_slope

    used = None if live is None else _sums_from_the_end(live, axis) > 0
    if used is not None:
        x, out = choose_where(used, x, 1), choose_where(used, out, 1)
    gradient = prim.conj(cumprod_slope.apply(prim.conj(g), x, out, axis=axis))
    return gradient if used is None else Masked(gradient, used)


cumsum_op.backward(x=_sums_from_the_end)
cumprod_op.backward(x=_cumprod_gradient)
cumsum_op.batch(lambda mapped, x, axis: cumsum_op.apply(x, axis=axis + 1))
cumprod_op.batch(lambda mapped, x, axis: cumprod_op.apply(x, axis=axis + 1))


def _scan(scan: Op, a: TensorLike, axis: int | None, dtype: Any) -> Tensor:
    x, axis = on_axis(asarray(a), axis)
    if dtype is None and x.dtype != np.float16:
        return scan.apply(x, axis=axis)  # type: ignore[no-any-return]
    x = x if dtype is None else prim.cast(x, dtype)
    return prim.cast(scan.apply(accumulating(x, (axis,)), axis=axis), x.dtype)


def cumsum(a: TensorLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """Give the running sum along an axis, by default of the flattened tensor."""
    return deliver(_scan(cumsum_op, a, axis, dtype), out, "unsafe")


def cumprod(a: TensorLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """Give the running product along an axis. Every derivative is right at zeros."""
    return deliver(_scan(cumprod_op, a, axis, dtype), out, "unsafe")


def _cumulative(scan: Op, a: TensorLike, axis: int | None, dtype: Any, initial: bool) -> Tensor:
    if axis is None and asarray(a).ndim > 1:
        raise ValueError("a tensor with more than one axis needs axis=")
    x, axis = on_axis(_scan(scan, a, axis, dtype), axis)
    return layout.like(_prefixed(x, axis, int(scan is cumprod_op)), x) if initial else x


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    """Give the running sum, after a 0 if `include_initial`."""
    return deliver(_cumulative(cumsum_op, x, axis, dtype, include_initial), out, "unsafe")


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    """Give the running product, after a 1 if `include_initial`."""
    return deliver(_cumulative(cumprod_op, x, axis, dtype, include_initial), out, "unsafe")
