"""Trading time for memory. A dropped value is only a missing one, which backward replays."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from pullback._base.mode import get_mode
from pullback._base.trees import flatten
from pullback._engine.calling import tensor_of
from pullback._graph import dispatch
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.markers import source
from pullback._graph.node import EXPIRED, Node, Pending, is_recorded, next_serial
from pullback._graph.tensor import Tensor, is_tracked, wrap
from pullback._graph.views import links_of
from pullback._program.graphs import GraphProgram
from pullback._program.program import Equation, Program, evaluate
from pullback._program.subprogram import Subprogram
from pullback._registry.backend import Device
from pullback._transforms.arguments import check_callable
from pullback._transforms.transformed import transformed

P = ParamSpec("P")
T = TypeVar("T")


def _tracked_in(tree: object) -> dict[Node, Any]:
    """Give the node and the value of each tracked tensor in a tree."""
    tensors = [leaf._plain() for leaf in flatten(tree)[0] if isinstance(leaf, Tensor)]
    return {t._node: t._value for t in tensors if t._node is not None and t._node.tracked}


def checkpoint(f: Callable[P, T]) -> Callable[P, T]:
    """Make a function that keeps its arguments for backward, and none of its intermediates.

    Backward works them out again from the recorded ops. The Python of `f` runs once, so its
    writes and its random draws happen once.
    """
    check_callable("checkpoint", f)

    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> T:
        arguments = _tracked_in((args, kwargs))
        since = next_serial()
        result = f(*args, **kwargs)
        outputs = _tracked_in(result)
        inside = tracked_ancestry(outputs, since)[0]
        for node in inside:
            if node not in outputs:
                node.drop_value()
                if (tracer := get_mode().tracer) is not None:
                    tracer.drop(node)
        if inside:
            for node, value in arguments.items():  # so that a replay starts here
                if node.value is None and not isinstance(value, Pending):
                    node.value = value
        return result

    return transformed(checkpointed, checkpoint, f)


def checkpoint_loop(
    step: Callable[[int, T], T], state: T, steps: int, *, every: int | None = None
) -> T:
    """Run `state = step(i, state)` for `i` in `range(steps)`, keeping O(√steps) states.

    Args:
        every: The number of steps from one kept state to the next. The default is √steps.
    """
    check_callable("checkpoint_loop", step)
    if operator.index(steps) < 0:
        raise ValueError(f"checkpoint_loop: steps must be 0 or more, not {steps}")
    every = max(math.isqrt(steps), 1) if every is None else operator.index(every)
    if every < 1:
        raise ValueError(f"checkpoint_loop: every must be 1 or more, not {every}")

    @checkpoint
    def advance(state: T, start: int, stop: int) -> T:
        for i in range(start, stop):
            state = step(i, state)
        return state

    folder = _SegmentFolder()
    for start in range(0, steps, every):
        since = next_serial()
        state = advance(state, start, min(start + every, steps))
        folder.fold(state, since)
    return state


class _SegmentFolder:
    """Puts each segment of one loop under a single node, as long as nobody could tell.

    `checkpoint` drops values and keeps nodes, which on small arrays weigh as much. But the
    segments of a loop repeat the same ops, so all can share one program.
    """

    def __init__(self) -> None:
        self._body: Subprogram | None = None
        self._has_leaked = False

    def fold(self, state: Any, since: int) -> None:
        if self._has_leaked or get_mode().tracer is not None or not get_mode().recording:
            return
        leaves = [leaf for leaf in flatten(state)[0] if isinstance(leaf, Tensor)]
        bases = {id(base): base for base in (links_of(leaf)[1] for leaf in leaves)}.values()
        results = [y for y in bases if y._node and y._node.tracked and y._node.serial > since]
        nodes = tracked_ancestry([y._node for y in results if y._node], since)[0]
        if not _can_fold(nodes):
            return
        graph = GraphProgram(nodes, [y._node for y in results if y._node])
        inputs = [tensor_of(*each) for each in graph.given]
        body = self._body_for(graph.program, inputs, nodes[0].device)
        references = [(weakref.ref(node), graph.numbers[node]) for node in nodes]
        del nodes, graph

        def point_at(new: Sequence[Tensor]) -> None:
            for y, replacement in zip(results, new, strict=True):
                y._rebind(replacement)
            for leaf in leaves:
                leaf._plain()  # a view holds its old node until it is read

        point_at(body.record(inputs, tuple(y._value for y in results), len(results)))
        # The user may yet ask for the gradient at a tensor that `step` has kept. The result
        # must then go on depending on it, so the segment is unfolded.
        if kept := {number: node for ref, number in references if (node := ref()) is not None}:
            self._has_leaked = True
            point_at(checkpoint(evaluate)(body.program, inputs, functools.partial(_onto, kept)))

    def _body_for(self, program: Program, inputs: list[Any], device: Device) -> Subprogram:
        tracked = [isinstance(x, Tensor) and is_tracked(x) for x in inputs]
        if self._body is not None and (earlier := self._body.program) != program:
            same = {equation: equation for equation in earlier.equations}
            equations = [same.get(equation, equation) for equation in program.equations]
            program = Program(program.inputs, program.input_types, equations, program.outputs)
        elif self._body is not None and tracked == self._tracked:
            return self._body
        self._body = Subprogram(program, tracked, [True] * len(program.outputs), device)
        self._tracked: list[bool] = tracked
        return self._body


def _can_fold(nodes: list[Node]) -> bool:
    """Whether the nodes can be applied again, on one device, to values that are at hand."""
    inside = set(nodes)
    outside = [x for node in nodes for x in node.inputs if is_recorded(x) and x not in inside]
    return (
        bool(outside)
        and all(type(x) is Node and x.device is nodes[0].device for x in (*nodes, *outside))
        and all(type(x.dtype) is not tuple for x in outside)
        and all(x.op.pure or x.op is source for x in nodes)
        and not any(x.variable or x.inputs is EXPIRED for x in nodes)
    )


def _onto(kept: dict[Any, Node], equation: Equation, operands: list[Any]) -> Sequence[Tensor]:
    """Apply an equation, and put its results under the nodes that they had, if those are kept."""
    results = equation.apply(operands)
    if (whole := kept.get(equation.outputs)) is not None:
        return dispatch.outputs_of(whole, tuple(y._value for y in results))
    pairs = zip(equation.outputs, results, strict=True)
    return [wrap(y._value, kept[n], y._device) if n in kept else y for n, y in pairs]
