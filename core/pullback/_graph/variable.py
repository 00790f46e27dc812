"""A place where a gradient is read."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pullback._graph.ledger import SpentGraph
    from pullback._graph.node import Node
    from pullback._graph.tensor import Tensor
    from pullback._imperative.steps import Writing

REQUESTS = ("write", "add", "null")


class Variable:
    """What a marked tensor keeps while writes move it from node to node."""

    def __init__(self, request: str, *, is_leaf: bool, since: int) -> None:
        self.request = request
        self.is_leaf = is_leaf
        self.since = since
        """The serial of its first node."""
        self.latest = since
        """The serial of its present node. A leaf's earlier nodes hold values since updated."""
        self.grad: Tensor | None = None
        self.buffer: Any = None
        """The user's own array, from `mark_variables`, which shows the same values."""
        self.hooks: dict[object, Callable[[Tensor], Any]] = {}
        self.hooks_only_look = False
        """The hooks have run, and left the gradient as it was."""
        self.tensor: weakref.ref[Tensor] | None = None
        """The tensor that the user marked."""
        self.unread = False
        self.last_writing: Writing | None = None
        self.writings: list[Writing] = []
        self.spent_graphs: weakref.WeakSet[SpentGraph] = weakref.WeakSet()

    def can_be_read(self) -> bool:
        """Whether anyone could still see a gradient that arrived here."""
        is_held = self.tensor is None or self.tensor() is not None
        return is_held or bool(self.hooks) or self.buffer is not None

    def move_on(self, nodes: Iterable[Node]) -> None:
        """Leave the nodes of an intermediate that was overwritten. Their hooks stay with them."""
        keeper = None
        if self.hooks:
            keeper = Variable("null", is_leaf=False, since=self.since)
            keeper.hooks, self.hooks = self.hooks, {}
        for node in nodes:
            node.variable = keeper
