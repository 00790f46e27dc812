"""Knowing which positions of a value are unused, so that they pass nothing back.

A position is dead if the result does not use it. Its gradient is zero, and must stay zero when a
rule multiplies it by NaN or infinity, so a mask of live positions travels with the gradient. The
mask never depends on the gradient's values: that would make rules nonlinear, and second
derivatives wrong.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import switched
from pullback._engine.calling import Parts, apply_rule
from pullback._graph.ancestry import nodes_between
from pullback._graph.markers import pick, start_tracking
from pullback._graph.node import Node, is_recorded
from pullback._graph.tensor import PYTHON_SCALARS, Tensor
from pullback._graph.tracer import peek


def is_all_live(node: Node, live: Tensor) -> bool:
    """Look only where looking is free. Overlapping slices, as in a stencil, often cover all."""
    values = None if node.op.kind == "rearrange" else peek(live)
    return values is not None and bool(values.all())


def carry_mask(
    node: Node, parts: Parts, live: Tensor, positions: Collection[int], rule: Callable[..., Parts]
) -> tuple[Parts, dict[int, Any]]:
    """Keep the dead positions of a node's gradient dead in those of its inputs."""
    own = node.op._rules["backward"]
    if node.op.kind == "rearrange" and own.declared and not own.is_missing:
        return parts, dict(apply_rule(node, live, None, positions))
    if node.op.kind != "elementwise":
        diagonal: Collection[int] = (
            _acts_elementwise(node, positions, rule) if _may_be_elementwise(node) else set()
        )
    else:
        diagonal = positions
    if can_leak(node):
        # Select, never multiply by the mask: 0 * nan is nan.
        parts = [
            (i, prim.where.apply(live, part, 0) if i in diagonal and type(part) is Tensor else part)
            for i, part in parts
        ]
    return parts, dict.fromkeys(diagonal, live)


def _may_be_elementwise(node: Node) -> bool:
    return node.op.kind is None and not node.op.fixed_shape and type(node.dtype) is not tuple


def _acts_elementwise(
    node: Node, positions: Collection[int], rule: Callable[..., Parts]
) -> set[int]:
    """For an op of no declared kind, find the inputs whose rule treats `g` elementwise."""
    with switched(recording=True):
        g = start_tracking(prim.zeros_for(node))
        parts = rule(node, g, None, positions)
    assert g._node is not None
    found = set()
    for position, part in parts:
        if type(part) is Tensor and part.shape == node.shape and part._node is not None:
            path = nodes_between([g._node], [part._node], g._node.serial)
            if path and all(step.op.kind == "elementwise" for step in path[1:]):
                found.add(position)
    return found


def can_leak(node: Node) -> bool:
    """Whether the node's rule may turn a gradient of zero into NaN."""
    tracked = tuple([is_recorded(p) and p.tracked for p in node.inputs])
    *saved, saves_out = node.op._saves[tracked]
    return saves_out or any(
        save and not (type(x) in PYTHON_SCALARS and 0 < abs(x) < math.inf)
        for save, x in zip(saved, node.inputs, strict=True)
    )


class MaskReaders:
    """Says whether a mask at a node could matter further down. If not, none is ever built."""

    def __init__(self, walked: Container[Node], asked: Iterable[Node]) -> None:
        self._walked = walked
        self._known = dict.fromkeys(asked, True)

    def __call__(self, node: Node) -> bool:
        """Search down from the node for one that reads its mask. None is looked at twice."""
        known = self._known
        if node in known:
            return known[node]
        path: list[tuple[Node, Iterator[Node]]] = []
        below: Node | None = node
        while below is not None or path:
            if below is None:
                known[path.pop()[0]] = False
            elif known.get(below) or (below not in known and _reads_mask(below)):
                known.update({each: True for each, _ in path})
                known[below] = True
                return True
            elif below not in known:
                path.append((below, self._passes_mask_to(below)))
            below = next(path[-1][1], None) if path else None
        return False

    def _passes_mask_to(self, node: Node) -> Iterator[Node]:
        passes = node.op.kind in ("elementwise", "rearrange") or node.op is pick
        return iter([x for x in node.inputs if is_recorded(x) and x in self._walked] * passes)


def _reads_mask(node: Node) -> bool:
    if node.variable is not None and node.variable.hooks:
        return True
    op = node.op
    return bool(node.inputs) and (
        (op.kind == "elementwise" and can_leak(node))
        or _may_be_elementwise(node)
        or op._rules["backward"].reads_live
        or op._holds_program
    )


def after_hook(g: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    """Give a hook's gradient and its mask. A number that it puts at a dead position is a use."""
    g = prim.where.apply(live | (g == g), g, 0)
    return g, live | (g != 0)
