"""Keeping the tensors that a block makes out of a package's caches, which outlive it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pullback._adopt.calls import (
    always,
    is_tensor,
    leaves,
    needs_tensor,
    on_arrays,
    recover_from,
    to_numpy,
)
from pullback._base.mode import switched
from pullback._graph import guard
from pullback._graph.tensor import Tensor
from pullback.errors import TrackingError

CACHED = type(functools.cache(id))
MAX_COMPARED = 4
"""A longer dict, or any list, is taken to be unchanged while its length is."""
MAX_DEPTH = 6


def around_cache(cached: Any) -> Callable[..., Any]:
    """Stand in for a function under `functools.cache`, so that it stores what it always did."""

    @always
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if not any(map(needs_tensor, leaves((args, kwargs)))):
            try:
                with switched(adopted=()):
                    return on_arrays(cached, args, kwargs)
            except Exception as error:  # `self` may hold tensors
                if not recover_from(error):
                    raise
        return cached.__wrapped__(*args, **kwargs)

    return stand_in


class Stores:
    """Where a module may keep things: its globals, its classes and objects, and their dicts."""

    def __init__(self, globals: dict[str, Any]) -> None:
        self._package = str(globals.get("__name__")).partition(".")[0]
        own = [value for value in list(globals.values()) if self._is_own(value)]
        outer = [globals, *map(vars, own)]
        inner = [x for each in outer for key, x in list(each.items()) if key != "__builtins__"]
        containers = [x for x in inner if issubclass(type(x), dict | list)]
        small = [x for x in containers if issubclass(type(x), dict) and len(x) <= MAX_COMPARED]
        self._counted, self._compared = containers, [globals, *own, *small]
        self._values = [_contents(store).values() for store in self._compared]
        self._marks = self._marked()

    def _marked(self) -> list[object]:
        return [*map(len, self._counted), *[[*map(id, values)] for values in self._values]]

    def _is_own(self, thing: Any) -> bool:
        kind = thing if issubclass(type(thing), type) else type(thing)
        is_own = str(kind.__module__).partition(".")[0] == self._package
        return is_own and (kind is thing or kind.__dictoffset__ != 0)

    def restore_arrays(self) -> None:
        """Turn the constant tensors that were stored since the last time into NumPy's arrays."""
        if (marks := self._marked()) == self._marks:
            return
        done: dict[int, Any] = {}
        stores = (*self._counted, *self._compared)
        for store, before, now in zip(stores, self._marks, marks, strict=True):
            if before != now:
                self._with_arrays(store, MAX_DEPTH, done)
        self._marks = self._marked()

    def _with_arrays(self, thing: Any, depth: int, done: dict[int, Any]) -> Any:
        if id(thing) in done:
            return done[id(thing)][1]
        new = _as_array(thing) if is_tensor(thing) else thing
        done[id(thing)] = thing, new
        if depth and issubclass(type(thing), tuple):
            items = [self._with_arrays(item, depth - 1, done) for item in thing]
            if any(a is not b for a, b in zip(items, thing, strict=True)):
                new = getattr(thing, "_make", tuple)(items)
                done[id(thing)] = thing, new
        elif depth and (issubclass(type(thing), dict | list) or self._is_own(thing)):
            for key, item in _items(thing):
                if (restored := self._with_arrays(item, depth - 1, done)) is not item:
                    _put(thing, key, restored)
        return new


def _as_array(x: Tensor) -> Any:
    """A tensor that carries a gradient stays, so that using it later is right or an error."""
    if x._device.backend.on_host and not guard.is_live(x._plain(), recording=True):
        with contextlib.suppress(TrackingError):  # within a loop's body it has no one value
            return to_numpy(x)
    return x


def _contents(store: Any) -> Any:
    return store if issubclass(type(store), dict | list) else vars(store)


def _items(store: Any) -> Iterator[tuple[Any, Any]]:
    held = _contents(store)
    pairs = enumerate(held) if issubclass(type(held), list) else held.items()
    return (pair for pair in list(pairs) if pair[0] != "__builtins__")


def _put(store: Any, key: Any, value: Any) -> None:
    if issubclass(type(store), type):
        type.__setattr__(store, key, value)
    else:
        _contents(store)[key] = value
