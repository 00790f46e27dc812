"""NumPy as a `pb.Backend`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

import pullback as pb
from pullback_numpy._large import indexing, sweeps
from pullback_numpy._large.layouts import is_broadcast, is_in_c_order
from pullback_numpy._pool import MALLOC_BELOW, POOL_FROM, Block

SHARE_SNAPSHOTS_FROM = 1 << 16
"""Bytes. A loop that uses one large constant array should hold one copy, and not one a step."""


_BASIC = frozenset({slice, int, EllipsisType, NoneType})


def _base_references(view: Any) -> int:
    return sys.getrefcount(view.base)


_ONE_VIEW = _base_references(np.empty(1)[:])


class NumpyBackend(pb.Backend):
    """The backend "numpy", whose one device is "cpu"."""

    name = "numpy"
    on_host = True
    sweeps_from = 1 << 17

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
        if array.nbytes >= MALLOC_BELOW and is_in_c_order(array):
            return indexing.copy_in_c_order(array)
        # Order "K" would follow the strides of 0 of a broadcast array.
        return np.array(array, order="C" if array.ndim < 2 or is_broadcast(array) else "K")

    def snapshot(self, array: Any) -> Any:
        if is_broadcast(array):  # what it repeats is copied once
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
        copy = (self.snapshot(array) if is_broadcast(array) else self.copy(array)).view()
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

    def sweep(self, steps: tuple[Any, ...], inputs: Sequence[Any], outputs: tuple[int, ...]) -> Any:
        return sweeps.named(steps, outputs).run(*inputs)

    def take(self, array: Any, index: tuple[Any, ...]) -> Any:
        if len(index) > 1 and type(index[0]) is np.ndarray:
            array, index = indexing.with_joined_axes(array, index)
        # With any other axis indexed, `take` and indexing lay the part out differently.
        if index and type(first := index[0]) is np.ndarray and first.flags.c_contiguous:
            is_plain = array.flags.c_contiguous and len(index) <= array.ndim
            if is_plain and indexing.indexed_axis(index) == 0:
                return indexing.take(array, first, 0)
        return array[index]

    def assign(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        is_large = type(value) is np.ndarray and value.nbytes >= POOL_FROM
        if not (is_large and _is_basic(index) and indexing.write(array[index], value, adds=False)):
            array[index] = value
        return array

    def add_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        whole = array
        if len(index) > 1 and type(index[0]) is np.ndarray:
            array, index = indexing.with_joined_axes(array, index)
        if array.dtype.kind == "b" and _is_all_true(value):  # as a mask's part is
            array[index] = True
        elif _is_basic(index) or not any(isinstance(item, np.ndarray) for item in index):
            is_large = type(value) is np.ndarray and value.nbytes >= POOL_FROM and _is_basic(index)
            if not (is_large and indexing.write(array[index], value, adds=True)):
                array[index] += value
        elif array.ndim > 1 and _is_tiny(index, value):
            np.add.at(array, index, np.asarray(value, array.dtype))
        elif (
            array.flags.c_contiguous
            and len(index) <= array.ndim
            and (axis := indexing.indexed_axis(index)) is not None
            and indexing.scatter_add(array, index[axis], axis, value)
        ):
            pass
        elif array.flags.c_contiguous and array.size:
            # ufunc.at has a quick loop only for one flat index and values of the array's dtype.
            flat = _flat_positions(array.shape, index)
            if (values := np.asarray(value, array.dtype)).shape != flat.shape:
                values = np.broadcast_to(values, flat.shape)
            np.add.at(array.reshape(-1), flat.reshape(-1), values.reshape(-1))
        else:
            np.add.at(array, index, value)
        return whole


def _is_basic(index: tuple[Any, ...]) -> bool:
    return _BASIC.issuperset(map(type, index))


def _is_tiny(index: tuple[Any, ...], value: Any) -> bool:
    """Whether the slow loop of `ufunc.at` would end before the positions were flattened."""
    sizes = [x.size for x in (value, *index) if type(x) is np.ndarray]
    return type(value) is np.ndarray and value.ndim > 0 and max(sizes) <= 128


def _is_all_true(value: Any) -> bool:
    """Look only where one look tells."""
    return (
        type(value) is np.ndarray
        and value.dtype == bool
        and value.size > 0
        and not any(value.strides)
        and bool(value.flat[0])
    )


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
