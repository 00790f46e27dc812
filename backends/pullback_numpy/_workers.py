"""The threads that share large eager ops.

The caller does whatever no worker has begun. So an op ends even where there are no workers to be
had, as at the interpreter's exit, where `concurrent.futures` refuses work.
"""

from __future__ import annotations

import contextvars
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from pullback_numpy._settings import thread_limit

Piece = Callable[[], object]


class _Job:
    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.unclaimed = deque(pieces)
        self.outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def run_next(self) -> bool:
        """Claim a piece and run it, if any is left."""
        try:
            piece = self.unclaimed.popleft()
        except IndexError:
            return False
        piece()
        return True

    def help(self) -> None:
        # The piece is let go before it is reported, or its result would seem to be shared.
        try:
            while self.run_next():
                self.outcomes.put(None)
        except BaseException as error:
            self.outcomes.put(error)


class Workers:
    def __init__(self, count: int) -> None:
        self._inbox: SimpleQueue[Piece] = SimpleQueue()
        self.count, self._started = count, 0

    def _start(self, wanted: int) -> int:
        """Give how many there are to be had."""
        with suppress(RuntimeError):  # the system has no more threads, or Python is exiting
            while self._started < wanted and not sys.is_finalizing():
                threading.Thread(target=self._serve, name="pullback", daemon=True).start()
                self._started += 1
        return min(self._started, wanted)

    def _serve(self) -> None:
        while True:
            self._inbox.get()()

    def run(self, pieces: Sequence[Piece], threads: int = sys.maxsize) -> None:
        """Run them all. After an error or Ctrl-C, those that have begun end in the background."""
        job, left = _Job(pieces), len(pieces)
        try:
            for _ in range(self._start(min(self.count, left - 1, threads - 1))):
                # The context carries np.errstate.
                self._inbox.put(functools.partial(contextvars.copy_context().run, job.help))
            while job.run_next():
                left -= 1
        finally:
            job.unclaimed.clear()
        for _ in range(left):
            if error := job.outcomes.get():
                raise error


@functools.cache
def workers() -> Workers:
    return Workers(thread_limit() - 1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)
