"""The graph: nodes that hold a recipe for good, and its value as a cache."""

from __future__ import annotations

import itertools
import math
import weakref
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pullback.errors import GraphError

if TYPE_CHECKING:
    import numpy as np

    from pullback._graph.op import Op
    from pullback._graph.scope import Scope
    from pullback._graph.variable import Variable
    from pullback._registry.backend import Array, Device

next_serial = itertools.count(1).__next__
by_serial = attrgetter("serial")

NO_SETTINGS: dict[str, Any] = {}


class Node:
    """One application of an op. Nodes point only at older nodes, so they make no cycles.

    An op with several outputs has one node whose `value`, `shape` and `dtype` are tuples, and a
    node for each output that picks from it.
    """

    __slots__ = (
        "__weakref__",
        "device",
        "dropped",
        "dtype",
        "inputs",
        "op",
        "outputs",
        "scopes",
        "serial",
        "settings",
        "shape",
        "spent",
        "step",
        "value",
        "variable",
    )

    op: Op
    inputs: tuple[Any, ...]
    """Nodes, and the constants as raw arrays or Python scalars. `EXPIRED` once it is cut."""
    settings: dict[str, Any]
    value: Any
    """None unless a rule will read it. `replay` works a missing value out."""
    shape: Any
    dtype: Any
    device: Device
    serial: int
    """Rises with every node, so sorting by it is a topological order."""
    step: int
    scopes: tuple[Scope, ...]
    """The transforms that were running when it was made."""
    variable: Variable | None
    """Where the gradient that arrives here is read."""
    dropped: bool
    """Its value was saved and then let go, so a replay that passes by should keep it."""
    spent: bool
    """A backward has been through, and did not retain the graph."""
    outputs: list[weakref.ref[Node] | None]
    """Set only on the node of several outputs."""

    tracked = True
    levels: tuple[Scope, ...] = ()

    def drop_value(self) -> None:
        if self.value is not None and self.op.pure:
            self.value, self.dropped = None, True


class TracedNode(Node):
    """A node that `vmap` or a tracer needs, whether or not a gradient flows through it.

    `levels` are the `vmap` calls whose batch it depends on.
    """

    __slots__ = ("levels", "tracked")


NODE_TYPES = (Node, TracedNode)
"""`type(x) in NODE_TYPES` is `is_recorded(x)` with no call, for the walks' inner loops."""


class _Expired(tuple[Any, ...]):
    __slots__ = ()


EXPIRED = _Expired()


def expired(node: Node) -> GraphError:
    return GraphError(
        f"the graph behind this {node.op.name} has gone. A backward had been through it, and "
        "since then a variable that it depends on was updated, or it fell out of "
        "pb.set_graph_budget. Pass retain_graph=True to that backward, compute the result "
        "again, or detach() what you carry over from one step to the next."
    )


class Pending:
    """Stands in a tensor for a value that a tracer has not worked out yet."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def resolve(self) -> Array | None:
        """Give the value, if it is known by now, to code that its tracer does not see."""
        return None


def is_recorded(thing: object) -> bool:
    return type(thing) is Node or type(thing) is TracedNode
