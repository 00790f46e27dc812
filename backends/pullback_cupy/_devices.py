"""Making a GPU current, ordering the work of two, and the lock that each has."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_STAY = nullcontext()
_locks: dict[int, threading.RLock] = {}

if hasattr(os, "register_at_fork"):  # a thread that held one is not there to release it
    os.register_at_fork(after_in_child=_locks.clear)


def number_of(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def current(cuda: Any, number: int) -> AbstractContextManager[Any]:
    """Make a device current within a `with` block.

    Going back to a device makes a context there, of hundreds of megabytes. A thread starts on
    device 0, so one that has not used a GPU stays on the first that it does use.
    """
    if cuda.runtime.getDevice() == number:
        return _STAY
    if cuda.driver.ctxGetCurrent():
        return cuda.Device(number)  # type: ignore[no-any-return]
    cuda.Device(number).use()
    return _STAY


def order(cuda: Any, first: int, then: int) -> None:
    """Make the stream of one device wait for what has been queued on the stream of another."""
    with current(cuda, first):
        done = cuda.get_current_stream().record()
    with current(cuda, then):
        cuda.get_current_stream().wait_event(done)


def lock(number: int) -> threading.RLock:
    """Held to use the device's cuBLAS handle or its graphs, and to wait for the whole device.

    CUDA refuses that wait while any thread records a graph.
    """
    return _locks.get(number) or _locks.setdefault(number, threading.RLock())
