"""Whether a call in an adopted block goes to the stand-in, or to the library's own function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from pullback._base.mode import get_mode, switched
from pullback._graph.node import next_serial
from pullback._graph.op import Op, Settings
from pullback._graph.operands import Operand
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, is_scalar, is_tracked
from pullback._graph.tracer import Tracer, is_compiling
from pullback._registry.backend import Array, Device
from pullback.errors import TrackingError

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
_CALLBACKS = (FunctionType, MethodType, functools.partial)


def always(stand_in: F) -> F:
    """Have a stand-in take the calls that meet no tensor too."""
    stand_in.always = True  # type: ignore[attr-defined]
    return stand_in


def recover_from(error: Exception) -> bool:
    """Take back an error that refused to drop a gradient, to try another way. Say if it was one.

    NumPy reports `array[i] = t` as an error of its own, with ours as the cause.
    """
    ours = error if type(error) is TrackingError else error.__cause__
    for adoption in get_mode().adopted[:1]:
        adoption._refusals()[:] = [each for each in adoption._refusals() if each is not ours]
    return type(ours) is TrackingError


def leaves(thing: Any) -> Iterator[Any]:
    """What nested lists, tuples and dicts hold, but for runs of Python numbers."""
    kind = type(thing)
    if issubclass(kind, list | tuple):
        if not PYTHON_SCALARS.issuperset(map(type, thing)):
            for item in thing:
                yield from leaves(item)
    elif kind is dict:
        for item in thing.values():
            yield from leaves(item)
    else:
        yield thing


def replaced(thing: Any, replace: Callable[[Any], Any]) -> Any:
    """Map the leaves. A container in which nothing changes stays the same object."""
    kind: Any = type(thing)
    if kind is dict:
        old, new = list(thing.values()), [replaced(item, replace) for item in thing.values()]
    elif issubclass(kind, list | tuple):
        if PYTHON_SCALARS.issuperset(map(type, thing)):
            return thing
        old, new = thing, [replaced(item, replace) for item in thing]
    else:
        return replace(thing)
    if all(a is b for a, b in zip(old, new, strict=True)):
        return thing
    if kind is dict:
        return dict(zip(thing, new, strict=True))
    return kind._make(new) if hasattr(kind, "_make") else (list if kind is list else tuple)(new)


def is_tensor(thing: object) -> bool:
    return issubclass(type(thing), Tensor)  # quicker than an `isinstance` that fails


def is_constant(tensor: Tensor) -> bool:
    """Whether its values are all there is to it: no gradient, no batch, and no place in a trace."""
    return not is_compiling() and tensor._plain()._node is None


def needs_tensor(thing: Any) -> bool:
    """Whether it is a tensor for which no NumPy array or scalar could stand."""
    if not is_tensor(thing):
        return False
    return not is_constant(thing) or not (thing._device.backend.on_host or is_scalar(thing))


def to_numpy(tensor: Tensor) -> Any:
    """Give a constant as the writable array, or the scalar, that it stands for."""
    array = tensor.numpy()
    return array[()] if is_scalar(tensor) else np.array(array, order="K")


def on_arrays(original: Function, args: Any, kwargs: Any) -> Any:
    """Call with real arrays for the constants, and copy back what the function wrote to them."""
    lent: dict[int, tuple[Tensor, Any]] = {}

    def lend(thing: Any) -> Any:
        if not is_tensor(thing) or needs_tensor(thing):
            return thing
        if id(thing) not in lent:
            lent[id(thing)] = thing, to_numpy(thing)
        return lent[id(thing)][1]

    args, kwargs = replaced((args, kwargs), lend)
    before = {key: array.tobytes() for key, (_, array) in lent.items()}
    result = original(*args, **kwargs)
    for key, (tensor, array) in lent.items():
        if array.tobytes() != before[key]:
            tensor[...] = array
        if result is array and not is_scalar(tensor):
            result = tensor
        elif type(result) is np.ndarray and np.may_share_memory(result, array):
            result.flags.writeable = False  # a write to it would not reach the tensor
    return result


class _MetTensor(BaseException):
    """Leaves the library's function, past any `except Exception` of its own."""


