"""Gathers, scatters, joins and writes to slices, for large parts."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray

from pullback_numpy._large.layouts import Shape, is_broadcast, is_in_c_order
from pullback_numpy._large.native import ByLayout, NativeCall
from pullback_numpy._large.sweeps import single
from pullback_numpy._pool import MALLOC_BELOW, POOL_FROM, pool

_WHOLE = slice(None)
_MANY = 4096  # positions
_add = single(np.add, 2)
_calls: ByLayout[NativeCall] = ByLayout()


@functools.cache
def _caster(dtype: np.dtype[Any]) -> Any:
    return single(dtype, 1)


def cast(x: Any, dtype: np.dtype[Any]) -> Any:
    """`x.astype(dtype)`."""
    return _caster(dtype)(x)[0]


def copy_in_c_order(x: Any) -> Any:
    return _caster(x.dtype)(x, into=(pool.empty(x.shape, x.dtype),))[0]


def write(part: Any, value: Any, *, adds: bool) -> bool:
    """`part[...] = value`, or `+=`, if that is large and plain. Say whether it was."""
    if type(part) is not ndarray or part.nbytes < POOL_FROM or not part.flags.writeable:
        return False
    if type(value) is not ndarray or value.dtype != part.dtype or np.may_share_memory(part, value):
        return False
    if value.shape != part.shape[max(part.ndim - value.ndim, 0) :]:
        return False
    if adds:
        _add(part, value, into=(part,))
    else:
        _caster(part.dtype)(value, into=(part,))
    return True


def concatenate(*parts: Any, axis: int) -> Any:
    """`np.concatenate` for large parts that are alike and in C order. Otherwise None."""
    first = parts[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in parts:
        if type(x) is not ndarray or (x.dtype, x.ndim) != (first.dtype, first.ndim):
            return None
        if (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            return None
        if is_broadcast(x) or not is_in_c_order(x):
            return None
    if not 0 <= axis < first.ndim or first.nbytes < MALLOC_BELOW:
        return None
    out = pool.empty((*before, sum(x.shape[axis] for x in parts), *after), first.dtype)
    end = 0
    for x in parts:
        start, end = end, end + x.shape[axis]
        _caster(x.dtype)(x, into=(out[(*(_WHOLE,) * axis, slice(start, end))],))
    return out


def _flat_positions(shape: Shape, index: tuple[Any, ...]) -> Any:
    """Turn several arrays of integers for the first axes into one, for those axes joined.

    NumPy is several times as quick with one. Give None for any other index, or a small or bad one.
    """
    if not 1 < len(index) <= len(shape):
        return None
    if not all(type(x) is ndarray and x.dtype.kind == "i" and is_in_c_order(x) for x in index):
        return None
    if max(x.size for x in index) < _MANY or not all(x.size for x in index):
        return None
    flat, stride = None, 1
    for x, length in reversed([*zip(index, shape, strict=False)]):
        if not -length <= (least := x.min()) <= x.max() < length:
            return None
        x = x.astype(np.intp, copy=False)
        x = x if least >= 0 else x % length
        try:
            flat = x if flat is None else x * stride + flat
        except ValueError:  # indexing will say that they do not broadcast
            return None
        stride *= length
    return flat


def indexed_axis(index: tuple[Any, ...]) -> int | None:
    """Give the axis of an index that is one array of integers among whole slices."""
    found = None
    for axis, item in enumerate(index):
        if type(item) is ndarray and item.dtype.kind == "i" and item.shape and found is None:
            found = axis
        elif type(item) is not slice or item != _WHOLE:
            return None
    return found


def with_joined_axes(x: Any, index: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """Give a view and an index of one array that pick the same, if there are any. Or else these."""
    if not (x.size and x.flags.c_contiguous) or (flat := _flat_positions(x.shape, index)) is None:
        return x, index
    return x.reshape(-1, *x.shape[len(index) :]), (flat,)


def _part_shape(x: Any, positions: Any, axis: int) -> Shape:
    return (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])


def _native(x: Any, positions: Any, axis: int, adds: bool) -> Any:
    key = x.shape, x.dtype, positions.size, axis, adds
    if (native := _calls.get(key)) is None:
        sides = (
            math.prod(x.shape[:axis]),
            x.shape[axis],
            positions.size,
            math.prod(x.shape[axis + 1 :]),
        )
        dtype, nbytes = x.dtype, x.nbytes // x.shape[axis] * positions.size
        native = _calls.keep(
            key, NativeCall(nbytes, lambda lib: lib.indexing(dtype, *sides, adds=adds))
        )
    return native.find()


def _is_large(x: Any, positions: Any, axis: int) -> bool:
    is_large = x.size and x.nbytes // x.shape[axis] * positions.size >= POOL_FROM
    return bool(is_large) and axis >= 0 and positions.ndim > 0 and positions.dtype.kind == "i"


def take(x: Any, positions: Any, axis: int) -> Any:
    """`x.take(positions, axis)`, for `x` in C order. It is several times as quick as indexing."""
    if _is_large(x, positions, axis) and (call := _native(x, positions, axis, False)):
        part = pool.empty(_part_shape(x, positions, axis), x.dtype)
        if call(x, np.ascontiguousarray(positions, np.int64), part):
            return part
    return x.take(positions, axis)


def scatter_add(x: Any, positions: Any, axis: int, value: Any) -> bool:
    """`np.add.at` along one axis of `x` in C order, if native code takes it. Say whether it did."""
    if not _is_large(x, positions, axis) or not (call := _native(x, positions, axis, True)):
        return False
    part = np.broadcast_to(np.asarray(value, x.dtype), _part_shape(x, positions, axis))
    if not part.flags.c_contiguous or np.may_share_memory(x, part):
        part = copy_in_c_order(part)
    return bool(call(x, np.ascontiguousarray(positions, np.int64), part, quietly=True))
