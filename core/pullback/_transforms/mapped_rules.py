"""Keeping the user's derivative rules and hooks under `vmap`.

A batching rule may compute the batch with other ops, whose derivative need not be the one that the
user gave: rounding with a straight-through gradient, say. The batch then gets the example's rules,
mapped.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from pullback._engine.calling import apply_rule, fit
from pullback._engine.hooks import run_hooks
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.markers import identity
from pullback._graph.node import Node
from pullback._graph.rules import OUT, has_own_rules
from pullback._graph.tensor import Tensor, is_tracked, tracked_nodes
from pullback._graph.variable import Variable
from pullback._primitives.indexing import dense
from pullback._transforms.attached import Rules, Tensors, attach
from pullback._transforms.forward_mode import jvp
from pullback._transforms.reverse_mode import vjp

Vmap = Callable[..., Callable[..., Any]]


def with_hooks(batch: Tensor, example: Variable, vmap: Vmap) -> Tensor:
    """Have a backward through the batch run the example's hooks, on each example's gradient."""

    def on_example(g: Tensor) -> Tensor:
        return g if (replaced := run_hooks(example, g)) is None else replaced

    def hook(g: Tensor) -> Tensor | None:
        result = vmap(on_example)(g)
        return None if example.hooks_only_look else result

    marked: Tensor = identity.apply(batch)
    if marked._node is not None and marked._node.tracked:
        marked._node.variable = Variable("null", is_leaf=False, since=marked._node.serial)
        marked._node.variable.hooks[example] = hook
        marked._node.variable.hooks_only_look = example.hooks_only_look
    return marked


def with_rules(
    batches: Tensors,
    example: Node,
    inputs: Sequence[Any],
    mapped: Sequence[bool],
    since: int,
    vmap: Vmap,
) -> Tensors:
    """Give the results of a batching rule, whose nodes start at `since`, the example's rules."""
    wanted = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and is_tracked(x)]
    if not (example.tracked and wanted):
        return batches
    steps = tracked_ancestry(tracked_nodes(batches), since)[0]
    if any(has_own_rules(step.op) for step in steps):
        return batches  # such as the op itself, applied to the whole batch
    own = _rules_of(example, wanted)
    axes = tuple(0 if has_batch else None for has_batch in mapped)

    def of(positions: list[int], out: Tensors, inputs: Tensors) -> tuple[Any, list[Tensor]]:
        def function(*varied: Tensor) -> Tensors:
            new = dict(zip(positions, varied, strict=True))
            return attach(own, out, [new.get(i, x) for i, x in enumerate(inputs)])

        return function, [inputs[i] for i in positions]

    def pull_one(g: Tensors, out: Tensors, inputs: Tensors) -> Tensors:
        function, primals = of(wanted, out, inputs)
        return vjp(function, *primals)[1](g)

    def push_one(tangents: dict[int, Tensor], out: Tensors, inputs: Tensors) -> Any:
        return jvp(*of(list(tangents), out, inputs), list(tangents.values()))[1]

    def backward(g: Tensors, out: Tensors, inputs: Tensors) -> list[Any]:
        each = zip(wanted, vmap(pull_one, (0, 0, axes))(g, out, inputs), strict=True)
        found = {i: part if mapped[i] else part.sum(axis=0) for i, part in each}
        return [found.get(i) for i in range(len(inputs))]

    def tangent(tangents: Tensors, out: Tensors, inputs: Tensors) -> Any:
        given = {i: t for i, t in enumerate(tangents) if t is not None}
        return vmap(push_one, ({i: axes[i] for i in given}, 0, axes))(given, out, inputs)

    return attach(
        Rules(own.name, own.backward and backward, own.tangent and tangent), batches, inputs
    )


def _rules_of(example: Node, wanted: list[int]) -> Rules:
    """Give a node's rules as functions, to be called on other values of the same types."""
    node = copy.copy(example)  # which stays whole if the example's graph is let go
    several = type(node.dtype) is tuple
    own_tangent = node.op._rules["tangent"]

    def backward(g: Tensors, out: Tensors, inputs: Tensors) -> list[Any]:
        values = {**dict(enumerate(inputs)), OUT: out if several else out[0]}
        heads, live = (g, (None,) * len(g)) if several else (g[0], None)
        parts = apply_rule(node, heads, live, set(wanted), values.__getitem__)
        found = {i: fit(node, i, dense(part, inputs[i].shape)) for i, part in parts}
        return [found.get(i) for i in range(len(inputs))]

    def tangent(tangents: Tensors, out: Tensors, inputs: Tensors) -> Any:
        result = own_tangent(tangents, out if several else out[0], *inputs, **node.settings)
        return result if several else (result,)

    is_missing = node.op._rules["backward"].is_missing
    return Rules(node.op.name, None if is_missing else backward, own_tangent and tangent)
