"""NumPy's indexing, from forward slices, `flip` and `take`. Writes need `scatter_add` too."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback._standard.array import Array
from pullback._standard.elementwise import where
from pullback._standard.shapes import broadcast_to, concatenate, ghost, moveaxis, stack

__all__ = ["argwhere", "flatnonzero", "getitem", "nonzero", "setitem", "take"]

WHOLE = slice(None)


def _parsed(x: Array, index: Any) -> tuple[Any, ...]:
    """Give ints, slices, None, Ellipsis and int64 arrays. A mask becomes its positions."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if not isinstance(item, Array | np.ndarray | list):
            items.append(item)
        elif (array := x.place.asarray(item)).dtype.kind != "b":
            items.append(array.astype(np.int64))
        else:
            items += nonzero(array)
    return tuple(items)


def _has_arrays(index: tuple[Any, ...]) -> bool:
    return any(isinstance(item, Array) for item in index)


def getitem(x: Array, index: Any) -> Any:
    index = _parsed(x, index)
    if _has_arrays(index):
        return _gathered(x, index)
    if isinstance(ghost(x.shape)[index], np.generic):  # one element comes as a copy
        return _sliced(x, index)
    return x.linked(lambda x: _sliced(x, index), lambda new: _assigned(x, index, new))


def _spelt_out(x: Array, index: tuple[Any, ...]) -> list[Any]:
    """Give one item for each axis, and None for each new one."""
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in index)
    if spare < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    if sum(item is Ellipsis for item in index) > 1:
        raise IndexError("an index can have only one ellipsis")
    at = next((i for i, item in enumerate(index) if item is Ellipsis), len(index))
    return [*index[:at], *[WHOLE] * spare, *index[at + 1 :]]


def _spans(x: Array, index: tuple[Any, ...]) -> list[range]:
    """Give the positions that an index with no arrays selects along each axis."""
    items = (item for item in _spelt_out(x, index) if item is not None)
    slices = (i if isinstance(i, slice) else slice(i, i + 1 or None) for i in items)
    return [range(n)[item] for n, item in zip(x.shape, slices, strict=True)]


def _block(x: Array, spans: Sequence[range]) -> Any:
    """Slice by spans that are not empty. Not every library takes a negative step."""
    if backwards := tuple(axis for axis, span in enumerate(spans) if span.step < 0):
        forwards = [span[::-1] if span.step < 0 else span for span in spans]
        return x.place.call("flip", _block(x, forwards), axis=backwards)
    if tuple(map(len, spans)) == x.shape:
        return x
    return x.place.run(operator.getitem, x, tuple(slice(s[0], s[-1] + 1, s.step) for s in spans))


def _sliced(x: Array, index: tuple[Any, ...]) -> Any:
    shape = ghost(x.shape)[index].shape
    if 0 in shape:
        return x.place.zeros(shape, x.dtype)
    return _block(x, _spans(x, index)).reshape(shape).copy()


def _within(indices: Any, n: int) -> Any:
    """Check indices against an axis of length n, and count the negative ones from its end."""
    low, high = (int(indices.place.call(name, indices).raw) for name in ("min", "max"))
    if low < -n or high >= n:
        raise IndexError(f"index {low if low < -n else high} is out of bounds for size {n}")
    return indices % n if low < 0 else indices


def _gathered(x: Array, index: tuple[Any, ...]) -> Any:
    def picks(item: object) -> bool:
        return not (item is None or item is Ellipsis or isinstance(item, slice))

    items = _spelt_out(x, index)
    axes = [axis for axis, item in enumerate(items) if picks(item)]
    x = _sliced(x, tuple(WHOLE if picks(item) else item for item in items))
    arrays = [x.place.asarray(items[axis]) for axis in axes]
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError as error:
        raise IndexError(f"the index arrays do not broadcast: {error}") from None
    flat: Any = x.place.zeros(shape, np.int64) if 0 in shape else None
    for axis, array in () if 0 in shape else zip(axes, arrays, strict=True):
        array = _within(array, x.shape[axis])
        flat = array if flat is None else flat * x.shape[axis] + array

    x = moveaxis(x, axes, range(len(axes)))
    rest = x.shape[len(axes) :]
    rows = x.reshape(math.prod(x.shape[: len(axes)]), *rest)
    picked = x.place.call("take", rows, flat.ravel(), axis=0).reshape((*shape, *rest))
    # The arrays' axes stay where the arrays stood, unless something else stands between them.
    spots = [i for i, item in enumerate(index) if picks(item)]
    first = axes[0] if spots[-1] - spots[0] < len(spots) else 0
    return moveaxis(picked, range(len(shape)), range(first, first + len(shape))).copy()


