"""What both caches do about a function that compiles again and again, or cannot be traced."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from pullback._base.frames import module_of
from pullback.errors import FallbackWarning

PATIENCE = 8
"""How many calls in a row may each compile before that earns a warning."""


def make_room(cache: dict[Any, Any], size: int) -> None:
    """Drop the oldest entry of a full cache. Other threads may be changing it."""
    if len(cache) >= size:
        cache.pop(next(iter(cache.copy()), None), None)


class Warner:
    """Gives each kind of warning once for a function, at the user's line. With no name, never."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._given: set[type[Warning]] = set()

    def of_recompiling(self, culprit: str) -> None:
        self._warn(
            RuntimeWarning,
            f"jit is compiling {self._name} again and again, because of changes in {culprit}. "
            "Pass a changing number as a tensor, pad arrays to a few shapes, and make an object "
            "that is new on each call a container with pb.tree.register.",
        )

    def of_falling_back(self, reason: str) -> None:
        self._warn(
            FallbackWarning,
            f"jit(pure=True) runs the Python of {self._name} on every call, because {reason}. The "
            "results are right, but may take a hundred times as long. The manual's page on jit "
            "says what to write instead; or leave out pure=True.",
        )

    def _warn(self, category: type[Warning], message: str) -> None:
        if self._name is None or category in self._given:
            return
        self._given.add(category)
        frame, level = sys._getframe(), 1
        while frame.f_back and module_of(frame).startswith("pullback."):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, category, stacklevel=level)
