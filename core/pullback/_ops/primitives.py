"""The ops that the engine itself computes with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback._graph.mode import get_mode
from pullback._graph.operands import convert
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, wrap
from pullback._ops.index_templates import Batched, fill_in
from pullback._ops.partial import Cleared, Masked, Selected
from pullback._registry.backend import Array, Backend, Device
from pullback._registry.op import Op, op

Shape = tuple[int, ...]
Index = tuple[Any, ...]


def elementwise(name: str, *inputs: str, holomorphic: bool = True) -> Op:
    """Declare an op whose kernel is the array namespace's function of that name."""
    return Op(name=name, inputs=inputs, kind="elementwise", pure=True, holomorphic=holomorphic)


add = elementwise("add", "a", "b", holomorphic=False).backward(a=lambda g: g, b=lambda g: g)
negative = elementwise("negative", "x", holomorphic=False).backward(x=lambda g: -g)
subtract = elementwise("subtract", "a", "b", holomorphic=False).backward(
    a=lambda g: g, b=lambda g: -g
)
multiply = elementwise("multiply", "a", "b").backward(a=lambda g, b: g * b, b=lambda g, a: g * a)
divide = elementwise("divide", "a", "b").backward(
    a=lambda g, b: g / b, b=lambda g, out, b: -(g * out) / b
)
logical_and = elementwise("logical_and", "a", "b")
conjugate = elementwise("conjugate", "x", holomorphic=False).backward(x=lambda g: conj(g))
real = elementwise("real", "x", holomorphic=False).backward(x=lambda g: g)
where = elementwise("where", "condition", "a", "b", holomorphic=False).backward(
    condition=None,
    a=lambda g, condition: Masked(g, condition),
    b=lambda g, condition: Masked(g, ~as_mask(condition, g)),
)


@op(kind="elementwise", pure=True)
def astype(x: Array, *, dtype: np.dtype[Any], xp: Any) -> Array:
    return x.astype(dtype)


astype.backward(x=lambda g: g)  # the engine casts


@op(kind="elementwise", pure=True)
def copy(x: Array, *, backend: Backend) -> Array:
    return backend.copy(x)


copy.backward(x=lambda g: g)


@op(kind="rearrange", pure=True)
def transfer(x: Array, *, source: Device, device: Device, backend: Backend) -> Array:
    if source.backend is backend:
        return backend.move(x, device)
    return backend.from_host(np.asarray(source.backend.to_host(x)), device)


transfer.backward(x=lambda g: g)  # the engine moves it back
transfer.batch(lambda mapped, x, **settings: transfer.apply(x, **settings))


@op(pure=True, fixed_shape=True)
def full(*, shape: Shape, fill: complex, dtype: np.dtype[Any], device: Device, xp: Any) -> Array:
    return xp.full(shape, fill, dtype=dtype)


@op(kind="rearrange", pure=True)
def sum(x: Array, *, axis: Shape, keepdims: bool, xp: Any) -> Array:
    return xp.sum(x, axis=axis, keepdims=keepdims)


def _spread(g: Tensor, x_shape: Shape, axis: Shape, keepdims: bool) -> Any:
    if not keepdims and g.shape:
        g = reshape.apply(g, shape=tuple([1 if i in axis else n for i, n in enumerate(x_shape)]))
    return broadcast_to.apply(g, shape=x_shape)


sum.backward(x=_spread)
sum.batch(
    lambda mapped, x, axis, keepdims: sum.apply(
        x, axis=tuple(i + 1 for i in axis), keepdims=keepdims
    )
)


@op(kind="rearrange", pure=True)
def reshape(x: Array, *, shape: Shape, xp: Any) -> Array:
    return x.reshape(shape)


reshape.backward(x=lambda g, x_shape: reshape.apply(g, shape=x_shape))
reshape.batch(lambda mapped, x, shape: reshape.apply(x, shape=(len(x), *shape)))


@op(kind="rearrange", pure=True)
def transpose(x: Array, *, axes: Shape, xp: Any) -> Array:
    return x.transpose(axes)


def untranspose(x: Tensor, axes: Shape) -> Any:
    return transpose.apply(x, axes=tuple([axes.index(i) for i in range(len(axes))]))


transpose.backward(x=untranspose)
transpose.batch(lambda mapped, x, axes: transpose.apply(x, axes=(0, *(i + 1 for i in axes))))


@op(kind="rearrange", pure=True)
def broadcast_to(x: Array, *, shape: Shape, xp: Any) -> Array:
    return xp.broadcast_to(x, shape)


broadcast_to.backward(x=lambda g, x_shape: sum_to(g, x_shape))
broadcast_to.batch(
    lambda mapped, x, shape: broadcast_to.apply(pad_example(x, len(shape)), shape=(len(x), *shape))
)


@op(kind="rearrange", pure=True)
def getitem(x: Array, *arrays: Array, index: Index, backend: Backend) -> Array:
    return backend.take(x, fill_in(index, arrays))


getitem.backward(x=lambda g, arrays, index: Selected(g, index, arrays))


@getitem.batch
def getitem_batch(mapped: Sequence[bool], x: Tensor, *arrays: Tensor, index: Index) -> Any:
    batch = Batched(mapped, x, arrays, index)
    return batch.to_example_order(getitem.apply(batch.x, *batch.arrays, index=batch.index))


@op(kind="rearrange", pure=True)
def setitem(
    x: Array, value: Array, *arrays: Array, index: Index, backend: Backend, overwrite: bool = False
) -> Array:
    return backend.assign(x if overwrite else backend.copy(x), fill_in(index, arrays), value)


