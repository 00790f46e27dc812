"""Noticing that the attributes of an object have changed since a trace read them."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import operator
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from pullback._base.frames import module_of
from pullback._base.keys import IMMUTABLE, fingerprint
from pullback._graph.tensor import Tensor

MAX_ITEMS = 10_000
"""How many attributes and elements of an object are watched, nearest first."""
MAX_BYTES = 1 << 18
"""How much of the arrays among them is compared by its contents, and not by identity alone."""

_NAMESPACES = frozenset({"argparse", "builtins", "collections", "configparser", "types"})
"""The standard library's other objects, such as loggers and locks, hold no settings."""
_BY_ANY_NAME = frozenset({"getattr", "vars", "__dict__", "attrgetter", "format"})
_MISSING = object()


class NamesInUse:
    """The names in all the code that ran. No other attribute can have been read, as a rule."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._opened: dict[int, object] = {}  # what was given to code that reads by any name
        self._codes: dict[CodeType, bool] = {}
        self._is_complete = False

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        if sys.gettrace() is not None:  # a debugger's or coverage's, which must go on
            yield
            return
        try:
            sys.settrace(self._on_call)
            yield
            self._is_complete = sys.gettrace() == self._on_call
        finally:
            if sys.gettrace() == self._on_call:
                sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if (reads_any := self._codes.get(code)) is None:
            is_ours = module_of(frame).startswith("pullback.")
            reads_any = self._codes[code] = not (is_ours or _BY_ANY_NAME.isdisjoint(code.co_names))
            if not is_ours:
                self.names.update(code.co_names, (x for x in code.co_consts if type(x) is str))
        if reads_any:
            for thing in frame.f_locals.values():
                attributes = getattr(type(thing), "__dictoffset__", 0) and vars(thing).values()
                self._opened.update({id(x): x for x in (thing, *(attributes or ()))})

    def of(self, thing: object) -> Collection[str] | None:
        """Give the names by which its attributes may have been read, or None for any."""
        # Such code may have read an attribute of its class through the object.
        is_open = id(thing) in self._opened or (isinstance(thing, type) and self._opened)
        return self.names if self._is_complete and not is_open else None


class Snapshot:
    """The attributes of some objects, and the attributes and elements of those, and so on.

    With `closures`, it also looks at what functions close over, and at the globals that they name.
    """

    def __init__(
        self,
        roots: Iterable[tuple[str, object]],
        in_use: NamesInUse | None = None,
        *,
        closures: bool = False,
    ) -> None:
        self._live: list[Collection[object]] = []
        """Collections that follow the objects, such as the `values()` of a `__dict__`."""
        self._saved: list[list[tuple[str, object]]] = []
        self._contents: list[tuple[str, Callable[[], bytes], bytes]] = []
        queue, seen, items_left, bytes_left = list(roots), set(), MAX_ITEMS, MAX_BYTES
        for path, thing in queue:  # grows as it goes
            if id(thing) in seen or isinstance(thing, (*IMMUTABLE, Tensor)):
                continue
            seen.add(id(thing))
            if (read := _reader(thing)) and getattr(thing, "nbytes", 0) <= bytes_left:
                self._contents.append((path, read, read()))
                bytes_left -= len(self._contents[-1][2])
            names = in_use.of(thing) if in_use else None
            for steps, live in _parts(thing, names, closures):
                if len(live) <= items_left:
                    items_left -= len(live)
                    items = [(path + step, x) for step, x in zip(steps, live, strict=False)]
                    queue += items
                    if type(live) is not tuple:  # which cannot change
                        self._live.append(live)
                        self._saved.append(items)
        self.reached = {id(thing) for _, thing in queue}
        self._items = [item for saved in self._saved for _, item in saved]

    def __bool__(self) -> bool:
        return bool(self._live or self._contents)

    def holds(self) -> bool:
        now = list(chain.from_iterable(self._live))
        if len(now) == len(self._items) and all(map(operator.is_, now, self._items)):
            return all(read() == data for _, read, data in self._contents)
        return not self.change()

    def change(self) -> str:
        """Name something that is not as it was, if there is anything."""
        for live, saved in zip(self._live, self._saved, strict=True):
            now = list(live)
            for (path, old), new in zip(saved, now, strict=False):
                if old is not new and not (isinstance(old, IMMUTABLE) and _is_same(old, new)):
                    return path
            if len(now) != len(saved):
                return (
                    saved[-1][0].rpartition("[")[0] or saved[-1][0]
                    if saved
                    else "an empty container"
                )
        return next((path for path, read, data in self._contents if read() != data), "")


def _is_same(old: object, new: object) -> bool:
    return type(old) is type(new) and fingerprint(old) == fingerprint(new)


def _reader(thing: object) -> Callable[[], bytes] | None:
    """Give a way to read state that is in no attribute."""
    if isinstance(thing, np.ndarray | array.array):
        return thing.tobytes
    if isinstance(thing, random.Random) or type(thing).__module__.startswith("numpy.random"):
        return functools.partial(pickle.dumps, thing)
    return None


class _Readings(Collection[object]):
    """Follows some attributes of an object, or some keys of a dict."""

    def __init__(self, owner: Any, names: list[str]) -> None:
        self._owner, self._names, self._missing = owner, names, [_MISSING] * len(names)

    def __iter__(self) -> Iterator[object]:
        if type(self._owner) is dict:
            return map(self._owner.get, self._names, self._missing)
        return map(functools.partial(_attribute, self._owner), self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, item: object) -> bool:
        return any(item is each for each in self)


def _attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return _MISSING


_Part = tuple[Iterable[str], Collection[object]]
"""A collection in an object, and the steps that reach its items."""


def _named(owner: Any, names: Iterable[str], step: str = ".{}") -> Iterator[_Part]:
    if listed := list(names):
        yield map(step.format, listed), _Readings(owner, listed)


def _parts(thing: Any, names: Collection[str] | None, closures: bool) -> Iterator[_Part]:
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
        for name, cell in zip(code.co_freevars, thing.__closure__ or (), strict=True):
            yield (f" {name}",), _Readings(cell, ["cell_contents"])
        yield from _named(scope, (name for name in code.co_names if name in scope), " {}")
        yield from _named(thing, ("__defaults__", "__kwdefaults__"))
    if isinstance(thing, ModuleType):  # which may hold settings, but is mostly code
        data = (name for name, x in vars(thing).items() if isinstance(x, IMMUTABLE))
        yield from _named(vars(thing), (name for name in data if name in (names or ())))
    else:
        yield from _attributes(thing, names)


def _attributes(thing: Any, names: Collection[str] | None) -> Iterator[_Part]:
    kind = thing if isinstance(thing, type) else type(thing)
    package = str(kind.__module__).partition(".")[0]
    if package in sys.stdlib_module_names and package not in _NAMESPACES:
        return
    if kind is not thing and type(attributes := getattr(thing, "__dict__", None)) is dict:
        if names is None:
            yield (f".{name}" for name in attributes), attributes.values()
        else:
            yield from _named(attributes, (name for name in attributes if name in names))
        yield (f".{name}" for name in attributes), attributes.keys()
    members = [
        (name, x)
        for each in kind.__mro__
        for name, x in vars(each).items()
        if not name.startswith(("__", "_abc_")) and (names is None or name in names)
    ]
    if kind is thing:
        own = [name for name, x in members if not hasattr(type(x), "__get__") and not callable(x)]
    else:
        own = [name for name, x in members if type(x) is MemberDescriptorType]
        yield ("",), (kind,)  # for the attributes that it has from its class
    yield from _named(thing, own)
