"""The ops that give the graph its structure, and compute nothing."""

from __future__ import annotations

from typing import Any

from pullback._base.annotations import Namespace
from pullback._base.mode import get_mode, switched
from pullback._graph import dispatch
from pullback._graph.node import NO_SETTINGS, Node, TracedNode
from pullback._graph.op import Op, op
from pullback._graph.scope import Scope
from pullback._graph.tensor import Tensor, Weak, handle, wrap
from pullback._graph.watch import tell_watches


@op(kind="rearrange", pure=True, trusted=True, view=True)
def identity(x: Any, *, xp: Namespace) -> Any:
    return x


identity.backward(x=lambda g: g)
identity.batch(lambda mapped, x: identity.apply(x))
identity._passes_on = True


@op(kind="rearrange", trusted=True)
def source(x: Any, *, scope: Scope | None = None) -> Any:
    """Where tracking starts: a variable, or the argument of a transform (its `scope`).

    It is not declared pure, so that its value is never dropped.
    """
    return x


source.backward(x=lambda g: g)
source.batch(lambda mapped, x, **settings: x)


@op(pure=True, trusted=True, fixed_shape=True)
def pick(outputs: Any, *, position: int, xp: Namespace) -> Any:
    """One output of an op that has several. The engine itself passes gradients through it."""
    return outputs[position]


Op._identity, Op._pick = identity, pick


def start_tracking(tensor: Tensor, scope: Scope | None = None) -> Tensor:
    """Give the same value under a fresh tracked node, on which no older node can depend."""
    if tensor.dtype.kind not in "fc":
        raise TypeError(
            f"only floating and complex values have gradients, and this one is {tensor.dtype}. "
            "Write 2.0 in place of 2, or convert it with .astype(float)."
        )
    if get_mode().tracer is not None:
        with switched(recording=True):
            tensor = identity.apply(tensor)  # so that the tracer knows where the value comes from
    settings = {"scope": scope} if scope else NO_SETTINGS
    value, device = tensor._value, tensor._device
    if tensor._node is None:
        node = dispatch.new_node(source, (), settings, device, value)
        node.value = value
        return wrap(value, node, device)
    traced = type(tensor._node) is TracedNode
    fresh: Tensor = dispatch.record(
        source, [tensor], settings, device, value, traced=traced, tracked=True
    )
    return fresh


def stop_gradient(tensor: Tensor) -> Tensor:
    """Give the same value, untracked. A batch or a tracer still sees where it came from."""
    plain = tensor._plain()
    if get_mode().tracer is None and (plain._node is None or type(plain._node) is Node):
        result = wrap(plain._value, None, plain._device)
    else:
        with switched(recording=False):
            result = identity.apply(handle(plain))
    result._rebinds = tensor._rebinds
    if type(tensor) is Weak:
        result.__class__ = Weak
    return result


def detach(tensor: Tensor) -> Tensor:
    """Give the same values with no gradient. A write to either tensor leaves the other as it is."""
    mode = get_mode()
    if mode.watch and mode.recording and tensor.requires_grad:
        mode.watch.left_graph = True
    elif mode.recording and tensor._node is not None:
        tell_watches(tensor._node)
    if mode.tracer is not None and (own := mode.tracer.detach(tensor)) is not None:
        return own
    return stop_gradient(tensor)
