"""Making new tensors. `device=` says where, and so does `like=`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, ShapeLike
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, as_array, never_scalar
from pullback._ops import converting, layout
from pullback._ops.arrays.shapes import moveaxis
from pullback._ops.common import accumulating, on_host, promoted, reshaped
from pullback._ops.ufuncs import arithmetic, exponential
from pullback._ops.viewing import as_shape, is_read_only
from pullback._primitives.basic import stretched
from pullback._registry.backend import Device
from pullback._registry.devices import resolve

__all__ = [
    "arange", "array", "asanyarray", "ascontiguousarray", "asfortranarray", "empty", "empty_like",
    "eye", "fromfunction", "full", "full_like", "geomspace", "identity", "linspace", "logspace",
    "ones", "ones_like", "require", "tri", "zeros", "zeros_like",
]  # fmt: skip

T = TypeVar("T")


def _place(device: str | None, *beside: TensorLike | None) -> Device:
    if device is not None:
        return resolve(device)
    return common_device([thing for thing in beside if thing is not None], "making a tensor")


def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make a tensor of one value. A gradient flows back to that value."""
    if order not in ("C", "F"):
        raise ValueError(f'order must be "C" or "F", not {order!r}')
    shape = as_shape(shape)
    axes = range(len(shape))[:: 1 if order == "C" else -1]
    return _full(shape, fill_value, dtype, axes, _place(device, like, fill_value))


def _full(
    shape: tuple[int, ...],
    fill_value: TensorLike,
    dtype: DTypeLike | None,
    order: layout.Order,
    place: Device,
) -> Tensor:
    if min(shape, default=0) < 0:
        raise ValueError(f"a shape cannot have negative lengths: {shape}")
    if type(fill_value) not in PYTHON_SCALARS:
        fill = convert(fill_value, place, None if dtype is None else np.dtype(dtype))
        return as_array(layout.laid_out(prim.copy.apply(stretched(fill, shape)), order))
    dtype = np.dtype(type(fill_value) if dtype is None else dtype)
    if dtype.kind not in "biufc":
        raise TypeError(f"tensors hold numbers or booleans, not {dtype}")
    in_memory = tuple([shape[axis] for axis in order])
    made = prim.full.apply(shape=in_memory, fill=fill_value, dtype=dtype, device=place)
    return as_array(made if list(order) == sorted(order) else prim.untranspose(made, tuple(order)))


