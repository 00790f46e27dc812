"""Taking, replacing and adding to a part of an array, and joining parts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.op import Op, op
from pullback._graph.tensor import PYTHON_SCALARS, Tensor
from pullback._primitives.basic import (
    Shape,
    batch_size,
    copy,
    filled,
    pad_example,
    reshape,
    where,
    with_batch,
    with_batch_axis,
)
from pullback._primitives.index_templates import Batched, fill_in
from pullback._primitives.partial import Cleared, Masked, Product, Selected
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.types import ArrayType, dummy, layout_of, type_of_copy
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering

Index = tuple[Any, ...]
WHOLE = slice(None)


@op(kind="rearrange", pure=True, trusted=True, view=True)
def getitem(x: Array, *arrays: Array, index: Index, backend: AnyBackend) -> Array:
    return backend.take(x, fill_in(index, arrays) if arrays else index)


getitem.backward(x=lambda g, arrays, index: Selected(g, index, arrays))
getitem.lower(lambda build, out, x, *arrays, index: build.take(x, fill_in(index, arrays)))


@getitem.shape
def _part(x: ArrayType, *arrays: ArrayType, index: Index) -> ArrayType:
    if arrays:
        raise NotFusable("its index is an array, which is checked against the bounds at run time")
    return layout_of(dummy(x)[index if Ellipsis in index else (*index, ...)])  # reads no element


@getitem.batch
def getitem_batch(mapped: Sequence[bool], x: Tensor, *arrays: Tensor, index: Index) -> Tensor:
    batch = Batched(mapped, x, arrays, index)
    return batch.to_example_order(getitem.apply(batch.x, *batch.arrays, index=batch.index))


@op(kind="rearrange", pure=True, trusted=True)
def setitem(
    x: Array,
    value: Array,
    *arrays: Array,
    index: Index,
    backend: AnyBackend,
    overwrite: bool = False,
) -> Array:
    return backend.assign(x if overwrite else backend.copy(x), fill_in(index, arrays), value)


def _written(g: Tensor, arrays: tuple[Tensor, ...], index: Index) -> Tensor | Masked:
    if not arrays:  # a copy, for a view would keep the engine from clearing `g` in place
        return copy.apply(getitem.apply(g, index=index))
    taken = getitem.apply(g, *arrays, index=index)
    if all(x.size == 1 for x in arrays):  # no element is written twice
        return taken
    return Masked(taken, is_last_write.apply(*arrays, index=index, shape=g.shape))


setitem.backward(x=lambda g, arrays, index: Cleared(g, index, arrays), value=_written)


@op(kind="rearrange", pure=True, trusted=True)
def add_at(
    x: Array,
    value: Array,
    *arrays: Array,
    index: Index,
    backend: AnyBackend,
    overwrite: bool = False,
) -> Array:
    index = fill_in(index, arrays) if arrays else index
    return backend.add_at(x if overwrite else backend.copy(x), index, value)


def _added(g: Tensor, arrays: tuple[Tensor, ...], index: Index) -> Tensor:
    taken = getitem.apply(g, *arrays, index=index)
    return taken if arrays or taken.size * 4 > g.size else copy.apply(taken)  # as in `_written`


add_at.backward(x=lambda g: g, value=_added)


def _scatter_batch(scatter: Op) -> Any:
    def rule(mapped: Sequence[bool], x: Tensor, value: Any, *arrays: Tensor, index: Index) -> Any:
        x = with_batch_axis(x, mapped[0], batch_size(mapped, (x, value, *arrays)))
        batch = Batched((True, *mapped[2:]), x, arrays, index)
        if type(value) not in PYTHON_SCALARS:
            value = value if mapped[1] else reshape.apply(value, shape=(1, *value.shape))
            value = batch.to_index_order(pad_example(value, batch.ndim))
        return scatter.apply(x, value, *batch.arrays, index=batch.index)

    return rule


setitem.batch(_scatter_batch(setitem))
add_at.batch(_scatter_batch(add_at))


def _scatter_lowering(add: bool) -> Any:
    return lambda build, out, x, value, *arrays, index: build.update(
        x, fill_in(index, arrays), value, add=add
    )


setitem.lower(_scatter_lowering(add=False))
add_at.lower(_scatter_lowering(add=True))


@setitem.shape
@add_at.shape
def _(x: ArrayType, value: object, *arrays: ArrayType, index: Index) -> ArrayType:
    part = _part(x, *arrays, index=index)
    if (shape := getattr(value, "shape", ())) not in ((), part.shape):
        np.broadcast_to(np.broadcast_to(False, shape), part.shape)
    return type_of_copy(x)


@op(pure=True, trusted=True, fixed_shape=True)
def is_last_write(*arrays: Array, index: Index, shape: Shape, backend: AnyBackend) -> Array:
    """Which of the elements written through an index no later one overwrites."""
    xp, filled_in = backend.namespace, fill_in(index, arrays)
    marks = xp.empty(shape, dtype=np.intp)  # only the pages that are indexed get touched
    selection = backend.take(marks, filled_in).shape
    order = xp.reshape(xp.arange(math.prod(selection)), selection)
    return backend.take(backend.assign(marks, filled_in, order), filled_in) == order


@is_last_write.lower
def _(build: Lowering, out: ArrayType, *arrays: Expr, index: Index, shape: Shape) -> Expr:
    order, filled_in = build.array(np.arange(out.size).reshape(out.shape)), fill_in(index, arrays)
    marks = build.update(build.empty(shape, order.dtype), filled_in, order)
    return build.ufunc("equal", build.take(marks, filled_in), order)


@is_last_write.batch
def _(mapped: Sequence[bool], *arrays: Tensor, index: Index, shape: Shape) -> Any:
    batch = Batched((False, *mapped), filled(shape, False, bool, arrays[0].device), arrays, index)
    last = is_last_write.apply(*batch.arrays, index=batch.index, shape=batch.x.shape)
    return batch.to_example_order(last)


def along(axis: int, item: object) -> tuple[Any, ...]:
    """The index that applies `item` to one axis."""
    return (*(WHOLE,) * axis, item)


def sliced(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    index = along(axis, slice(start, stop, step))
    return getitem.apply(x, index=index)


@op(name="concatenate", kind="rearrange", pure=True, trusted=True)
def concatenate_op(*xs: Array, axis: int, xp: Namespace) -> Array:
    return xp.concatenate(xs, axis=axis)


@concatenate_op.backward
def _(g: Tensor, xs_shape: Sequence[tuple[int, ...]], axis: int) -> tuple[Tensor, ...]:
    parts, before, start = [], (WHOLE,) * axis, 0
    for shape in xs_shape:
        parts.append(getitem.apply(g, index=(*before, slice(start, start + shape[axis], 1))))
        start += shape[axis]
    return tuple(parts)


@concatenate_op.batch
def _(mapped: Sequence[bool], *xs: Tensor, axis: int) -> Tensor:
    return joined(axis + 1, *with_batch(mapped, xs))


@concatenate_op.shape
def _(*xs: ArrayType, axis: int) -> tuple[tuple[int, ...], None]:
    axis = range(xs[0].ndim)[axis]
    ((before, after),) = {(x.shape[:axis], x.shape[axis + 1 :]) for x in xs}
    return (*before, sum(x.shape[axis] for x in xs), *after), None


concatenate_op.lower(lambda build, out, *xs, axis: build.concatenate(xs, axis))


def joined(axis: int, *xs: Tensor) -> Tensor:
    """Concatenate tensors that are known to fit."""
    return concatenate_op.apply(*xs, axis=axis)


def dense(part: Any, shape: tuple[int, ...]) -> Any:
    """Give any rule's result, for an input of this shape, as a tensor."""
    if type(part) is Product:
        return part.left @ part.right
    if type(part) is Masked:
        return where.apply(part.mask, part.g, part.g.dtype.type(0).item())
    if type(part) is Cleared:
        return setitem.apply(part.g, 0, *part.arrays, index=part.index)
    if type(part) is Selected:
        zeros = filled(shape, 0, part.g.dtype, part.g.device)
        return add_at.apply(zeros, part.g, *part.arrays, index=part.index)
    return part
