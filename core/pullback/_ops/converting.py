"""Making tensors of data, and changing their dtype and device."""

from __future__ import annotations

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import Tensor, TensorLike, as_array, handle, is_tracked
from pullback._imperative.marking import mark
from pullback._ops import layout
from pullback._registry.devices import resolve

__all__ = ["asarray", "astype", "copy", "tensor"]


def _converted(data: TensorLike, dtype: DTypeLike | None, device: str | None) -> Tensor:
    place = common_device((data,), "making a tensor") if device is None else resolve(device)
    return convert(data, place, None if dtype is None else np.dtype(dtype), explicit=True)


def tensor(
    data: TensorLike,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Make a new tensor that shares no memory with `data`.

    With `requires_grad`, it is a variable whose `.grad` adds up over backward calls. Gradients
    flow on to any tracked tensors in `data`.
    """
    result = handle(_converted(data, dtype, device))
    if isinstance(data, list | tuple):
        result = layout.laid_out(result)
    result = as_array(layout.like(result, data if isinstance(data, Tensor) else result))
    if requires_grad:
        if is_tracked(result):
            result = copy(result)  # a node of its own, so that `data` is not marked too
        mark(result, "add")
    elif result._node is not None:
        result = copy(result)
    return result


def asarray(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    like: TensorLike | None = None,
) -> Tensor:
    """Hand a tensor back as it is, if its dtype, order and device are right. Copy anything else."""
    if device is None and isinstance(like, Tensor):
        device = like._device
    if isinstance(a, Tensor) and not copy and (dtype is None or a.dtype == dtype):
        in_order = order not in ("C", "F") or layout.is_dense(a, layout.order_of(a, order))
        if in_order and (device is None or resolve(device) is a._device):
            return a._array()
    if copy is False:
        raise ValueError("this needs a copy, but copy=False. pb.from_dlpack can share memory.")
    result = tensor(a, dtype, device)
    return layout.like(result, a if isinstance(a, Tensor) else result, order or "K")


def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> Tensor:
    """Convert to a dtype. Integers and booleans have no gradient."""
    x, dtype = asarray(x, device=device), np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise TypeError(f"tensors hold numbers or booleans, not {dtype}")
    if x.dtype == dtype and not copy:
        return x
    result: Tensor = prim.copy.apply(x) if x.dtype == dtype else prim.cast(x, dtype)
    result = layout.like(result, x)
    result._rebinds = x._rebinds
    return result


def copy(a: TensorLike, order: str = "K", subok: bool = False) -> Tensor:
    """Copy the values. Gradients flow back to the original."""
    x = a if type(a) is Tensor else asarray(a)
    plain = x._plain()
    result = layout.laid_out(plain, layout.order_of(x, order))
    return as_array(prim.copy.apply(plain) if result is plain else result)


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
