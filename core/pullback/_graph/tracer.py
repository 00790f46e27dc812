"""Tracers: how `jit`, the debugger and others see every op, and all mutable state.

`mode.tracer` is the top of a stack. `Tracer` hands each event to its parent, so a subclass
overrides only what it cares about, and `EAGER` at the bottom does what happens with no tracer.

An *observer*, such as the debugger, looks at an event and hands it on. An *interpreter*, such as
`jit`'s, answers `apply` and `read` itself, with values that are yet to be computed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from pullback._base.mode import get_mode
from pullback._graph import dispatch
from pullback._graph.node import Node, Pending
from pullback._graph.replay import replay
from pullback._graph.tensor import Tensor, wrap

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._graph.variable import Variable
    from pullback._registry.backend import Array, Device

T = TypeVar("T")


class Tracer:
    """An observer that hands every event on."""

    needs_every_op = True
    """If so, a compiled function runs its Python under this tracer, and not its native code."""

    allows_peeks = False
    """If so, a rule may look at a value to save work, as it may with no tracer."""

    def __init__(self, parent: Tracer | None) -> None:
        self.parent: Tracer = parent or EAGER
        self.is_lazy: bool = self.parent.is_lazy
        """Whether it, or a tracer below it, puts values off."""

    # Values

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        """Apply an op to plain tensors on one device, and Python scalars."""
        return self.parent.apply(op, operands, settings, device)

    def read(self, tensor: Tensor) -> Array:
        """Give the raw value of a plain tensor, which Python is about to look at."""
        return self.parent.read(tensor)

    def show(self, tensor: Tensor) -> Array:
        """Give a plain tensor's raw value, on which nothing will depend: it is printed, say."""
        return self.parent.show(tensor)

    def handle(self, tensor: Tensor) -> Tensor:
        """Give a second handle on a plain tensor's value."""
        return self.parent.handle(tensor)

    def detach(self, tensor: Tensor) -> Tensor | None:
        """Give a plain tensor's value with no gradient, or None to have that done as usual."""
        return self.parent.detach(tensor)

    def use(self, tensor: Tensor) -> None:
        """Hear that an interpreter above, or compiled code, computes with a plain tensor."""
        self.parent.use(tensor)

    def recall(self, node: Node) -> Array | Pending | tuple[Array | Pending, ...]:
        """Give a node's missing value, which a rule is about to compute with."""
        return self.parent.recall(node)

    def remember(self, node: Node, value: Array | Pending | tuple[Array | Pending, ...]) -> None:
        """Take `value` for that of a node which was recorded without applying its op."""
        self.parent.remember(node, value)

    def drop(self, node: Node) -> None:
        """Hear that a checkpoint would rather work a node's value out again than keep it."""
        self.parent.drop(node)

    # Mutable state

    def touch(self, tensor: Tensor) -> Tensor:
        """Hear that a tensor's marks, or its ties to a base, are about to be read or changed.

        Give the tensor that has them, which for a stand-in is the caller's own.
        """
        return self.parent.touch(tensor)

    def view_from_outside(self, view: Tensor) -> Tensor | None:
        """Give a view's plain value, or None to have it derived from its base as usual."""
        return self.parent.view_from_outside(view)

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        """Point a tensor that is no view at the value and the node of `new`."""
        self.parent.rebind(tensor, new)

    def rebound_by_kernel(self, tensor: Tensor) -> None:
        """Hear that an op's forward is about to write a tensor."""
        self.parent.rebound_by_kernel(tensor)

    def touch_grad(self, variable: Variable, *, replacing: bool) -> None:
        """Hear that a variable's `grad` is about to be read, or replaced without a look."""
        self.parent.touch_grad(variable, replacing=replacing)

    def store(self, gradients: Mapping[Variable, Tensor], step: int) -> None:
        """Hear that a backward is about to store these gradients."""
        self.parent.store(gradients, step)

    def watch(self, getter: Callable[[], T]) -> T:
        """Give `getter()`, which reads state that is not in tensors."""
        return self.parent.watch(getter)

    def impure(self, reason: str) -> None:
        """Hear that the Python that is running has effects which no trace can repeat."""
        self.parent.impure(reason)

    # Walks

    def starts_backward(self) -> None:
        """Hear of `backward` or `autograd.grad`, whose walk does not stop at a transform."""
        self.parent.starts_backward()

    def pulled(self, node: Node, gradients: Mapping[Node, Any]) -> None:
        """Hear that a node's rule has added to the gradients of its inputs."""
        self.parent.pulled(node, gradients)

    def pushed(self, node: Node, tangent: Tensor | tuple[Tensor | None, ...]) -> None:
        """Hear a node's tangent."""
        self.parent.pushed(node, tangent)


def _ignore(*args: object, **kwargs: object) -> None:
    pass


class _Eager(Tracer):
    def __init__(self) -> None:
        self.is_lazy = False

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        return dispatch.execute(op, operands, settings, device)

    def read(self, tensor: Tensor) -> Array:
        return dispatch.concrete(tensor)

    show = read

    def handle(self, tensor: Tensor) -> Tensor:
        return wrap(tensor._value, tensor._node, tensor._device)

    def recall(self, node: Node) -> Any:
        return replay(node)

    def remember(self, node: Node, value: object) -> None:
        node.value = value

    def touch(self, tensor: Tensor) -> Tensor:
        return tensor

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        tensor._point_at(new)

    def watch(self, getter: Callable[[], T]) -> T:
        return getter()

    detach = use = drop = rebound_by_kernel = touch_grad = store = view_from_outside = _ignore
    impure = starts_backward = pulled = pushed = _ignore


EAGER = _Eager()


def current_tracer() -> Tracer:
    return get_mode().tracer or EAGER


def peek(tensor: Tensor) -> Array | None:
    """Give a constant's value where looking is free, as it is not on a GPU or in a trace."""
    if tensor._node is not None or not tensor._device.backend.on_host:
        return None
    if (tracer := get_mode().tracer) is None:
        return tensor._value
    return tracer.show(tensor) if tracer.allows_peeks else None


def is_compiling() -> bool:
    """Whether ops are being traced for later, by `jit` or as the body of a loop.

    A library may then prefer `pb.scan` to a Python loop. The results must not depend on it.
    """
    return current_tracer().is_lazy


def watch(getter: Callable[[], T]) -> T:
    """Read Python state in a way that `jit(pure=True)` follows.

    It returns `getter()`. A trace calls the getter again on each later call, and treats the result
    as one more argument: tensors in it are inputs, and a change to the rest traces anew.
    """
    return current_tracer().watch(getter)


def impure(reason: str) -> None:
    """Say that the Python round this call must run every time, as a user's callback must.

    `jit(pure=True)` then falls back, and its warning ends in "because" and the reason.
    """
    current_tracer().impure(reason)
