"""Telling whether the writes to a base have reached one of its views.

Nothing logs the writes, but the graph holds them. So each element of the old base gets a label,
and the labels are sent through the ops that only move elements. All else counts as new data.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback._base.mode import switched
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.export import read
from pullback._graph.markers import pick, source
from pullback._graph.node import EXPIRED, Node
from pullback._graph.replay import replay
from pullback._graph.tensor import Tensor, wrap
from pullback._graph.variable import Variable
from pullback._graph.views import Link, links_of
from pullback._primitives.basic import imaginary_part, make_complex, real, where
from pullback._registry.backend import Array

_WRITE_THROUGH = (where, real, imaginary_part, make_complex)
"""The elementwise ops with which a write goes through a mask, `.real` or `.imag`."""


def same_nodes(link: Link) -> list[Node]:
    """List a view's earlier nodes whose elements no write has reached. Their uses count too."""
    earlier = dict(link.earlier or {})
    intact = {origin: _is_intact(link, origin) for origin in set(earlier.values())}
    return [node for node, origin in earlier.items() if intact[origin]]


def carry(link: Link, variable: Variable, node: Node | None) -> None:
    if not _is_intact(link, link.origin):
        variable.move_on(n for n in link.earlier or () if n.variable is variable)
        link.earlier = None
    if node is not None:
        node.variable = variable


def _is_intact(link: Link, since: int) -> bool:
    """Whether the view has the very elements that it had under the base's node of that serial."""
    links, base = links_of(link.parent)
    now = base._node
    if now is None or now.serial == since or (now.variable is not None and now.variable.is_leaf):
        return True  # an update is no new value: a leaf's gradient counts its older nodes too
    order = tracked_ancestry([now], since)[0]
    if any(node.inputs is EXPIRED for node in order[1:]):
        return True  # so that the walk meets the node, and says that it has gone
    if not order or order[0].serial != since:
        return False

    # From `size` on, so that no sum of labels is a label. NaN stands for new data.
    size, unit = math.prod(now.shape), 1 - 1j if now.dtype.kind == "c" else 1.0
    host = np.arange(size, 2 * size).reshape(now.shape) * unit
    labels = {order[0]: now.device.backend.from_host(np.asarray(host), now.device)}
    _send(labels, [node for node in order[1:] if node.device is now.device])
    if now not in labels:
        return False
    old, new = (_seen_through([link, *links], labels[node], base) for node in (order[0], now))
    return np.array_equal(old, new)


def _send(labels: dict[Node, Any], nodes: list[Node]) -> None:
    """Add the labels of those nodes that only move labelled elements."""
    for node in nodes:
        if not any(isinstance(parent, Node) and parent in labels for parent in node.inputs):
            continue
        if node.op._holds_program:
            labels[node] = _through_program(node, labels)
        elif node.op is pick:
            if (picked := labels[node.inputs[0]][node.settings["position"]]) is not None:
                labels[node] = picked
        elif node.op is source:
            labels[node] = labels[node.inputs[0]]
        elif _only_moves(node):
            inputs = [_input(node, i, labels) for i in range(len(node.inputs))]
            labels[node] = node.op._kernels[node.device](*inputs, **node.settings)


def _through_program(node: Node, labels: dict[Node, Any]) -> list[Array | None]:
    """A node that holds a program hides its writes, so its ops are recorded again."""
    body = node.settings["body"]
    if not hasattr(body, "expand"):  # all that a loop gives counts as new data
        return [None] * len(node.shape)
    positions = [i for i, x in enumerate(node.inputs) if isinstance(x, Node) and x in labels]
    with switched(tracer=None, watch=None):
        sources, outputs = body.expand(*body.operands(node, attached=False), positions)
    inner = {fresh: labels[node.inputs[i]] for i, fresh in sources.items()}
    roots = [None if y is None else y._node for y in outputs]
    _send(inner, tracked_ancestry(filter(None, roots))[0])
    return [inner.get(root) for root in roots]


def _only_moves(node: Node) -> bool:
    rule = node.op._rules["backward"]
    moves = node.op.kind == "rearrange" or node.op in _WRITE_THROUGH
    return moves and node.op.pure and rule.declared and rule.joint is None


def _input(node: Node, position: int, labels: dict[Node, Any]) -> Any:
    parent, device = node.inputs[position], node.device
    if node.op._rules["backward"].parts.get(position) is None:  # an index
        return _index(wrap(replay(parent), parent, device)) if isinstance(parent, Node) else parent
    if isinstance(parent, Node) and parent in labels:
        return labels[parent]
    is_complex = np.dtype(getattr(parent, "dtype", float)).kind == "c"
    new = complex(math.nan, math.nan) if is_complex else math.nan
    return device.backend.from_host(np.full(getattr(parent, "shape", ()), new), device)


def _index(tensor: Tensor) -> Array:
    return read(tensor, "telling whether a write has reached a view")


def _seen_through(links: list[Link], labels: Array, base: Tensor) -> Any:
    for link in reversed(links):
        labels = link.op._kernels[base._device](labels, *map(_index, link.arrays), **link.settings)
    return base._device.backend.to_host(labels)
