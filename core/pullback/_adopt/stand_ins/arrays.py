"""NumPy, for the calls that it does not hand over: on lists, to convert, and to create."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import pullback as pb
from pullback._adopt.calls import is_tensor, leaves, needs_tensor, on_arrays, to_numpy
from pullback._adopt.stand_ins import corners, polynomials
from pullback._adopt.stand_ins.filling import fillable
from pullback._adopt.tables import is_function
from pullback._api.matrix import Matrix, on_matrices
from pullback._graph.tensor import Tensor, handle, is_scalar
from pullback._numpy import catalogue, protocols

Function = Callable[..., Any]


def _settled(result: Any, given: list[Tensor]) -> Any:
    """Give NumPy's own object for a constant that no tensor can be written to."""
    if type(result) is tuple:
        return tuple(_settled(each, given) for each in result)
    if type(result) is not Tensor or needs_tensor(result) or any(result is x for x in given):
        return result
    return to_numpy(result) if is_scalar(result) or result.dtype.kind in "biu" else result


def _has_plain_arrays(args: Any) -> bool:
    """Whether there are no strings, objects or dates, and no masks, labels or units."""
    return all(
        x.dtype.kind in "biufc" if type(x) is np.ndarray else is_tensor(x) or np.isscalar(x)
        for x in leaves(args)
        if hasattr(type(x), "__array__")
    )


class NumpyFunction:
    """Calls pullback's function of the same name if there are tensors, in lists or not."""

    always = True

    def __init__(self, original: Function, own: Function | None) -> None:
        self._original, self.own = original, own

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = (args, kwargs)
        tensors = [x for x in leaves(given) if is_tensor(x)]
        if not tensors:
            return fillable(self._original(*args, **kwargs), given)
        if any(type(x) is Matrix for x in tensors):
            return on_matrices(self._original, self, args, kwargs)
        if self.own is not None and not self._writes_to_array(args, kwargs):
            if any(map(needs_tensor, tensors)):
                return self.own(*args, **kwargs)
            try:
                if _has_plain_arrays(given):
                    return _settled(self.own(*args, **kwargs), tensors)
            except (TypeError, NotImplementedError):
                pass  # NumPy can do more, and constants lose nothing by it
        return fillable(on_arrays(self._original, args, kwargs), given)

    def _writes_to_array(self, args: Any, kwargs: dict[str, Any]) -> bool:
        name = self._original.__name__
        writes_first = name == "at" or name in catalogue.WRITES_FIRST_ARGUMENT
        written = leaves([kwargs.get("out"), args[:writes_first]])
        return any(type(each) is np.ndarray for each in written)

    def __getattr__(self, name: str) -> Any:
        """The methods of a ufunc."""
        return NumpyFunction(getattr(self._original, name), getattr(self.own, name, None))


def _scalar_type(kind: type[np.generic]) -> Function:
    def stand_in(x: Any) -> Any:
        result = pb.asarray(x, kind)
        return result if result.shape else handle(result)  # a scalar

    return stand_in


@functools.cache
def _find(module: str, key: Any) -> Any:
    is_polynomial = module.startswith("numpy.polynomial")
    if not isinstance(key, str):
        return polynomials.converter(key) if is_polynomial else corners.CONVERTERS.get(key)
    original = vars(importlib.import_module(module)).get(key)
    own = polynomials.counterpart(original) if is_polynomial else corners.OWN.get(key)
    if is_function(original) and not hasattr(own, "always"):
        return NumpyFunction(original, own or protocols.counterpart(original))  # type: ignore[arg-type]
    if isinstance(original, type) and issubclass(original, np.inexact):
        return _scalar_type(original)
    return own


class Table(Mapping[Any, Any]):
    """Finds each stand-in on first use, since most of pullback's functions load late."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getitem__(self, key: Any) -> Any:
        if (found := _find(self._module, key)) is None:
            raise KeyError(key)
        return found

    def __iter__(self) -> Iterator[str]:
        return (name for name in dir(importlib.import_module(self._module)) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
