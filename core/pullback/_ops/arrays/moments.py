"""Means, variances and standard deviations."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike, DTypeLike, Out
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common, layout
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import full_like
from pullback._ops.common import axes_of
from pullback._ops.converting import asarray
from pullback._ops.ufuncs import arithmetic
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.basic import choose_where
from pullback._primitives.partial import as_mask

__all__ = ["average", "mean", "std", "var"]


def _dtypes(x: Tensor, dtype: DTypeLike | None) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The result's dtype, and the one to add up in: a count soon overflows float16."""
    if dtype is None:
        dtype = x.dtype if x.dtype.kind in "fc" else np.float64
    dtype = np.dtype(dtype)
    return dtype, np.dtype(np.float32) if dtype == np.float16 else dtype


def _average(
    x: Tensor, axis: AxisLike | None, keepdims: bool, where: TensorLike, ddof: float = 0
) -> Tensor:
    axes = axes_of(x, axis)
    total = prim.sum.apply(reductions.selected(x, where, 0), axis=axes, keepdims=bool(keepdims))
    if where is True:
        count = math.prod([x.shape[i] for i in axes])
        return total / float(max(count - ddof, 0))
    counts = reductions.sum(prim.stretched(as_mask(where, x), x.shape), axes, None, None, keepdims)
    counts = choose_where(counts > ddof, counts - ddof, 0)
    return layout.like(total / prim.cast(counts, common.real_dtype(common.floating(total))), total)


def mean(
    a: TensorLike,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """Give the mean over some axes, by default all."""
    x = a if type(a) is Tensor else asarray(a)
    dtype, wide = _dtypes(x, dtype)
    return deliver(
        prim.cast(_average(prim.cast(x, wide), axis, keepdims, where), dtype), out, "unsafe"
    )


def _variance(
    a: TensorLike,
    axis: AxisLike | None,
    dtype: DTypeLike | None,
    ddof: float,
    keepdims: bool,
    where: TensorLike,
    centre: TensorLike | None,
    correction: float | None,
) -> tuple[Tensor, np.dtype[Any]]:
    """Give the variance in the dtype that it was added up in, and the result's dtype."""
    if correction is not None:
        if ddof:
            raise ValueError("give ddof or correction, but not both")
        ddof = correction
    x = asarray(a)
    result, wide = _dtypes(x, dtype)
    if x.dtype.kind == "c":
        wide = np.result_type(wide, np.complex64)
        result = np.finfo(result).dtype if dtype is None else result
    x = reductions.selected(prim.cast(x, wide), where, 0)
    deviation = x - (_average(x, axis, True, where) if centre is None else centre)
    squares = (
        arithmetic.square(deviation) if wide.kind != "c" else deviation.real**2 + deviation.imag**2
    )
    return _average(squares, axis, keepdims, where, ddof), result


def var(
    a: TensorLike,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """Give the variance over some axes, by default all."""
    variance, dtype = _variance(a, axis, dtype, ddof, keepdims, where, mean, correction)
    return deliver(prim.cast(variance, dtype), out, "unsafe")


def std(
    a: TensorLike,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """Give the standard deviation over some axes. Where it is 0, so is its gradient."""
    variance, dtype = _variance(a, axis, dtype, ddof, keepdims, where, mean, correction)
    return deliver(prim.cast(arithmetic.flat_sqrt.apply(variance), dtype), out)


def fitted_weights(x: Tensor, weights: Tensor, axis: Any) -> Tensor:
    """Give weights, which have the shape of `x` or of the reduced axes, the shape of `x`."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("weights of another shape than the data need an axis")
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError(f"weights of shape {weights.shape} do not fit axis {axis} of {x.shape}")
    weights = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    spread = [n if i in axes else 1 for i, n in enumerate(x.shape)]
    return prim.stretched(common.reshaped(weights, spread), x.shape)


@overload
def average(
    a: TensorLike,
    axis: AxisLike | None = None,
    weights: TensorLike | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: bool = False,
) -> Tensor: ...
@overload
def average(
    a: TensorLike,
    axis: AxisLike | None = None,
    weights: TensorLike | None = None,
    *,
    returned: Literal[True],
    keepdims: bool = False,
) -> tuple[Tensor, Tensor]: ...
def average(
    a: TensorLike,
    axis: AxisLike | None = None,
    weights: TensorLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """Give the weighted mean. Weights that add up to zero give NaN or infinity."""
    if weights is None:
        x = asarray(a)
        result = mean(x, axis, keepdims=keepdims)
        count = math.prod(x.shape[i] for i in axes_of(x, axis))
        return (result, full_like(result, count)) if returned else result
    x, w = common.tensors("average", a, weights)
    dtype, wide = _dtypes(x, np.result_type(common.floating(x).dtype, w.dtype))
    w = fitted_weights(x, prim.cast(w, wide), axis)
    total = reductions.sum(w, axis, keepdims=keepdims)
    result = prim.cast(reductions.sum(x * w, axis, keepdims=keepdims) / total, dtype)
    return (result, prim.cast(total, dtype)) if returned else result
