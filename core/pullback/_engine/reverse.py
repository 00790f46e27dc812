"""The reverse walk. Its own ops are recorded like any others, so every order follows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pullback._engine.calling import PARTIAL, apply_rule, fit, tensor_at, tensor_of
from pullback._engine.cotangents import Cotangents
from pullback._engine.hooks import run_hooks
from pullback._engine.masks import MaskReaders, after_hook, carry_mask, is_all_live
from pullback._engine.opaque import apply_opaque_rule
from pullback._engine.smoothing import with_detours
from pullback._graph.markers import pick, stop_gradient
from pullback._graph.mode import get_mode, set_mode, switched
from pullback._graph.node import Node, TracedNode
from pullback._graph.tensor import Tensor, wrap
from pullback._graph.variable import Variable
from pullback._graph.watch import Watch
from pullback._ops import primitives as prim
from pullback._ops.partial import Masked, Product, dense
from pullback._registry.rules import OUT

_SQUARE = [(0, lambda g, x: g * x * 2, (0,))]
"""The formulas for `x * x`, whose two gradients are the same."""


@np.errstate(all="ignore")
def pull(
    order: list[Node],
    seeds: Iterable[tuple[Node, Tensor]],
    targets: set[Node],
    *,
    record: bool,
    free_from: float = math.inf,
) -> dict[Node, Tensor]:
    """Carry gradients from `seeds` down through `order`, and return those of the targets.

    Args:
        order: The nodes to walk, oldest first.
        record: Whether the walk itself can be differentiated.
        free_from: The serial from which saved values are dropped once they have served.
    """
    watch = Watch(record)
    with switched(recording=record, watch=watch):
        order, detours = with_detours(order) if record else (order, {})
        walk = _Walk(order, detours, watch)
        for node, g in seeds:
            if node in walk.wanted:
                walk.cotangents.add(node, g._plain() if record else stop_gradient(g))
        return walk.run(targets, free_from)


class _Walk:
    def __init__(self, order: list[Node], detours: dict[Node, Node], watch: Watch) -> None:
        self.order = order
        self.detours = detours
        self.wanted = set(order)
        self.watch = watch
        self.cotangents = Cotangents(MaskReaders(order))

    def run(self, targets: set[Node], free_from: float) -> dict[Node, Tensor]:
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
                formulas, inputs = node.op._rules["backward"].quick, node.inputs
                if not inputs:
                    del pending[node]
                elif detours and node in detours:
                    cotangents.add(detours[node], pending.pop(node), live.pop(node, None))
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

    def _checked(self, node: Node, g: Tensor, position: int, part: Any) -> list[tuple[int, Any]]:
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
        if node.op is pick:
            self.cotangents.add_output(node.inputs[0], node.settings["position"], g, live)
            return
        if type(g) is list:
            g, live = _complete(node, g, live)
        elif live is not None and is_all_live(node, live):
            live = None
        parts = apply_rule(node, g, live, positions)
        masks = None
        if self.watch.left_graph:
            parts = self._apply_opaque(node, g, positions)
        if type(live) is Tensor:
            parts, masks = carry_mask(node, parts, live, positions)
            self.watch.left_graph = False
        g = live = None  # so that the parts may reuse their memory
        self._deliver(node, parts, masks)

    def _deliver(self, node: Node, parts: list[tuple[int, Any]], masks: Any) -> None:
        while parts:
            position, part = parts.pop()
            parent = node.inputs[position]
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


def _complete(node: Node, parts: list[Any], masks: list[Any]) -> tuple[Any, Any]:
    """An unused output has a gradient of zeros, and is dead everywhere."""
    for i, (shape, dtype) in enumerate(zip(node.shape, node.dtype, strict=True)):
        if parts[i] is None:
            parts[i] = prim.filled(shape, 0, dtype, node.device)
            if node.op._rules["backward"].reads_live:
                masks[i] = prim.filled(shape, False, bool, node.device)
    return tuple(parts), tuple(masks)
