"""Arithmetic, casts, sums and rearrangements, and what rules build from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback._base.annotations import DTypeLike, Namespace
from pullback._base.mode import get_mode
from pullback._graph.lowering import takes_complex
from pullback._graph.op import Op, op
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, wrap
from pullback._graph.tracer import peek
from pullback._primitives.partial import Masked, as_mask
from pullback._registry.backend import AnyBackend, Array, Device, Kernel
from pullback._registry.types import ArrayType, dummy, layout_of

if TYPE_CHECKING:
    from pullback._compiler.algebra.lowering import Lowering, Value

Shape = tuple[int, ...]

SHARED_UP_TO = 4096
"""Elements. Making a larger constant takes no time beside using it."""


def elementwise(
    name: str, *inputs: str, holomorphic: bool = True, scalar: str | None = None
) -> Op[..., Array]:
    """Declare an op whose kernel is the array namespace's function of that name."""
    return Op(
        name=name,
        inputs=inputs,
        kind="elementwise",
        pure=True,
        trusted=True,
        holomorphic=holomorphic,
        scalar=scalar,
    )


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
where.lower(takes_complex(lambda build, out, condition, a, b: build.where(condition, a, b)))


@takes_complex
def unchanged(build: Lowering, out: ArrayType, x: Value, **settings: object) -> Value:
    """The lowering rule of an op that leaves values as they are, but for their type."""
    return x


real.lower(unchanged)  # a cast to a real dtype takes the real part


@conjugate.lower
@takes_complex
def _(build: Lowering, out: ArrayType, x: Value) -> Value:
    return build.ufunc("conjugate", x) if out.dtype.kind == "c" else x


@op(kind="elementwise", pure=True, trusted=True)
def make_complex(re: Array, im: Array, *, xp: Namespace) -> Array:
    """`re + 1j * im` would turn an infinite `im` into a real part of NaN."""
    shape = xp.broadcast_shapes(getattr(re, "shape", ()), getattr(im, "shape", ()))
    z = xp.empty(shape, dtype=xp.result_type(re, im, 1j))
    z.real, z.imag = re, im
    return z


imaginary_part = elementwise("imag", "x", holomorphic=False).backward(
    x=lambda g: make_complex.apply(0, g)
)
make_complex.backward(re=lambda g: real.apply(g), im=lambda g: imaginary_part.apply(g))
make_complex.lower(takes_complex(lambda build, out, re, im: build.from_parts(re, im)))
imaginary_part.lower(takes_complex(lambda build, out, x: build.parts(x)[1]))


@op(kind="elementwise", pure=True, trusted=True)
def astype(x: Array, *, dtype: np.dtype[Any], xp: Namespace) -> Array:
    return x.astype(dtype)


astype.backward(x=lambda g: g)  # the engine casts
astype.lower(unchanged)


@op(pure=True, trusted=True)
def narrow(x: Array, *, dtype: np.dtype[Any], xp: Namespace) -> Array:
    """Cast what stands for a Python integer, which NumPy refuses to wrap."""
    narrowed = x.astype(dtype)
    if xp.any(misfits := (narrowed.astype(x.dtype) != x) | ((narrowed < 0) != (x < 0))):
        value = int(x.reshape(-1)[misfits.reshape(-1)][0])
        raise OverflowError(f"Python integer {value} out of bounds for {dtype}: widen the array")
    return narrowed


narrow.shape(lambda x, dtype: (x.shape, dtype))
narrow.batch(lambda mapped, x, dtype: narrow.apply(x, dtype=dtype))


@narrow.lower
def _(build: Any, out: ArrayType, x: Any, dtype: np.dtype[Any]) -> Any:
    own, limits = np.iinfo(x.dtype), np.iinfo(dtype)
    build.require(build.ufunc("greater_equal", x, max(own.min, limits.min)))
    build.require(build.ufunc("less_equal", x, min(own.max, limits.max)))
    return x


@op(kind="elementwise", pure=True, trusted=True)
def copy(x: Array, *, backend: AnyBackend) -> Array:
    return backend.copy(x)


copy.backward(x=lambda g: g)
copy.lower(unchanged)


