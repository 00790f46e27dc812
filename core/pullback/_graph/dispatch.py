"""Applying an op: run its kernel, and record a node if anything will need one."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from pullback._base.mode import get_mode
from pullback._graph.node import NO_SETTINGS, Node, Pending, TracedNode, next_serial
from pullback._graph.operands import gather
from pullback._graph.replay import replay
from pullback._graph.scope import Scope, check_not_escaped, escaped
from pullback._graph.tensor import Tensor, wrap
from pullback._registry.backend import Array, Device
from pullback._speedups import twin

if TYPE_CHECKING:
    from pullback._graph.op import Op


@twin
def apply(
    op: Op, inputs: Sequence[Any], settings: dict[str, Any], *, overwrite: bool = False
) -> Any:
    """Apply any op to anything. `overwrite` says that nothing else sees the first input."""
    operands, device = gather(inputs, op.name)
    if settings and type(settings.get("device")) is Device:
        device = settings["device"]
    if (tracer := get_mode().tracer) is not None:
        return tracer.apply(op, operands, settings, device)
    return execute(op, operands, settings, device, overwrite)


def applying(op: Op) -> Callable[..., Any]:
    """Give `op.apply`."""
    return twin(lambda *inputs, **settings: apply(op, inputs, settings), "Op.apply", op)


def concrete(tensor: Tensor) -> Array:
    """Give a plain tensor's value, working it out if it was put off."""
    pending, node = tensor._value, tensor._node
    if not isinstance(pending, Pending):
        return pending
    assert node is not None
    if (value := pending.resolve()) is None:
        value = replay(node)
    if tensor._value is pending:  # unless another thread has written it meanwhile
        tensor._value = value
    return value


def execute(
    op: Op,
    operands: list[Any],
    settings: dict[str, Any],
    device: Device,
    overwrite: bool = False,
) -> Any:
    """Run the kernel now, and record the result."""
    # A value and its node are read together, since another thread may write the tensor.
    values: list[Any] = []
    parents: list[Node | None] = []
    for operand in operands:
        if type(operand) is Tensor:
            value, parent = operand._value, operand._node
            if type(parent) is TracedNode:
                # A traced node keeps all its inputs.
                value, overwrite = concrete(operand), False
        else:
            value, parent = operand, None
        values.append(value)
        parents.append(parent)
    if overwrite and parents[0] is None and any(parents) and get_mode().recording:
        overwrite = False  # a recipe keeps its constants, for replay
    kernel = (op._overwriting if overwrite else op._kernels)[device]
    value = kernel(*values, **settings) if settings else kernel(*values)
    return _record(op, values, parents, settings, device, value)


@twin
def record(
    op: Op,
    operands: list[Any],
    settings: dict[str, Any],
    device: Device,
    value: Any,
    *,
    traced: bool = False,
    tracked: bool | None = None,
) -> Any:
    """Make the tensor (or the tuple) for an op's value, with a node if it needs one.

    `traced` asks for a node in any case. `tracked` overrules whether a gradient flows.
    """
    values = [x._value if type(x) is Tensor else x for x in operands]
    parents = [x._node if type(x) is Tensor else None for x in operands]
    return _record(op, values, parents, settings, device, value, traced, tracked)


def _record(
    op: Op,
    inputs: list[Any],
    parents: list[Node | None],
    settings: dict[str, Any],
    device: Device,
    value: Any,
    traced: bool = False,
    tracked: bool | None = None,
) -> Any:
    """`inputs` has the operands' raw values, and becomes the node's recipe."""
    mode = get_mode()
    flows: tuple[bool, ...] = ()
    levels: tuple[Scope, ...] = ()
    for parent in parents:
        if parent is not None and parent.levels:
            levels, traced = _join_levels(levels, parent.levels), True
    several = type(value) is not ndarray and isinstance(value, tuple)
    if tracked or (tracked is None and mode.recording):
        flows = tuple([parent is not None and parent.tracked for parent in parents])
        tracked = tracked or (True in flows and (several or value.dtype.kind in "fc"))
    if not (tracked or traced):
        return tuple(wrap(v, None, device) for v in value) if several else wrap(value, None, device)

    saves = op._saves[flows] if tracked else None
    for i, parent in enumerate(parents):
        if parent is not None and (tracked or type(parent) is TracedNode):
            if tracked and parent.scopes is not mode.scopes and parent.scopes:
                check_not_escaped(parent)
            # vmap issues a mapped node again, and must then have its unmapped inputs.
            needed = (saves and saves[i]) or (levels and len(parent.levels) < len(levels))
            if needed and parent.value is None and not isinstance(inputs[i], Pending):
                parent.value = inputs[i]
            inputs[i] = parent
    if several:
        value = tuple(value)
    node = new_node(op, tuple(inputs), settings, device, value, bool(tracked), traced, levels)
    is_kept = (saves and saves[-1]) or not op.pure
    if is_kept and not isinstance(value[0] if several and value else value, Pending):
        node.value = value
    if not several:
        return wrap(value, node, device)
    node.outputs = [None] * len(value)
    return outputs_of(node, value)


def _join_levels(known: tuple[Scope, ...], more: tuple[Scope, ...]) -> tuple[Scope, ...]:
    for level in more:
        if level.closed:
            raise escaped(level)
    return known + tuple(level for level in more if level not in known)


def new_node(
    op: Op,
    inputs: tuple[Any, ...],
    settings: dict[str, Any],
    device: Device,
    value: Any,
    tracked: bool = True,
    traced: bool = False,
    levels: tuple[Scope, ...] = (),
) -> Node:
    node = TracedNode() if traced else Node()
    if type(node) is TracedNode:
        node.tracked, node.levels = tracked, levels
    node.op, node.inputs = op, inputs
    node.settings, node.device = settings or NO_SETTINGS, device
    if type(value) is tuple:
        node.shape, node.dtype = tuple(v.shape for v in value), tuple(v.dtype for v in value)
    else:
        node.shape, node.dtype = value.shape, value.dtype
    mode = get_mode()
    node.serial, node.step, node.scopes = next_serial(), mode.step, mode.scopes
    node.value = node.variable = None
    node.dropped = node.spent = False
    return node


def outputs_of(node: Node, values: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Give a tensor for each output of a node that has several."""
    traced = type(node) is TracedNode
    tensors = []
    for position, value in enumerate(values):
        reference = node.outputs[position]
        child = reference() if reference else None
        tracked = node.tracked and value.dtype.kind in "fc"
        if child is None and (tracked or traced):
            settings = {"position": position}
            child = new_node(
                node.op._pick, (node,), settings, node.device, value, tracked, traced, node.levels
            )
            node.outputs[position] = weakref.ref(child)
        tensors.append(wrap(value, child, node.device))
    return tuple(tensors)
