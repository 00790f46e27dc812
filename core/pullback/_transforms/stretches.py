"""Folding a stretch of a loop into one node.

`checkpoint` drops values and keeps nodes, which on small arrays weigh as much. But the stretches of
a loop repeat the same ops, so each can be one node, and all can share one list of instructions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pullback._engine.reverse import pull
from pullback._graph import dispatch
from pullback._graph.ancestry import leading_to, tracked_ancestry
from pullback._graph.markers import identity, pick, source, start_tracking
from pullback._graph.mode import get_mode, switched
from pullback._graph.node import EXPIRED, Node, is_recorded, next_serial
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, is_tracked, wrap
from pullback._ops import primitives as prim
from pullback._ops.partial import Masked
from pullback._registry.backend import Array
from pullback._registry.op import op
from pullback._transforms.tangents import push


class _Slot(int):
    """The place of an input or an earlier result, as against a constant."""

    __slots__ = ()


def outside_inputs(nodes: list[Node]) -> list[Node] | None:
    """List the older nodes that `nodes` read, or give None if they cannot be folded."""
    inside, device = set(nodes), nodes[0].device
    outside: dict[Node, None] = {}
    for node in nodes:
        repeatable = (node.op.pure or node.op is source) and node.inputs is not EXPIRED
        if not repeatable or type(node) is not Node or node.variable or node.device is not device:
            return None
        for parent in node.inputs:
            if is_recorded(parent) and parent not in inside:
                outside[parent] = None
    plain = all(type(p) is Node and type(p.dtype) is not tuple for p in outside)
    return list(outside) if plain and all(p.device is device for p in outside) else None


class Recipe:
    """The ops of some nodes, oldest first. What an `earlier` recipe has too is shared with it."""

    def __init__(
        self, inputs: list[Node], nodes: list[Node], outputs: list[Node], earlier: Recipe | None
    ) -> None:
        slots = {node: _Slot(i) for i, node in enumerate((*inputs, *nodes))}
        self.device = nodes[0].device
        self.outputs = [slots[node] for node in outputs]
        self.instructions: list[tuple[Any, ...]] = []
        for node in nodes:
            operands = [slots[p] if type(p) is Node else p for p in node.inputs]
            if node.op is source:  # of a transform within the stretch, which has ended
                self.instructions.append((identity, {}, *(operands or [node.value])))
            else:
                self.instructions.append((node.op, node.settings, *operands))
        for i, old in enumerate(earlier.instructions[: len(nodes)] if earlier else ()):
            if _same(old, self.instructions[i]):
                self.instructions[i] = old

    def run(self, inputs: Sequence[Tensor], kept: Mapping[int, Node] = {}) -> list[Tensor]:
        """Issue the ops again. The results of some may be put under the nodes that they had."""
        values: list[Any] = list(inputs)
        last_use = {
            x: i for i, parts in enumerate(self.instructions) for x in parts if type(x) is _Slot
        }
        last_use.update(dict.fromkeys(self.outputs, len(self.instructions)))
        for i, (each, settings, *operands) in enumerate(self.instructions):
            slots = [x for x in operands if type(x) is _Slot]
            for j, x in enumerate(operands):
                if type(x) is _Slot:
                    operands[j] = values[x]
                elif type(x) not in PYTHON_SCALARS:
                    operands[j] = wrap(x, None, self.device)
            if each is pick:
                result = operands[0][settings["position"]]
            else:
                result = each.apply(*operands, **settings)
            if i in kept and type(result) is tuple:
                result = dispatch.outputs_of(kept[i], tuple(y._value for y in result))
            elif i in kept:
                result = wrap(result._value, kept[i], self.device)
            values.append(result)
            for slot in slots:
                if last_use[slot] == i:
                    values[slot] = None
        return [values[slot] for slot in self.outputs]


def _same(a: Any, b: Any) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0, and compares arrays by identity."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    if kind is dict:
        return _same(tuple(a.items()), tuple(b.items()))
    if kind is float:
        return bool(a == b) and math.copysign(1, a) == math.copysign(1, b)
    return isinstance(a, int | str | slice | np.dtype) and bool(a == b)


@op(pure=True)
def stretch(*inputs: Array, recipe: Recipe, xp: Any) -> tuple[Array, ...]:
    with switched(tracer=None):
        return tuple(y._value for y in recipe.run([wrap(x, None, recipe.device) for x in inputs]))


@op(pure=True, fixed_shape=True)
def _entrance(x: Array, *, report: Any, xp: Any) -> Array:
    """Tells which of its positions are used, so that the mask goes on from stretch to stretch."""
    return x


_entrance.backward(x=lambda g, live, report: report(live) or g)
_entrance.tangent(lambda tangents, out, x, report: tangents[0])


@stretch.backward
def _(g: Any, out: Any, *inputs: Tensor, recipe: Recipe, live: Any) -> tuple[Any, ...]:
    record, floor = get_mode().recording, next_serial()
    masks: dict[int, Any] = {}
    with switched(recording=True):
        fresh = [start_tracking(x) for x in inputs]
        entered = [
            _entrance.apply(x, report=functools.partial(masks.__setitem__, i))
            for i, x in enumerate(fresh)
        ]
        outputs = recipe.run(entered)
        used = [
            y if mask is None else prim.where.apply(mask, y, 0)
            for y, mask in zip(outputs, live, strict=True)
        ]
    seeds: Any = [(y._node, head) for y, head in zip(used, g, strict=True) if is_tracked(y)]
    sources: Any = [x._node for x in fresh]
    order = leading_to(tracked_ancestry([node for node, _ in seeds], floor)[0], sources)
    found = pull(order, seeds, set(sources), record=record)
    return tuple(
        found.get(node) if masks.get(i) is None else Masked(found[node], masks[i])
        for i, node in enumerate(sources)
    )


@stretch.tangent
def _(tangents: Any, out: Any, *inputs: Tensor, recipe: Recipe) -> tuple[Any, ...]:
    record, floor = get_mode().recording, next_serial()
    with switched(recording=True):
        fresh = [start_tracking(x) for x in inputs]
        outputs: Any = [y._node for y in recipe.run(fresh)]
    seeds: Any = {x._node: t for x, t in zip(fresh, tangents, strict=True) if t is not None}
    order = leading_to(tracked_ancestry(outputs, floor)[0], seeds)
    return tuple(map(push(order, seeds, set(outputs), record=record).get, outputs))
