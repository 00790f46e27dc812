"""Changing state that threads share, in a way that survives `fork` and Ctrl-C."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T_co = TypeVar("T_co", covariant=True)


class _Shared:
    """The core has one lock, so there is no order of locks to get wrong. It is held briefly."""

    def __init__(self) -> None:
        self.lock = threading.RLock()


shared = _Shared()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.__init__)  # type: ignore[misc]  # its holder is gone


def to_the_end(change: Callable[[], None]) -> None:
    """Make the whole of a change that can be repeated, and only then let an interrupt through."""
    try:
        change()
    except BaseException:
        change()
        raise


class cached_property(functools.cached_property[T_co]):
    """Python 3.11's takes a lock, which a `fork` could leave held for good."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname or "", self.func(instance))
