"""The imperative entry points: `backward` and `autograd.grad`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._engine.reverse import pull
from pullback._graph.ancestry import expose, leading_to, reached_from
from pullback._graph.ledger import ledger
from pullback._graph.markers import source
from pullback._graph.node import EXPIRED, Node, Pending, expired
from pullback._graph.operands import convert, device_of
from pullback._graph.ownership import is_sole_owner
from pullback._graph.scope import (
    Scope,
    check_not_escaped,
    check_sources,
    differentiating,
    differentiator_of,
)
from pullback._graph.tensor import Tensor, TensorLike, as_array, handle, is_tracked
from pullback._graph.tracer import current_tracer
from pullback._graph.variable import Variable
from pullback._graph.views import View
from pullback._imperative import overlap
from pullback._imperative.marking import mark, marked
from pullback._imperative.steps import store
from pullback.errors import DeviceError, GraphError, TrackingError

Place = Node | Variable


def head_for(output: Tensor, head: TensorLike | None) -> Tensor:
    """Check a head gradient, and give it the output's shape and dtype."""
    shape, dtype, device = output.shape, output.dtype, output._device
    if head is None:
        return prim.filled(shape, 1, dtype, device)
    if device_of(head) not in (None, device):
        raise DeviceError(
            f"the head gradient is on {device_of(head)} and its output on {device}. "
            f"Move it with .to({str(device)!r})."
        )
    g = convert(head, device)
    if g.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"a {dtype} output cannot take a complex head gradient")
    g = prim.cast(g, dtype)
    if g.shape == shape:
        return g
    if not shape and g.size == 1:
        return prim.reshape.apply(g, shape=())
    if g.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(g.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"a head gradient of shape {g.shape} cannot be broadcast to its output's shape {shape}"
        )
    return prim.broadcast_to.apply(g, shape=shape)


def own_memory(box: list[Tensor]) -> Tensor:
    """Give the gradient in `box` as a tensor that shares memory with no other."""
    g = box[0] = handle(box[0])  # lets go of the old handle
    if isinstance(g._value, Pending) or not is_sole_owner(g):
        g = prim.copy.apply(g)
    return as_array(g)


def _tensors(things: Any, what: str) -> list[Tensor]:
    listed: list[Any] = (
        [things] if isinstance(things, Tensor | np.ndarray | float) else list(things)
    )
    if not listed or not all(isinstance(thing, Tensor) for thing in listed):
        raise TypeError(f"{what} must be a tensor, or a sequence of tensors that is not empty")
    return listed


def _seeds(outputs: Any, heads: Any, create_graph: bool) -> list[tuple[Node, Tensor]]:
    single = isinstance(outputs, Tensor)
    outputs = _tensors(outputs, "the outputs")
    if heads is None:
        heads = [None] * len(outputs)
    elif not isinstance(heads, list | tuple) or (single and not _is_list_of_one_head(heads)):
        heads = [heads]
    if len(heads) != len(outputs):
        raise ValueError(f"got {len(heads)} head gradient(s) for {len(outputs)} output(s)")
    with switched(recording=create_graph or get_mode().recording):
        seeds = [(y._node, head_for(y, head)) for y, head in zip(outputs, heads, strict=True)]
    if not any(map(is_tracked, outputs)):
        raise GraphError(
            "no gradient flows through this output. It depends on no variable (requires_grad=True "
            "or attach_grad), or was computed under no_grad or pause, or detached, or its dtype "
            f"({outputs[0].dtype}) has no gradient."
        )
    tracked = [(node, g) for node, g in seeds if node is not None and node.tracked]
    for node, _ in tracked:
        check_not_escaped(node)
    return tracked


def _is_list_of_one_head(heads: Sequence[Any]) -> bool:
    return len(heads) == 1 and (heads[0] is None or hasattr(heads[0], "shape"))


class _Places:
    """Where `inputs` ask for gradients. Several nodes may stand for one input."""

    def __init__(self, inputs: Any) -> None:
        self.tensors = [*map(marked, _tensors(inputs, "inputs"))]
        self.keys: list[Place] = []
        """For each input its node, or for a leaf its variable, whose older nodes count too."""
        self.asked: dict[Place, Place] = {}
        for position, tensor in enumerate(self.tensors):
            node = tensor._node
            if node is None or not node.tracked:
                raise GraphError(
                    f"input {position} is not tracked, so it has no gradient. Give it "
                    "requires_grad=True or call attach_grad() before computing with it."
                )
            expose(node)
            key = node.variable if node.variable and node.variable.is_leaf else node
            earlier = overlap.same_nodes(tensor._link) if type(tensor) is View else ()
            self.keys.append(key)
            self.asked.update(dict.fromkeys((key, *earlier), key))

    def find(self, roots: list[Node]) -> tuple[list[Node], dict[Node, Place]]:
        """Give the nodes to walk, and the place of each target among them."""
        asked = self.asked
        since = min(p.since if isinstance(p, Variable) else p.serial for p in asked)
        order = reached_from(roots, since)
        targets = {n: asked[p] for n in order for p in (n.variable, n) if p in asked}
        order = leading_to(order, targets)
        _check_whole(order[1:])
        return order, targets


