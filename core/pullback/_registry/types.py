"""What a trace knows of an array without its values.

That includes the strides that eager NumPy would give it. They decide whether a later `reshape` is a
view, and so what a write through it changes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pullback._base.annotations import HasType

if TYPE_CHECKING:
    from pullback._registry.backend import Array, Device

Shape = tuple[int, ...]
MAX_TYPES = 50_000


class ArrayType:
    """An array's shape, dtype and device. Its `strides` are in bytes, or None if it has none.

    `weak` marks a Python float that is given at run time, and takes its neighbours' dtype.
    """

    __slots__ = ("_copied", "_dummy", "device", "dtype", "ndim", "shape", "size", "strides", "weak")

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        strides: Shape | None = None,
        device: Device | None = None,
        weak: bool = False,
    ) -> None:
        self.shape: Shape = tuple(map(int, shape))
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.strides, self.device, self.weak = strides, device, weak
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        # What `dummy` and `type_of_copy` found: a loop over an array's rows asks at every step.
        self._dummy: np.ndarray[Any, Any] | None = None
        self._copied: ArrayType | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "float" if self.weak else in_words(self.dtype, self.shape)


NUMBER = ArrayType((), float, weak=True)

_interned: dict[tuple[object, ...], ArrayType] = {}


def type_of(array: HasType, device: Device) -> ArrayType:
    """Give the one object for this type, so that types can be compared and hashed by identity."""
    key = (array.shape, array.dtype, getattr(array, "strides", None), device)
    if (known := _interned.get(key)) is not None:
        return known
    if len(_interned) > MAX_TYPES:
        _interned.clear()
    return _interned.setdefault(key, ArrayType(*key))


def dense_type(like: Any, device: Device) -> ArrayType:
    """Give the type in C order that has the shape and dtype of `like`."""
    strides = dense_strides(like.shape, like.dtype.itemsize)
    return type_of(ArrayType(like.shape, like.dtype, strides), device)


def in_words(dtype: object, shape: Shape) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int] = ()) -> Shape:
    """Give strides with no gaps, for axes listed from the slowest to the fastest."""
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def layout_of(array: HasType) -> ArrayType:
    """Give the shape, dtype and strides of an array, or of a view of a `dummy`, with no device."""
    return ArrayType(array.shape, array.dtype, getattr(array, "strides", None))


def dummy(like: ArrayType) -> np.ndarray[Any, Any]:
    """Give a NumPy array with this layout and no memory. It may be viewed, but never read."""
    if like._dummy is None:
        strides = like.strides or dense_strides(like.shape, like.dtype.itemsize)
        like._dummy = as_strided(np.empty(1, like.dtype), like.shape, strides)
    return like._dummy.view()


def type_of_copy(like: ArrayType) -> ArrayType:
    """Give the type of a copy, whose axes keep their order in memory."""
    if like._copied is not None:
        return like._copied
    assert like.device is not None
    backend = like.device.backend
    is_on_host = backend.on_host and backend.is_array(small := miniature(like))
    order = memory_order(layout_of(backend.copy(small)).strides or ()) if is_on_host else ()
    strides = dense_strides(like.shape, like.dtype.itemsize, order)
    like._copied = ArrayType(like.shape, like.dtype, strides)
    return like._copied


def sample_values(like: ArrayType) -> Array:
    """Give values that most ops accept: identity matrices, ones, or zeros for integers."""
    assert like.device is not None
    is_square = like.ndim > 1 and like.shape[-1] == like.shape[-2]
    values = np.empty_like(dummy(like), order="K")
    values[...] = (np.eye(like.shape[-1]) if is_square else 1) if like.dtype.kind in "fc" else 0
    array: Array = like.device.backend.from_host(values, like.device)
    return array


def miniature(like: ArrayType) -> np.ndarray[Any, Any]:
    """Give ones, at most two along each axis, with the axes in the same order in memory."""
    shape = tuple(min(n, 2) for n in like.shape)
    strides = dummy(like).strides
    small = dense_strides(shape, like.dtype.itemsize, memory_order(strides))
    kept = [step if stride else 0 for step, stride in zip(small, strides, strict=True)]
    return as_strided(np.ones(shape, like.dtype), shape, kept)
