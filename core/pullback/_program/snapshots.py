"""Noticing that the attributes of an object have changed since a trace read them."""

from __future__ import annotations

import collections
import functools
import operator
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._base.keys import IMMUTABLE, fingerprint
from pullback._graph.tensor import Tensor

if TYPE_CHECKING:
    pass


MAX_ITEMS = 10_000
"""How many attributes and elements of an object are watched, nearest first."""
MAX_BYTES = 1 << 18
"""A larger array in an attribute is compared by identity, and not by its contents."""

_NAMESPACES = frozenset({"argparse", "builtins", "collections", "types"})
"""The standard library's other objects, such as loggers and locks, hold no settings."""


class Snapshot:
    """The attributes of some objects, and the attributes and elements of those, and so on.

    With `closures`, it also looks at what functions close over, and at the globals that they name.
    """

    def __init__(self, roots: Iterable[tuple[str, object]], *, closures: bool = False) -> None:
        self._live: list[Collection[object]] = []
        """Collections that follow the objects, such as the `values()` of a `__dict__`."""
        self._saved: list[list[tuple[str, object]]] = []
        self._arrays: list[tuple[str, np.ndarray[Any, Any], bytes]] = []
        queue, seen, budget = list(roots), set(), MAX_ITEMS
        for path, thing in queue:  # grows as it goes
            if id(thing) in seen or isinstance(thing, (*IMMUTABLE, Tensor, ModuleType)):
                continue
            seen.add(id(thing))
            if isinstance(thing, np.ndarray) and thing.nbytes <= MAX_BYTES:
                self._arrays.append((path, thing, thing.tobytes()))
            for steps, live in _parts(thing, closures):
                if len(live) <= budget:
                    budget -= len(live)
                    items = [(path + step, x) for step, x in zip(steps, live, strict=False)]
                    queue += items
                    if type(live) is not tuple:  # which cannot change
                        self._live.append(live)
                        self._saved.append(items)
        self.reached = {id(thing) for _, thing in queue}
        self._items = [item for saved in self._saved for _, item in saved]

    def __bool__(self) -> bool:
        return bool(self._live or self._arrays)

    def holds(self) -> bool:
        now = list(chain.from_iterable(self._live))
        if len(now) == len(self._items) and all(map(operator.is_, now, self._items)):
            return all(array.tobytes() == data for _, array, data in self._arrays)
        return not self.change()

    def change(self) -> str:
        """Name something that is not as it was, if there is anything."""
        for live, saved in zip(self._live, self._saved, strict=True):
            now = list(live)
            for (path, old), new in zip(saved, now, strict=False):
                if old is not new and not (isinstance(old, IMMUTABLE) and _is_same(old, new)):
                    return path
            if len(now) != len(saved):
                return f"what is beside {saved[-1][0]}" if saved else "an empty object or container"
        return next((path for path, array, data in self._arrays if array.tobytes() != data), "")


def _is_same(old: object, new: object) -> bool:
    return type(old) is type(new) and fingerprint(old) == fingerprint(new)


class _Readings(Collection[object]):
    """Follows places that no dict holds, such as slots and cells."""

    def __init__(self, places: list[tuple[Any, str]]) -> None:
        self._places = places

    def __iter__(self) -> Iterator[object]:
        return (
            owner.get(name) if type(owner) is dict else _attribute(owner, name)
            for owner, name in self._places
        )

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, item: object) -> bool:
        return any(item is each for each in self)


def _attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return None


def _parts(thing: Any, closures: bool) -> Iterator[tuple[Iterable[str], Collection[object]]]:
    """Give the collections in an object, each with the steps that reach its items."""
    if isinstance(thing, dict):
        yield (f"[{key!r}]" for key in thing), thing.values()
        yield (f"[{key!r}]" for key in thing), thing.keys()
    elif isinstance(thing, list | tuple | set | collections.deque):
        yield map("[{}]".format, range(len(thing))), thing
    elif isinstance(thing, MethodType):
        yield ("", ""), (thing.__self__, thing.__func__)
    elif isinstance(thing, functools.partial):
        yield (".func", ".args", ".keywords"), (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, FunctionType) and closures:
        code, scope = thing.__code__, thing.__globals__
        places: list[tuple[Any, str]] = [
            (cell, "cell_contents") for cell in thing.__closure__ or ()
        ]
        places += [(scope, name) for name in code.co_names if name in scope]
        steps = [*code.co_freevars, *(name for name in code.co_names if name in scope), "", ""]
        places += [(thing, "__defaults__"), (thing, "__kwdefaults__")]
        yield (f" {step}" for step in steps), _Readings(places)
    kind = thing if isinstance(thing, type) else type(thing)
    package = str(kind.__module__).partition(".")[0]
    if package in sys.stdlib_module_names and package not in _NAMESPACES:
        return
    if kind is not thing and type(attributes := getattr(thing, "__dict__", None)) is dict:
        yield (f".{name}" for name in attributes), attributes.values()
    members = [
        (name, x)
        for each in kind.__mro__
        for name, x in vars(each).items()
        if not name.startswith(("__", "_abc_"))
    ]
    if kind is thing:
        names = [name for name, x in members if not hasattr(type(x), "__get__") and not callable(x)]
    else:
        names = [name for name, x in members if type(x) is MemberDescriptorType]
        yield ("",), (kind,)  # for the attributes that it has from its class
    if names:
        yield (f".{name}" for name in names), _Readings([(thing, name) for name in names])
