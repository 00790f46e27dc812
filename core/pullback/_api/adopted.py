"""The methods that act otherwise for a module which `pb.adopt` has adopted.

Such code was written for arrays. When it calls `.item()` it does not mean to leave the graph.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from pullback._base.mode import get_mode, is_adopted
from pullback._graph import export
from pullback._graph.callsites import module_of
from pullback._graph.guard import is_live
from pullback._graph.tensor import Tensor, Weak, handle
from pullback._imperative.marking import variable_of

_PYTHON_TYPES = {"b": bool, "f": float, "c": complex}


def as_number(x: Tensor, what: str, kind: type | None = None) -> Tensor:
    """Give the one element as a stand-in for a Python number, which keeps its gradient."""
    if x.size != 1:
        raise TypeError(f"{what} needs one element, but the tensor has shape {x.shape}")
    if x.dtype.kind == "c" and kind is float:
        raise TypeError(f"{what} needs a real number, not a complex one. Take .real or abs first.")
    kind = kind or _PYTHON_TYPES.get(x.dtype.kind, int)
    x = handle((x.reshape(()) if x.shape else x).astype(kind, copy=False))
    x.__class__ = Weak
    return x


def knows_tensors(namespace: dict[str, Any]) -> bool:
    """Whether a module has imported pullback."""
    return any(
        value is Tensor or (type(value) is ModuleType and value.__name__ == "pullback")
        for value in list(namespace.values())
    )


def _must_stay(x: Tensor, caller: FrameType) -> bool:
    return is_adopted(module_of(caller)) and is_live(x._plain(), get_mode().recording)


def item(tensor: Tensor, *index: Any) -> Any:
    """Give one element as a Python number."""
    if not (get_mode().adopted and _must_stay(tensor, sys._getframe(1))):
        return export.item(tensor, *index)
    positions = np.arange(tensor.size).reshape(tensor.shape)
    return as_number(tensor.flat[positions.item(*index)] if index else tensor, ".item()")


def tolist(tensor: Tensor) -> Any:
    """Give the values as nested lists of Python numbers."""
    if get_mode().adopted and _must_stay(tensor, sys._getframe(1)):
        return _listed(tensor)
    return export.tolist(tensor)


def _listed(x: Tensor) -> Any:
    return [*map(_listed, x)] if x.shape else as_number(x, ".tolist()")


def _deep_copier(x: Tensor) -> Callable[[object], Tensor]:
    caller = sys._getframe(1)
    while module_of(caller) == "copy" and caller.f_back is not None:
        caller = caller.f_back
    if _must_stay(x, caller):
        variable = variable_of(x)  # who copies a model wants new variables
        if not (variable and variable.is_leaf and knows_tensors(caller.f_globals)):
            return lambda memo: as_number(x, "") if type(x) is Weak else x.astype(x.dtype)
    raise AttributeError("__deepcopy__")  # `copy` then turns to `__reduce__`


deep_copier = property(_deep_copier)
