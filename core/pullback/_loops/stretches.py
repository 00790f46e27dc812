"""`checkpoint_loop`, whose step is plain Python. Under `jit` it is a scan, if nobody could tell."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from pullback._base.trees import flatten, unflatten
from pullback._graph.rules import has_own_rules
from pullback._graph.tensor import Tensor
from pullback._graph.tracer import current_tracer, is_compiling
from pullback._loops.bodies import Kind, Origin
from pullback._loops.closures import with_arrays_as_tensors
from pullback._loops.functions import counted
from pullback._loops.tracer import BodyTracer
from pullback._ops.random import state as generators
from pullback._program.snapshots import Snapshot
from pullback._transforms.arguments import check_callable
from pullback._transforms.checkpointing import checkpoint, run_in_stretches

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._program.calls import Call
    from pullback._registry.backend import Device

T = TypeVar("T")

MIN_STEPS = 32
"""Fewer are traced one by one about as quickly, and then run faster."""
_AS_ON_PYTHON_INTEGERS = frozenset({"add", "subtract", "negative", "remainder", "floor_divide"})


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
    if steps < MIN_STEPS or not is_compiling():
        return run_in_stretches(step, state, range(steps), every)
    # The first step is a real one, and shows whether the Python has effects of its own.
    before = Snapshot([("step", step), ("state", flatten(state)[1])], closures=True)
    state, rest = checkpoint(step)(0, state), range(1, steps)
    leaves = flatten(state)[0]
    if leaves and all(isinstance(x, Tensor) for x in leaves) and not before.change():
        with contextlib.suppress(Exception):  # an error of the step's own will come again
            return with_arrays_as_tensors(
                lambda step: _scanned(step, state, rest, every), lambda: leaves[0].device, step
            )
    return run_in_stretches(step, state, rest, every)


def _scanned(step: Callable[[Any, T], T], state: T, steps: range, every: int) -> T:
    start, structure = flatten(state)
    is_kept = [False] * len(start)

    def body(i: Tensor, state: T) -> T:
        tracer, given = current_tracer(), flatten(state)[0]
        assert isinstance(tracer, _Strict)
        tracer.is_strict = True
        result = step(i, state)
        new, new_structure = flatten(result)
        is_kept[:] = map(operator.is_, given, new)
        made = [y for y, kept in zip(new, is_kept, strict=False) if not kept]
        if (
            tracer.has_refused
            or new_structure != structure
            or [*map(Kind.of, new)] != [*map(Kind.of, given)]
            # A carry goes by value, where Python would show a write or share the memory.
            or any(x._version for x in given)
            or len({*map(id, new)}) < len(new)
            or not all(type(y) is Tensor and tracer.owns(y._value) for y in made)
        ):
            tracer.refuse()
        tracer.is_strict = False
        return result

    last = counted(body, state, steps, every, Origin("checkpoint_loop", step, True, _Strict))
    ends = zip(start, flatten(last)[0], is_kept, strict=True)
    result: T = unflatten(structure, [first if kept else y for first, y, kept in ends])
    return result


class _Strict(BodyTracer):
    """Refuses all that a scan would do otherwise than the Python loop."""

    is_strict = False

    def refuse(self) -> NoReturn:
        raise self._error("the step must run as Python")

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        if self.is_strict and not self.is_closed:
            arrays = [x for x in operands if isinstance(x, Tensor)]
            is_on_integers = arrays and not any(x.shape or x.dtype.kind in "fc" for x in arrays)
            result = super().apply(op, operands, settings, device) if op.trusted else self.refuse()
            may_overflow = is_on_integers and op.kind == "elementwise" and result.dtype.kind != "f"
            if has_own_rules(op) or (may_overflow and op.name not in _AS_ON_PYTHON_INTEGERS):
                self.refuse()
            return result
        return super().apply(op, operands, settings, device)

    def _with_results(self, call: Call, inputs: list[int]) -> Call:
        if call.predicted() is None and not call.op.fixed_shape:
            self.refuse()
        return super()._with_results(call, inputs)

    def show(self, tensor: Tensor) -> Any:
        return super().show(tensor) if self.is_closed else self.refuse()

    def take_over(self, tensor: Tensor, new: Tensor) -> None:
        if not generators.is_state(tensor):
            self.refuse()
        super().take_over(tensor, new)