def _written(g: Tensor, arrays: tuple[Tensor, ...], index: Index) -> Any:
    if not arrays:  # a copy, for a view would keep the engine from clearing `g` in place
        return copy.apply(getitem.apply(g, index=index))
    taken = getitem.apply(g, *arrays, index=index)
    return Masked(taken, is_last_write.apply(*arrays, index=index, shape=g.shape))


setitem.backward(x=lambda g, arrays, index: Cleared(g, index, arrays), value=_written)


@op(kind="rearrange", pure=True)
def add_at(
    x: Array, value: Array, *arrays: Array, index: Index, backend: Backend, overwrite: bool = False
) -> Array:
    return backend.add_at(x if overwrite else backend.copy(x), fill_in(index, arrays), value)


def _added(g: Tensor, arrays: tuple[Tensor, ...], index: Index) -> Any:
    taken = getitem.apply(g, *arrays, index=index)
    return taken if arrays or taken.size * 4 > g.size else copy.apply(taken)  # as in `_written`


add_at.backward(x=lambda g: g, value=_added)


def _scatter_batch(scatter: Op) -> Any:
    def rule(mapped: Sequence[bool], x: Tensor, value: Any, *arrays: Tensor, index: Index) -> Any:
        size = next(len(t) for t, has in zip((x, value, *arrays), mapped, strict=True) if has)
        if not mapped[0]:
            x = broadcast_to.apply(x, shape=(size, *x.shape))
        batch = Batched((True, *mapped[2:]), x, arrays, index)
        if type(value) not in PYTHON_SCALARS:
            value = value if mapped[1] else reshape.apply(value, shape=(1, *value.shape))
            value = batch.to_index_order(pad_example(value, batch.ndim))
        return scatter.apply(x, value, *batch.arrays, index=batch.index)

    return rule


setitem.batch(_scatter_batch(setitem))
add_at.batch(_scatter_batch(add_at))


@op(pure=True, fixed_shape=True)
def is_last_write(*arrays: Array, index: Index, shape: Shape, backend: Backend) -> Array:
    """Which of the elements written through an index no later one overwrites."""
    xp, filled_in = backend.namespace, fill_in(index, arrays)
    marks = xp.empty(shape, dtype=np.intp)  # only the pages that are indexed get touched
    selection = backend.take(marks, filled_in).shape
    order = xp.reshape(xp.arange(math.prod(selection)), selection)
    return backend.take(backend.assign(marks, filled_in, order), filled_in) == order


@is_last_write.batch
def _(mapped: Sequence[bool], *arrays: Tensor, index: Index, shape: Shape) -> Any:
    batch = Batched((False, *mapped), filled(shape, False, bool, arrays[0].device), arrays, index)
    last = is_last_write.apply(*batch.arrays, index=batch.index, shape=batch.x.shape)
    return batch.to_example_order(last)


def conj(x: Any) -> Any:
    """The complex conjugate, at no cost for real values."""
    if type(x) in PYTHON_SCALARS:
        return x.conjugate()
    return conjugate.apply(x) if x.dtype.kind == "c" else x


def cast(x: Tensor, dtype: Any) -> Tensor:
    """Give `x` in this dtype. A real dtype takes the real part."""
    if x._value.dtype == dtype:
        return x
    dtype = np.dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        return cast(real.apply(x), dtype)
    return astype.apply(x, dtype=dtype)  # type: ignore[no-any-return]


def as_mask(condition: Any, beside: Tensor) -> Tensor:
    return convert(condition, beside._device, np.dtype(bool))


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting."""
    own = x._value.shape
    extra = len(own) - len(shape)
    stretched = [extra + i for i, n in enumerate(shape) if n != own[extra + i]]
    if extra or stretched:
        if x._value.dtype.char == "e":  # a running sum of ones in float16 stops at 2,048
            return cast(sum_to(cast(x, np.float32), shape), np.float16)
        x = sum.apply(x, axis=(*range(extra), *stretched), keepdims=bool(stretched))
    return x if x._value.shape == shape else reshape.apply(x, shape=shape)


def filled(shape: Shape, fill: complex, dtype: Any, device: Device) -> Tensor:
    """A constant that takes the memory of one element."""
    if get_mode().tracer is None:  # every backward starts with one, so it skips the dispatch
        value = full._kernels[device](shape=(), fill=fill, dtype=np.dtype(dtype), device=device)
        element = wrap(value, None, device)
    else:
        element = full.apply(shape=(), fill=fill, dtype=np.dtype(dtype), device=device)
    return broadcast_to.apply(element, shape=shape) if shape else element


def zeros_for(like: Any) -> Tensor:
    """Zeros of the shape, dtype and device of a tensor or node."""
    return filled(like.shape, 0, like.dtype, like.device)


def pad_example(x: Tensor, ndim: int) -> Tensor:
    """Give each example of a batch `ndim` axes, by adding leading ones of length 1."""
    missing = ndim + 1 - x.ndim
    if missing <= 0:
        return x
    return reshape.apply(x, shape=(len(x), *(1,) * missing, *x.shape[1:]))  # type: ignore[no-any-return]


def align_batch(mapped: Sequence[bool], inputs: Sequence[Any]) -> list[Any]:
    """Pad the mapped inputs, so that all broadcast as their examples would."""
    pairs = list(zip(inputs, mapped, strict=True))
    ndim = max(getattr(x, "ndim", 0) - has_batch for x, has_batch in pairs)
    return [pad_example(x, ndim) if has_batch else x for x, has_batch in pairs]
