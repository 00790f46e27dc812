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
from pullback._graph.tensor import Tensor, is_tracked, new_object, wrap
from pullback._graph.views import View
from pullback._registry.backend import Array, Device

if TYPE_CHECKING:
    from pullback._graph.op import Op


def apply(
    op: Op, inputs: Sequence[Any], settings: dict[str, Any], *, overwrite: bool = False
) -> Any:
    """Apply any op to anything. `overwrite` says that nothing else sees the first input."""
    operands, device = gather(inputs, op.name)
    if type(settings.get("device")) is Device:
        device = settings["device"]
    if (tracer := get_mode().tracer) is not None:
        return tracer.apply(op, operands, settings, device)
    return execute(op, operands, settings, device, overwrite=overwrite)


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
    *,
    overwrite: bool = False,
) -> Any:
    """Run the kernel now, and record the result."""
    kernel = op._kernels[device]
    if overwrite:
        nodes = [x._node for x in operands if type(x) is Tensor and x._node is not None]
        # A recipe keeps its constants for replay, and a traced node keeps all its inputs.
        becomes_constant = nodes and get_mode().recording and operands[0]._node is None
        if not becomes_constant and all(type(node) is Node for node in nodes):
            kernel = op._overwriting[device]
    value = kernel(*[concrete(x) if type(x) is Tensor else x for x in operands], **settings)
    return record(op, operands, settings, device, value)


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
    mode = get_mode()
    flows = False
    levels: tuple[Scope, ...] = ()
    for operand in operands:
        if type(operand) is Tensor and (parent := operand._node) is not None:
            flows = flows or parent.tracked
            if parent.levels:
                levels = _join_levels(levels, parent.levels)
    several = isinstance(value, tuple)
    if several:
        value = tuple(value)
    if tracked is None:
        tracked = flows and mode.recording and (several or value.dtype.kind in "fc")
    traced = traced or bool(levels)
    if not (tracked or traced):
        return tuple(wrap(v, None, device) for v in value) if several else wrap(value, None, device)

    inputs = []
    saves = None
    if tracked:
        saves = op._saves[tuple([type(x) is Tensor and is_tracked(x) for x in operands])]
    for i, operand in enumerate(operands):
        if type(operand) is Tensor:
            parent, operand = operand._node, operand._value
            if parent is not None and (tracked or type(parent) is TracedNode):
                if tracked and parent.scopes and parent.scopes is not mode.scopes:
                    check_not_escaped(parent)
                # vmap issues a mapped node again, and must then have its unmapped inputs.
                needed = (saves and saves[i]) or len(parent.levels) < len(levels)
                if needed and parent.value is None and not isinstance(operand, Pending):
                    parent.value = operand
                operand = parent
        inputs.append(operand)
    node = new_node(op, tuple(inputs), settings, device, value, tracked, traced, levels)
    pending = isinstance(value[0] if several and value else value, Pending)
    if not pending and (not op.pure or (saves and saves[-1])):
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
    node = Node()
    if traced:
        node = TracedNode()
        node.tracked, node.levels = tracked, levels
    node.op, node.inputs, node.settings, node.device = op, inputs, settings, device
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


def specialise(op: Op) -> Callable[..., Any]:
    """Give the quickest way to apply `op`.

    The two closures below are `apply` for the common case, written out. On small arrays the
    general path takes three times as long, which the `chain` benchmark shows. It shows too that
    an `isinstance` that fails is slow, hence the look at the type before it.
    """
    if op.pure and not op.variadic and "device" not in op.settings:
        if len(op.inputs) == 1:
            return unary(op)
        if len(op.inputs) == 2 and not op.settings:
            return binary(op)
    return lambda *inputs, **settings: apply(op, inputs, settings)


