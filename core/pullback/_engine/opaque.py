"""Rules that compute on raw arrays.

The graph cannot see inside such a rule, so the whole of it becomes one op. `vmap` loops that op
and `jit` calls it anew, and differentiating it is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import switched
from pullback._base.trees import flatten, unflatten
from pullback._engine.calling import apply_rule, fit, tensor_at, tensor_of
from pullback._graph.node import Node
from pullback._graph.op import Op
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, wrap
from pullback._primitives.indexing import dense
from pullback.errors import MissingRuleError


def as_one_op(
    node: Node, kind: str, rule: Callable[..., Sequence[Tensor]], arguments: tuple[Any, ...]
) -> tuple[Tensor, ...]:
    """Apply `rule(*arguments)` as one op. The arguments are trees of tensors and numbers."""
    leaves, structure = flatten(arguments)

    def forward(*arrays: Any) -> tuple[Any, ...]:
        tensors = [a if type(a) in PYTHON_SCALARS else wrap(a, None, node.device) for a in arrays]
        with switched(device=node.device):
            return tuple(rule(*unflatten(structure, tensors)))

    def refuse(g: Any) -> None:
        raise MissingRuleError(
            f"{node.op.name}: its {kind} rule leaves the graph (it works on raw arrays, or on a "
            "value that is neither an input nor an output), so it serves only first derivatives "
            f"in {'reverse' if kind == 'backward' else 'forward'} mode. Write the rule with "
            "pullback functions, or make the raw part an op with a rule of its own."
        )

    opaque = Op(forward, name=f"{node.op.name}.{kind}", fixed_shape=True)
    opaque.backward(refuse)
    return opaque.apply(*leaves)  # type: ignore[no-any-return]


def apply_opaque_rule(node: Node, g: Any, wanted: Container[int]) -> list[tuple[int, Any]]:
    """Do what `apply_rule` does, as one op."""
    positions = [i for i in range(len(node.inputs)) if i in wanted]
    rule = node.op._rules["backward"]
    formulas = [rule.joint, *(rule.parts.get(i) for i in positions)]
    reads = sorted({where for f in formulas if f for where in f.positions(len(node.inputs))})

    def gradients(g: Any, values: dict[int, Any], _: object) -> list[Tensor]:
        found = dict(apply_rule(node, g, None, set(positions), values.__getitem__))
        return [
            fit(node, i, dense(found[i], node.inputs[i].shape))
            if i in found
            else prim.zeros_for(node.inputs[i])
            for i in positions
        ]

    # What the rule did not name, it may have read through a closure: it depends on every input.
    unnamed = [tensor_of(p, node) for p in node.inputs if isinstance(p, Node) and not reads]
    values = {where: tensor_at(node, where) for where in reads}
    results = as_one_op(node, "backward", gradients, (g, values, unnamed))
    return list(zip(positions, results, strict=True))
