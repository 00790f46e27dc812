"""Marking tensors as variables, and reading their gradients."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from pullback._base.mode import get_mode
from pullback._engine.hooks import HookHandle
from pullback._graph.ancestry import expose
from pullback._graph.markers import start_tracking, stop_gradient
from pullback._graph.operands import Operand, convert
from pullback._graph.tensor import Tensor, as_array, handle, is_tracked
from pullback._graph.variable import REQUESTS, Variable
from pullback._graph.views import View, cut_loose
from pullback._imperative import overlap
from pullback._imperative.steps import assign
from pullback._primitives.basic import zeros_for
from pullback.errors import GraphError

_frozen: dict[int, tuple[weakref.ref[Tensor], Variable, str]] = {}
"""The variable and request of each tensor that has stopped requiring a gradient, by its id."""


def marked(tensor: Tensor) -> Tensor:
    """Give the tensor whose marks are meant. Whatever reads or changes marks starts here."""
    return tensor if (tracer := get_mode().tracer) is None else tracer.touch(tensor)


def requires_grad(tensor: Tensor) -> bool:
    marked(tensor)
    return is_tracked(tensor)


def variable_of(tensor: Tensor) -> Variable | None:
    return own_variable(marked(tensor))


def own_variable(tensor: Tensor) -> Variable | None:
    node = tensor._node
    if node is not None and node.tracked:
        return node.variable
    return _frozen[id(tensor)][1] if id(tensor) in _frozen else None


def _freeze(tensor: Tensor, variable: Variable) -> None:
    """Stop tracking a leaf. It keeps its `.grad`, hooks and buffer for when it is thawed."""
    key, forget = id(tensor), _frozen.pop
    _frozen[key] = weakref.ref(tensor, lambda _: forget(key, None)), variable, variable.request
    variable.request = "null"
    tensor._rebind(stop_gradient(tensor))


def mark(tensor: Tensor, request: str | None) -> Variable:
    """Give the tensor's variable, making one if need be. None leaves its request as it is."""
    if request is not None and request not in REQUESTS:
        raise ValueError(f"grad_req must be one of {REQUESTS}, not {request!r}")
    tensor = marked(tensor)
    is_leaf = not is_tracked(tensor)
    if is_leaf:
        fresh = start_tracking(tensor._plain())
        cut_loose(tensor)
        as_array(tensor)._rebind(fresh)
    node = tensor._node
    assert node is not None
    if (frozen := _frozen.pop(id(tensor), None)) and is_leaf:
        node.variable = frozen[1]
        node.variable.request, node.variable.latest = frozen[2], node.serial
    if node.variable is None:
        expose(node)
        node.variable = Variable("null", is_leaf=is_leaf, since=node.serial)
        node.variable.tensor = weakref.ref(tensor)
        if type(tensor) is View:
            tensor._link.variable, tensor._link.carry = node.variable, overlap.carry
            for earlier in overlap.same_nodes(tensor._link):
                earlier.variable = node.variable
    node.variable.request = request or node.variable.request
    return node.variable


def attach_grad(tensor: Tensor, grad_req: str = "write") -> None:
    """Make this a variable whose gradient each backward replaces ("write") or adds to ("add").

    Its `.grad` starts as zeros. Marking an intermediate does not cut the graph.
    """
    variable = mark(tensor, grad_req)
    variable.buffer = None
    assign(variable, None if grad_req == "null" else zeros_for(tensor).copy())


def retain_grad(tensor: Tensor) -> None:
    """Let `.grad` of an intermediate be read after a backward."""
    _require_tracked(tensor, "retain_grad")
    variable = mark(tensor, None)
    if variable.request == "null":
        variable.request = "add"


def _require_tracked(tensor: Tensor, caller: str) -> None:
    if not requires_grad(tensor):
        raise GraphError(
            f"{caller}: no gradient flows through this tensor. Make it with requires_grad=True, "
            "or call attach_grad()."
        )


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Any]) -> HookHandle:
    """Call `hook(g)` with each gradient of this tensor. A result other than None replaces g."""
    _require_tracked(tensor, "register_hook")
    if not callable(hook):
        raise TypeError(f"a hook is a function of the gradient, not {hook!r}")
    return HookHandle(mark(tensor, None), hook)


def mark_variables(
    variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write"
) -> None:
    """Make variables of tensors, each with a buffer that shows its gradient, as in MXNet."""
    if isinstance(variables, Tensor):
        variables, gradients = [variables], [gradients]
    variables, gradients = list(variables), list(gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else list(grad_reqs)
    if not len(variables) == len(gradients) == len(requests):
        raise ValueError(
            f"mark_variables got {len(variables)} variables, {len(gradients)} gradient buffers "
            f"and {len(requests)} requests. Give one of each for every variable."
        )
    if len({*map(id, gradients)} - {*map(id, variables)}) < len(gradients):
        raise ValueError("mark_variables needs a buffer of its own for each variable")
    for tensor, buffer in zip(variables, gradients, strict=True):
        if not isinstance(tensor, Tensor) or not hasattr(buffer, "dtype"):
            raise TypeError("mark_variables takes tensors, and an array or tensor for each")
        _check_gradient(tensor, buffer, "a gradient buffer")
        if not getattr(getattr(buffer, "flags", None), "writeable", True):
            raise ValueError("a gradient buffer must be writable")
    for tensor, buffer, request in zip(variables, gradients, requests, strict=True):
        variable = mark(tensor, request)
        variable.buffer = as_array(buffer) if isinstance(buffer, Tensor) else buffer
        variable.grad = buffer if isinstance(buffer, Tensor) else convert(buffer, tensor._device)


def _check_gradient(tensor: Tensor, g: Any, what: str) -> None:
    own = (tensor.shape, tensor.dtype, tensor._device)
    got = (g.shape, g.dtype, g._device if isinstance(g, Tensor) else tensor._device)
    if own != got:
        raise ValueError(
            f"{what} must have its variable's shape, dtype and device, which are "
            f"{', '.join(map(str, own))}, not {', '.join(map(str, got))}"
        )


def get_grad(tensor: Tensor) -> Tensor | None:
    """The gradient that `backward` left here, or None."""
    variable = variable_of(tensor)
    if variable is None:
        return None
    if (tracer := get_mode().tracer) is not None:
        tracer.touch_grad(variable, replacing=False)
    variable.unread = False
    return variable.grad


def set_grad(tensor: Tensor, g: Operand | None) -> None:
    variable = variable_of(tensor)
    if variable is None:
        if g is None:
            return
        raise GraphError("only a variable has a .grad. Call attach_grad() or retain_grad() first.")
    if g is not None and g is not variable.grad:
        g = convert(g, tensor._device, tensor.dtype)
        _check_gradient(tensor, g, ".grad")
        g = as_array(handle(g))
    assign(variable, g)


def set_requires_grad(tensor: Tensor, required: bool) -> None:
    if required == is_tracked(own := marked(tensor)):
        return
    if required:
        mark(tensor, None if id(own) in _frozen else "add")
    elif (variable := own_variable(own)) is not None and variable.is_leaf:
        _freeze(own, variable)
    else:
        raise GraphError("only a leaf variable can stop requiring a gradient. Use .detach().")


def requires_grad_(tensor: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `requires_grad`, and return the tensor."""
    set_requires_grad(tensor, requires_grad)
    return tensor
