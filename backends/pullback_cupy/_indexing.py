"""NumPy's answers for indexing by arrays.

CuPy wraps an index that is out of range, lets any one of repeated writes win, and adds atomically
only in some dtypes.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

Index = tuple[Any, ...]

ATOMIC_DTYPES = frozenset(map(np.dtype, ("f2", "f4", "f8", "i4", "u4", "u8")))


def _is_array(item: Any) -> bool:
    return hasattr(item, "shape") and not isinstance(item, np.generic)


def _indexed_axes(ndim: int, index: Index) -> list[tuple[int, Any]]:
    """Pair each integer array in the index with its axis."""
    masks = [_is_array(item) and item.dtype.kind == "b" for item in index]
    widths = [
        item.ndim if is_mask else item is not None and item is not Ellipsis
        for item, is_mask in zip(index, masks, strict=True)
    ]
    found, axis = [], 0
    for item, width, is_mask in zip(index, widths, masks, strict=True):
        if _is_array(item) and not is_mask and axis < ndim:
            found.append((axis, item))
        axis += ndim - sum(widths) if item is Ellipsis else width
    return found


class Bounds:
    """The least and greatest values of index arrays, and all the values of small ones.

    Finding them waits for the device. So they are noted as an array leaves the host, and kept
    from the forward pass for the backward one.
    """

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], int, int]] = {}
        self._values: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def note(self, array: Any, least: int, greatest: int) -> None:
        known, key = self._known, id(array)
        known[key] = weakref.ref(array, lambda _: known.pop(key, None)), least, greatest

    def remember(self, array: Any, values: Any) -> None:
        known, key = self._values, id(array)
        known[key] = weakref.ref(array, lambda _: known.pop(key, None)), values

    def values_of(self, array: Any) -> Any:
        return self._values.get(id(array), (None, None))[1]

    def forget(self, array: Any) -> None:
        for known in self._known, self._values:
            known.pop(id(array), None)
            known.pop(id(array.base), None)

    def _fit(self, item: Any, size: int) -> bool:
        """A view, such as a batch of a permutation, lies within the bounds of its base."""
        for array in (item, item.base):
            known = self._known.get(id(array))
            if known and array.dtype == item.dtype and -size <= known[1] and known[2] < size:
                return True
        return False

    def check(self, cupy: Any, shape: tuple[int, ...], index: Index) -> None:
        if not any(map(_is_array, index)):
            return
        arrays = _indexed_axes(len(shape), index)
        if not all(item.size for _, item in arrays):
            return
        for axis, item in arrays:
            size = shape[axis]
            if self._fit(item, size):
                continue
            least, greatest = cupy.stack([item.min(), item.max()]).tolist()
            if least < -size or greatest >= size:
                wrong = greatest if greatest >= size else least
                raise IndexError(f"index {wrong} is out of bounds for axis {axis} with size {size}")
            if item.base is None:  # a view's base could be written without our hearing of it
                self.note(item, least, greatest)


def assign(cupy: Any, array: Any, index: Index, value: Any) -> None:
    """Write to each place the value of the last index that names it, so that order is no matter."""
    if any(map(_is_array, index)) and getattr(value, "size", 1) > 1:
        last = cupy.empty(array.shape, dtype=np.uint64)
        shape = last[index].shape
        order = cupy.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
        last[index] = 0
        cupy.maximum.at(last, index, order)
        value = cupy.broadcast_to(value, shape).ravel()[last[index].astype(np.intp)]
    array[index] = value


def add_at(cupy: Any, array: Any, index: Index, value: Any) -> None:
    if not _is_array(value):
        value = cupy.full((), value, dtype=array.dtype)
    value = value.astype(array.dtype, copy=False)
    if not any(map(_is_array, index)):
        array[index] = array[index] + value
    elif array.dtype in ATOMIC_DTYPES:
        cupy.add.at(array, index, value)
    elif array.dtype.kind == "c":
        cupy.add.at(array.real, index, value.real)
        cupy.add.at(array.imag, index, value.imag)
    else:  # integers wrap the same way in a wider type, and a count above 0 is True
        wide = array.astype(np.uint64)
        cupy.add.at(wide, index, value.astype(np.uint64))
        array[...] = wide.astype(array.dtype)
