"""The gradients and tangents of a body: the ordinary walks, over its ops applied afresh."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._engine.calling import kept_value
from pullback._engine.reverse import pull
from pullback._engine.tangents import push
from pullback._graph.ancestry import nodes_between
from pullback._graph.markers import start_tracking, stop_gradient
from pullback._graph.node import Node, next_serial
from pullback._graph.op import Pulled
from pullback._graph.tensor import Tensor
from pullback._loops.tracer import BodyTracer
from pullback._primitives.partial import Product
from pullback._program.flow import Flow
from pullback._program.program import Equation, Program, evaluate
from pullback._program.subprogram import record_known

Function: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Gradient(NamedTuple):
    g: Tensor
    live: Tensor | None = None
    """The positions that are used, or None for all."""

    def mask(self) -> Tensor:
        return everywhere(self.g, True) if self.live is None else self.live


def everywhere(like: Any, is_live: bool) -> Tensor:
    return prim.filled(like.shape, is_live, bool, like.device)


def no_gradient(like: Any) -> Gradient:
    return Gradient(prim.zeros_for(like), everywhere(like, False))


def heads_of(heads: Sequence[Tensor | None], lives: Sequence[Tensor | None]) -> dict[int, Gradient]:
    return {n: Gradient(g, lives[n]) for n, g in enumerate(heads) if g is not None}


def packed(gradients: Iterable[Gradient]) -> list[Tensor]:
    """List gradients, each followed by its mask if it has one."""
    return [x for gradient in gradients for x in gradient if x is not None]


def unpacked(has_mask: Mapping[int, bool], tensors: Iterable[Tensor]) -> dict[int, Gradient]:
    """Undo `packed`. It takes no more of an iterator than it needs."""
    rest = iter(tensors)
    return {n: Gradient(next(rest), next(rest) if has else None) for n, has in has_mask.items()}


def inputs_of(node: Node) -> list[Tensor]:
    return [kept_value(x, node) for x in node.inputs]


def knowing(program: Program, known: Mapping[int, Tensor]) -> Function:
    """Give the program as a function that records its ops, and computes no `known` value again."""

    def apply(equation: Equation, operands: list[Any]) -> Sequence[Tensor]:
        if known.keys().isdisjoint(equation.outputs) or equation.op._passes_on:
            return equation.apply(operands)
        if known.keys() >= {*equation.outputs}:
            results = [known[n] for n in equation.outputs]
        else:
            pairs = zip(equation.outputs, equation.apply(operands), strict=True)
            results = [known.get(n, again) for n, again in pairs]
        return record_known(equation, operands, results)

    return lambda inputs: evaluate(program, inputs, apply)


def _recorded(
    f: Function, inputs: Sequence[Tensor], positions: Iterable[int]
) -> tuple[dict[int, Node], list[Node | None]]:
    """Run `f` from a fresh node at each position. Give those, and the nodes of its results."""
    fresh = list(inputs)
    with switched(recording=True):
        for i in positions:
            fresh[i] = start_tracking(fresh[i])
        sources: dict[int, Any] = {i: fresh[i]._node for i in positions}
        nodes = [y._node for y in f(fresh)]
    return sources, [node if node is not None and node.tracked else None for node in nodes]


def gradients(
    f: Function,
    inputs: Sequence[Tensor],
    heads: Mapping[int, Gradient],
    positions: Collection[int],
    totals: Mapping[int, Gradient] = {},
    products: Mapping[int, list[Product]] = {},
) -> dict[int, Gradient]:
    """Give the gradients of the inputs at these positions, added to any `totals` so far.

    `products` gets the low-rank terms for its positions, which are then left out.
    """
    since, masks = next_serial(), dict[Node, Tensor]()
    sources, outputs = _recorded(f, inputs, positions)
    seeds = [(sources[i], *total) for i, total in totals.items()]
    seeds += [(node, *head) for n, head in heads.items() if (node := outputs[n]) is not None]
    order = nodes_between(sources.values(), [seed[0] for seed in seeds], since)
    apart, record = {sources[i]: terms for i, terms in products.items()}, get_mode().recording
    found = pull(
        order, seeds, {*sources.values()}, record=record, masks=masks, apart=apart,
        forms_apart=(Product,),
    )  # fmt: skip
    if isinstance(tracer := get_mode().tracer, BodyTracer):  # as after slices that cover an array
        masks = {x: mask for x, mask in masks.items() if not tracer.is_always_true(mask)}
    return {i: Gradient(found[x], masks.get(x)) for i, x in sources.items() if x in found}


def tangents(
    f: Function, inputs: Sequence[Tensor], given: Mapping[int, Tensor]
) -> dict[int, Tensor]:
    """Give the tangents of the results that vary."""
    since, record = next_serial(), get_mode().recording
    sources, outputs = _recorded(f, inputs, given)
    seeds = {sources[i]: t if record else stop_gradient(t) for i, t in given.items()}
    order = nodes_between(seeds, filter(None, outputs), since)
    found = push(order, seeds, {*filter(None, outputs)}, record=record)
    return {n: found[node] for n, node in enumerate(outputs) if node is not None and node in found}


def all_gradients(
    f: Function, inputs: Sequence[Tensor], heads: dict[int, Gradient], wanted: dict[int, bool]
) -> list[Tensor]:
    """List a gradient for each wanted position, and a mask wherever `wanted` asks for one."""
    found = gradients(f, inputs, heads, wanted)
    every = {i: found.get(i) or no_gradient(inputs[i]) for i in wanted}
    return packed(Gradient(x.g, x.mask() if wanted[i] else None) for i, x in every.items())


def as_pulled(found: dict[int, Gradient]) -> Pulled:
    return [(i, x.g) for i, x in found.items()], {i: x.live for i, x in found.items()}


def reached_inputs(flow: Flow, heads: Iterable[int], positions: Collection[int]) -> list[int]:
    """List those of the positions to which the gradients of these outputs go."""
    return sorted({i for n in heads for i in flow.reach[n]}.intersection(positions))


def varying_outputs(
    flow: Flow, tangents: Sequence[Tensor | None]
) -> tuple[dict[int, Tensor], list[int]]:
    """Give the inputs' tangents by position, and the outputs that those reach."""
    given = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
    return given, [n for n, reach in enumerate(flow.reach) if not given.keys().isdisjoint(reach)]
