"""Rearranging and joining. What NumPy gives as a view is one here too."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback._base.annotations import AxisLike, DTypeLike, ShapeLike
from pullback._standard.array import Array
from pullback._standard.elementwise import promoted, where

__all__ = [
    "broadcast_to", "concatenate", "diagonal", "empty_like", "expand_dims", "flip", "full_like",
    "ix_", "moveaxis", "ones_like", "ravel", "reshape", "squeeze", "stack", "swapaxes", "transpose",
    "tril", "triu", "zeros_like",
]  # fmt: skip


@functools.lru_cache(1024)
def ghost(shape: tuple[int, ...]) -> Any:
    """A NumPy array with no memory, for asking NumPy what shape a result has."""
    return np.broadcast_to(False, shape)


def reshape(x: Array, shape: ShapeLike) -> Any:
    shape = ghost(x.shape).reshape(shape).shape
    if shape == x.shape:
        return x
    call = x.place.call
    return x.linked(lambda x: call("reshape", x, shape), lambda new: call("reshape", new, x.shape))


def ravel(x: Array) -> Any:
    return reshape(x, -1)


def squeeze(x: Any, axis: AxisLike | None = None) -> Any:
    return reshape(x, ghost(x.shape).squeeze(axis).shape)


def expand_dims(x: Array, axis: AxisLike) -> Any:
    return reshape(x, np.expand_dims(ghost(x.shape), axis).shape)


def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if order == tuple(range(x.ndim)):
        return x
    back, call = tuple(map(order.index, range(x.ndim))), x.place.call
    return x.linked(
        lambda x: call("permute_dims", x, order), lambda new: call("permute_dims", new, back)
    )


def swapaxes(x: Array, first: int, second: int) -> Any:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def moveaxis(x: Array, source: Any, destination: Any) -> Any:
    # Each axis of this ghost has its own number as its length.
    return transpose(x, np.moveaxis(ghost(tuple(range(x.ndim))), source, destination).shape)


def flip(x: Any, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[..., *(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def broadcast_to(x: Array, shape: tuple[int, ...]) -> Any:
    (x,) = promoted(x)
    if x.shape == shape:
        return x
    return x.place.call("broadcast_to", x, np.broadcast_to(ghost(x.shape), shape).shape)


def concatenate(xs: Sequence[Any], axis: int = 0) -> Any:
    xs = promoted(*xs)
    axis = normalize_axis_index(axis, xs[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        raise ValueError(f"cannot join shapes {[x.shape for x in xs]} along axis {axis}")
    return xs[0].place.call("concat", [x.raw for x in xs], axis=axis)


def stack(xs: Sequence[Any], axis: int = 0) -> Any:
    return concatenate([expand_dims(x, axis) for x in promoted(*xs)], axis)


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    steps = x.place.arange(ghost(x.shape).diagonal(offset, axis1, axis2).shape[-1])
    return moveaxis(x, (axis1, axis2), (-2, -1))[
        ..., steps - min(offset, 0), steps + max(offset, 0)
    ]


def _above_diagonal(x: Array) -> Any:
    return x.place.arange(x.shape[-1]) - x.place.arange(x.shape[-2])[:, None]


def tril(x: Any, k: int = 0) -> Any:
    return where(_above_diagonal(x) <= k, x, False)


def triu(x: Any, k: int = 0) -> Any:
    return where(_above_diagonal(x) >= k, x, False)


def ix_(*xs: Any) -> tuple[Any, ...]:
    return tuple(x[*[None] * i, :, *[None] * (len(xs) - 1 - i)] for i, x in enumerate(xs))


def full_like(x: Array, fill_value: Any, dtype: DTypeLike | None = None) -> Any:
    (x,) = promoted(x)
    return x.place.full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: Array, dtype: DTypeLike | None = None) -> Any:
    return full_like(x, 0, dtype)


def ones_like(x: Array, dtype: DTypeLike | None = None) -> Any:
    return full_like(x, 1, dtype)


empty_like = zeros_like