def unary(op: Op) -> Callable[..., Any]:
    kernels, saves = op._kernels, op._saves

    def run(a: Any, /, **settings: Any) -> Any:
        if type(a) is not Tensor:
            if type(a) is not View:
                return apply(op, (a,), settings)
            a = a._plain()
        mode = get_mode()
        x, p, device = a._value, a._node, a._device
        if mode.tracer is not None:
            return mode.tracer.apply(op, [a], settings, device)
        if p is not None and type(p) is not Node:
            return apply(op, (a,), settings)
        value = kernels[device](x, **settings) if settings else kernels[device](x)
        if type(value) is not ndarray and isinstance(value, tuple):
            return record(op, [a], settings, device, value)

        out = new_object(Tensor)
        out._value = value  # type: ignore[assignment]
        out._device = device
        out._version = 0
        out._rebinds = True
        if p is None or not mode.recording or (dtype := value.dtype).kind not in "fc":
            out._node = None
            return out
        if p.scopes is not (scopes := mode.scopes) and p.scopes:
            check_not_escaped(p)
        save_x, save_out = saves[True,]
        if save_x and p.value is None:
            p.value = x
        out._node = node = Node()
        node.op = op
        node.inputs = (p,)
        node.settings = settings or NO_SETTINGS
        node.value = value if save_out else None
        node.shape = value.shape
        node.dtype = dtype
        node.device = device
        node.serial = next_serial()
        node.step = mode.step
        node.scopes = scopes
        node.variable = None
        node.dropped = node.spent = False
        return out

    return run


def binary(op: Op, general: Callable[..., Any] = apply) -> Callable[..., Any]:
    """`general` gets the operands that are not tensors on one device or Python numbers."""
    kernels, saves = op._kernels, op._saves

    def run(a: Any, b: Any, /) -> Any:
        x: Array | float | Node
        y: Array | float | Node
        if type(a) is Tensor:
            x, p, device = a._value, a._node, a._device
            if type(b) is Tensor and b._device is device:
                y, q = b._value, b._node
            elif type(b) is float or type(b) is int:
                y, q = b, None
            else:
                return run(a, b._plain()) if type(b) is View else general(op, (a, b), NO_SETTINGS)
        elif type(b) is Tensor and (type(a) is float or type(a) is int):
            x, p, y, q, device = a, None, b._value, b._node, b._device
        elif type(a) is View:
            return run(a._plain(), b)
        else:
            return run(a, b._plain()) if type(b) is View else general(op, (a, b), NO_SETTINGS)
        mode = get_mode()
        if mode.tracer is not None:
            return mode.tracer.apply(op, [a, b], NO_SETTINGS, device)
        if (p is not None and type(p) is not Node) or (q is not None and type(q) is not Node):
            return apply(op, (a, b), NO_SETTINGS)
        value = kernels[device](x, y)
        if type(value) is not ndarray and isinstance(value, tuple):
            return record(op, [a, b], NO_SETTINGS, device, value)

        out = new_object(Tensor)
        out._value = value  # type: ignore[assignment]
        out._device = device
        out._version = 0
        out._rebinds = True
        if (
            (p is None and q is None)
            or not mode.recording
            or (dtype := value.dtype).kind not in "fc"
        ):
            out._node = None
            return out
        save_x, save_y, save_out = saves[p is not None, q is not None]
        scopes = mode.scopes
        if p is not None:
            if p.scopes is not scopes and p.scopes:
                check_not_escaped(p)
            if save_x and p.value is None:
                p.value = x
            x = p
        if q is not None:
            if q.scopes is not scopes and q.scopes:
                check_not_escaped(q)
            if save_y and q.value is None:
                q.value = y
            y = q
        out._node = node = Node()
        node.op = op
        node.inputs = (x, y)
        node.settings = NO_SETTINGS
        node.value = value if save_out else None
        node.shape = value.shape
        node.dtype = dtype
        node.device = device
        node.serial = next_serial()
        node.step = mode.step
        node.scopes = scopes
        node.variable = None
        node.dropped = node.spent = False
        return out

    return run
