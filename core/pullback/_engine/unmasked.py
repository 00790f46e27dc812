"""Trying a walk with no masks first.

A dead position has a gradient of zero, and all that its mask does is to keep a rule from turning
that into NaN. Rules are linear in the gradient, so such a NaN either reaches a result or does not
matter. A walk with no masks whose results have no NaN is therefore right, and most are. Any other
is done again with masks, as a second backward would be.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable
from operator import attrgetter

from pullback._base.mode import get_mode
from pullback._graph.markers import pick, source
from pullback._graph.node import Node, TracedNode
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor
from pullback._speedups import twin

_op_of, _device_of = attrgetter("op"), attrgetter("device")

_needed_masks: collections.deque[int] = collections.deque(maxlen=64)
"""The latest sets of ops whose walks needed their masks, hashed. A loop is wrong only once."""


def is_worth_trying(nodes: set[Node], heads: Iterable[Tensor]) -> bool:
    """Whether the results can be looked at for free, and nobody could notice a second walk."""
    if get_mode().tracer is not None or any(type(g._node) is TracedNode for g in heads):
        return False
    ops = frozenset(map(_op_of, nodes))
    return (
        hash(ops) not in _needed_masks
        and all(map(_has_no_effects, ops))
        and all(device.backend.on_host for device in set(map(_device_of, nodes)))
        and _can_be_replayed(nodes)
    )


def note_need_of_masks(nodes: Iterable[Node]) -> None:
    _needed_masks.append(hash(frozenset(map(_op_of, nodes))))


def _has_no_effects(op: Op) -> bool:
    if op is source or op is pick:
        return True
    rule = op._rules["backward"]
    return op.pure and op.trusted and rule.trusted and not (rule.is_missing or op._holds_program)


@twin
def _can_be_replayed(nodes: set[Node]) -> bool:
    """Whether the saved values follow from these nodes alone, and take no more memory than now."""
    for node in nodes:
        if type(node) is not Node or node.dropped or (node.variable and node.variable.hooks):
            return False
        for x in node.inputs:
            if isinstance(x, Node) and x.value is None and x not in nodes:
                return False
    return True


def has_nan(gradients: Collection[Tensor | list[Tensor | None]]) -> bool:
    """A node of several outputs has a list of gradients."""
    tensors = (g for each in gradients for g in (each if type(each) is list else (each,)))
    return any(
        g._device.backend.namespace.count_nonzero(g._value != g._value)  # quicker than `any`
        for g in tensors
        if type(g) is Tensor
    )
