"""The built-ins: a tensor converts and answers as the array or the scalar that it stands for."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._adopt.calls import always, is_constant, is_tensor
from pullback._adopt.proxies import original_of
from pullback._api.adopted import LENT, as_number
from pullback._graph.tensor import Tensor, Weak, is_scalar


def likeness(x: Tensor) -> Any:
    """An object of the class that the code would have had in place of the tensor."""
    if not is_scalar(x):
        return np.empty(0, x.dtype)
    zero = x.dtype.type(0)
    return zero.item() if type(x) is Weak else zero


def _varies(x: Any) -> bool:
    return is_tensor(x) and not is_constant(x)


@always
def _float(*args: Any) -> Any:
    return (
        as_number(args[0], "float()", float) if len(args) == 1 and _varies(*args) else float(*args)
    )


@always
def _complex(*args: Any, **kwargs: Any) -> Any:
    if not any(map(_varies, (*args, *kwargs.values()))):
        return complex(*args, **kwargs)
    return as_number(_joined(*args, **kwargs), "complex()", complex)


def _joined(real: Any = 0, imag: Any = None) -> Any:
    return real if imag is None else real + 1j * imag


def _flattened(classes: Any) -> list[Any]:
    if type(classes) is tuple:
        return [kind for each in classes for kind in _flattened(each)]
    return [*getattr(classes, "__args__", [classes])]


@always
def _isinstance(x: Any, classes: Any, /) -> bool:
    if not is_tensor(x):
        return isinstance(x, classes)
    return isinstance(likeness(x), classes) or any(kind is Tensor for kind in _flattened(classes))


@always
def _issubclass(kind: Any, classes: Any, /) -> bool:
    return issubclass(original_of(kind), classes)  # an abstract base class takes no proxy


@always
def _hasattr(x: Any, name: str, /) -> bool:
    """A tensor has the attributes of an array even if it stands for a number."""
    if is_tensor(x) and (name in LENT or (hasattr(np.ndarray, name) and is_scalar(x))):
        return hasattr(likeness(x), name) and (name in LENT or hasattr(x, name))
    return hasattr(x, name)


@always
def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    return type(likeness(*args) if is_tensor(*args) else original_of(*args))


BUILTINS = {
    "complex": _complex,
    "float": _float,
    "hasattr": _hasattr,
    "isinstance": _isinstance,
    "issubclass": _issubclass,
    "type": _type,
}
