"""What the families of functions share: taking operands, and working along axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike
from pullback._graph.export import read
from pullback._graph.op import Op
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, Weak, is_scalar, never_scalar
from pullback._graph.views import View

Axes = tuple[int, ...]
AnyOp = TypeVar("AnyOp", bound=Op[..., Any])
SHORT_SUM = 32


def tensors(caller: str, *things: TensorLike) -> list[Tensor]:
    """Give plain tensors on one device. A Python float counts as float64, as in `np.dot`."""
    for x in things:
        if (type(x) is not Tensor and type(x) is not View) or x._device is not things[0]._device:  # type: ignore[union-attr]
            break
    else:
        return [x if type(x) is Tensor else x._plain() for x in things]  # type: ignore[union-attr]
    device = common_device(things, caller)
    return [convert(thing, device) for thing in things]


def viewable(caller: str, *things: TensorLike) -> list[Tensor]:
    """As `tensors`, but a view of one of these follows the tensor that was given."""
    pairs = zip(things, tensors(caller, *things), strict=True)
    return [a if isinstance(a, Tensor) and not is_scalar(a) else never_scalar(x) for a, x in pairs]


def promoted(caller: str, *things: TensorLike, beside: Iterable[TensorLike] = ()) -> list[Tensor]:
    """Give plain tensors of one device and dtype. Python numbers do not widen it."""
    device = common_device((*things, *beside), caller)
    xs = [convert(thing, device) for thing in things]
    dtype = np.result_type(*map(promotable, things, xs))
    return [prim.cast(x, dtype) for x in xs]


def promotable(thing: TensorLike, x: Tensor) -> Any:
    """What stands for `thing`, whose tensor is `x`, in NumPy's type promotion."""
    if type(thing) is Weak:
        return x.dtype.type(0).item()
    return thing if type(thing) in PYTHON_SCALARS else x.dtype


def floating(x: TensorLike) -> Tensor:
    """Give a plain tensor, with integers and booleans as float64."""
    (plain,) = (x,) if type(x) is Tensor else tensors("converting to floats", x)
    return plain if plain.dtype.kind in "fc" else prim.cast(plain, np.float64)


def accumulating(x: Tensor, axes: Axes | None = None) -> Tensor:
    """Give float16 as float32, to add up in: a running sum of ones in float16 stops at 2,048.

    If the `axes` to add along are short, it stays, and so the sum has NumPy's very bits.
    """
    if axes is not None and math.prod(x.shape[i] for i in axes) <= SHORT_SUM:
        return x
    return prim.cast(x, np.float32) if x._value.dtype.char == "e" else x


def real_dtype(x: Tensor) -> np.dtype[Any]:
    return np.finfo(x.dtype).dtype


def axes_of(x: Tensor, axis: Any) -> Axes:
    """Give a reduction's axes, in order and non-negative."""
    ndim = len(x._value.shape)
    if axis is None or (not ndim and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Reshape to a shape known to fit. It costs less than `reshape`, for writes do not follow."""
    shape = tuple(shape)
    return x if x._value.shape == shape else prim.reshape.apply(x, shape=shape)


def permuted(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Transpose by axes known to fit. Writes do not follow this either."""
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else prim.transpose.apply(x, axes=axes)


def _is_last(axes: Any, x: Tensor) -> bool:
    return type(axes) is int and axes == -1 and bool(x._value.shape)


def _ending_with(axes: Any, ndim: int) -> list[int]:
    last = normalize_axis_tuple(axes, ndim)
    return [*(i for i in range(ndim) if i not in last), *last]


def to_end(x: Tensor, axes: AxisLike) -> Tensor:
    """Move one axis, or several, to the end."""
    return x if _is_last(axes, x) else permuted(x, _ending_with(axes, x.ndim))


def from_end(x: Tensor, axes: AxisLike) -> Tensor:
    """Undo `to_end`."""
    if _is_last(axes, x):
        return x
    order = _ending_with(axes, x.ndim)
    return permuted(x, [order.index(i) for i in range(x.ndim)])


def flat(x: Tensor) -> Tensor:
    return reshaped(x, (x.size,))


def on_axis(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """NumPy's convention: with no axis, work on the flattened array."""
    if axis is None or not x.shape:
        x = flat(x)
    return x, normalize_axis_index(0 if axis is None else axis, x.ndim)


def with_length(shape: Axes, axis: int, length: int) -> Axes:
    return (*shape[:axis], length, *shape[axis + 1 :])


def kept_shape(shape: Axes, axes: Axes) -> Axes:
    """The shape of a reduction with keepdims."""
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


def pointing(x: Tensor, axis: int, ndim: int) -> Tensor:
    """Lay a vector along one of `ndim` axes."""
    return reshaped(x, with_length((1,) * ndim, axis, x.size))


def merged_last(x: Tensor, axes: Axes) -> Tensor:
    """Move the axes to the end and make them one."""
    moved, kept = to_end(x, axes), x.ndim - len(axes)
    return reshaped(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))


def batches_along_axis(op: AnyOp) -> AnyOp:
    """Give the batching rule to an op that works along its setting `axis`, one or a tuple."""

    @op.batch
    def _(mapped: Sequence[bool], *xs: Tensor, axis: int | Axes, **settings: Any) -> Any:
        axis = tuple([i + 1 for i in axis]) if isinstance(axis, tuple) else axis + 1
        inputs = xs if all(mapped) else prim.with_batch(mapped, xs)
        return op.apply(*inputs, axis=axis, **settings)

    return op


def on_host(thing: TensorLike, what: str) -> np.ndarray[Any, Any]:
    """Read a value that decides a result's shape. It has no gradient."""
    if isinstance(thing, np.ndarray | np.generic) or type(thing) in PYTHON_SCALARS:
        return np.asarray(thing)
    if isinstance(thing, list | tuple):
        return np.asarray([on_host(item, what) for item in thing])
    (x,) = tensors(what, thing)
    return np.asarray(x.device.backend.to_host(read(x, what)))


def evaluate(name: str, *things: TensorLike, **options: Any) -> Any:
    """Call a function of the backend that has no gradient and whose values decide its shape."""
    xs = tensors(name, *things)
    device = xs[0].device
    function = device.backend.bind(getattr(device.backend.namespace, name), device)
    found = function(*(read(x, f"the shape of {name}'s result") for x in xs), **options)
    if isinstance(found, tuple):
        return tuple(convert(part, device) for part in found)
    return convert(found, device)


def one_or_all(results: Iterable[Tensor]) -> Tensor | tuple[Tensor, ...]:
    found = tuple(results)
    return found[0] if len(found) == 1 else found
