"""Python state that `jit(pure=True)` does not freeze."""

from __future__ import annotations

import pullback as pb


class Watched:
    """An integer kept in a tensor on the host, so that a trace that read it notices a change."""

    __slots__ = ("_cell",)

    def __init__(self, value: int = 0) -> None:
        self._cell = pb.tensor(value, device="cpu")

    def get(self) -> int:
        return int(self._cell)

    def set(self, value: int) -> None:
        if value != self.get():
            self._cell[...] = value

    def bump(self) -> None:
        self.set(self.get() + 1)
