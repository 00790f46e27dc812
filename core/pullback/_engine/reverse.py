"""The reverse walk. Its own ops are recorded like any others, so every order follows."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode, set_mode, switched
from pullback._engine import unmasked
from pullback._engine.calling import Parts, apply_rule, fit
from pullback._engine.cotangents import Cotangents
from pullback._engine.hooks import run_hooks
from pullback._engine.linearity import Like, Linear, is_visibly_linear
from pullback._engine.masks import MaskReaders, after_hook, carry_mask, is_all_live
from pullback._engine.opaque import apply_opaque_rule
from pullback._engine.smoothing import with_detours
from pullback._engine.sweeping import large_shapes, walk_in_sweeps
from pullback._engine.tangent_rules import by_tangent_rule
from pullback._graph.ancestry import nodes_between
from pullback._graph.markers import pick, start_tracking, stop_gradient
from pullback._graph.node import NODE_TYPES, Node, next_serial
from pullback._graph.tensor import Tensor, handle, tracked_nodes
from pullback._graph.variable import Variable
from pullback._graph.watch import Watch
from pullback._primitives.indexing import dense
from pullback._primitives.partial import Masked, Product, Selected
from pullback._registry.backend import Device
from pullback._speedups import twin

Starts = list[tuple[Node, Tensor, Tensor | None]]
"""Nodes with their head gradients and masks."""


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
        wanted = set(order)
        starts = [
            (node, g._plain() if record else stop_gradient(g), live[0] if live else None)
            for node, g, *live in seeds
            if node in wanted
        ]
        new_walk = functools.partial(
            _Walk, wanted, detours, targets, watch, free_from, masks, apart, forms_apart
        )
        is_plain = not record and masks is None and not apart
        tries = is_plain and unmasked.is_worth_trying(wanted, [g for _, g, _ in starts])
        if tries and (found := _try_unmasked(new_walk(None), order, starts)) is not None:
            return found
        found = new_walk(MaskReaders(wanted, () if masks is None else targets)).pull(order, starts)
        if tries and not unmasked.has_nan(found.values()):
            unmasked.note_need_of_masks(wanted)
        return found


def _try_unmasked(walk: _Walk, order: list[Node], starts: Starts) -> dict[Node, Tensor] | None:
    try:
        found = walk.pull(order, starts)
    except Exception:
        if walk.cotangents.skipped_a_mask:  # a rule may have refused a NaN
            return None
        raise
    return None if walk.cotangents.skipped_a_mask and unmasked.has_nan(found.values()) else found


class _Walk:
    __slots__ = (
        "apart", "cotangents", "detours", "device", "forms_apart", "found", "free_from", "masks",
        "targets", "wanted", "watch",
    )  # fmt: skip

    def __init__(
        self,
        wanted: set[Node],
        detours: dict[Node, Node],
        targets: set[Node],
        watch: Watch,
        free_from: float,
        masks: dict[Node, Tensor] | None,
        apart: Mapping[Node, list[Any]],
        forms_apart: tuple[type, ...],
        readers: MaskReaders | None,
    ) -> None:
        self.wanted, self.detours, self.targets, self.watch = wanted, detours, targets, watch
        self.free_from, self.masks = free_from, masks
        self.apart, self.forms_apart = apart, forms_apart
        self.cotangents = Cotangents(readers)
        self.device: Device | None = None
        self.found: dict[Node, Tensor] = {}

    def pull(self, order: list[Node], starts: Starts) -> dict[Node, Tensor]:
        for start in starts:
            self.cotangents.add(*start)
        if large := large_shapes(order):
            touched_by = None if self.detours else self._gradients_beside
            walk_in_sweeps(reversed(order), large, self._run_segment, touched_by)
        else:
            self.run(order)
        return self.found

    def _run_segment(self, newest_first: list[Node]) -> None:
        self.run(newest_first[::-1])

    def _gradients_beside(self, node: Node) -> list[Any]:
        nodes = [x for x in (node, *node.inputs) if type(x) in NODE_TYPES]
        return [*map(self.cotangents.pending.get, nodes), *map(self.cotangents.live.get, nodes)]

    @twin
    def run(self, order: Sequence[Node]) -> None:
        """Visit those of these nodes that have a gradient, newest first."""
        pending, products = self.cotangents.pending, self.cotangents.products
        self.device = None
        for node in reversed(order):
            if node in products:
                self.cotangents.add_products(node)
            if node in pending:
                self._visit(node)
            if node.value is not None and node.serial >= self.free_from:
                node.drop_value()

    def _visit(self, node: Node) -> None:
        cotangents = self.cotangents
        pending, live = cotangents.pending, cotangents.live
        if node.device is not self.device:  # what a rule creates must land beside its inputs
            self.device = node.device
            set_mode(get_mode().but(device=node.device))
        if node.variable is not None and node.variable.hooks:
            self._run_hooks(node, node.variable)
        if node in self.targets:
            self.found[node] = pending[node]
            if self.masks is not None and node in live:
                self.masks[node] = live[node]
        if not (inputs := node.inputs):
            del pending[node]
        elif node in self.detours:
            cotangents.add(self.detours[node], pending.pop(node), live.pop(node, None))
        elif node.op is not pick:
            self._step(node)
        elif inputs[0] in self.wanted:
            position, mask = node.settings["position"], live.pop(node, None)
            cotangents.add_output(inputs[0], position, pending.pop(node), mask)
        if (tracer := get_mode().tracer) is not None:
            tracer.pulled(node, pending)

    def _wanted_inputs(self, node: Node) -> list[int]:
        wanted = self.wanted
        return [i for i, x in enumerate(node.inputs) if type(x) in NODE_TYPES and x in wanted]

    @twin
    def _step(self, node: Node) -> None:
        """Pass a node's gradient on to its inputs."""
        g, live = self.cotangents.pending.pop(node), self.cotangents.live.pop(node, None)
        if not (positions := self._wanted_inputs(node)):
            return
        if node.op._holds_program:
            self._step_through_program(node, g, live, positions)
            return
        if type(g) is list:
            g, live = _complete(node, g, live)
        elif live is not None and is_all_live(node, live):
            live = None
        if node.op is prim.multiply and _is_square(node):
            positions = [0]  # its two gradients are the same
            parts = [(0, apply_rule(node, g, None, positions)[0][1] * 2)]
        else:
            parts = gradients_of(node, g, live, positions)
        masks = None
        if self.watch.left_graph:
            parts = self._leave_graph(node, g, live)
        if type(live) is Tensor:
            parts, masks = carry_mask(node, parts, live, positions, gradients_of)
            self.watch.left_graph = False
        g = live = None  # so that the parts may reuse their memory
        self._deliver(node, parts, masks)

    def _step_through_program(self, node: Node, g: Any, live: Any, positions: list[int]) -> None:
        needs_mask = self.cotangents.needs_mask
        masked = (i for i in positions if needs_mask(node.inputs[i]))
        found, lives = node.op._pull(node, g, live, set(positions), masked)
        for position, part in found:
            if type(part) is Tensor:  # which has the type of its input already
                self.cotangents.add(node.inputs[position], part, lives.get(position))
            else:
                self._deliver(node, [(position, part)], None)

    def _leave_graph(self, node: Node, g: Any, live: Any) -> Parts:
        """Apply a rule again, with each formula that works on raw arrays as one opaque op."""
        positions, watch = self._wanted_inputs(node), self.watch
        parts: Parts = []
        if len(positions) > 1 and node.op._rules["backward"].parts:
            for position in positions.copy():
                watch.left_graph = False
                found = apply_rule(node, g, live, (position,))
                if not watch.left_graph:
                    parts += found
                    positions.remove(position)
        if positions:
            parts += apply_opaque_rule(node, g, positions)
        watch.left_graph = False
        return parts

    def _deliver(self, node: Node, parts: list[tuple[int, Any]], masks: Any) -> None:
        while parts:
            position, part = parts.pop()
            parent = node.inputs[position]
            if type(part) is Tensor and not masks:
                self.cotangents.add(parent, fit(node, position, part))
                continue
            if parent in self.apart and type(part) in self.forms_apart and not masks:
                self.apart[parent].append(part)
                continue
            if type(part) is Product:
                if get_mode().tracer is None:
                    self.cotangents.defer(parent, part)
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


def _is_square(product: Node) -> bool:
    return product.inputs[0] is product.inputs[1] and product.op._rules["backward"].trusted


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
    since = next_serial()
    with switched(recording=True):
        zeros = [prim.zeros_for(like) for like in likes]
        points = [start_tracking(x) if x.dtype.kind in "fc" else x for x in zeros]
        images = linear([*map(handle, points)])
    seeds = [
        (y._node, head)
        for y, head in zip(images, heads, strict=True)
        if y is not None and head is not None and y._node is not None and y._node.tracked
    ]
    sources = set(tracked_nodes(points))
    order = nodes_between(sources, [root for root, _ in seeds], since)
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
