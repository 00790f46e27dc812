"""Calling an op's own tangent rule, and fitting what it returns to the node's outputs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import switched
from pullback._engine.calling import kept_value
from pullback._engine.opaque import as_one_op
from pullback._graph.node import Node
from pullback._graph.operands import convert
from pullback._graph.rules import forgot_to_return
from pullback._graph.tensor import Tensor, own_handle
from pullback._graph.watch import Watch
from pullback.errors import RuleError


def by_tangent_rule(
    node: Node, tangents: Mapping[int, Tensor], raw: list[bool] | None = None
) -> Any:
    """Give the node's tangent, or the tuple of them. `raw` hears if the rule leaves the graph."""
    inputs = tuple(kept_value(parent, node) for parent in node.inputs)
    arguments = tuple(map(tangents.get, range(len(inputs)))), kept_value(node, node), inputs
    with switched(watch=(watch := Watch())):
        result = _call(node, *arguments)
    if not watch.left_graph:
        return result

    def on_arrays(given: object, out: Any, inputs: Any) -> list[Tensor]:
        pairs = zip(as_tuple(_call(node, given, out, inputs)), as_tuple(out), strict=True)
        return [prim.zeros_for(y) if tangent is None else tangent for tangent, y in pairs]

    if raw is not None:
        raw.append(True)
    results = as_one_op(node, "tangent", on_arrays, arguments)
    return results if type(node.dtype) is tuple else results[0]


def as_tuple(things: Any) -> tuple[Any, ...]:
    return things if type(things) is tuple else (things,)


def _call(node: Node, given: object, out: Any, inputs: Any) -> Any:
    rule = node.op._rules["tangent"]
    if not node.op._trusts(rule):  # it may write to its arguments
        given, out, inputs = own_handle((given, out, tuple(inputs)))
    result = rule(given, out, *inputs, **node.settings)
    if result is None and not node.op._trusts(rule):
        raise forgot_to_return(node.op.name, "tangent", "return 0")
    if type(node.dtype) is not tuple:
        return _fitted(node, result, node.shape, node.dtype)
    if not isinstance(result, tuple | list) or len(result) != len(node.dtype):
        raise RuleError(f"{node.op.name}: its tangent rule must return {len(node.dtype)} tangents")
    return tuple(map(functools.partial(_fitted, node), result, node.shape, node.dtype))


def _fitted(node: Node, result: Any, shape: tuple[int, ...], dtype: Any) -> Tensor | None:
    if result is None or dtype.kind not in "fc":
        return None
    tangent = prim.cast(convert(result, node.device), dtype)
    if tangent.shape == shape:
        return tangent
    sizes = zip(tangent.shape[::-1], shape[::-1], strict=False)
    if tangent.ndim > len(shape) or any(own not in (1, size) for own, size in sizes):
        raise RuleError(
            f"{node.op.name}: its tangent rule returned shape {tangent.shape} for an output of "
            f"shape {shape}."
        )
    return prim.broadcast_to.apply(tangent, shape=shape)
