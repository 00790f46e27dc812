"""Letting a body index the NumPy arrays that it closes over.

NumPy does not hand `array[i]` to other libraries, and asks for the number that `i` is. So a body
that fails in this way is traced again, as a copy that has tensors in place of those arrays.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from random import Random
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from pullback._base.trees import flatten, unflatten
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, as_array
from pullback._registry.backend import Device
from pullback.errors import TrackingError

T = TypeVar("T")
_WRITTEN = (
    "the body of a loop or a branch changes a NumPy array from outside, which only its Python "
    "could repeat. Make that array a tensor, or put it in the carry."
)
_failed_before: weakref.WeakSet[CodeType] = weakref.WeakSet()


def with_arrays_as_tensors(
    run: Callable[..., T], device: Callable[[], Device], *bodies: Callable[..., Any]
) -> T:
    """Give `run(*bodies)`."""
    code = getattr(bodies[-1], "__code__", None)
    if not (is_known := code in _failed_before):
        try:
            return run(*bodies)
        except TrackingError:
            copier = _Copier(device())
            for body in bodies:
                copier.copy(body)
            if not copier.arrays:
                raise
        _check_unwritten([array for array, _ in copier.arrays], lambda: run(*bodies))
    copier = _Copier(device())
    result = run(*map(copier.copy, bodies))
    # Writing it back would not serve: other names for the same memory have not seen the writes.
    if any(tensor._version for _, tensor in copier.arrays):
        raise TrackingError(_WRITTEN)
    if not is_known and code is not None:
        _failed_before.add(code)
    return result


def _check_unwritten(arrays: list[np.ndarray[Any, Any]], failing: Callable[[], object]) -> None:
    """What the failed run has written to the arrays cannot be undone. Another shows if it did."""
    before = [x.tobytes() for x in arrays]
    with contextlib.suppress(TrackingError):
        failing()
    if before != [x.tobytes() for x in arrays]:
        raise TrackingError(_WRITTEN)


class _Copier:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.arrays: list[tuple[np.ndarray[Any, Any], Tensor]] = []
        self._copies: dict[int, Any] = {}

    def copy(self, thing: Any) -> Any:
        """Give the thing itself, unless it leads to an array."""
        if id(thing) not in self._copies:
            self._copies[id(thing)] = thing  # for a function that names itself
            self._copies[id(thing)] = self._copied(thing)
        return self._copies[id(thing)]

    def _copied(self, thing: Any) -> Any:
        if type(thing) is np.ndarray and thing.dtype.kind in "biufc":
            self.arrays.append((thing, as_array(convert(thing, self._device))))
            return self.arrays[-1][1]
        if type(thing) is FunctionType and not str(thing.__module__).startswith("pullback"):
            return self._function(thing)
        if isinstance(thing, tuple | list | dict):
            leaves, structure = flatten(thing)
            copies = [self.copy(x) if type(x) is np.ndarray else x for x in leaves]
            return thing if all(map(operator.is_, copies, leaves)) else unflatten(structure, copies)
        if type(thing) is MethodType:
            return MethodType(self.copy(thing.__func__), thing.__self__)
        if type(thing) is functools.partial:
            keywords = {name: self.copy(x) for name, x in thing.keywords.items()}
            return functools.partial(self.copy(thing.func), *map(self.copy, thing.args), **keywords)
        return thing

    def _function(self, f: FunctionType) -> FunctionType:
        scope = f.__globals__
        # Another module's functions have their own arrays, and no index of the body's.
        named = {
            name: self.copy(x)
            for name in _names(f.__code__)
            if name in scope and getattr(x := scope[name], "__globals__", scope) is scope
        }
        changed = {name: x for name, x in named.items() if x is not scope[name]}
        cells = tuple(map(self._cell, f.__closure__ or ()))
        defaults = tuple(map(self.copy, f.__defaults__ or ()))
        scope = scope | changed if changed else scope
        copy = FunctionType(f.__code__, scope, f.__name__, defaults, cells)
        copy.__kwdefaults__ = f.__kwdefaults__
        return copy

    def _cell(self, cell: CellType) -> CellType:
        try:
            old = cell.cell_contents
        except ValueError:  # it is empty
            return cell
        return cell if (new := self.copy(old)) is old else CellType(new)


def generators_in(body: Callable[..., Any]) -> list[Any]:
    """Give NumPy's and Python's generators that a body names, or that are attributes of those."""
    f = getattr(body, "__func__", body)
    named = [getattr(body, "__self__", None), body]
    if type(f) is FunctionType:
        named += [*map(f.__globals__.get, _names(f.__code__)), *(f.__defaults__ or ())]
        for cell in f.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                named.append(cell.cell_contents)
    owners = [x for x in named if type(x).__dictoffset__ and not isinstance(x, ModuleType | type)]
    named += [x for owner in owners for x in vars(owner).values()]
    return [x for x in named if type(x) is Random or type(x).__module__.startswith("numpy.random")]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
