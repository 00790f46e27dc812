"""Trading time for memory. A dropped value is only a missing one, which backward replays."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from pullback._base.trees import flatten
from pullback._engine.calling import tensor_of
from pullback._graph import dispatch
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.mode import get_mode
from pullback._graph.node import Node, Pending, next_serial
from pullback._graph.tensor import Tensor
from pullback._graph.views import links_of
from pullback._transforms.arguments import check_callable
from pullback._transforms.stretches import Recipe, outside_inputs, stretch

P = ParamSpec("P")
T = TypeVar("T")


def _tracked_in(tree: Any) -> dict[Node, Any]:
    """Give the node and the value of each tracked tensor in a tree."""
    tensors = [leaf._plain() for leaf in flatten(tree)[0] if isinstance(leaf, Tensor)]
    return {t._node: t._value for t in tensors if t._node is not None and t._node.tracked}


def checkpoint(f: Callable[P, T]) -> Callable[P, T]:
    """Make a function that keeps its arguments for backward, and none of its intermediates.

    Backward works them out again from the recorded ops. The Python of `f` runs once, so its
    writes and its random draws happen once.
    """
    check_callable("checkpoint", f)

    @functools.wraps(f, updated=())
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> T:
        arguments = _tracked_in((args, kwargs))
        floor = next_serial()
        result = f(*args, **kwargs)
        outputs = _tracked_in(result)
        inside = tracked_ancestry(outputs, floor)[0]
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

    return checkpointed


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

    folder = _Folder()
    for start in range(0, steps, every):
        floor = next_serial()
        state = advance(state, start, min(start + every, steps))
        folder.fold(state, floor)
    return state


class _Folder:
    """Puts each stretch of one loop under a single node, as long as nobody could tell."""

    def __init__(self) -> None:
        self._recipe: Recipe | None = None
        self._has_leaked = False

    def fold(self, state: Any, floor: int) -> None:
        if self._has_leaked or get_mode().tracer is not None or not get_mode().recording:
            return
        leaves = [leaf for leaf in flatten(state)[0] if isinstance(leaf, Tensor)]
        bases = {id(base): base for base in (links_of(leaf)[1] for leaf in leaves)}.values()
        results = [y for y in bases if y._node and y._node.tracked and y._node.serial > floor]
        nodes = tracked_ancestry([y._node for y in results if y._node], floor)[0]
        if not nodes or not (outside := outside_inputs(nodes)):
            return
        recipe = Recipe(outside, nodes, [y._node for y in results if y._node], self._recipe)
        inputs = [tensor_of(parent, parent) for parent in outside]
        values = tuple(y._value for y in results)
        references = list(map(weakref.ref, nodes))
        del nodes

        def point_at(new: Sequence[Tensor]) -> None:
            for y, replacement in zip(results, new, strict=True):
                y._rebind(replacement)
            for leaf in leaves:
                leaf._plain()  # a view holds its old node until it is read

        point_at(dispatch.record(stretch, inputs, {"recipe": recipe}, recipe.device, values))
        self._recipe = recipe
        # The user may yet ask for the gradient at a tensor that `step` has put aside. The result
        # must then go on depending on it, so the stretch is unfolded.
        if kept := {i: node for i, ref in enumerate(references) if (node := ref()) is not None}:
            self._has_leaked = True
            point_at(checkpoint(recipe.run)(inputs, kept))
