"""Issuing the nodes of one example again, for the whole batch."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike
from pullback._base.mode import get_mode, set_mode, switched
from pullback._engine.calling import tensor_of
from pullback._graph import dispatch
from pullback._graph.markers import pick, stop_gradient
from pullback._graph.node import EXPIRED, Node, Pending, TracedNode, by_serial, expired, next_serial
from pullback._graph.op import Op
from pullback._graph.operands import convert
from pullback._graph.ownership import holders, is_sole_owner
from pullback._graph.rules import has_own_rules
from pullback._graph.scope import Scope
from pullback._graph.tensor import Tensor, is_tracked
from pullback._graph.tracer import Tracer
from pullback._registry.backend import Device
from pullback._transforms.mapped_rules import Vmap, with_hooks, with_rules
from pullback.errors import RuleError, TrackingError


def is_mapped(thing: object, level: Scope) -> bool:
    return type(thing) is TracedNode and level in thing.levels


def reissue(
    roots: list[Node], known: dict[Node, Any], level: Scope, size: int, vmap: Vmap
) -> list[Tensor]:
    """Give each root's value with a leading batch axis. `known` has those of the arguments."""
    uses = collections.Counter(roots)
    order = [node for node in uses if node not in known]
    for node in order:  # grows as it goes
        if node.inputs is EXPIRED:
            raise expired(node)
        for parent in node.inputs:
            if is_mapped(parent, level):
                uses[parent] += 1
                if uses[parent] == 1 and parent not in known:
                    order.append(parent)
    order.sort(key=by_serial)

    batches = {
        node: with_hooks(batch, node.variable, vmap)
        if node.variable and node.variable.hooks
        else batch
        for node, batch in known.items()
    }
    # A node does not say whether warnings were silenced around it, as they are in a backward.
    with switched(scopes=(*get_mode().scopes, *_ended_scopes(uses))), np.errstate(all="ignore"):
        modes = {tracked: get_mode().but(recording=tracked) for tracked in (False, True)}
        for node in order:
            set_mode(modes[node.tracked])
            first = node.inputs[0]
            is_spare = (
                node.op in (prim.setitem, prim.add_at)
                and is_mapped(first, level)
                and uses[first] == 1
                and first.value is None  # or a checkpoint keeps it
            )
            if is_spare and holders(batches[first]) == 1 and get_mode().tracer is None:
                set_mode(get_mode().but(tracer=_ReusingTracer(batches[first])))
            batches[node] = _batch_of(node, batches, level, size, vmap)
            if node.variable is not None and node.variable.hooks:
                batches[node] = with_hooks(batches[node], node.variable, vmap)
            for parent in node.inputs:
                if is_mapped(parent, level):
                    uses[parent] -= 1
                    if not uses[parent] and parent not in known:
                        _keep_as_example_does(parent, batches.pop(parent))
    return [batches[node] for node in roots]


def _ended_scopes(nodes: Iterable[Node]) -> set[Scope]:
    """The calls of `grad` whose nodes the example used while they ran, as the batch must now."""
    used = {x.scopes for node in nodes for x in (node, *node.inputs) if isinstance(x, Node)}
    return {scope for scopes in used for scope in scopes if scope.abandoned}


class _ReusingTracer(Tracer):
    """Lets a write reuse a batch that nothing else needs, or n writes would copy it n times."""

    def __init__(self, spare: Tensor) -> None:
        super().__init__(None)
        self._spare = id(spare)

    def apply(self, op: Op, operands: list[Any], settings: dict[str, Any], device: Device) -> Any:
        overwrite = op._overwrites and id(operands[0]) == self._spare and is_sole_owner(operands[0])
        return dispatch.execute(op, operands, settings, device, overwrite=overwrite)


def _keep_as_example_does(example: Node, batch: Any) -> None:
    """Carry what `checkpoint` chose to drop and to keep over to the batch."""
    if type(batch) is Tensor and (node := batch._node) is not None and node.tracked:
        if example.value is None:
            if example.dropped:
                node.drop_value()
        elif node.value is None and not isinstance(batch._value, Pending):
            node.value = batch._value


def _batch_of(node: Node, batches: dict[Node, Any], level: Scope, size: int, vmap: Vmap) -> Any:
    op = node.op
    if op is pick:
        return batches[node.inputs[0]][node.settings["position"]]
    mapped = tuple([is_mapped(parent, level) for parent in node.inputs])
    inputs = [
        batches[parent] if has_batch else tensor_of(parent, node)
        for parent, has_batch in zip(node.inputs, mapped, strict=True)
    ]
    since = next_serial()
    if (rule := op._rules["batch"]) is not None:
        result = rule(mapped, *inputs, **node.settings)
    elif op.kind == "elementwise":
        result = op.apply(*prim.align_batch(mapped, inputs), **node.settings)
    else:
        result = _loop(node, mapped, inputs, size)

    several = type(node.dtype) is tuple
    if not several:
        results: tuple[Tensor, ...] = (_checked(node, result, (size, *node.shape), node.dtype),)
    elif isinstance(result, tuple | list) and len(result) == len(node.dtype):
        results = tuple(
            _checked(node, output, (size, *shape), dtype)
            for output, shape, dtype in zip(result, node.shape, node.dtype, strict=True)
        )
    else:
        raise RuleError(f"{op.name}: its batching rule must return {len(node.dtype)} outputs")
    if rule is not None and has_own_rules(op):
        results = with_rules(results, node, inputs, mapped, since, vmap)
    return results if several else results[0]


def _checked(node: Node, result: Tensor, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
    got = result.shape if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if got != shape:
        raise RuleError(
            f"{node.op.name}: under vmap it must give a tensor of shape {shape}, with the batch "
            f"axis first, but it gave {got}. Check its batching rule and its kind."
        )
    batch = prim.cast(result._plain(), dtype)
    return stop_gradient(batch) if is_tracked(batch) and not node.tracked else batch


def _loop(
    node: Node, mapped: tuple[bool, ...], inputs: list[Any], size: int
) -> Tensor | tuple[Tensor, ...]:
    """Apply an op that has no batching rule to one example after another."""
    several = type(node.dtype) is tuple
    shapes, dtypes = (node.shape, node.dtype) if several else ((node.shape,), (node.dtype,))
    columns: list[list[Tensor]] = [[] for _ in shapes]
    for i in range(size):
        example = [
            prim.getitem.apply(x, index=(i,)) if has_batch else x
            for x, has_batch in zip(inputs, mapped, strict=True)
        ]
        result = node.op.apply(*example, **node.settings)
        for column, shape, y in zip(columns, shapes, result if several else [result], strict=True):
            if y.shape != shape:
                raise TrackingError(
                    f"{node.op.name} gave shape {shape} for example 0 and {y.shape} for example "
                    f"{i}. Under vmap a shape cannot depend on values: use pb.where, or a loop."
                )
            column.append(y)
    batches = tuple(
        convert(column, node.device) if size else prim.filled((0, *shape), 0, dtype, node.device)
        for column, shape, dtype in zip(columns, shapes, dtypes, strict=True)
    )
    return batches if several else batches[0]