def _find_variables(roots: list[Node]) -> tuple[list[Node], dict[Node, Place]]:
    """Give the nodes to walk, and the variable of each that has one."""
    order = reached_from(roots)
    _check_whole(order)
    places = [node for node in order if node.variable is not None]
    for node in places:
        if node.variable and node.variable.tensor and type(view := node.variable.tensor()) is View:
            view._plain()  # if it has been overwritten, its variable now leaves this node
    return order, {n: n.variable for n in places if n.variable and n.variable.request != "null"}


def _check_whole(order: list[Node]) -> None:
    for node in order:
        if node.inputs is EXPIRED:
            raise expired(node)
    check_sources(node for node in order if node.op is source)


def _walk(
    seeds: list[tuple[Node, Tensor]], places: _Places | None, retain_graph: bool, record: bool
) -> tuple[dict[Place, list[Tensor]], list[Node]]:
    """Give the gradient at each place that is reached, boxed. None asks for every variable."""
    current_tracer().starts_backward()
    ledger.cut_outdated()
    roots = [node for node, _ in seeds]
    order, targets = _find_variables(roots) if places is None else places.find(roots)
    # vmap has yet to issue a mapped graph again, so it must not be let go.
    retain = retain_graph or record or any(root.levels for root in roots)
    found = pull(order, seeds, set(targets), record=record, free_from=math.inf if retain else 0)
    if retain:
        for node in order:
            node.spent = False
    else:
        ledger.enter(order)
    boxes: dict[Place, list[Tensor]] = {}
    with switched(recording=record):
        for node, place in targets.items():
            box = [found.pop(node) if node in found else prim.zeros_for(node)]
            boxes[place] = [boxes[place][0] + box[0]] if place in boxes else box
    return boxes, order


def _differentiator(seeds: list[tuple[Node, Tensor]]) -> Scope | None:
    """Give the transform that would take this walk for a constant, if it were not recorded."""
    if not differentiating or not get_mode().recording:
        return None
    return differentiator_of([n for y, g in seeds for n in (y, g._node) if n and n.tracked])


def _in_recorded_rule() -> bool:
    mode = get_mode()
    return mode.recording and mode.watch is not None and mode.watch.recorded


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Any = None,
    retain_graph: bool | None = False,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Put the gradient of `tensors` in the `.grad` of every variable that they reach.

    Args:
        grad_tensors: A head gradient for each output. None means ones.
        retain_graph: Keep the saved values, which makes another backward quicker.
        create_graph: Record this backward, so that the gradients can be differentiated. A
            transform that is differentiating the outputs has it recorded in any case.
        inputs: Only these get a gradient.
    """
    seeds = _seeds(tensors, grad_tensors, create_graph)
    places = None if inputs is None else _Places(inputs)
    scope = None if create_graph else _differentiator(seeds)
    record = create_graph or scope is not None or _in_recorded_rule()
    boxes, order = _walk(seeds, places, bool(retain_graph), record)
    gradients = {}
    asked = dict(zip(places.keys[::-1], places.tensors[::-1], strict=True)) if places else {}
    with switched(recording=record):
        for place, box in boxes.items():
            g = own_memory(box)
            if isinstance(place, Node):
                place = place.variable or mark(asked[place], "add")
            if g._node is not None and any(s.since > place.since for s in g._node.levels):
                raise TrackingError(
                    "under vmap, backward would put one gradient for each example in the .grad "
                    "of a captured variable. Use pb.grad or autograd.grad, and return the result."
                )
            gradients[place] = g
        writes = any(variable.request == "write" for variable in gradients)
        store(gradients, max(node.step for node in order) if writes else 0)
    if scope is not None:
        scope.borrowed.update(gradients)


def backward_method(
    tensor: Tensor,
    gradient: TensorLike | None = None,
    retain_graph: bool | None = False,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Put this tensor's gradient in every variable's `.grad`. See `pb.autograd.backward`."""
    backward([tensor], [gradient], retain_graph, create_graph, inputs)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = False,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` for each of `inputs`, and change no `.grad`.

    An input that the outputs do not reach is an error, or None with `allow_unused`.
    """
    seeds = _seeds(outputs, grad_outputs, create_graph)
    places = _Places(inputs)
    record = create_graph or _differentiator(seeds) is not None or _in_recorded_rule()
    boxes, _ = _walk(seeds, places, bool(retain_graph), record)
    for position, place in enumerate(places.keys):
        if place not in boxes and not allow_unused:
            raise GraphError(
                f"the outputs do not depend on input {position}. Pass allow_unused=True to get "
                "None for it; pb.explain(output, input) says why."
            )
    with switched(recording=record):
        return tuple(own_memory(boxes[key]) if key in boxes else None for key in places.keys)