def full_like(
    a: TensorLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Make a tensor of one value, with the shape, dtype and device of `a`."""
    x = converting.asarray(a)
    shape, axes = x.shape if shape is None else as_shape(shape), layout.order_of(x, order)
    if len(shape) != x.ndim:
        is_fortran = order == "F" or (order == "A" and axes != range(x.ndim))
        axes = range(len(shape))[:: -1 if is_fortran else 1]
    dtype = x.dtype if dtype is None else dtype
    return _full(shape, fill_value, dtype, axes, resolve(device or x.device))


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make a tensor of zeros."""
    return full(shape, 0, np.dtype(dtype), order, device=device, like=like)


def zeros_like(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Make a tensor of zeros with the shape, dtype and device of `a`."""
    return full_like(a, 0, dtype, order, subok, shape, device=device)


def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make a tensor of ones."""
    return full(shape, 1, np.dtype(dtype), order, device=device, like=like)


def ones_like(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Make a tensor of ones with the shape, dtype and device of `a`."""
    return full_like(a, 1, dtype, order, subok, shape, device=device)


empty, empty_like = zeros, zeros_like  # working a value out again must repeat it


def array(
    object: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make a tensor of any data, nested lists of tracked tensors included."""
    x = never_scalar(converting.asarray(object, dtype, order, device=device, copy=copy, like=like))
    return x if x.ndim >= ndmin else x[(None,) * (ndmin - x.ndim)]


def asanyarray(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """As `asarray`, but a scalar becomes an array with no axes."""
    return array(a, dtype, order=order, device=device, copy=copy, like=like)


def ascontiguousarray(
    a: TensorLike, dtype: DTypeLike | None = None, *, like: TensorLike | None = None
) -> Tensor:
    """Give a tensor in row-major order, with at least one axis."""
    return array(a, dtype, copy=None, order="C", ndmin=1, like=like)


def asfortranarray(
    a: TensorLike, dtype: DTypeLike | None = None, *, like: TensorLike | None = None
) -> Tensor:
    """Give a tensor in column-major order, with at least one axis."""
    return array(a, dtype, copy=None, order="F", ndmin=1, like=like)


def require(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    requirements: Any = None,
    *,
    like: TensorLike | None = None,
) -> Tensor:
    """Give a tensor that meets NumPy's requirements on memory order and ownership."""
    wanted = {flag[0].upper() for flag in requirements or ()}
    if {"C", "F"} <= wanted:
        raise ValueError('cannot require both "C" and "F" order')
    order = next((order for order in "CF" if order in wanted), None)
    x = array(a, dtype, copy=True if "O" in wanted else None, order=order, like=like)
    return converting.copy(x, order or "A") if "W" in wanted and is_read_only(x) else x


def _has_tensor(*things: TensorLike) -> bool:
    return not all(type(x) in PYTHON_SCALARS or isinstance(x, np.generic) for x in things)


def arange(
    start: TensorLike | None = None,
    stop: TensorLike | None = None,
    step: TensorLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make evenly spaced values. Gradients flow back to `start` and `step`."""
    if stop is None:
        start, stop = 0, start
    ends = (0 if start is None else start, stop, 1 if step is None else step)
    place = _place(device, like, *ends)
    numbers: list[Any] = [on_host(x, "arange's length")[()] if _has_tensor(x) else x for x in ends]
    values = convert(np.arange(*numbers, dtype=dtype), place)
    if values.dtype.kind != "f" or not _has_tensor(ends[0], ends[2]):
        return values
    first, gap = (convert(x, place, values.dtype) for x in ends[::2])
    return first + gap * arange(len(values), dtype=values.dtype, device=place)


@overload
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Tensor: ...
@overload
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    retstep: Literal[True],
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    """Make `num` evenly spaced values. Gradients flow back to `start` and `stop`."""
    if num < 0:
        raise ValueError(f"the number of samples, {num}, must not be negative")
    place = _place(device, start, stop)
    first, last, _ = (x.to(place) for x in promoted("linspace", start, stop, 1.0))
    own, first, last = first.dtype, accumulating(first), accumulating(last)
    span, gaps = last - first, num - bool(endpoint)
    step = span / gaps if gaps > 0 else span * np.nan
    counts = reshaped(arange(num, device=place).astype(span.dtype), (num, *(1,) * span.ndim))
    values = counts * (step if gaps > 0 else span) + first
    if endpoint and num > 1:
        values[-1] = last
    values, step = prim.cast(values, own), prim.cast(step, own)
    if axis:
        values = moveaxis(values, 0, axis)
    if dtype is not None:
        values = (values // 1 if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step) if retstep else values


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """Make `num` powers of `base` whose exponents are evenly spaced."""
    exponents = linspace(start, stop, num, endpoint, device=_place(None, start, stop, base))
    missing = max(np.ndim(base) + 1 - exponents.ndim, 0)  # type: ignore[arg-type]
    exponents = reshaped(exponents, (num, *(1,) * missing, *exponents.shape[1:]))
    values = moveaxis(arithmetic.power(base, exponents), 0, axis)
    return values if dtype is None else values.astype(dtype)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """Make a geometric progression of `num` values."""
    first, last, _ = promoted("geomspace", start, stop, np.zeros((), dtype) * np.float16(1))
    if dtype is None:
        first, last, _ = promoted("geomspace", first, last, np.float64(1))
    if ((first == 0) | (last == 0)).any():
        raise ValueError("a geometric sequence cannot include zero")
    sign = first / abs(first) if first.dtype.kind == "c" else arithmetic.sign(first)
    values = (
        logspace(exponential.log10(first / sign), exponential.log10(last / sign), num, endpoint)
        * sign
    )
    if num > 0:
        values[0] = first
    if num > 1 and endpoint:
        values[-1] = last
    values = moveaxis(values, 0, axis)
    return values if dtype is None else values.astype(dtype)


def _offsets(rows: int, columns: int | None, k: int, place: Device) -> tuple[Tensor, Tensor]:
    """Two tensors that broadcast, and are equal on the kth diagonal."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    if min(rows, columns) < 0:
        raise ValueError(f"a shape cannot have negative lengths: {rows, columns}")
    k = max(-rows, min(k, columns))
    return arange(k, rows + k, device=place)[:, None], arange(columns, device=place)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = float,
    order: str = "C",
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make a matrix with ones on its kth diagonal."""
    row, column = _offsets(N, M, k, _place(device, like))
    return array(row == column, np.dtype(dtype), order=order)


def identity(
    n: int,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make an identity matrix."""
    return eye(n, dtype=dtype, device=device, like=like)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    *,
    device: str | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Make a matrix with ones on and below its kth diagonal."""
    row, column = _offsets(N, M, k, _place(device, like))
    return prim.cast(row >= column, np.dtype(dtype))


def fromfunction(
    function: Callable[..., T],
    shape: Any,
    *,
    dtype: Any = float,
    like: TensorLike | None = None,
    **kwargs: Any,
) -> T:
    """Call a function on the grid of indices."""
    return function(*convert(np.indices(shape, dtype), _place(None, like)), **kwargs)
