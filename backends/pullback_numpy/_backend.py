"""NumPy as a `pb.Backend`."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import numpy as np

import pullback as pb
from pullback_numpy._large import is_in_c_order
from pullback_numpy._pool import POOL_FROM, Block, pool

SHARE_SNAPSHOTS_FROM = 1 << 16
"""Bytes. A loop that uses one large constant array should hold one copy, and not one a step."""


def _base_references(view: Any) -> int:
    return sys.getrefcount(view.base)


_ONE_VIEW = _base_references(np.empty(1)[:])


class NumpyBackend(pb.Backend):
    """The backend "numpy", whose one device is "cpu"."""

    name = "numpy"
    on_host = True

    def __init__(self) -> None:
        self._snapshots: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    @property
    def namespace(self) -> Any:
        return np

    @property
    def array_type(self) -> tuple[type, ...]:
        return np.ndarray, np.generic

    @property
    def special(self) -> Any:
        try:
            import scipy.special
        except ImportError as error:
            raise ImportError("this special function needs SciPy: pip install scipy") from error
        return scipy.special

    def devices(self) -> list[str]:
        return ["cpu"]

    def from_host(self, array: Any, device: str) -> Any:
        return np.array(array)

    def to_host(self, array: Any) -> Any:
        return np.asarray(array)

    def copy(self, array: Any) -> Any:
        if array.nbytes >= POOL_FROM and is_in_c_order(array):
            out = pool.empty(array.shape, array.dtype)
            out[...] = array
            return out
        # Order "K" would follow the strides of 0 of a broadcast array.
        return np.array(array, order="C" if _is_broadcast(array) else "K")

    def snapshot(self, array: Any) -> Any:
        if _is_broadcast(array):  # what it repeats is copied once
            distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
            return np.broadcast_to(self.copy(distinct), array.shape)
        if array.nbytes < SHARE_SNAPSHOTS_FROM or not array.flags.c_contiguous:
            return self.copy(array)
        earlier = self._snapshots.get(id(array))
        if earlier is None or not _same_bits(earlier, array):
            earlier = self._snapshots[id(array)] = np.array(array)
        return earlier

    def protect(self, array: Any) -> Any:
        # A read-only view would not do: `ufunc.at` and much compiled code ignore the flag.
        array = np.asarray(array)
        copy = (self.snapshot(array) if _is_broadcast(array) else self.copy(array)).view()
        copy.flags.writeable = False
        return copy

    def owns(self, array: Any) -> bool:
        if type(array) is not np.ndarray or not array.flags.writeable:
            return False
        return _has_own_memory(array) or (
            type(array.base) is np.ndarray
            and _has_own_memory(array.base)
            and array.size == array.base.size
            and _base_references(array) == _ONE_VIEW
        )

    def add_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        if not any(isinstance(item, np.ndarray) for item in index):
            array[index] += value
        elif array.flags.c_contiguous and array.size:
            # ufunc.at has a quick loop only for one flat index and values of the array's dtype.
            flat = _flat_positions(array.shape, index)
            values = np.broadcast_to(np.asarray(value, array.dtype), flat.shape)
            np.add.at(array.reshape(-1), flat.reshape(-1), values.reshape(-1))
        else:
            np.add.at(array, index, value)
        return array


def _is_broadcast(array: Any) -> bool:
    steps = array.strides
    return 0 in steps and any(n > 1 and not s for n, s in zip(array.shape, steps, strict=True))


def _has_own_memory(array: Any) -> bool:
    return bool(array.flags.owndata) or type(array.base) is Block


def _flat_positions(shape: tuple[int, ...], index: tuple[Any, ...]) -> Any:
    if len(shape) == len(index) == 1:
        return index[0]
    if (
        len(index) == 1
        and index[0].size
        and -shape[0] <= index[0].min() <= index[0].max() < shape[0]
    ):
        row = np.arange(np.prod(shape[1:]))
        flat = index[0].astype(np.intp)[..., None] * row.size + row
        return flat.reshape(index[0].shape + shape[1:])
    flat, stride = 0, 1
    for axis in reversed(range(len(shape))):
        steps = (np.arange(shape[axis]) * stride).reshape(-1, *(1,) * (len(shape) - axis - 1))
        flat = flat + np.broadcast_to(steps, shape)[index]
        stride *= shape[axis]
    return np.asarray(flat)


def _same_bits(a: Any, b: Any) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    word = f"u{min(a.itemsize, 8)}"
    x, y = a.reshape(-1).view(word), b.reshape(-1).view(word)
    return np.array_equal(x[:64], y[:64]) and np.array_equal(x, y)
