"""The reverse walk. Its own ops are recorded like any others, so every order follows."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode, set_mode, switched
from pullback._engine.calling import PARTIAL, Parts, apply_rule, fit, tensor_at, tensor_of
from pullback._engine.cotangents import Cotangents
from pullback._engine.hooks import run_hooks
from pullback._engine.linearity import Like, Linear, is_visibly_linear
from pullback._engine.masks import MaskReaders, after_hook, carry_mask, is_all_live
from pullback._engine.opaque import apply_opaque_rule
from pullback._engine.smoothing import with_detours
from pullback._engine.tangent_rules import by_tangent_rule
from pullback._graph.ancestry import leading_to, tracked_ancestry
from pullback._graph.markers import pick, start_tracking, stop_gradient
from pullback._graph.node import Node, TracedNode, next_serial
from pullback._graph.rules import OUT
from pullback._graph.tensor import Tensor, handle, wrap
from pullback._graph.variable import Variable
from pullback._graph.watch import Watch
from pullback._primitives.indexing import dense
from pullback._primitives.partial import Masked, Product, Selected

_SQUARE = [(0, lambda g, x: g * x * 2, (0,))]
"""The formulas for `x * x`, whose two gradients are the same."""


@np.errstate(all="ignore")
def pull(
    order: list[Node],
    seeds: Iterable[tuple[Node, Tensor] | tuple[Node, Tensor, Tensor | None]],
    targets: set[Node],
    *,
    record: bool,
    free_from: float = math.inf,
    masks: dict[Node, Tensor] | None = None,
    apart: Mapping[Node, list[Any]] = {},
    forms_apart: tuple[type, ...] = (Product, Selected),
) -> dict[Node, Tensor]:
    """Carry gradients from `seeds` down through `order`, and return those of the targets.

    Args:
        order: The nodes to walk, oldest first.
        seeds: Nodes with their gradients, and perhaps the masks of their live positions.
        record: Whether the walk itself can be differentiated.
        free_from: The serial from which saved values are dropped once they have served.
        masks: Gets the live positions of each target that is not live everywhere.
        apart: Gets the slices and the low-rank terms for these nodes, which are then not added up.
        forms_apart: Which of those two it gets.
    """
    watch = Watch(record)
    with switched(recording=record, watch=watch):
        order, detours = with_detours(order) if record else (order, {})
        readers = MaskReaders(order, () if masks is None else targets)
        walk = _Walk(order, detours, Cotangents(readers), watch, apart, forms_apart)
        for node, g, *live in seeds:
            if node in walk.wanted:
                walk.cotangents.add(node, g._plain() if record else stop_gradient(g), *live)
        return walk.run(targets, free_from, masks)


class _Walk:
    def __init__(
        self,
        order: list[Node],
        detours: dict[Node, Node],
        cotangents: Cotangents,
        watch: Watch,
        apart: Mapping[Node, list[Any]],
        forms_apart: tuple[type, ...],
    ) -> None:
        self.order, self.apart, self.forms_apart = order, apart, forms_apart
        self.detours = detours
        self.wanted = set(order)
        self.watch = watch
        self.cotangents = cotangents

    def run(
        self, targets: set[Node], free_from: float, masks: dict[Node, Tensor] | None
    ) -> dict[Node, Tensor]:
        """Visit the nodes, newest first.

        The inner loop is `_step` for a real node with no mask and a formula for each input,
        written out. It halves the cost of a small op, which the `chain` benchmark shows.
        """
        found: dict[Node, Tensor] = {}
        cotangents, wanted, watch, mode = self.cotangents, self.wanted, self.watch, get_mode()
        pending, live, products = cotangents.pending, cotangents.live, cotangents.products
        add, multiply, device, tracer = prim.add.apply, prim.multiply, None, mode.tracer
        detours = self.detours
        attached = mode.recording or tracer is not None
        g: Any
        for node in reversed(self.order):
            if products and node in products:
                cotangents.add_products(node)
            if node in pending:
                if node.device is not device:  # what a rule creates must land beside its inputs
                    device = node.device
                    set_mode(mode.but(device=device))
                if node.variable is not None and node.variable.hooks:
                    self._run_hooks(node, node.variable)
                if node in targets:
                    found[node] = pending[node]
                    if masks is not None and node in live:
                        masks[node] = live[node]
                formulas, inputs = node.op._rules["backward"].quick, node.inputs
                if not inputs:
                    del pending[node]
                elif detours and node in detours:
                    cotangents.add(detours[node], pending.pop(node), live.pop(node, None))
                elif node.op is pick:
                    if inputs[0] in wanted:
                        position, mask = node.settings["position"], live.pop(node, None)
                        cotangents.add_output(inputs[0], position, pending.pop(node), mask)
                elif formulas is None or (live and node in live) or node.dtype.kind == "c":
                    self._step(node)
                else:
                    g = pending.pop(node)
                    if node.op is multiply and inputs[0] is inputs[1]:
                        formulas = _SQUARE if multiply._rules["backward"].trusted else formulas
                    for position, function, reads in formulas:
                        parent = inputs[position]
                        kind = type(parent)
                        if (kind is not Node and kind is not TracedNode) or parent not in wanted:
                            continue
                        if not reads:
                            part = function(g)
                        elif len(reads) > 1:
                            part = function(g, *[tensor_at(node, where) for where in reads])
                        else:
                            x = node if reads[0] == OUT else inputs[reads[0]]
                            if type(x) is Node and (value := x.value) is not None:
                                x = wrap(value, x if attached else None, x.device)
                            elif type(x) is not float:
                                x = tensor_of(x, node)
                            part = function(g, x)
                        if type(part) is not Tensor or watch.left_graph:
                            self._deliver(node, self._checked(node, g, position, part), None)
                            continue
                        if (
                            (value := part._value).shape != parent.shape
                            or value.dtype is not parent.dtype
                            or part._device is not parent.device
                        ):
                            part = fit(node, position, part)
                        if live and parent in live:
                            cotangents.add(parent, part)
                        elif parent in pending:
                            pending[parent] = add(pending[parent], part)
                        else:
                            pending[parent] = part
                    g = part = x = value = None  # or these would look shared
                if tracer is not None:
                    tracer.pulled(node, pending)
            if node.value is not None and node.serial >= free_from:
                node.drop_value()
        return found

    def _checked(
        self, node: Node, g: Tensor, position: int, part: Masked | Product | None
    ) -> list[tuple[int, Any]]:
        if self.watch.left_graph:
            return self._apply_opaque(node, g, (position,))
        if type(part) in PARTIAL:
            return [(position, part)]
        return [] if part is None else apply_rule(node, g, None, (position,))

    def _apply_opaque(self, node: Node, g: Any, positions: Any) -> list[tuple[int, Any]]:
        parts = apply_opaque_rule(node, g, positions)
        self.watch.left_graph = False
        return parts

    def _step(self, node: Node) -> None:
        """Pass a node's gradient on to its inputs."""
        g, live = self.cotangents.pending.pop(node), self.cotangents.live.pop(node, None)
        wanted = self.wanted
        positions = {i for i, p in enumerate(node.inputs) if isinstance(p, Node) and p in wanted}
        if not positions:
            return
        if node.op._holds_program:
            needs_mask = self.cotangents.needs_mask
            masked = (i for i in positions if needs_mask(node.inputs[i]))
            found, lives = node.op._pull(node, g, live, positions, masked)
            for position, part in found:
                if type(part) is Tensor:  # which has the type of its input already
                    self.cotangents.add(node.inputs[position], part, lives.get(position))
                else:
                    self._deliver(node, [(position, part)], None)
            return
        if type(g) is list:
            g, live = _complete(node, g, live)
        elif live is not None and is_all_live(node, live):
            live = None
        parts = gradients_of(node, g, live, positions)
        masks = None
        if self.watch.left_graph:
            parts = self._apply_opaque(node, g, positions)
        if type(live) is Tensor:
            parts, masks = carry_mask(node, parts, live, positions, gradients_of)
            self.watch.left_graph = False
        g = live = None  # so that the parts may reuse their memory
        self._deliver(node, parts, masks)

    def _deliver(self, node: Node, parts: list[tuple[int, Any]], masks: Any) -> None:
        while parts:
            position, part = parts.pop()
            parent = node.inputs[position]
            if parent in self.apart and type(part) in self.forms_apart and not masks:
                self.apart[parent].append(part)
                continue
            if type(part) is Product:
                if get_mode().tracer is None:
                    self.cotangents.put_off(parent, part)
                    continue
                part = dense(part, parent.shape)  # a tracer expects each node's work in its turn
            mask = masks.pop(position, None) if masks else None
            if type(mask) is Masked:
                mask = mask.g & mask.mask
            if type(part) is Masked and part.g.shape != parent.shape:
                mask = part.mask if mask is None else mask & part.mask
                part = prim.where.apply(part.mask, part.g, 0)
            if type(part) is Tensor:
                if mask is not None and part.shape != parent.shape:
                    mask = prim.broadcast_to.apply(mask, shape=part.shape)
                    mask = prim.sum_to(mask, parent.shape)
                part = fit(node, position, part)
            else:
                part.g = prim.cast(part.g, parent.dtype)
            if type(mask) is Tensor:
                mask = prim.cast(mask, np.dtype(bool)).to(parent.device)
            self.cotangents.add(parent, part, mask)

    def _run_hooks(self, node: Node, variable: Variable) -> None:
        pending, live = self.cotangents.pending, self.cotangents.live
        if (g := run_hooks(variable, pending[node])) is not None:
            if node in live:
                g, live[node] = after_hook(g, live[node])
            pending[node] = g