@op(kind="rearrange", pure=True, trusted=True)
def transfer(x: Array, *, source: Device, device: Device, backend: AnyBackend) -> Array:
    if source.backend is backend:
        return backend.move(x, device)
    # A backend whose library is NumPy itself has already taken the CPU's array for its own.
    is_taken = backend.is_array(x) and not source.backend.is_array(x)
    return backend.from_host(
        np.asarray((backend if is_taken else source.backend).to_host(x)), device
    )


transfer.backward(x=lambda g: g)  # the engine moves it back
transfer.batch(lambda mapped, x, **settings: transfer.apply(x, **settings))


@op(pure=True, trusted=True, fixed_shape=True)
def full(
    *, shape: Shape, fill: complex, dtype: np.dtype[Any], device: Device, xp: Namespace
) -> Array:
    return xp.full(shape, fill, dtype=dtype)


full.shape(lambda shape, fill, dtype, device: (np.broadcast_to(False, shape).shape, dtype))
full.lower(takes_complex(lambda build, out, fill, **settings: fill))


def reduced_shape(x: ArrayType, axis: Shape, keepdims: bool) -> tuple[Shape, None]:
    axes = normalize_axis_tuple(axis, x.ndim)
    return tuple(
        1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes
    ), None


def lowers_to(reduction: Op, name: str) -> None:
    """Declare that the op is a "sum", "prod", "max" or "min" in the dtype of its result."""
    reduction.shape(reduced_shape)

    @reduction.lower
    @takes_complex
    def _(build: Lowering, out: ArrayType, x: Value, axis: Shape, keepdims: bool) -> Value:
        return build.reduce(name, build.cast(x, out.dtype), axis)


@op(kind="rearrange", pure=True, trusted=True)
def sum(x: Array, *, axis: Shape, keepdims: bool, xp: Namespace) -> Array:
    return xp.sum(x, axis=axis, keepdims=keepdims)


def _spread(g: Tensor, x_shape: Shape, axis: Shape, keepdims: bool) -> Tensor:
    if not keepdims and len(axis) < len(x_shape):
        g = reshape.apply(g, shape=tuple([1 if i in axis else n for i, n in enumerate(x_shape)]))
    return broadcast_to.apply(g, shape=x_shape)


sum.backward(x=_spread)
lowers_to(sum, "sum")
sum.batch(
    lambda mapped, x, axis, keepdims: sum.apply(
        x, axis=tuple(i + 1 for i in axis), keepdims=keepdims
    )
)


@op(kind="rearrange", pure=True, trusted=True, view=True)
def reshape(x: Array, *, shape: Shape, xp: Namespace) -> Array:
    return x.reshape(shape)


reshape.backward(x=lambda g, x_shape: reshape.apply(g, shape=x_shape))
reshape.batch(lambda mapped, x, shape: reshape.apply(x, shape=(len(x), *shape)))
reshape.lower(lambda build, out, x, shape: build.reshape(x, out.shape))


@reshape.shape
def _(x: ArrayType, shape: Shape) -> Any:
    try:
        return layout_of(dummy(x).reshape(shape, copy=False))
    except ValueError:
        return np.broadcast_to(False, x.shape).reshape(shape).shape, x.dtype


@op(kind="rearrange", pure=True, trusted=True, view=True)
def transpose(x: Array, *, axes: Shape, xp: Namespace) -> Array:
    return x.transpose(axes)


def untranspose(x: Tensor, axes: Shape) -> Tensor:
    return transpose.apply(x, axes=tuple(map(axes.index, range(len(axes)))))


transpose.backward(x=untranspose)
transpose.shape(lambda x, axes: layout_of(dummy(x).transpose(axes)))
transpose.lower(lambda build, out, x, axes: build.transpose(x, axes))
transpose.batch(lambda mapped, x, axes: transpose.apply(x, axes=(0, *(i + 1 for i in axes))))


@op(kind="rearrange", pure=True, trusted=True, view=True)
def broadcast_to(x: Array, *, shape: Shape, xp: Namespace) -> Array:
    return xp.broadcast_to(x, shape)


broadcast_to.backward(x=lambda g, x_shape: sum_to(g, x_shape))
broadcast_to.shape(lambda x, shape: layout_of(np.broadcast_to(dummy(x), shape)))
broadcast_to.lower(lambda build, out, x, shape: build.broadcast(x, out.shape))
broadcast_to.batch(
    lambda mapped, x, shape: broadcast_to.apply(pad_example(x, len(shape)), shape=(len(x), *shape))
)


