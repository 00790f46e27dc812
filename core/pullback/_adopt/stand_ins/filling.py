"""Code fills the arrays that it makes, so within a block NumPy's new arrays are tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback._adopt.calls import is_tensor, leaves
from pullback._base.mode import get_mode
from pullback._graph.guard import ClosureGuard
from pullback._registry.backend import Device
from pullback._registry.devices import resolve


def _device() -> Device:
    """Where new tensors go: beside the arguments of the innermost transform, if there is one."""
    mode = get_mode()
    nearest = (getattr(scope, "device", None) for scope in reversed(mode.scopes))
    return resolve(mode.device or next(filter(None, nearest), None))


def _is_in_kernel() -> bool:
    """An op's forward computes on real arrays."""
    mode = get_mode()
    return type(mode.tracer) is ClosureGuard and not mode.recording


def fillable(result: Any, given: Any = ()) -> Any:
    """Make a tensor of each new floating array, so that tensors can be written to it.

    Integers and booleans carry no gradient, and a view of what was `given` must stay one.
    """
    if type(result) in (tuple, list):
        return type(result)(fillable(each, given) for each in result)
    if type(result) is not np.ndarray or result.dtype.char not in "efdFD" or _is_in_kernel():
        return result
    owner = result
    while type(owner.base) is np.ndarray:
        owner = owner.base
    arrays = (x for x in leaves(given) if hasattr(type(x), "__array__") and not is_tensor(x))
    if owner.base is not None or any(x is result or np.may_share_memory(result, x) for x in arrays):
        return result
    return pb.tensor(result, device=_device())
