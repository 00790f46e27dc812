"""NumPy's dispatch protocols: `np.sin(t)` becomes `pb.sin(t)`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

import pullback
from pullback._base.mode import get_mode, switched
from pullback._graph.conversion import adoption_advice
from pullback._graph.markers import stop_gradient
from pullback._graph.tensor import Tensor, is_tracked
from pullback._numpy import catalogue
from pullback._registry import devices
from pullback.errors import TrackingError

_NAMESPACES = {
    "numpy": "pullback",
    "numpy.fft": "pullback.fft",
    "numpy.linalg": "pullback.linalg",
    "numpy.lib.scimath": "pullback._numpy.scimath",
    "numpy.lib.stride_tricks": "pullback",
    "numpy.polynomial.polynomial": "pullback._numpy.polynomial",
    "scipy.special": "pullback.special",
}
_SCIPY_UFUNCS = ("scipy.special", "scipy.special._ufuncs", "scipy.special._special_ufuncs")
_found: dict[Any, Callable[..., Any]] = {}


def home_of(function: Any) -> str:
    """The name of the module that a function or ufunc belongs to."""
    name = function.__name__
    if not isinstance(function, np.ufunc):
        return str(function.__module__)
    if getattr(np, name, None) is function:
        return "numpy"
    if any(getattr(sys.modules.get(module), name, None) is function for module in _SCIPY_UFUNCS):
        return "scipy.special"
    return getattr(function, "__module__", None) or ""


def counterpart(function: Any) -> Callable[..., Any] | None:
    """Give pullback's version of a NumPy or SciPy function, if it has one."""
    if (found := _found.get(function)) is None and (home := home_of(function)) in _NAMESPACES:
        name = catalogue.RENAMED.get(function.__name__, function.__name__)
        found = getattr(importlib.import_module(_NAMESPACES[home]), name, None)
        if found is not None:
            _found[function] = found
    return found


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    own = _found.get(ufunc) or counterpart(ufunc)
    for operand in (*inputs, *kwargs.get("out", ())):
        if type(operand) is not Tensor and _is_foreign(operand):
            if not hasattr(operand, "__array__"):
                return NotImplemented
            # xarray holds tensors, labels and all. pandas declines, and is then converted.
            answer = operand.__array_ufunc__(ufunc, method, *inputs, **kwargs)
            if answer is not NotImplemented:
                return answer
    if method != "__call__":
        own = getattr(own, method, None)
    elif (ufunc is np.equal or ufunc is np.not_equal) and (adopted := get_mode().adopted):
        adopted[0]._check_equality(inputs[0], inputs[1], sys._getframe(1))  # `array == tensor`
    if own is None or (method == "at" and not isinstance(inputs[0], Tensor)):
        suffix = "" if method == "__call__" else f".{method}"
        name = _name_of(ufunc) + suffix
        return _on_host(getattr(ufunc, method), inputs, kwargs, name, writes=method == "at")
    if kwargs and len(kwargs.get("out", ())) == 1:
        (kwargs["out"],) = kwargs["out"]
    try:
        return own(*inputs, **kwargs)
    except TypeError as error:
        if type(error) is TrackingError and isinstance(kwargs.get("out"), np.ndarray):
            raise TrackingError(f"{error} {adoption_advice()}") from None
        if not _is_for_numpy(inputs, kwargs):
            raise
    return _on_host(getattr(ufunc, method), inputs, kwargs, _name_of(ufunc))


