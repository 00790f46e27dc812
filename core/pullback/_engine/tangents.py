"""The forward walk. A node's tangent comes from its backward rule, or from its op's kind."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._base.mode import get_mode, set_mode, switched
from pullback._engine.calling import apply_rule, kept_value
from pullback._engine.linearity import (
    backward_of,
    check_by_numbers,
    is_visibly_linear,
    outputs_like,
)
from pullback._engine.masks import can_leak
from pullback._engine.opaque import apply_opaque_rule
from pullback._engine.reverse import transpose
from pullback._engine.smoothing import with_detours
from pullback._engine.sweeping import large_shapes, walk_in_sweeps
from pullback._engine.tangent_rules import as_tuple, by_tangent_rule
from pullback._engine.varying import Varying
from pullback._graph import dispatch
from pullback._graph.markers import identity, pick, source, stop_gradient
from pullback._graph.node import Node, is_recorded
from pullback._graph.op import op
from pullback._graph.ownership import holders, is_sole_owner
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, handle, is_tracked
from pullback._graph.watch import Watch
from pullback._primitives.indexing import dense
from pullback._primitives.partial import Masked
from pullback.errors import MissingRuleError

Tangents = dict[int, Tensor]
"""The tangents of the inputs that vary, by position."""


@np.errstate(all="ignore")
def push(
    order: list[Node], seeds: dict[Node, Tensor], targets: set[Node], *, record: bool
) -> dict[Node, Tensor]:
    """Carry tangents from `seeds` up through `order`, and return those of the targets.

    Args:
        order: The nodes to walk, oldest first.
        record: Whether the walk itself can be differentiated.
    """
    order, detours = with_detours(order) if record else (order, {})
    uses = collections.Counter(p for node in order for p in node.inputs if is_recorded(p))
    found: dict[Node, Any] = dict(seeds)
    varying = Varying()

    def visit(nodes: list[Node]) -> None:
        mode, device = get_mode(), None
        for node in nodes:
            tangents = {}
            for position, parent in enumerate(node.inputs):
                if is_recorded(parent) and parent in found:
                    uses[parent] -= 1
                    is_last = not uses[parent] and parent not in targets
                    tangents[position] = found.pop(parent) if is_last else found[parent]
            if detours and node in detours:
                if (detour := detours[node]) in found:
                    found[node] = found.pop(detour)
                    varying.note_same(node, detour)
            elif tangents:
                if node.device is not device:  # what a rule creates must land beside its inputs
                    device = node.device
                    set_mode(mode.but(device=device))
                found[node] = tangent_of(node, tangents, varying)
                if found[node] is None:
                    del found[node]
                elif mode.tracer is not None:
                    mode.tracer.pushed(node, found[node])

    with switched(recording=record, watch=Watch()):
        if large := large_shapes(order):
            walk_in_sweeps(order, large, visit, None)
        else:
            visit(order)
    return {node: found[node] for node in targets if node in found}


def tangent_of(node: Node, tangents: Tangents, varying: Varying) -> Any:
    op = node.op
    if op is pick:
        return tangents[0][node.settings["position"]]
    if op is source or op is identity:
        varying.note_rearranged(node, {0: True})
        return tangents[0]
    if op._rules["tangent"] is not None:
        return _by_own_rule(node, tangents)
    rule = op._rules["backward"]
    if rule.trusted:
        return _by_kind(node, tangents, varying)
    if not is_visibly_linear(node, "backward", backward_of(node, tangents), outputs_like(node)):
        check_by_numbers(node, tangents, lambda t: _by_kind(node, t, Varying()))
    elif op.kind != "elementwise":  # the other kinds would go round the user's rule
        if op.kind == "rearrange" and rule.declared and rule.joint is None:
            varying.note_rearranged(node, {i: i in tangents for i, f in rule.parts.items() if f})
        return _by_transposing(node, tangents)
    return _by_kind(node, tangents, varying)


def _by_kind(node: Node, tangents: Tangents, varying: Varying) -> Any:
    serves = node.op._rules["backward"].declared and type(node.dtype) is not tuple
    shortcut = _SHORTCUTS.get(node.op.kind) if serves else None
    tangent = shortcut(node, tangents, varying) if shortcut else NotImplemented
    return _by_transposing(node, tangents) if tangent is NotImplemented else tangent


def _total(node: Node, terms: list[Tensor]) -> Tensor | None:
    return prim.cast(functools.reduce(prim.add.apply, terms), node.dtype) if terms else None


def _by_own_rule(node: Node, tangents: Tangents) -> Any:
    is_raw: list[bool] = []
    result = by_tangent_rule(node, tangents, is_raw)
    if not is_raw or not any(map(is_tracked, results := as_tuple(result))):
        return result
    # A raw rule has no derivatives of its own, but the backward rule may supply them.
    with contextlib.suppress(MissingRuleError):
        others = as_tuple(_by_transposing(node, tangents))
        results = tuple(
            y if other is None else _standing_for.apply(stop_gradient(y), other)
            for y, other in zip(results, others, strict=True)
        )
    return results if type(result) is tuple else results[0]


@op(kind="elementwise", pure=True, trusted=True)
def _standing_for(value: object, other: object, *, xp: Namespace) -> Any:
    """`value`, with the derivatives of `other`."""
    return value


_standing_for.backward(value=None, other=lambda g: g)


def _elementwise(node: Node, tangents: Tangents, varying: Varying) -> Any:
    """The Jacobian is diagonal, so the backward rule serves as it is."""
    is_complex = node.dtype.kind == "c" or any(t.dtype.kind == "c" for t in tangents.values())
    if is_complex and not (node.op.holomorphic and node.dtype.kind == "c"):
        return NotImplemented
    watch = get_mode().watch
    assert watch is not None
    terms, selectors = [], {}
    for position, tangent in tangents.items():
        g = prim.conj(prim.cast(tangent, node.dtype))  # the engine conjugates before and after
        if g.shape != node.shape:
            g = prim.broadcast_to.apply(g, shape=node.shape)
        watch.left_graph = False
        for _, part in apply_rule(node, g, None, (position,)):
            term = dense(part, node.shape) if type(part) is Masked else part
            if watch.left_graph or type(term) is not Tensor or term.shape != node.shape:
                return NotImplemented
            selectors[position] = part.mask if type(part) is Masked else None
            if node.inputs[position] in varying and can_leak(node):
                term = prim.where.apply(varying.mask_of(node.inputs[position]), term, 0)
            terms.append(prim.conj(term) if is_complex else term)
    varying.note_elementwise(node, selectors)
    return _total(node, terms)


def _linear(node: Node, tangents: Tangents, varying: Varying) -> Any:
    """Apply the op to the tangents. Data that does not vary counts as zero, and indices stay."""
    op, rule = node.op, node.op._rules["backward"]
    inputs: list[Any] = []
    varies = {}
    for position, parent in enumerate(node.inputs):
        is_scalar = type(parent) in PYTHON_SCALARS
        is_data = rule.joint is not None or rule.parts.get(position) is not None
        if is_data:
            varies[position] = position in tangents
        if position in tangents:
            if not is_data:
                return NotImplemented
            inputs.append(tangents[position])
        elif not is_data:
            inputs.append(kept_value(parent, node))
        elif rule.joint and np.dtype(type(parent) if is_scalar else parent.dtype).kind not in "fc":
            return NotImplemented  # only the rule knows whether this is data or an index
        elif is_scalar:
            inputs.append(type(parent)(0))
        else:
            inputs.append(prim.filled(parent.shape, 0, parent.dtype, node.device))
    if op.kind == "rearrange":
        varying.note_rearranged(node, varies)
    tangents.clear()
    # Filling an array row by row would be quadratic if each write copied the tangent.
    if op._overwrites and holders(inputs[0]) == 1 and get_mode().tracer is None:
        return dispatch.apply(op, inputs, node.settings, overwrite=is_sole_owner(inputs[0]))
    return prim.cast(op.apply(*inputs, **node.settings), node.dtype)


def _bilinear(node: Node, tangents: Tangents, varying: Varying) -> Tensor | None:
    terms = []
    for position, tangent in tangents.items():
        inputs = [
            tangent if i == position else kept_value(x, node) for i, x in enumerate(node.inputs)
        ]
        terms.append(node.op.apply(*inputs, **node.settings))
    return _total(node, terms)


_SHORTCUTS: dict[str | None, Any] = {
    "elementwise": _elementwise,
    "rearrange": _linear,
    "linear": _linear,
    "bilinear": _bilinear,
}


def _by_transposing(node: Node, tangents: Tangents) -> Any:
    """The backward rule is linear in `g`, so its gradient with respect to `g` is forward mode."""
    linear = backward_of(node, tangents)

    def in_graph(heads: list[Tensor]) -> Sequence[Tensor | None]:
        with switched(watch=(watch := Watch())):
            found = linear([*map(handle, heads)])
            if watch.left_graph:  # the opaque op's own rule then says what is wrong
                return backward_of(node, tangents, apply_opaque_rule)(heads)
        return found

    results = transpose(in_graph, outputs_like(node), list(tangents.values()))
    return tuple(results) if type(node.dtype) is tuple else results[0]