def gradients_of(node: Node, g: Any, live: Any, positions: Collection[int]) -> Parts:
    """Apply a node's backward rule, or else the transpose of its tangent rule."""
    if not node.op._rules["backward"].is_missing or node.op._rules["tangent"] is None:
        return apply_rule(node, g, live, positions)
    likes = [node.inputs[i] for i in positions]
    heads = g if type(g) is tuple else (g,)

    def tangents(given: list[Tensor]) -> Sequence[Tensor | None]:
        found = by_tangent_rule(node, dict(zip(positions, given, strict=True)))
        return found if type(found) is tuple else (found,)

    if not node.op._trusts(node.op._rules["tangent"]):
        is_visibly_linear(node, "tangent", tangents, likes)
    found = transpose(tangents, likes, heads)
    return [(i, part) for i, part in zip(positions, found, strict=True) if part is not None]


def transpose(linear: Linear, likes: Sequence[Like], heads: Sequence[Tensor | None]) -> list[Any]:
    """Apply the transpose of a linear function to `heads`: that is its gradient, at any point."""
    floor = next_serial()
    with switched(recording=True):
        zeros = [prim.zeros_for(like) for like in likes]
        points = [start_tracking(x) if x.dtype.kind in "fc" else x for x in zeros]
        images = linear([*map(handle, points)])
    seeds = [
        (y._node, head)
        for y, head in zip(images, heads, strict=True)
        if y is not None and head is not None and y._node is not None and y._node.tracked
    ]
    sources = {x._node for x in points if x._node is not None and x._node.tracked}
    order = leading_to(tracked_ancestry([root for root, _ in seeds], floor)[0], sources)
    found = pull(order, seeds, sources, record=get_mode().recording)
    return [x._node and found.get(x._node) for x in points]


def _complete(node: Node, parts: list[Any], masks: list[Any]) -> tuple[Any, Any]:
    """An unused output has a gradient of zeros, and is dead everywhere."""
    for i, (shape, dtype) in enumerate(zip(node.shape, node.dtype, strict=True)):
        if parts[i] is None:
            parts[i] = prim.filled(shape, 0, dtype, node.device)
            if node.op._rules["backward"].reads_live:
                masks[i] = prim.filled(shape, False, bool, node.device)
    return tuple(parts), tuple(masks)