def array_function(
    self: Tensor,
    func: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if len(types) > 1 and any(
        type(leaf) in types and _is_foreign(leaf) for leaf in _leaves((args, kwargs))
    ):
        return NotImplemented
    own, name = _found.get(func) or counterpart(func), func.__name__
    if name in catalogue.CONVERTING and all(map(_is_finished, _leaves(args))):
        return _on_host(func, args, kwargs, name)
    writes = name in catalogue.WRITES_FIRST_ARGUMENT
    if own is None or (writes and args and not isinstance(args[0], Tensor)):
        if name in catalogue.READING:
            return pullback.asarray(func(*args, **kwargs), device=self._device)
        if name in catalogue.CONSTANT:
            args, kwargs = _map(lambda t: stop_gradient(t).numpy(), (args, kwargs))
        return _on_host(func, args, kwargs, _name_of(func), writes=writes)
    if name in catalogue.TAKES_LIKE:  # NumPy has removed `like`, which is `self`
        with switched(device=self._device):
            return own(*args, **kwargs)
    try:
        return own(*args, **kwargs)
    except TypeError:
        if not _is_for_numpy(args, kwargs):
            raise
    return _on_host(func, args, kwargs, _name_of(func))


def array_namespace(self: Tensor, *, api_version: str | None = None) -> Any:
    from pullback import array_api
    from pullback._numpy.standard import VERSIONS

    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(
            f"pullback has no version {api_version!r} of the array API standard, only "
            f"{', '.join(VERSIONS)}"
        )
    return array_api


def _name_of(function: Any) -> str:
    return f"{home_of(function)}.{function.__name__}".lstrip(".")


def _is_foreign(thing: object) -> bool:
    """Whether it is another library's array, such as xarray's, which may know about tensors."""
    kind = type(thing)
    if getattr(kind, "__array_ufunc__", None) is None or isinstance(thing, Tensor | np.ndarray):
        return False
    return devices.device_holding(thing) is None


def _is_for_numpy(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the call mixes host constants with what no tensor can hold, such as strings."""
    leaves = list(_leaves((args, kwargs)))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if any(_drops_gradient(t) or not t._device.backend.on_host for t in tensors):
        return False
    return any(leaf is None or isinstance(leaf, str) for leaf in _leaves(args)) or any(
        type(leaf).__name__ == "MaskedArray" or leaf.dtype.kind not in "biufc"
        for leaf in leaves
        if isinstance(leaf, np.ndarray | np.generic)
    )


def _is_finished(thing: Tensor) -> bool:
    """Whether it is a constant on the host, and no transform is running that it could serve."""
    if not isinstance(thing, Tensor):
        return True
    mode = get_mode()
    is_eager = mode.tracer is None and mode.watch is None and not mode.scopes
    return is_eager and thing._node is None and thing._device.backend.on_host


def _drops_gradient(thing: object) -> bool:
    mode = get_mode()
    return isinstance(thing, Tensor) and is_tracked(thing) and mode.recording and not mode.watch


def _on_host(
    function: Callable[..., Any], args: Any, kwargs: Any, name: str, *, writes: bool = False
) -> Any:
    """Let NumPy do what pullback does not, as long as no gradient is lost by it."""
    if any(map(_drops_gradient, _leaves((args, kwargs)))):
        if writes and not isinstance(args[0], Tensor):
            raise TrackingError(
                f"{name} would write a tracked tensor into a NumPy array, and drop its gradient. "
                "Make that array with np.zeros_like(t) or np.zeros(shape, like=t), or detach() "
                f"the tensor. {adoption_advice()}"
            )
        raise TrackingError(
            f"{name} has no derivative of its own, and its argument is tracked. "
            f"{adoption_advice()} Call .detach() on the argument if no gradient need flow, or give "
            "the function a rule with pb.op."
        )
    if any(isinstance(x, Tensor) for x in _leaves((kwargs.get("out"), args[:1] if writes else ()))):
        raise TypeError(f"{name} cannot write into a tensor. Assign its result: t[...] = result")
    return function(*_map(np.asarray, args), **_map(np.asarray, kwargs))


def _leaves(thing: object) -> Iterator[Any]:
    if isinstance(thing, list | tuple | dict):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from _leaves(item)
    else:
        yield thing


def _map(function: Callable[[Tensor], Any], thing: object) -> Any:
    if isinstance(thing, Tensor):
        return function(thing)
    if isinstance(thing, dict):
        return {key: _map(function, value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(_map(function, x) for x in thing)
    return thing
