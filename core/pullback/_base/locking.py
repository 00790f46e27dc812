"""Changing state that threads share, in a way that survives `fork` and Ctrl-C."""

from __future__ import annotations

import _thread
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T_co = TypeVar("T_co", covariant=True)

if sys.version_info >= (3, 14):

    class _RLock(_thread.RLock):
        """This Python takes a signal after a C `__enter__` and before the block is guarded."""

        def __enter__(self) -> None:
            depth = self._recursion_count()
            try:
                self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise

else:
    _RLock = _thread.RLock

_everything_locked: weakref.WeakSet[Renewed] = weakref.WeakSet()


class Renewed:
    """Has a `lock`. A forked child gets a new one, since the thread that held it is not there."""

    def __init__(self) -> None:
        self.lock = _RLock()
        _everything_locked.add(self)


shared = Renewed()
"""The core's mutable state has one lock, so there is no order to get wrong. It is held briefly."""
importing = Renewed()
"""Held for a lazy import, whose module would stay locked for good in a child forked meanwhile."""

FORK_PATIENCE = 2.0
"""Seconds that a fork waits for each of those two, so that its child finds no half-made change."""
_held_for_fork = threading.local()


def _before_fork() -> None:
    locks = (importing.lock, shared.lock)
    _held_for_fork.locks = [lock for lock in locks if lock.acquire(timeout=FORK_PATIENCE)]


def _after_fork_in_parent() -> None:
    for lock in _held_for_fork.locks:
        lock.release()


def _after_fork_in_child() -> None:
    for each in _everything_locked:
        each.lock = _RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )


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
