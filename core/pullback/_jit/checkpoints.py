"""`checkpoint` inside `jit`: a dropped value is traced again where backward asks for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pullback._engine.calling import tensor_of
from pullback._graph.mode import switched
from pullback._graph.node import Node, by_serial
from pullback._graph.tensor import Tensor
from pullback._registry.op import op


@op(kind="elementwise", pure=True)
def barrier(x: Any, *, xp: Any) -> Any:
    """The same array, which the optimiser takes for another, or it would merge the two traces."""
    return x


barrier.backward(x=lambda g: g)


def trace_again(target: Node, dropped: set[int]) -> Iterator[tuple[Node, Any]]:
    """Yield the new value of each dropped node that leads to `target`, and that one last."""
    nodes = [target]
    dropped.remove(target.serial)
    for node in nodes:  # grows as it goes
        for parent in node.inputs:
            if isinstance(parent, Node) and parent.serial in dropped:
                dropped.remove(parent.serial)
                nodes.append(parent)
    again: dict[Node, Tensor] = {}
    for node in sorted(nodes, key=by_serial):
        with switched(recording=True, watch=None):
            inputs = [
                again[x] if isinstance(x, Node) and x in again else _held(x, node)
                for x in node.inputs
            ]
            again[node] = node.op.apply(*inputs, **node.settings)
        yield node, again[node]._value


def _held(source: Any, consumer: Node) -> Any:
    value = tensor_of(source, consumer)
    return barrier.apply(value) if isinstance(value, Tensor) and value.shape else value


def can_trace_again(node: Node) -> bool:
    is_single = all(type(x.dtype) is not tuple for x in (node, *node.inputs) if isinstance(x, Node))
    return node.op.pure and is_single