def _fitted(x: Array, values: Any, shape: tuple[int, ...]) -> Any:
    """Give the values for a part of `x`, in that part's shape."""
    values = x.place.asarray(values, x.dtype)
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0]
    return broadcast_to(values, shape)


def _flattened(x: Array, index: tuple[Any, ...], values: Any) -> tuple[Any, Any]:
    """Give the flat positions that an index selects, and the value for each."""
    positions = getitem(x.place.arange(x.size).reshape(x.shape), index)
    return positions.ravel(), _fitted(x, values, positions.shape).ravel()


def _spliced(x: Array, spans: list[range], values: Array) -> Any:
    """Put values in place of a block with no gaps, by joining them to what lies around it."""
    values = values.reshape([len(span) for span in spans])
    for axis, n in enumerate(x.shape):
        before, after = (
            [_block(x, [*spans[:axis], side, *spans[axis + 1 :]])] if side else []
            for side in (range(spans[axis].start), range(spans[axis].stop, n))
        )
        if before or after:
            values = x.place.call("concat", [p.raw for p in (*before, values, *after)], axis=axis)
        spans[axis] = range(n)
    return values


def _scatter_add(flat: Array, positions: Array, values: Array) -> Any:
    return flat.place.run(flat.place.backend.scatter_add, flat, positions, values)


def _assigned(x: Array, index: tuple[Any, ...], values: Any) -> Any:
    if not _has_arrays(index):
        shape, spans = ghost(x.shape)[index].shape, _spans(x, index)
        if all(span and span.step == 1 for span in spans):
            return _spliced(x, spans, _fitted(x, values, shape))
    positions, values = _flattened(x, index, values)
    if not values.size:
        return x
    place = x.place
    numbers = place.arange(1, values.size + 1)
    if _has_arrays(index):  # of repeated positions, the last wins
        order = place.call("argsort", positions, stable=True)
        positions, numbers = place.call("take", positions, order), order + 1
        numbers[:-1] *= positions[:-1] != positions[1:]
    # The values' numbers are scattered and not the values, which adding could change.
    source = _scatter_add(place.zeros(x.size, np.int64), positions, numbers)
    new = place.call("take", concatenate([values[:1], values]), source)
    return where(source, new, x.ravel()).reshape(x.shape)


def setitem(x: Array, index: Any, values: Any) -> None:
    x.replace(_assigned(x, _parsed(x, index), values))


def add_at(x: Array, index: tuple[Any, ...], values: Array) -> Any:
    positions, values = _flattened(x, index, values)
    dtype = np.int64 if x.dtype.kind == "b" else x.dtype
    total = _scatter_add(x.ravel().astype(dtype), positions, values.astype(dtype))
    return total.astype(x.dtype).reshape(x.shape)


def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    if axis is None:
        x, axis = x.ravel(), 0
    return x[*[WHOLE] * range(x.ndim)[axis], indices].copy()


def take_along_axis(x: Array, indices: Array, axis: int = -1) -> Any:
    """For indices that are in range, and not negative."""
    return x.place.call("take_along_axis", x, indices, axis=axis)


def nonzero(x: Array) -> tuple[Any, ...]:
    if not x.shape:
        raise ValueError("an array with no axes has no positions: reshape it to one axis first")
    return x.place.call("nonzero", x.astype(bool))  # type: ignore[no-any-return]


def flatnonzero(x: Array) -> Any:
    return nonzero(x.ravel())[0]


def argwhere(x: Array) -> Any:
    return stack(nonzero(x), -1) if x.shape else argwhere(x[None])[:, :0]