class _StepWatcher(Tracer):
    """A callback may only compare a tracked tensor. Its integral or its minimum moves even so."""

    needs_every_op = False

    def __init__(self, tell: Callable[[], None]) -> None:
        super().__init__(get_mode().tracer)
        self._tell, self._floor = tell, next_serial()
        self._has_used_one = False

    def _is_from_outside(self, x: Any) -> bool:
        """The callback may take derivatives of its own, whose nodes are newer than the floor."""
        if not (is_tensor(x) and is_tracked(x) and get_mode().recording):
            return False
        if x._node.serial < self._floor:
            self._has_used_one = True
        return self._has_used_one

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        result = super().apply(op, operands, settings, device)
        is_step = is_tensor(result) and not is_tracked(result)
        if any(map(self._is_from_outside, operands)) and is_step:
            self._tell()
        return result

    def read(self, tensor: Tensor) -> Array:
        if self._is_from_outside(tensor):
            self._tell()
        return super().read(tensor)


class _CallbackWatcher:
    """A callback may close over a tensor, which shows only as it runs."""

    def __init__(self, may_leave: bool) -> None:
        self.may_leave, self.is_on, self.has_met = may_leave, True, False

    def _meet(self) -> None:
        if self.may_leave:
            raise _MetTensor(self)
        self.has_met = True

    def watching(self, thing: Any) -> Any:
        if not is_callback(thing):
            return thing

        @functools.wraps(thing)
        def callback(*args: Any, **kwargs: Any) -> Any:
            if not self.is_on:
                return thing(*args, **kwargs)
            result = thing(*args, **kwargs)
            if any(map(needs_tensor, leaves(result))):
                self._meet()
                return result
            return replaced(result, lambda x: to_numpy(x) if is_tensor(x) else x)

        return callback

    def run(self, original: Function, args: Any, kwargs: Any) -> Any:
        """Call the library's function, or leave it if a stand-in should take the call."""
        args, kwargs = replaced((args, kwargs), self.watching)
        if not any(map(callable, leaves((args, kwargs)))):
            return on_arrays(original, args, kwargs)
        try:
            with switched(tracer=_StepWatcher(self._meet)):
                return on_arrays(original, args, kwargs)
        except Exception as error:  # as when a callback writes a tensor to a real array
            if self.may_leave and recover_from(error):
                raise _MetTensor(self) from None
            raise


def is_callback(thing: object) -> bool:
    """Whether it is a function of the caller's. A library may check its own objects' class."""
    return type(thing) in _CALLBACKS


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _meets_tensor(stand_in: Any, args: Any, kwargs: Any) -> bool:
    """An object that a stand-in has made counts as a tensor: the library would not know it."""
    home = _package(stand_in)
    return any(
        needs_tensor(leaf) if is_tensor(leaf) else _package(type(leaf)) == home != "builtins"
        for leaf in leaves((args, kwargs))
    )


def call(original: Function, stand_in: Any, args: Any, kwargs: Any) -> Any:
    """Make a call within a block. `stand_in` is None if there is none."""
    if getattr(stand_in, "always", False) is True:
        result = stand_in(*args, **kwargs)
        return on_arrays(original, args, kwargs) if result is NotImplemented else result
    if stand_in is None or not _meets_tensor(stand_in, args, kwargs):
        if isinstance(original, type):  # its instance would keep a wrapped callback for good
            return on_arrays(original, args, kwargs)
        watcher = _CallbackWatcher(may_leave=stand_in is not None)
        try:
            result = watcher.run(original, args, kwargs)
            if watcher.has_met:
                _check_carried(original, result)
            return result
        except _MetTensor as met:
            if met.args[0] is not watcher:
                raise
        finally:
            watcher.is_on = False
    args, kwargs = replaced((args, kwargs), lambda x: keeping_adoption(x) if is_callback(x) else x)
    return stand_in(*args, **kwargs)


def _check_carried(original: Function, result: Any) -> None:
    """A search that only compares its function's values gives a number with no gradient."""
    if not all(needs_tensor(x) or isinstance(x, int | str | None) for x in leaves(result)):
        raise TrackingError(
            f"{_package(original)}'s {getattr(original, '__name__', 'function')} was given a "
            "function of a tracked tensor, and its result has lost the gradient. pb.adopt has "
            "nothing that stands in for it. Use pullback_scipy.argmin or .root, or detach() first."
        )


def keeping_adoption(function: Function) -> Function:
    """A solver's rule may call the function again when the block has ended."""
    for adoption in get_mode().adopted:
        function = adoption._again(function)
    return function
