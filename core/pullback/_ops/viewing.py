"""The functions that NumPy answers with a view, apart from slicing."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import ShapeLike
from pullback._graph.tensor import Tensor, TensorLike, as_array, is_scalar, never_scalar
from pullback._graph.views import links_of, view
from pullback._ops import layout
from pullback._ops.converting import asarray

__all__ = ["broadcast_to", "reshape", "transpose"]


def as_shape(shape: Any) -> tuple[int, ...]:
    if isinstance(shape, (tuple, list)) or getattr(shape, "ndim", 0) > 0:
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


@functools.lru_cache(1024)
def _resolved(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    known = math.prod(n for n in shape if n != -1)
    resolved = shape
    if shape.count(-1) == 1 and known:
        resolved = tuple(size // known if n == -1 else n for n in shape)
    if math.prod(resolved) != size or min(resolved, default=0) < 0:
        raise ValueError(f"cannot reshape a tensor of size {size} into shape {shape}")
    return resolved


def _reshapes_in_place(x: Tensor, shape: tuple[int, ...]) -> bool:
    """Ask NumPy, on an array of the same layout, whether it needs a copy."""
    if layout.is_dense(x):
        return True
    try:
        layout.as_laid_out(x).reshape(shape, copy=False)
    except ValueError:
        return False
    return True


def is_read_only(x: Tensor) -> bool:
    return any(link.restore is None for link in links_of(x)[0])


def _restore_shape(parent: Tensor, new: Tensor, overwrite: bool, shape: tuple[int, ...]) -> Tensor:
    return prim.reshape.apply(new, shape=parent.shape)


def reshape(
    a: TensorLike, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None
) -> Tensor:
    """Give the elements a new shape. The result is a view wherever NumPy's would be."""
    x = a if isinstance(a, Tensor) else asarray(a)
    shape = _resolved(as_shape(shape), x.size)
    if order == "A":
        order = "C" if layout.order_of(x, order) == range(x.ndim) else "F"
    if order == "F":
        return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    if order != "C":
        raise ValueError(f'order must be "C", "F" or "A", not {order!r}')
    if not copy and not is_scalar(x) and _reshapes_in_place(x, shape):
        return view(x, prim.reshape, _restore_shape, shape=shape)
    if copy is False and x.shape:
        raise ValueError("this reshape needs a copy, but copy=False")
    result = layout.laid_out(prim.reshape.apply(x, shape=shape))
    return result if is_scalar(x) else as_array(result)


def _restore_axes(parent: Tensor, new: Tensor, overwrite: bool, axes: tuple[int, ...]) -> Tensor:
    return prim.untranspose(new, axes)


def transpose(a: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Permute the axes, by default into reverse order. The result is a view."""
    x = a if isinstance(a, Tensor) else asarray(a)
    ndim = x.ndim
    order = tuple(range(ndim - 1, -1, -1)) if axes is None else normalize_axis_tuple(axes, ndim)
    if len(order) != ndim:
        advice = ". To exchange two, use swapaxes." if len(order) == 2 else ""
        raise ValueError(f"axes {axes} do not match a tensor of shape {x.shape}{advice}")
    return view(x, prim.transpose, _restore_axes, axes=order) if ndim else x


def broadcast_to(array: TensorLike, shape: ShapeLike, subok: bool = False) -> Tensor:
    """Broadcast to a shape. The result is a read-only view."""
    x, shape = never_scalar(asarray(array)), as_shape(shape)
    if np.broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"cannot broadcast a tensor of shape {x.shape} to shape {shape}")
    return view(x, prim.broadcast_to, None, shape=shape)
