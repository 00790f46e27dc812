"""Running loops and branches on raw arrays: op by op at first, and compiled once that pays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pullback._base.mode import switched
from pullback._compiler.algebra.nesting import lower_choice, lower_loop
from pullback._compiler.native import native_loop
from pullback._compiler.stepping import executables, in_c_order, run_steps
from pullback._program.flow import Choice, Flow, Loop, flow_of
from pullback._program.program import Equation

if TYPE_CHECKING:
    from pullback._registry.backend import Array

__all__ = ["lower_choice", "lower_loop", "run_choice", "run_loop"]

PATIENCE = 20_000
"""How many small ops a body runs on their kernels first. Compiling it takes about as long."""
_SMALL = 2000  # elements, on which an op's kernel takes about as long as calling it
_USUAL_STEPS = 10  # of a `while`, whose length nothing tells


class _WarmUp:
    """What a flow may still spend before it is compiled."""

    def __init__(self, flow: Flow) -> None:
        self.cost, self._spent = _cost(flow), 0

    def runs_left(self) -> int:
        return max(PATIENCE - self._spent, 0) // self.cost

    def spend(self, runs: int) -> bool:
        """Count runs that are about to be made, and say whether those should be compiled."""
        self._spent += runs * self.cost
        return self._spent > PATIENCE


def _cost(flow: Flow) -> int:
    def of(x: Equation) -> int:
        if (inner := flow_of(x)) is None:
            return 1 + x.call.size * (not x.op.view) // _SMALL
        steps: int = x.settings.get("length", 1 if type(inner) is Choice else _USUAL_STEPS)
        return _warm_up(inner).cost * steps

    return 1 + max((sum(map(of, program.equations)) for program in flow.programs), default=0)


def _warm_up(flow: Flow) -> _WarmUp:
    return flow.derived("warm_up", lambda: _WarmUp(flow))


def run_choice(choice: Choice, inputs: Sequence[Array]) -> tuple[Array, ...]:
    is_hot = choice.compiles_at_once or _warm_up(choice).spend(1)
    if_true, if_false = executables(choice, is_hot)
    branch = if_true if inputs[0] else if_false
    with switched(tracer=None):
        return tuple(in_c_order(y, choice.device) for y in branch.run(inputs))


def run_loop(
    loop: Loop, inputs: Sequence[Array], length: int | None, reverse: bool
) -> tuple[Array, ...]:
    """Run so many steps, or with no `length`, while the first carried value is true."""
    warm_up = _warm_up(loop)
    with switched(tracer=None):
        if length is None and not loop.compiles_at_once and (left := warm_up.runs_left()):
            steps = iter(range(left))
            found = run_steps(loop, inputs, steps, 0, compiles=False)
            warm_up.spend(next(steps, left))
            if not found[0]:
                return tuple(found)
            inputs = [*found, *inputs[loop.carried :]]
        is_hot = length is None or loop.compiles_at_once or warm_up.spend(length)
        # Where the native loop meets an index out of range or the like, the kernels say what it is.
        if is_hot and (results := native_loop(loop).run(inputs, length or 0, reverse)) is not None:
            return tuple(results)
        order = itertools.count() if length is None else range(length)[:: -1 if reverse else 1]
        return tuple(run_steps(loop, inputs, order, length or 0, compiles=is_hot))
