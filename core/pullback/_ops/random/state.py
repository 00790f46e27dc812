"""Where keys come from."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from pullback._base.locking import shared
from pullback._base.mode import get_mode
from pullback._graph.export import numpy
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, handle
from pullback._graph.tracer import watch
from pullback._graph.writes import rebind
from pullback._ops.random import draws
from pullback._registry.backend import Device


def _on(device: Device, words: list[int]) -> Tensor:
    return convert(np.array(words, np.uint64), device)


def _examples() -> list[Tensor]:
    """Give the example's number in each running `vmap`."""
    indices = (getattr(scope, "index", None) for scope in get_mode().scopes)
    return [index for index in indices if index is not None]


def _depth_of_vmap() -> int:
    return len(_examples())


_states: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def is_state(tensor: Tensor) -> bool:
    return _states.get(id(tensor)) is tensor


def leap(state: Tensor) -> Tensor:
    """Give a state whose keys have nothing to do with those that follow this one."""
    return draws.fold.apply(state, convert(-1, state.device))


class State:
    """A tensor on each device, which a draw reads and then writes.

    Transforms treat it as they do any captured tensor: a replay sees the key that was read, and a
    compiled function reads and writes it on every call.
    """

    def __init__(self, seed: Any) -> None:
        self._tensors: dict[Device, Tensor] = {}
        self.seed(seed)

    def seed(self, seed: Any) -> None:
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed.tolist() if isinstance(seed, Tensor) else seed)
        self.restore({"start": seed.generate_state(2, np.uint64).tolist(), "devices": {}})

    def next_key(self, device: Device) -> Tensor:
        with shared.lock:
            if (state := self._tensors.get(device)) is None:
                state = self._tensors[device] = _on(device, self._saved.get(device, self._start))
                _states[id(state)] = state
            key: Tensor = draws.advance.apply(state)
            rebind(state, handle(key))
        watch(_depth_of_vmap)  # a trace from outside any `vmap` must not serve inside one
        for index in _examples():
            key = draws.fold.apply(key, convert(index, device))
        return key

    def save(self) -> dict[str, Any]:
        with shared.lock:
            used = {str(device): numpy(state).tolist() for device, state in self._tensors.items()}
            return {"start": list(self._start), "devices": self._saved | used}

    def restore(self, saved: dict[str, Any]) -> None:
        try:
            start = _words(saved["start"])
            devices = {str(name): _words(words) for name, words in saved["devices"].items()}
        except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError):
            raise ValueError(f"expected what get_state() returned, not {saved!r}") from None
        with shared.lock:
            self._start, self._saved = start, devices
            for device, state in self._tensors.items():
                rebind(state, _on(device, devices.get(device, start)))


def _words(words: Any) -> list[int]:
    first, second = np.array(words, np.uint64).tolist()
    return [int(first), int(second)]
