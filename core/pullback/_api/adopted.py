"""The methods that act otherwise for a module which `pb.adopt` has adopted.

Such code was written for arrays. When it calls `.item()` it does not mean to leave the graph.
"""

from __future__ import annotations

import functools
import sys
import warnings
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from pullback._api import hints
from pullback._base.frames import module_of, package_of
from pullback._base.mode import get_mode, is_adopted
from pullback._graph import export
from pullback._graph.guard import is_live
from pullback._graph.tensor import Tensor, Weak, handle
from pullback._graph.views import links_of
from pullback._imperative.marking import variable_of
from pullback._ops import layout
from pullback.errors import AdoptionWarning, TrackingError

_PYTHON_TYPES = {"b": bool, "f": float, "c": complex}

swapped: dict[int, Any] = {}
"""The modules that any thread has adopted now, by the identity of their globals."""
ever_adopted: set[str] = set()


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


def is_unaware(frame: FrameType) -> bool:
    """Whether its code was written for arrays alone."""
    return not module_of(frame).startswith("pullback") and not knows_tensors(frame.f_globals)


def _is_adopted(caller: FrameType) -> bool:
    """A package may hand its work to threads of its own, which are in no block."""
    return is_adopted(module_of(caller)) or (id(caller.f_globals) in swapped and is_unaware(caller))


def _must_stay(x: Tensor, caller: FrameType) -> bool:
    """Nor does what an adopted module calls mean to leave the graph, if it knows of none."""
    mode = get_mode()
    if not is_live(x._plain(), mode.recording):
        return False
    if _is_adopted(caller) or (mode.adopted and is_unaware(caller)):
        return True
    if not mode.scopes and module_of(caller) in ever_adopted and is_unaware(caller):
        warnings.warn(
            f"{module_of(caller)} takes a tracked tensor's value with no block of pb.adopt open, "
            "which drops its gradient. Use its objects and generators within the block.",
            AdoptionWarning,
            stacklevel=3,
        )
    return False


def item(tensor: Tensor, *index: Any) -> Any:
    """Give one element as a Python number."""
    if not (ever_adopted and _must_stay(tensor, sys._getframe(1))):
        return export.item(tensor, *index)
    positions = np.arange(tensor.size).reshape(tensor.shape)
    return as_number(tensor.flat[positions.item(*index)] if index else tensor, ".item()")


def tolist(tensor: Tensor) -> Any:
    """Give the values as nested lists of Python numbers."""
    if ever_adopted and _must_stay(tensor, sys._getframe(1)):
        return _listed(tensor)
    return export.tolist(tensor)


def _listed(x: Tensor) -> Any:
    return [*map(_listed, x)] if x.shape else as_number(x, ".tolist()")


def _is_standard(frame: FrameType) -> bool:
    return package_of(frame) in sys.stdlib_module_names and not is_adopted(module_of(frame))


def _deep_copier(x: Tensor) -> Callable[[object], Tensor]:
    caller = sys._getframe(1)
    while _is_standard(caller) and caller.f_back is not None:  # as `dataclasses.astuple` is
        caller = caller.f_back
    if _is_adopted(caller) and is_live(x._plain(), get_mode().recording):
        variable = variable_of(x)  # who copies a model wants new variables
        if not (variable and variable.is_leaf and knows_tensors(caller.f_globals)):
            return lambda memo: as_number(x, "") if type(x) is Weak else x.astype(x.dtype)
    raise AttributeError("__deepcopy__")  # `copy` then turns to `__reduce__`


deep_copier = property(_deep_copier)


def _values(x: Tensor, what: str) -> Any:
    if is_live(x._plain(), get_mode().recording):
        raise TrackingError(
            f"{what} would drop the gradient of a tracked tensor, and pb.adopt has nothing that "
            "keeps it. Call .detach() first if no gradient need flow."
        )
    return x.numpy()


def _view(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """No tensor is a view of another dtype, or an instance of a subclass of ndarray."""
    is_subclass = any(_is_subclass(each) for each in (*args, *kwargs.values()))
    if not is_subclass and np.empty(16, x.dtype).view(*args, **kwargs).dtype == x.dtype:
        return x[...]
    copy = np.array(_values(x, ".view()"), order="K").view(*args, **kwargs)
    # A write to the copy would not reach the tensor, so it must wait until that has gone.
    copy.flags.writeable = False
    weakref.finalize(links_of(x)[1], copy.setflags, write=True).atexit = False
    return copy


def _is_subclass(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, np.ndarray) and thing is not np.ndarray


LENT: dict[str, Callable[[Tensor], Any]] = {
    "flags": lambda x: layout.dummy(x).flags,
    "strides": layout.strides_of,
    "setflags": lambda x: layout.dummy(x).setflags,
    "view": lambda x: functools.partial(_view, x),
    "tobytes": lambda x: _values(x, ".tobytes()").tobytes,
    "tofile": lambda x: _values(x, ".tofile()").tofile,
    "is_integer": lambda x: lambda: x % 1 == 0,
}
"""The attributes of arrays and of numbers that a tensor has for adopted code alone."""


class Lent:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, x: Tensor | None, owner: type | None = None) -> Any:
        if x is not None and is_adopted(module_of(sys._getframe(1))):
            return LENT[self._name](x)
        if self._name in hints.METHODS:
            return hints.NoMethod(self._name).__get__()
        raise AttributeError(f"'Tensor' object has no attribute {self._name!r}")
