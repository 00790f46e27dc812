"""One running call of a transform."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from pullback._graph.node import Node, next_serial
from pullback._graph.tensor import Tensor


class Scope:
    """Set in `mode.scopes` while a transform runs its function."""

    def __init__(self, transform: str) -> None:
        self.transform = transform
        self.floor = next_serial()
        """No older node can depend on this call's arguments, so its walks stop here."""
        self.sources: list[Node] = []
        """The fresh nodes that it differentiates with respect to."""
        self.closed = False
        self.abandoned = False
        """It has ended and returned nothing tracked, so what still leads here has escaped."""
        self._written: dict[int, weakref.ref[Tensor]] = {}

    def note_write(self, tensor: Tensor, new: Tensor) -> None:
        """Hear that `tensor` is about to be pointed at the value of `new`."""
        if new._node is not None:
            self._written[id(tensor)] = weakref.ref(tensor)

    def written(self) -> Iterator[Tensor]:
        """The tensors that were written with a recorded value, and that someone still holds."""
        for reference in self._written.values():
            if (tensor := reference()) is not None:
                yield tensor
