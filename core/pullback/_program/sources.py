"""What a recorder notes about the state that a function reaches from outside."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import NamedTuple

from pullback._graph.dispatch import new_node
from pullback._graph.markers import source
from pullback._graph.node import NO_SETTINGS, Node, Pending
from pullback._graph.tensor import Tensor
from pullback._program.guards import Marks


@dataclass(eq=False, slots=True)
class Source:
    """A tensor with a value from outside the trace: an argument, a captured one or a constant."""

    tensor: weakref.ref[Tensor]
    identity: int
    """The tensor's id."""
    before: Tensor
    """Its value and node when the trace first met it."""
    marks: Marks
    number: int
    """The program's input for that value."""
    node: Node
    """A node of the trace in front of its own, by which a rule's read of it is recognised."""
    expected: object
    """The value that it holds now, unless somebody has gone round the tracer."""
    given: Tensor | None = None
    """The caller's tensor, if this one stands in for it."""
    latest: Tensor | None = None
    """What the function last wrote to it."""
    hidden: bool = False
    """Only the tracer itself has touched it, to keep an argument and its stand-in alike."""

    def callers(self) -> Tensor | None:
        """Give the tensor that the caller knows, unless it was a temporary."""
        return self.tensor() if self.given is None else self.given

    @property
    def written(self) -> bool:
        return self.latest is not None


@dataclass(eq=False)
class GradUse:
    """What the function did with one variable's `.grad`."""

    before: Tensor | None
    reads_before: bool
    only_stores: bool = True


class Watched(NamedTuple):
    """State that is read through `watch`, and serves as one more argument."""

    value: object
    signature: tuple[object, ...]
    stand_in: object
    sources: list[Source]


def node_in_front_of(tensor: Tensor) -> Node:
    own, value = tensor._node, tensor._value
    tracked, levels = (False, ()) if own is None else (own.tracked, own.levels)
    is_pending = isinstance(value, Pending)  # a trace outside has yet to compute it
    inputs = (own,) if tracked or levels or is_pending else ()
    node = new_node(source, inputs, NO_SETTINGS, tensor._device, value, tracked, True, levels)
    node.value = None if is_pending else value
    node.step, node.scopes = 0, () if own is None else own.scopes
    return node
