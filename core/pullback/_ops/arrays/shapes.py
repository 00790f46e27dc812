"""Asking about shapes and changing them. Results are views wherever NumPy's are."""

from __future__ import annotations

import math
from typing import Any, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback._base.annotations import AxisLike
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.common import axes_of, one_or_all, viewable
from pullback._ops.converting import asarray
from pullback._ops.viewing import broadcast_to, reshape, transpose
from pullback._primitives.indexing import WHOLE

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "expand_dims", "flip", "fliplr",
    "flipud", "matrix_transpose", "moveaxis", "ndim", "permute_dims", "ravel", "rollaxis", "rot90",
    "shape", "size", "squeeze", "swapaxes",
]  # fmt: skip

permute_dims = transpose


def shape(a: TensorLike) -> tuple[int, ...]:
    """Give the length of each axis."""
    return tuple(a.shape if hasattr(a, "shape") else asarray(a).shape)


def ndim(a: TensorLike) -> int:
    """Count the axes."""
    return len(shape(a))


def size(a: TensorLike, axis: Any = None) -> int:
    """Count the elements, in all or along some axes."""
    lengths = shape(a)
    if axis is None:
        return math.prod(lengths)
    return math.prod(lengths[i] for i in normalize_axis_tuple(axis, len(lengths)))


def ravel(a: TensorLike, order: str = "C") -> Tensor:
    """Give the elements as a vector: a view if they lie in that order, and otherwise a copy."""
    x = asarray(a)
    if (axes := layout.order_of(x, order or "C")) != range(x.ndim):
        x = transpose(x, axes)
    return reshape(x, x.size, copy=None if layout.is_dense(x) else True)


def swapaxes(a: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    x = asarray(a)
    order = list(range(x.ndim))
    i, j = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    order[i], order[j] = j, i
    return transpose(x, order)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Exchange the last two axes."""
    return swapaxes(x, -1, -2)


def moveaxis(a: TensorLike, source: Any, destination: Any) -> Tensor:
    """Move axes to new positions. The others keep their order."""
    x = asarray(a)
    source = normalize_axis_tuple(source, x.ndim, "source")
    destination = normalize_axis_tuple(destination, x.ndim, "destination")
    if len(source) != len(destination):
        raise ValueError("source and destination must have the same number of axes")
    order = [i for i in range(x.ndim) if i not in source]
    for position, axis in sorted(zip(destination, source, strict=True)):
        order.insert(position, axis)
    return transpose(x, order)


def rollaxis(a: TensorLike, axis: int, start: int = 0) -> Tensor:
    """Move an axis so that it lies before the one now at `start`."""
    x = asarray(a)
    axis = normalize_axis_index(axis, x.ndim)
    start = start if start == x.ndim else normalize_axis_index(start, x.ndim, "start")
    return moveaxis(x, axis, start - (axis < start))


def squeeze(a: TensorLike, axis: AxisLike | None = None) -> Tensor:
    """Remove axes of length 1."""
    x = asarray(a)
    axes = axes_of(x, axis)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"cannot squeeze axis {axis} of shape {x.shape}: its length is not 1")
    return reshape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in axes])


def expand_dims(a: TensorLike, axis: Any = 0) -> Tensor:
    """Insert axes of length 1."""
    x = asarray(a)
    count = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    axes, lengths = normalize_axis_tuple(axis, count), iter(x.shape)
    return reshape(x, [1 if i in axes else next(lengths) for i in range(count)])


def flip(m: TensorLike, axis: AxisLike | None = None) -> Tensor:
    """Reverse the order of the elements along some axes, by default all."""
    x = asarray(m)
    axes = axes_of(x, axis)
    return x[tuple(slice(None, None, -1) if i in axes else WHOLE for i in range(x.ndim))]


def fliplr(m: TensorLike) -> Tensor:
    """Reverse the columns."""
    return flip(m, 1)


def flipud(m: TensorLike) -> Tensor:
    """Reverse the rows."""
    return flip(m, normalize_axis_index(0, ndim(m)))


def rot90(m: TensorLike, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """Rotate by `k` quarter turns, from the first of two axes towards the second."""
    x = asarray(m)
    first, second = normalize_axis_tuple(axes, x.ndim)
    x = flip(x, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(x, first, second) if k % 2 else x


def _at_least(count: int, a: TensorLike) -> Tensor:
    x = asarray(a)
    return x if x.ndim >= count else reshape(x, (1,) * (count - x.ndim) + x.shape)


@overload
def atleast_1d(a: TensorLike, /) -> Tensor: ...
@overload
def atleast_1d(a: TensorLike, b: TensorLike, /, *arys: TensorLike) -> tuple[Tensor, ...]: ...
def atleast_1d(*arys: TensorLike) -> Any:
    """Give each tensor at least one axis."""
    return one_or_all(_at_least(1, a) for a in arys)


@overload
def atleast_2d(a: TensorLike, /) -> Tensor: ...
@overload
def atleast_2d(a: TensorLike, b: TensorLike, /, *arys: TensorLike) -> tuple[Tensor, ...]: ...
def atleast_2d(*arys: TensorLike) -> Any:
    """Give each tensor at least two axes."""
    return one_or_all(_at_least(2, a) for a in arys)


@overload
def atleast_3d(a: TensorLike, /) -> Tensor: ...
@overload
def atleast_3d(a: TensorLike, b: TensorLike, /, *arys: TensorLike) -> tuple[Tensor, ...]: ...
def atleast_3d(*arys: TensorLike) -> Any:
    """Give each tensor at least three axes. A vector lies along the middle one."""
    matrices = (_at_least(2, a) for a in arys)
    return one_or_all(x if x.ndim > 2 else x[:, :, None] for x in matrices)


def broadcast_arrays(*args: TensorLike, subok: bool = False) -> tuple[Tensor, ...]:
    """Broadcast tensors against each other."""
    xs = viewable("broadcast_arrays", *args)
    common = np.broadcast_shapes(*(x.shape for x in xs))
    return tuple(x if x.shape == common else broadcast_to(x, common) for x in xs)
