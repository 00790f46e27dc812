"""Keeping Ctrl-C out of a change to many tensors."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the block has ended. A second one goes through at once.

    Undoing half a change would need a copy of every weight, where finishing it needs nothing.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # no Python handler can run in this thread
        return
    waiting: list[FrameType | None] = []

    def put_off(number: int, frame: FrameType | None) -> None:
        if waiting:
            waiting.clear()
            handler(number, frame)
        else:
            waiting.append(frame)

    signal.signal(signal.SIGINT, put_off)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if waiting:
            handler(signal.SIGINT, waiting.pop())
