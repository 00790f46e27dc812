"""A place where a gradient is read."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pullback._engine.ledger import SpentGraph
    from pullback._engine.steps import Writing
    from pullback._graph.tensor import Tensor

REQUESTS = ("write", "add", "null")


class Variable:
    """What a marked tensor keeps while writes move it from node to node."""

    def __init__(self, request: str, *, is_leaf: bool, floor: int) -> None:
        self.request = request
        self.is_leaf = is_leaf
        self.floor = floor
        """The serial of its first node."""
        self.latest = floor
        """The serial of its present node. A leaf's earlier nodes hold values since updated."""
        self.grad: Tensor | None = None
        self.buffer: Any = None
        """The user's own array, from `mark_variables`, which shows the same values."""
        self.hooks: dict[object, Callable[[Tensor], Any]] = {}
        self.unread = False
        self.last_writing: Writing | None = None
        self.writings: list[Writing] = []
        self.spent_graphs: weakref.WeakSet[SpentGraph] = weakref.WeakSet()