def conj(x: Tensor) -> Tensor:
    """The complex conjugate, at no cost for real values."""
    if type(x) in PYTHON_SCALARS:
        return x.conjugate()
    return conjugate.apply(x) if x.dtype.kind == "c" else x


def cast(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """Give `x` in this dtype. A real dtype takes the real part."""
    if x._value.dtype == dtype:
        return x
    dtype = np.dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        return cast(real.apply(x), dtype)
    return astype.apply(x, dtype=dtype)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting."""
    axes, keepdims = _broadcast_axes(shape, x._value.shape)
    if axes:
        if x._value.dtype.char == "e":  # a running sum of ones in float16 stops at 2,048
            return cast(sum_to(cast(x, np.float32), shape), np.float16)
        x = sum.apply(x, axis=axes, keepdims=keepdims)
    return x if x._value.shape == shape else reshape.apply(x, shape=shape)


@functools.lru_cache(1024)
def _broadcast_axes(small: Shape, large: Shape) -> tuple[Shape, bool]:
    """Give the axes that broadcasting added or stretched, and say if it stretched any."""
    extra = len(large) - len(small)
    stretched = [extra + i for i, n in enumerate(small) if n != large[extra + i]]
    return (*range(extra), *stretched), bool(stretched)


def filled(shape: Shape, fill: complex, dtype: DTypeLike, device: Device) -> Tensor:
    """A constant that takes the memory of one element."""
    dtype = np.dtype(dtype)
    is_common = isinstance(fill, int) and math.prod(shape) <= SHARED_UP_TO
    if is_common and get_mode().tracer is None and device.backend.on_host:
        kernels = full._kernels[device], broadcast_to._kernels[device]
        return wrap(_shared_constant(*kernels, tuple(shape), fill, dtype, device), None, device)
    element = full.apply(shape=(), fill=fill, dtype=dtype, device=device)
    return broadcast_to.apply(element, shape=shape) if shape else element


@functools.lru_cache(256)
def _shared_constant(
    make: Kernel, spread: Kernel, shape: Shape, fill: int, dtype: np.dtype[Any], device: Device
) -> Array:
    """Every backward starts from ones, and the gradient of every slice from zeros."""
    element = make(shape=(), fill=fill, dtype=dtype, device=device)
    return spread(element, shape=shape) if shape else element  # type: ignore[no-any-return]


def zeros_for(like: Any) -> Tensor:
    """Zeros of the shape, dtype and device of a tensor or node."""
    return filled(like.shape, 0, like.dtype, like.device)


def batch_size(mapped: Sequence[bool], inputs: Sequence[Any]) -> int:
    return len(inputs[list(mapped).index(True)])


def with_batch_axis(x: Tensor, has_batch: bool, size: int) -> Tensor:
    return x if has_batch else broadcast_to.apply(x, shape=(size, *x.shape))


def with_batch(mapped: Sequence[bool], xs: Sequence[Tensor]) -> list[Tensor]:
    """Give every input of a batching rule the batch axis."""
    size = batch_size(mapped, xs)
    return [with_batch_axis(x, has_batch, size) for x, has_batch in zip(xs, mapped, strict=True)]


def pad_example(x: Tensor, ndim: int) -> Tensor:
    """Give each example of a batch `ndim` axes, by adding leading ones of length 1."""
    missing = ndim + 1 - x.ndim
    if missing <= 0:
        return x
    return reshape.apply(x, shape=(len(x), *(1,) * missing, *x.shape[1:]))


def align_batch(mapped: Sequence[bool], inputs: Sequence[Any]) -> list[Any]:
    """Pad the mapped inputs, so that all broadcast as their examples would."""
    pairs = list(zip(inputs, mapped, strict=True))
    ndim = max(getattr(x, "ndim", 0) - has_batch for x, has_batch in pairs)
    return [pad_example(x, ndim) if has_batch else x for x, has_batch in pairs]


def stretched(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(own != 1 and own != size for own, size in pairs):
        raise ValueError(f"cannot broadcast a tensor of shape {x.shape} to shape {shape}")
    return broadcast_to.apply(x, shape=shape)


def choose_where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    return where.apply(condition, a, b)


def surely_nowhere(condition: Tensor) -> bool:
    values = peek(condition)
    return values is not None and not values.any()
