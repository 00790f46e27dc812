"""Turning what users pass into tensors on one device."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from pullback._base.annotations import DTypeLike
from pullback._graph.conversion import has_own_arithmetic, warn_if_matrix, warn_of_lost_metadata
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, Weak, handle, wrap
from pullback._registry import devices
from pullback._registry.backend import Device
from pullback.errors import DeviceError

Operand: TypeAlias = Tensor | complex
"""What an op is applied to: a plain tensor, or a Python scalar."""

NUMPY_TYPES = frozenset({np.ndarray, *np.sctypeDict.values()})
"""NumPy's array and scalars, without any subclass."""
_HOST_TYPES = (np.ndarray, np.generic, range, *PYTHON_SCALARS)
_NESTING = (list, tuple)
_EXACT_ON_INTEGERS = {
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "divide",
}  # fmt: skip
"""NumPy gives these any Python integer, whether or not it fits the other operand's dtype."""


class NotAnArrayError(TypeError):
    """The object is no number, array or sequence, so an operator leaves the work to it."""


def _leaves(things: Iterable[Any]) -> Iterator[Any]:
    for thing in things:
        if issubclass(type(thing), _NESTING):
            if not PYTHON_SCALARS.issuperset(map(type, thing)):
                yield from _leaves(thing)
        else:
            yield thing


def holds_tensors(thing: object) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in _leaves((thing,)))


def device_of(thing: object) -> Device | None:
    """Give the device that `thing` insists on. NumPy arrays and scalars follow others."""
    if isinstance(thing, Tensor):
        return None if type(thing) is Weak else thing._device
    return None if isinstance(thing, _HOST_TYPES) else devices.device_holding(thing)


def common_device(things: Iterable[Any], caller: str) -> Device:
    """Give the one device of the tensors among `things`, or else the default one."""
    found = None
    for thing in _leaves(things):
        device = device_of(thing)
        if found is None:
            found = device
        elif device is not None and device is not found:
            raise DeviceError(
                f"{caller}: got tensors on two devices, {found} and {device}. "
                f"Move one with .to({str(found)!r})."
            )
    return found or devices.resolve(None)


def _from_host(data: object, device: Device, dtype: DTypeLike | None, explicit: bool) -> Any:
    if isinstance(data, np.ma.MaskedArray if type(data).__name__ == "MaskedArray" else ()):
        raise TypeError("a masked array would lose its mask: pass .filled(...), or use pb.where")
    array = np.asarray(data, dtype)
    if array.dtype.kind not in "biufc":
        if isinstance(data, numbers.Rational) and not isinstance(data, int):  # a Fraction
            return _from_host(float(data), device, None, explicit)
        raise (NotAnArrayError if array.dtype == object and not array.shape else TypeError)(
            f"cannot make a tensor of a {type(data).__name__} with dtype {array.dtype}: "
            "tensors hold numbers or booleans"
        )
    if array is not data and not explicit:
        for leaf in filter(has_own_arithmetic, _leaves((data,))):
            warn_of_lost_metadata(leaf)
            break
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    backend = device.backend
    return backend.snapshot(array) if backend.is_array(array) else backend.from_host(array, device)


def convert(
    data: object, device: Device, dtype: DTypeLike | None = None, *, explicit: bool = False
) -> Tensor:
    """Make a plain tensor on `device` that no later write to `data` can change.

    Unless it is `explicit` that only the values count, losing labels or units warns.
    """
    if type(data) in NUMPY_TYPES:
        return wrap(_from_host(data, device, dtype, explicit), None, device)
    if not isinstance(data, Tensor):
        if isinstance(data, _NESTING):
            if any(device_of(leaf) or isinstance(leaf, Tensor) for leaf in _leaves(data)):
                items: Any = [convert(item, device, dtype, explicit=explicit) for item in data]
                return np.stack(items)  # type: ignore[return-value]  # NumPy hands it to our own
            return wrap(_from_host(data, device, dtype, explicit), None, device)
        if (own := device_of(data)) is None:
            return wrap(_from_host(data, device, dtype, explicit), None, device)
        data = wrap(own.backend.snapshot(data), None, own)
    elif type(data) is not Tensor and not explicit:
        warn_if_matrix(data)
    tensor: Tensor = data._plain()
    if type(tensor) is Weak:
        target = tensor.dtype if dtype is None else np.dtype(dtype)
        are_integers = tensor.dtype.kind == "i" and target.kind in "iu"
        is_narrowed = are_integers and not np.can_cast(tensor.dtype, target)
        tensor = tensor._narrowed(target) if is_narrowed else handle(tensor)
    if dtype is not None and tensor.dtype != dtype:
        tensor = tensor.astype(dtype)
    return tensor.to(device) if tensor._device is not device else tensor


def gather(things: Iterable[Any], caller: str) -> tuple[list[Any], Device]:
    """Give plain tensors on one device. Python scalars stay, as long as there is a tensor."""
    operands: list[Any] = []
    device, are_alike = None, True
    for thing in things:
        if type(thing) is not Tensor and isinstance(thing, Tensor):
            thing = thing._plain()
        if type(thing) is Tensor and (device is None or thing._device is device):
            device = thing._device
        elif type(thing) not in PYTHON_SCALARS:
            are_alike = False
        operands.append(thing)
    if are_alike and device is not None:
        return operands, device

    device = common_device(operands, caller)
    weak = [i for i, x in enumerate(operands) if type(x) is Weak or type(x) in PYTHON_SCALARS]
    for i, operand in enumerate(operands):
        if type(operand) not in PYTHON_SCALARS and type(operand) is not Weak:
            operands[i] = convert(operand, device)
    strong = [operand.dtype for operand in operands if type(operand) is Tensor]
    for i in weak:
        if type(operands[i]) is Weak:
            number = operands[i].dtype.type(0).item()
            dtype = None if type(number) is bool else np.result_type(*strong, number)
            if dtype is not None and dtype.kind in "iu" and caller in _EXACT_ON_INTEGERS:
                dtype = None
            operands[i] = convert(operands[i], device, dtype)
        elif all(type(operand) in PYTHON_SCALARS for operand in operands):
            operands[i] = convert(operands[i], device)
    return operands, device
