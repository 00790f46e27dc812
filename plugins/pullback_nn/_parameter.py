"""Parameters: plain tensors, marked so that a module registers them when they are assigned."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

import pullback as pb
from pullback import Tensor

__all__ = ["Parameter"]

_marked: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_retired: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def mark(tensor: Tensor) -> Tensor:
    _marked[id(tensor)] = tensor
    return tensor


def retire(tensor: Tensor) -> None:
    """Note that a module has replaced this parameter. Freezing it makes `jit` trace again."""
    tensor.requires_grad = False
    _retired[id(tensor)] = tensor


def is_retired(tensor: Tensor) -> bool:
    return id(tensor) in _retired


class _ByMark(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return id(instance) in _marked


if TYPE_CHECKING:
    _Base = Tensor
else:
    _Base = object


class Parameter(_Base, metaclass=_ByMark):
    """Make a leaf variable that a module trains. Data that is no array becomes float32.

    The result is an ordinary `pb.Tensor`, for which `isinstance(x, Parameter)` holds.
    """

    def __new__(cls, data: Any, requires_grad: bool = True) -> Any:
        values = pb.asarray(data).detach()
        dtype = np.float32 if not hasattr(data, "dtype") else None
        return mark(pb.tensor(values, dtype, requires_grad=requires_grad))

    def __init__(self, data: Any, requires_grad: bool = True) -> None: ...


def zero_parameter(*shape: int, device: str | None, dtype: Any) -> Parameter:
    """Make a parameter of zeros, float32 unless told."""
    return Parameter(pb.zeros(shape, np.float32 if dtype is None else dtype, device=device))


def clear_gradient(parameter: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif parameter.grad is not None:
        parameter.grad = pb.zeros_like(parameter.detach())
