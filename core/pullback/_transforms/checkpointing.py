"""Trading time for memory. A dropped value is only a missing one, which backward replays."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from pullback._graph.mode import get_mode
from pullback._graph.node import Node, Pending, next_serial, tracked_ancestry
from pullback._graph.tensor import Tensor
from pullback._transforms.reverse_mode import check_callable
from pullback._transforms.trees import flatten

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

    for start in range(0, steps, every):
        state = advance(state, start, min(start + every, steps))
    return state
