"""Choosing the nodes whose rules run under a `Deferrer`, so that their ops share a pass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from operator import attrgetter

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._engine.deferring import Deferrer
from pullback._graph.markers import pick
from pullback._graph.node import Node, is_recorded
from pullback._graph.rules import has_foreign_tangent

MIN_ELEMENTS = 4096
"""No backend sweeps fewer, so a walk over smaller arrays is told apart at a glance."""
_SHORT = 32  # nodes
_REARRANGING = {prim.sum, prim.reshape, prim.transpose, prim.broadcast_to}
_shape_of = attrgetter("shape")


def large_shapes(order: list[Node]) -> set[tuple[int, ...]]:
    """Give those of the nodes' shapes that may be worth a sweep. Under a tracer there are none."""
    if get_mode().tracer is not None:
        return set()
    shapes = set(map(_shape_of, order))
    return {x for x in shapes if x and type(x[0]) is int and math.prod(x) >= MIN_ELEMENTS}


def walk_in_sweeps(
    nodes: Iterable[Node],
    large: set[tuple[int, ...]],
    visit: Callable[[list[Node]], None],
    touched_by: Callable[[Node], Iterable[object]] | None,
) -> None:
    """Call `visit` on one segment of the nodes after another.

    `touched_by` gives the tensors that the visit of a node may use. With None, it may use any.
    """

    def is_swept(node: Node) -> bool:
        op, shape = node.op, node.shape
        if op.kind != "elementwise":
            # Not a rule that gives a slice or a product, which the walk adds up in its own way.
            is_dense = op in _REARRANGING or (op.kind is None and op.fixed_shape)
            if not is_dense or op is pick or op._holds_program:
                return False
            if shape not in large and node.inputs and is_recorded(first := node.inputs[0]):
                shape = first.shape
        return (
            shape in large
            and math.prod(shape) >= node.device.backend.sweeps_from
            and type(node.dtype) is not tuple
            and op._rules["backward"].trusted
            and not has_foreign_tangent(op)
            and (node.variable is None or not node.variable.hooks)
        )

    deferrer = Deferrer()
    for sweeps, group in itertools.groupby(nodes, is_swept):
        segment = list(group)
        if sweeps:
            with switched(tracer=deferrer):
                visit(segment)
            continue
        if touched_by is None or len(segment) > _SHORT:
            deferrer.materialise_all()
        else:
            deferrer.materialise([x for node in segment for x in touched_by(node)])
        visit(segment)
    deferrer.materialise_all()
