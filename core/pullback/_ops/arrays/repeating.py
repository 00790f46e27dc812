"""Repeating, rolling, inserting and deleting elements."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike, as_array
from pullback._graph.views import view
from pullback._ops import common, converting, layout
from pullback._ops.arrays.creation import arange, array, zeros_like
from pullback._ops.arrays.gathering import take
from pullback._ops.arrays.shapes import moveaxis
from pullback._ops.common import batches_along_axis, flat, on_axis, on_host, reshaped
from pullback._ops.converting import asarray
from pullback._ops.viewing import as_shape, broadcast_to, reshape
from pullback._primitives.basic import stretched
from pullback._primitives.index_templates import ARRAY
from pullback._primitives.indexing import along, joined, sliced
from pullback._primitives.partial import Selected
from pullback._registry.backend import AnyBackend, Array

__all__ = [
    "delete", "insert", "meshgrid", "repeat", "resize", "roll", "sliding_window_view", "tile",
    "trim_zeros",
]  # fmt: skip

FEW_COPIES = 4
"""Up to this many, joining copies beats broadcasting, whose inner loop would be that short."""


def _spread(x: Tensor, narrow: list[int], wide: list[int], shape: list[int]) -> Tensor:
    """Repeat by broadcasting, whose gradient is a sum and no scatter."""
    if min(wide, default=0) < 0:
        raise ValueError("a number of repeats cannot be negative")
    repeated = converting.copy(stretched(reshaped(x, narrow), tuple(wide)), "C")
    return as_array(reshaped(repeated, shape))


def repeat(a: TensorLike, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, by default of the flattened tensor."""
    x, axis = on_axis(asarray(a), axis)
    counts = on_host(repeats, "the shape of repeat's result")
    if counts.size != 1:
        return take(x, np.repeat(np.arange(x.shape[axis]), counts if counts.size else 0), axis)
    count, before, after = int(counts.item()), x.shape[: axis + 1], x.shape[axis + 1 :]
    shape = common.with_length(x.shape, axis, x.shape[axis] * count)
    if 0 < count <= FEW_COPIES:
        copies = joined(axis + 1, *[reshaped(x, (*before, 1, *after))] * count)
        return layout.laid_out(reshaped(copies, shape))
    return _spread(x, [*before, 1, *after], [*before, count, *after], [*shape])


def tile(A: TensorLike, reps: Any) -> Tensor:
    """Repeat the whole tensor along each axis."""
    x, counts = asarray(A), as_shape(reps)
    if set(counts) <= {1}:
        return array(x, ndmin=len(counts))
    lengths = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, lengths, strict=True))
    narrow = [n for length in lengths for n in (1, length)]
    return _spread(x, narrow, [n for pair in pairs for n in pair], [*map(math.prod, pairs)])


