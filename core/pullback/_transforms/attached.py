"""Attaching derivative rules to values that other ops have computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback._graph.markers import stop_gradient
from pullback._graph.tensor import Tensor
from pullback._ops import primitives as prim
from pullback._registry.backend import Array
from pullback._registry.op import Op

Tensors = tuple[Any, ...]
Rule = Callable[[Tensors, Tensors, Tensors], Sequence[Any]]


class Rules(NamedTuple):
    name: str
    backward: Rule
    """`backward(g, out, inputs)` gives a gradient or None for each input."""
    tangent: Rule | None
    """`tangent(tangents, out, inputs)` gives one for each output. None transposes `backward`."""


def attach(rules: Rules, outputs: Sequence[Tensor], inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """Give the values of `outputs`, as a function of `inputs` that has these rules."""
    values = [stop_gradient(y) for y in outputs]
    op = _op_named(rules.name, rules.tangent is not None)
    return op.apply(*values, *inputs, rules=rules, count=len(values))  # type: ignore[no-any-return]


@functools.lru_cache(256)
def _op_named(name: str, has_tangent: bool) -> Op:
    """Errors name an op, so each set of rules gets an op of its own name."""
    op = Op(_pass_on, name=name, pure=True, fixed_shape=True)
    op.backward(functools.partial(_backward))
    op.batch(_batch)
    if has_tangent:
        op.tangent(functools.partial(_tangent))
    return op


def _pass_on(*operands: Array, rules: Rules, count: int, xp: Any) -> tuple[Array, ...]:
    return operands[:count]


def _backward(g: Tensors, out: Tensors, operands: Tensors, rules: Rules, count: int) -> Tensors:
    return (None,) * count + tuple(rules.backward(g, out, operands[count:]))


def _tangent(tangents: Tensors, out: Tensors, *operands: Any, rules: Rules, count: int) -> Tensors:
    assert rules.tangent is not None
    return tuple(rules.tangent(tangents[count:], out, operands[count:]))


def _batch(mapped: Sequence[bool], *operands: Any, rules: Rules, count: int) -> Tensors:
    """The values alone. `vmap` sees that the rules are missing, and attaches them, mapped."""
    size = len(operands[mapped.index(True)])
    return tuple(
        y if has_batch else prim.broadcast_to.apply(y, shape=(size, *y.shape))
        for y, has_batch in zip(operands[:count], mapped, strict=False)
    )
