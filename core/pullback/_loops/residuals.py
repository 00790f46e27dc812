"""Choosing what a scan or a branch stores for its derivatives, and what they compute again.

Each value that a rule reads must be stored, or be computed from values that are at hand in their
turn. The cheapest such choice is a minimum cut. So a step that writes one row of a large array
stores the row that it read, and not the array.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from pullback._compiler.algebra.instructions import CHEAP
from pullback._loops.min_cut import FlowNetwork
from pullback._program.flow import Choice, Loop, dependence, flow_of
from pullback._program.program import Equation, Program, operand_numbers

# In units of one addition.
_PER_BYTE_STORED = 3
_PER_FUNCTION = 30
_PER_UNKNOWN = 1000


def with_residuals(loop: Loop, tracked: Sequence[bool]) -> Loop:
    """Give the loop that also stacks what its derivatives for these inputs should store."""
    step = loop.step
    # An op that is not pure cannot run again, and so neither can the loop.
    stored = _unrepeatable(step)
    if stored or loop.recomputes:
        stored += step.inputs[: loop.carried]
    stacked = step.outputs[loop.carried :]
    if not loop.recomputes:
        free = {*stacked, *stored, *step.inputs[loop.carried :]}
        stored += _cheapest_to_store(
            step, _read_by_rules(step, _tracked_in_some_step(loop, tracked)), free, loop.varying
        )
    extra = [n for n in dict.fromkeys(stored) if n not in stacked]
    return loop.but(step.with_outputs([*step.outputs, *extra])) if extra else loop


def residuals_of(branch: Program, tracked: Sequence[bool]) -> list[int]:
    """Give what a branch should also return. A loop round it must store its inputs too, if used."""
    stored = _unrepeatable(branch)
    stored += _cheapest_to_store(
        branch, _read_by_rules(branch, tracked), {*stored}, len(branch.inputs)
    )
    return [n for n in stored if n not in (*branch.inputs, *branch.outputs)]


def _unrepeatable(program: Program) -> list[int]:
    return [n for equation in program.equations if not equation.call.pure for n in equation.outputs]


def _tracked_in_some_step(loop: Loop, tracked: Sequence[bool]) -> list[bool]:
    return [
        is_tracked or (n < loop.carried and any(tracked[i] for i in loop.reach[n]))
        for n, is_tracked in enumerate(tracked)
    ]


def _read_by_rules(program: Program, tracked: Sequence[bool]) -> set[int]:
    flows, read = dependence(program, tracked), set[int]()
    for equation in program.equations:
        if any(map(flows.get, equation.outputs)):
            operands = operand_numbers(equation)
            pattern = tuple(bool(flows.get(n)) for n in operands)
            inner = flow_of(equation)
            if isinstance(inner, Choice) or (isinstance(inner, Loop) and not inner.until):
                read.update(
                    itertools.compress((*operands, *equation.outputs), _revisits(inner, pattern))
                )
            else:
                *inputs, out = equation.op._saves[pattern]
                read.update(itertools.compress(operands, inputs), equation.outputs if out else ())
    return read


def _revisits(flow: Loop | Choice, tracked: Sequence[bool]) -> list[bool]:
    """Say which of its inputs, and then which of its outputs, a flow's derivatives look at."""
    carried, count = flow.carried if isinstance(flow, Loop) else 0, len(tracked)
    tracked = _tracked_in_some_step(flow, tracked) if isinstance(flow, Loop) else tracked
    used = {0} if isinstance(flow, Choice) else set()
    for program in flow.programs:
        known = {n: count + i for i, n in enumerate(program.outputs) if i >= carried}
        needed = _read_by_rules(program, tracked)
        for equation in reversed(program.equations):
            if any(n in needed and n not in known for n in equation.outputs):
                needed.update(equation.inputs)
        used.update(known[n] for n in needed & known.keys())
        used.update(i for i, n in enumerate(program.inputs) if n in needed - known.keys())
    if not used.isdisjoint(range(carried)):  # the loop will run again, to stack them
        used.update(range(count))
    return [i in used for i in range(count + len(flow.programs[0].outputs))]


def _cost_of_computing(equation: Equation) -> float:
    op = equation.op
    size: int = sum(x.size for x in equation.result_types)
    if op.view:
        return 0
    if op.kind == "bilinear":
        return math.sqrt(size * math.prod(getattr(x, "size", 1) for x in equation.operand_types))
    if op.kind == "elementwise":
        return size if op.name in CHEAP or not op.holomorphic else size * _PER_FUNCTION
    if op.kind == "rearrange" or not equation.inputs:
        return size if equation.outputs and op.name == "getitem" else equation.call.size
    return _PER_UNKNOWN * equation.call.size


def _cheapest_to_store(step: Program, read: set[int], free: set[int], changing: int) -> list[int]:
    """On the sink side of the cut are the values that are at hand, and the ops that run again.

    Args:
        changing: The number of inputs that differ from step to step. They come first.
    """
    network, varying = FlowNetwork(), set(step.inputs[:changing])

    def storing(n: int) -> float:
        return float(_PER_BYTE_STORED * step.types[n].size * step.types[n].dtype.itemsize)

    for n in step.inputs[:changing]:
        network.link("source", n, 0 if n in free else storing(n))
    makers = {}
    for position, equation in enumerate(step.equations):
        if varying.isdisjoint(equation.inputs) and equation.call.pure:
            continue
        varying.update(equation.outputs)
        again = ("op", position)
        network.link("source", again, _cost_of_computing(equation))
        for n in equation.inputs:
            network.link(n, again, math.inf)
        for n in equation.outputs:
            network.link(again, n, 0 if n in free else storing(n))
            makers[n] = again
    for n in sorted(read & varying):
        network.link(n, "sink", math.inf)
    at_hand = network.sink_side()
    return [n for n in sorted(varying - free) if n in at_hand and makers.get(n) not in at_hand]