def resize(a: TensorLike, new_shape: Any) -> Tensor:
    """Fill a new shape with the elements, repeated as needed."""
    x, shape = flat(asarray(a)), as_shape(new_shape)
    if not x.size or min(shape, default=1) <= 0:
        return zeros_like(x, shape=shape)
    size = math.prod(shape)
    return as_array(reshaped(sliced(tile(x, -(-size // x.size)), 0, 0, size), shape))


def roll(a: TensorLike, shift: Any, axis: Any = None) -> Tensor:
    """Shift the elements along axes. Those that leave at one end come back at the other."""
    x = asarray(a)
    if axis is None:
        return as_array(reshaped(roll(flat(x), shift, 0), x.shape))
    totals = [0] * x.ndim
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for by, i in np.broadcast(
        shift if type(shift) is int else on_host(shift, "roll's shift"), axes
    ):
        totals[i] += int(by)
    rolled = x
    for i, (by, length) in enumerate(zip(totals, x.shape, strict=True)):
        if length and by % length:
            cut = -by % length
            rolled = joined(i, sliced(rolled, i, cut, None), sliced(rolled, i, 0, cut))
    return converting.copy(x) if rolled is x else layout.like(rolled, x)


def _chosen(obj: Any, what: str) -> Any:
    if isinstance(obj, slice):
        return obj
    positions = on_host(obj, f"the shape of {what}'s result")
    return positions if positions.size else positions.astype(np.intp)


def delete(arr: TensorLike, obj: Any, axis: int | None = None) -> Tensor:
    """Leave out some slices along an axis, by default of the flattened tensor."""
    x, axis = on_axis(asarray(arr), axis)
    chosen = _chosen(obj, "delete")
    kept = np.delete(np.arange(x.shape[axis]), chosen)
    if isinstance(chosen, slice) or (chosen.size == 1 and chosen.dtype != bool):
        return layout.like(take(x, kept, axis), x, "A")
    return x[along(axis, kept)]


def insert(arr: TensorLike, obj: Any, values: TensorLike, axis: int | None = None) -> Tensor:
    """Insert values before some positions along an axis, by default of the flattened tensor."""
    x, new = common.tensors("insert", arr, values)
    x, axis = on_axis(x, axis)
    length, where = x.shape[axis], _chosen(obj, "insert")
    if isinstance(where, slice):
        where = np.arange(length)[where]
    elif where.dtype == bool:
        where = np.flatnonzero(where)
    count = where.size
    if count == 1:  # any number of slices may go in at one position
        new = array(new, copy=None, ndmin=x.ndim)
        new = new if where.ndim else moveaxis(new, 0, axis)
        count = new.shape[axis]
    block = zeros_like(x, shape=common.with_length(x.shape, axis, count))
    block[...] = new
    order = np.insert(np.arange(length), where, np.arange(length, length + count))
    return layout.like(take(joined(axis, x, block), order, axis), x, "A")


def trim_zeros(filt: TensorLike, trim: str = "fb", axis: AxisLike | None = None) -> Tensor:
    """Cut the zeros off the front ("f"), the back ("b") or both."""
    x, trim = asarray(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f'trim must be "f", "b" or "fb", not {trim!r}')
    found = np.argwhere(on_host(x != 0, "the shape of trim_zeros' result"))
    index = [prim.WHOLE] * x.ndim
    for i in common.axes_of(x, axis):
        start = found[:, i].min() if "f" in trim and len(found) else 0
        stop = 0 if not len(found) else found[:, i].max() + 1 if "b" in trim else None
        index[i] = slice(start, stop)
    return x[tuple(index)] if index else x


def meshgrid(
    *xi: TensorLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    """Make the grids of coordinates for some vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = [common.with_length((1,) * len(xi), axis, -1) for axis in axes]
    grids = list(map(reshape, common.viewable("meshgrid", *xi), shapes))
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [grid if grid.shape == shape else broadcast_to(grid, shape) for grid in grids]
    return tuple(converting.copy(grid, "C") if copy else grid for grid in grids)


@batches_along_axis
@op(kind="rearrange", pure=True, trusted=True)
def sliding_window(x: Array, *, width: int, axis: int, backend: AnyBackend) -> Array:
    """The windows along an axis, as a new last axis."""
    xp = backend.namespace
    positions = xp.arange(x.shape[axis] - width + 1)[:, None] + xp.arange(width)
    return xp.moveaxis(backend.take(x, along(axis, positions)), axis + 1, -1)


def _overlap_add(g: Tensor, width: int, axis: int) -> Selected:
    positions = arange(g.shape[axis], device=g.device)[:, None] + arange(width, device=g.device)
    return Selected(common.from_end(g, axis + 1), along(axis, ARRAY), (positions,))


sliding_window.backward(x=_overlap_add)


def sliding_window_view(
    x: TensorLike,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Tensor:
    """Give every window of a shape, along new last axes. The result is a read-only view."""
    if writeable:
        raise ValueError("windows overlap, so they cannot be written. Write to slices instead.")
    windows, widths = asarray(x), as_shape(window_shape)
    count = windows.ndim
    axes = range(count) if axis is None else normalize_axis_tuple(axis, count, allow_duplicate=True)
    if len(axes) != len(widths):
        raise ValueError(f"window_shape {widths} needs one length for each of {len(axes)} axes")
    for i, width in zip(axes, map(operator.index, widths), strict=True):
        if not 0 <= width <= windows.shape[i]:
            raise ValueError(f"a window of {width} does not fit an axis of {windows.shape[i]}")
        windows = view(windows, sliding_window, None, width=width, axis=i)
    return windows
