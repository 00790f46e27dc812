"""Sorting and searching. Gradients follow the stable order, whatever `kind` is asked for."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common
from pullback._ops.arrays import sort_lowering
from pullback._ops.arrays.gathering import take_along_axis
from pullback._ops.arrays.joining import stack
from pullback._ops.common import batches_along_axis, on_axis, tensors
from pullback._ops.converting import asarray
from pullback._primitives.basic import with_batch
from pullback._primitives.indexing import along
from pullback._primitives.partial import Masked
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.types import ArrayType

__all__ = [
    "argpartition", "argsort", "digitize", "lexsort", "partition", "searchsorted", "sort",
    "sort_complex", "top_k",
]  # fmt: skip

QUICKSORT_FROM = 256
"""From this length, NumPy's vectorised unstable sort and a look for ties beat its stable sort."""


@batches_along_axis
@op(name="sort", pure=True, trusted=True, fixed_shape=True)
def sort_op(x: Array, *, axis: int, xp: Namespace) -> Array:
    """An op of its own, because sorting values is many times quicker than finding their order."""
    return xp.sort(x, axis=axis)


@batches_along_axis
@op(name="argsort", pure=True, trusted=True, fixed_shape=True)
def argsort_op(x: Array, *, axis: int, backend: AnyBackend) -> Array:
    xp = backend.namespace
    if backend.on_host and x.dtype.kind == "f" and x.shape[axis] >= QUICKSORT_FROM:
        ordered = xp.moveaxis(xp.sort(x, axis=axis), axis, 0)
        if (ordered[:-1] < ordered[1:]).all():
            return xp.argsort(x, axis=axis)
    return xp.argsort(x, axis=axis, kind="stable")


@batches_along_axis
@op(kind="linear", pure=True, trusted=True)
def unsort(x: Array, order: Array, *, axis: int, backend: AnyBackend) -> Array:
    """Undo `take_along_axis` by a permutation. Nothing repeats, so nothing needs adding up."""
    xp = backend.namespace
    index = list(xp.ix_(*(xp.arange(1 if i == axis else n) for i, n in enumerate(x.shape))))
    index[axis] = order
    return backend.assign(xp.empty(x.shape, dtype=x.dtype), tuple(index), x)


@sort_op.backward
def _(g: Tensor, x: Tensor, axis: int, live: Tensor | None) -> Any:
    order = argsort_op.apply(x, axis=axis)
    gradient = unsort.apply(g, order, axis=axis)
    return gradient if live is None else Masked(gradient, unsort.apply(live, order, axis=axis))


unsort.backward(x=lambda g, order, axis: take_along_axis(g, order, axis), order=None)

for _op, _rule in (
    (sort_op, sort_lowering.sort),
    (argsort_op, sort_lowering.argsort),
    (unsort, sort_lowering.unsort),
):
    _op.lower(_rule)
    _op.shape(lambda x, *order, axis: (x.shape, None))


@op(name="searchsorted", pure=True, trusted=True, fixed_shape=True)
def searchsorted_op(table: Array, x: Array, *, side: str, xp: Namespace) -> Array:
    return xp.searchsorted(table, x, side=side)


@searchsorted_op.shape
def _(table: ArrayType, x: ArrayType, side: str) -> tuple[tuple[int, ...], type] | None:
    return (x.shape, np.intp) if side in ("left", "right") else None


searchsorted_op.lower(sort_lowering.bisect)


@searchsorted_op.batch
def _(mapped: Sequence[bool], table: Tensor, x: Tensor, side: str) -> Any:
    if not mapped[0]:
        return searchsorted_op.apply(table, x, side=side)
    table, x = with_batch(mapped, (table, x))
    if not len(x):
        return prim.filled(x.shape, 0, np.intp, x.device)
    return stack([searchsorted_op.apply(*pair, side=side) for pair in zip(table, x, strict=True)])


def _to_sort(a: TensorLike, axis: int | None, order: Any) -> tuple[Tensor, int]:
    if order is not None:
        raise ValueError("order= names fields, and tensors have none. Use lexsort.")
    return on_axis(asarray(a), axis)


