"""Making tensors of data, and changing their dtype and device."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._engine.marking import mark
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import Tensor, TensorLike, as_array, handle, is_tracked
from pullback._ops import primitives as prim
from pullback._registry.devices import resolve

__all__ = ["asarray", "astype", "copy", "tensor"]


def _converted(data: TensorLike, dtype: Any, device: str | None) -> Tensor:
    place = common_device((data,), "making a tensor") if device is None else resolve(device)
    return convert(data, place, None if dtype is None else np.dtype(dtype), explicit=True)


def tensor(
    data: TensorLike, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Make a new tensor that shares no memory with `data`.

    With `requires_grad`, it is a variable whose `.grad` adds up over backward calls. Gradients
    flow on to any tracked tensors in `data`.
    """
    result = as_array(handle(_converted(data, dtype, device)))
    if requires_grad:
        if is_tracked(result):
            result = copy(result)  # a node of its own, so that `data` is not marked too
        mark(result, "add")
    elif result._node is not None:
        result = copy(result)
    return result


def asarray(
    a: TensorLike,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    like: TensorLike = None,
) -> Tensor:
    """Hand a tensor back as it is, if its dtype and device are right. Copy anything else."""
    if device is None and isinstance(like, Tensor):
        device = like._device
    as_it_is = isinstance(a, Tensor) and not copy and (dtype is None or a.dtype == dtype)
    if as_it_is and (device is None or resolve(device) is a._device):
        return a  # type: ignore[no-any-return]
    if copy is False:
        raise ValueError("this needs a copy, but copy=False. pb.from_dlpack can share memory.")
    return tensor(a, dtype, device)


def astype(x: TensorLike, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """Convert to a dtype. Integers and booleans have no gradient."""
    x, dtype = asarray(x, device=device), np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise TypeError(f"tensors hold numbers or booleans, not {dtype}")
    if x.dtype == dtype and not copy:
        return x  # type: ignore[no-any-return]
    result: Tensor = prim.copy.apply(x) if x.dtype == dtype else prim.cast(x, dtype)
    result._rebinds = x._rebinds
    return result


def memory_order(x: Tensor, order: str | None) -> str:
    """Turn "A" and "K" into "C" or "F"."""
    if order not in ("A", "K", None):
        return str(order)
    flags = getattr(x._value, "flags", None)
    return "F" if flags and flags.f_contiguous and not flags.c_contiguous else "C"


def copy(a: TensorLike, order: str = "K", subok: bool = False) -> Tensor:
    """Copy the values. Gradients flow back to the original."""
    x = asarray(a)
    flags = getattr(x._value, "flags", None)
    if order == "A":
        order = memory_order(x, order)
    if order not in ("K", "C", "F"):
        raise ValueError(f'order must be "K", "A", "C" or "F", not {order!r}')
    if order == "F" and x.ndim > 1:
        reverse = tuple(range(x.ndim))[::-1]
        return prim.transpose.apply(copy(x.T, "C"), axes=reverse)  # type: ignore[no-any-return]
    if order == "C" and flags is not None and not flags.c_contiguous:
        flat = prim.copy.apply(prim.reshape.apply(x, shape=(x.size,)))
        return prim.reshape.apply(flat, shape=x.shape)  # type: ignore[no-any-return]
    return as_array(prim.copy.apply(x))


def to(x: Tensor, device: str) -> Tensor:
    """Give the tensor on a device: itself, if it is there. Gradients flow back across."""
    if isinstance(device, type | np.dtype):
        raise TypeError("to takes a device. To change the dtype, use .astype(dtype).")
    target = resolve(device)
    if target is x._device:
        return x
    moved: Tensor = prim.transfer.apply(handle(x), source=x._device, device=target)
    moved._rebinds = x._rebinds
    return moved
