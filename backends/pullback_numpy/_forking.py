"""Making `os.fork` wait for the short stretches of work that it would break."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_joining = threading.RLock()


class _Guard(threading.local):
    """No other thread forks inside `with fork_guard.lock`.

    Each thread has a lock of its own, so threads never wait for each other. A fork takes them all.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.taken: list[threading.RLock] = []
        with _joining:
            _locks.add(self.lock)


fork_guard = _Guard()


def holding_off_forks(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """For calls into BLAS: a fork during one of OpenBLAS's products hangs the parent or child."""

    def guarded(*arguments: *Arguments) -> Result:
        with fork_guard.lock:
            return function(*arguments)

    return guarded


def _take_all() -> None:
    taken = fork_guard.taken
    _joining.acquire()
    taken.append(_joining)
    for lock in list(_locks):
        lock.acquire()
        taken.append(lock)


def _release_all() -> None:
    while fork_guard.taken:
        fork_guard.taken.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