def sort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """Sort along an axis. Equal elements keep their order, and NaN is last in either direction."""
    x, axis = _to_sort(a, axis, order)
    if descending:
        return take_along_axis(x, argsort(x, axis, descending=True), axis)
    return sort_op.apply(x, axis=axis)


def argsort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """Give the positions that sort along an axis. Equal elements keep their order."""
    x, axis = _to_sort(a, axis, order)
    if descending:
        x = -x if x.dtype.kind in "fc" else ~x  # negating an integer could overflow
    return argsort_op.apply(x, axis=axis)


def _to_partition(a: TensorLike, kth: Any, axis: int | None, order: Any) -> tuple[Tensor, int]:
    x, axis = _to_sort(a, axis, order)
    ranks, length = common.on_host(kth, "partition's kth"), x.shape[axis]
    if ranks.dtype.kind not in "iu":
        raise TypeError(f"kth must be integers, not {ranks.dtype}")
    if x.size and ((ranks < -length) | (ranks >= length)).any():
        raise ValueError(f"kth {kth} is out of bounds for an axis of {length}")
    return x, axis


def partition(
    a: TensorLike,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    order: Any = None,
    descending: bool = False,
) -> Tensor:
    """Put the kth element in its sorted place. The others, which NumPy leaves open, are too."""
    return sort(*_to_partition(a, kth, axis, order), descending=descending)


def argpartition(
    a: TensorLike,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    order: Any = None,
    descending: bool = False,
) -> Tensor:
    """Give the positions that `partition` takes."""
    return argsort(*_to_partition(a, kth, axis, order), descending=descending)


def top_k(
    a: TensorLike,
    k: SupportsIndex,
    /,
    *,
    axis: int | None = -1,
    mode: Literal["largest", "smallest"] = "largest",
    sorted: bool = True,
) -> tuple[Tensor, Tensor]:
    """Give the `k` largest or smallest elements along an axis, sorted, and their positions."""
    x, axis = on_axis(asarray(a), axis)
    if mode not in ("largest", "smallest"):
        raise ValueError(f'mode must be "largest" or "smallest", not {mode!r}')
    if not 0 <= (count := operator.index(k)) <= x.shape[axis]:
        raise ValueError(f"k must be from 0 to the length of the axis, {x.shape[axis]}, not {k}")
    positions = argsort(x, axis, descending=mode == "largest")[along(axis, slice(count))]
    return take_along_axis(x, positions, axis), positions


def sort_complex(a: TensorLike) -> Tensor:
    """Sort by real and then imaginary part, as complex numbers."""
    x = sort(a)
    if x.dtype.kind == "c":
        return x
    return prim.cast(x, np.complex64 if x.dtype.char in "bhBH" else np.complex128)


def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """Give the positions that sort by the last key, ties by the one before, and so on."""
    columns = tensors("lexsort", *keys)
    if len({key.shape for key in columns}) != 1:
        raise ValueError("lexsort needs one or more keys of one shape")
    order = argsort(columns[0], axis)
    for key in columns[1:]:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def searchsorted(
    a: TensorLike, v: TensorLike, side: str = "left", sorter: TensorLike | None = None
) -> Tensor:
    """Give the positions in a sorted vector at which to insert values."""
    table, x = tensors("searchsorted", a, v)
    if table.ndim != 1:
        raise ValueError(f"searchsorted looks in a vector, not in shape {table.shape}")
    table = table if sorter is None else table[sorter]
    return searchsorted_op.apply(table, x, side=side)


def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> Tensor:
    """Give the bin of each value, among edges that rise or fall."""
    values, edges = tensors("digitize", x, bins)
    side = "left" if right else "right"
    if (edges[:-1] <= edges[1:]).all():
        return searchsorted(edges, values, side)
    if not (edges[:-1] >= edges[1:]).all():
        raise ValueError("the bins must only rise or only fall")
    return len(edges) - searchsorted(edges[::-1], values, side)
