"""What happens as a trace grows long: the cycle collector rests, and at a limit the trace ends."""

from __future__ import annotations

import gc
from typing import Self

INTERVAL = 5000
"""A recorder reports whenever it has gained this many ops."""


class Abandoned(BaseException):
    """Unwinds the traced function. It is no `Exception`, which that function might catch."""


class Growth:
    """Use it in a `with` statement, until the recorder has let go of what it made."""

    def __init__(self, max_ops: int | None) -> None:
        self._max_ops, self._has_paused = max_ops, False
        self.is_abandoned = False
        self.refusal = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if self._has_paused:
            gc.enable()

    def reach(self, ops: int, *, may_start_again: bool) -> None:
        # A trace keeps all that it makes, so a third of its time would go to finding no garbage.
        if gc.isenabled():
            self._has_paused = True
            gc.disable()
        if self._max_ops is not None and ops >= self._max_ops:
            self.refusal = (
                f"it applies more than {self._max_ops:,} ops (pb.scan, pb.fori_loop and "
                "pb.while_loop trace a loop's step just once)"
            )
            if may_start_again:
                self.is_abandoned = True
                raise Abandoned
