"""Attaching derivative rules to values that other ops have computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._engine.tangent_rules import as_tuple
from pullback._graph.markers import stop_gradient
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor
from pullback._registry.backend import Array

Tensors = tuple[Any, ...]
Rule = Callable[[Tensors, Tensors, Tensors], Sequence[Any]]


class Rules(NamedTuple):
    """Either rule may be None, and is then the transpose of the other."""

    name: str
    backward: Rule | None
    """`backward(g, out, inputs)` gives a gradient or None for each input."""
    tangent: Rule | None
    """`tangent(tangents, out, inputs)` gives a tangent or None for each output."""


def attach(rules: Rules, outputs: Sequence[Tensor], inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """Give the values of `outputs`, as a function of `inputs` that has these rules."""
    values = [stop_gradient(y) for y in outputs]
    op = _op_named(rules.name, rules.backward is not None, rules.tangent is not None)
    # One output stays bare, for only then can the engine see whether the rule is elementwise.
    count = None if len(values) == 1 else len(values)
    return as_tuple(op.apply(*values, *inputs, rules=rules, count=count))


@functools.lru_cache(256)
def _op_named(name: str, has_backward: bool, has_tangent: bool) -> Op:
    """Errors name an op, so each set of rules gets an op of its own name."""
    op = Op(_pass_on, name=name, pure=True, view=True)
    op._passes_on = True
    op.batch(_batch)
    if has_backward:
        op.backward(_backward)
    if has_tangent:
        op.tangent(_tangent)
    return op


def _pass_on(*operands: Array, rules: Rules, count: int | None, xp: Namespace) -> Any:
    return operands[0] if count is None else operands[:count]


def _backward(g: Any, out: Any, operands: Tensors, rules: Rules) -> Tensors:
    assert rules.backward is not None
    count = len(out := as_tuple(out))
    return (None,) * count + tuple(rules.backward(as_tuple(g), out, operands[count:]))


def _tangent(tangents: Tensors, out: Any, *operands: Any, rules: Rules, count: int | None) -> Any:
    assert rules.tangent is not None
    first = count or 1
    found = [
        0 if t is None else t
        for t in rules.tangent(tangents[first:], as_tuple(out), operands[first:])
    ]
    return found[0] if count is None else found


def _batch(mapped: Sequence[bool], *operands: Any, rules: Rules, count: int | None) -> Any:
    """The values alone. `vmap` sees that the rules are missing, and attaches them, mapped."""
    size = prim.batch_size(mapped, operands)
    found = [
        prim.with_batch_axis(y, has_batch, size)
        for y, has_batch in zip(operands[: count or 1], mapped, strict=False)
    ]
    return found[0] if count is None else found
