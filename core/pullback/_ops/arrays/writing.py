"""The functions that write into their first argument. They differentiate as `a[i] = v` does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from pullback import _primitives as prim
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike
from pullback._ops import common
from pullback._ops.arrays.creation import arange, zeros_like
from pullback._ops.arrays.gathering import as_positions, index_along
from pullback._ops.arrays.positions import unraveled
from pullback._ops.arrays.repeating import resize
from pullback._ops.common import flat, tensors
from pullback._primitives.partial import as_mask

__all__ = ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]

P = ParamSpec("P")


def _writer(function: Callable[P, None]) -> Callable[P, None]:
    """Leave an ndarray destination to NumPy. Converting a tracked value for it is an error."""

    def host(value: object) -> Any:
        return np.asarray(value) if isinstance(value, Tensor | list) else value

    @functools.wraps(function)
    def write(*args: P.args, **kwargs: P.kwargs) -> None:
        if args and not isinstance(args[0], Tensor):
            by_name = {name: host(value) for name, value in kwargs.items()}
            getattr(np, function.__name__)(args[0], *map(host, args[1:]), **by_name)
        else:
            function(*args, **kwargs)

    return write


def _beside(caller: str, target: Tensor, *things: TensorLike) -> list[Tensor]:
    """Give the other operands alone: to hold a view's value would make the write copy its base."""
    return tensors(caller, target, *things)[1:]


def _write_flat(x: Tensor, positions: Tensor, values: Tensor) -> None:
    x[unraveled(positions, x.shape) if x.shape else (None, ...)] = values


@_writer
def put(a: Tensor, ind: TensorLike, v: TensorLike, mode: str = "raise") -> None:
    """Write values, repeated as needed, at positions of the flattened tensor."""
    positions, values = _beside("put", a, ind, v)
    positions = as_positions(flat(positions), a.size, mode)
    if values.size and positions.size:
        _write_flat(a, positions, resize(values, positions.size))


@_writer
def put_along_axis(arr: Tensor, indices: TensorLike, values: TensorLike, axis: int | None) -> None:
    """Write into each slice along an axis where the same slice of `indices` says."""
    positions, new = _beside("put_along_axis", arr, indices, values)
    if axis is None:
        _write_flat(arr, as_positions(positions, arr.size), new)
    else:
        arr[index_along(arr, positions, common.on_axis(arr, axis)[1])] = new


def _mask_for(x: Tensor, mask: Tensor) -> Tensor:
    if mask.size != x.size:
        raise ValueError(f"a mask of shape {mask.shape} does not fit a tensor of shape {x.shape}")
    return common.reshaped(prim.cast(mask, bool), x.shape)


@_writer
def putmask(a: Tensor, /, mask: TensorLike, values: TensorLike) -> None:
    """Where the mask holds, write the element at the same flat position of the repeated values."""
    chosen, new = _beside("putmask", a, mask, values)
    if new.size:
        copyto(a, resize(new, a.shape), "unsafe", _mask_for(a, chosen))


@_writer
def place(arr: Tensor, mask: TensorLike, vals: TensorLike) -> None:
    """Write the values in turn, repeated as needed, where the mask holds."""
    chosen, new = _beside("place", arr, mask, vals)
    positions = common.evaluate("flatnonzero", _mask_for(arr, chosen))
    if positions.size and not new.size:
        raise ValueError("place has no values to write")
    put(arr, positions, new)


@_writer
def copyto(
    dst: Tensor, src: TensorLike, casting: Any = "same_kind", where: TensorLike = True
) -> None:
    """Write `src`, broadcast, wherever `where` holds."""
    (new,) = _beside("copyto", dst, src)
    own = np.result_type(dst.dtype, src) if type(src) in PYTHON_SCALARS else new.dtype  # type: ignore[arg-type]
    if not np.can_cast(own, dst.dtype, casting):
        raise TypeError(f"cannot cast {own} to {dst.dtype} by the rule {casting!r}")
    if where is not True:
        stored = zeros_like(dst)
        stored[...] = new
        new = prim.choose_where(as_mask(where, dst), stored, dst)
    dst[...] = new


@_writer
def fill_diagonal(a: Tensor, val: TensorLike, wrap: bool = False) -> None:
    """Write the main diagonal. With `wrap`, a tall matrix's starts again below each square."""
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"a tensor of shape {a.shape} has no main diagonal")
    if a.ndim == 2 and wrap:
        put(a, arange(0, a.size, a.shape[1] + 1, device=a.device), val)
        return
    (values,) = _beside("fill_diagonal", a, val)
    if values.size:
        a[(arange(min(a.shape), device=a.device),) * a.ndim] = resize(values, min(a.shape))
