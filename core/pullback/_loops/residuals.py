"""Choosing what a scan stores at each step for its derivatives, and what they compute again.

Each value that a rule reads must be stored, or be computed from values that are at hand in their
turn. The cheapest such choice is a minimum cut. So a step that writes one row of a large array
stores the row that it read, and not the array.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

from pullback._compiler.algebra.instructions import CHEAP
from pullback._program.flow import Loop
from pullback._program.program import Equation, Program
from pullback._program.subprogram import dependence

# In units of one addition.
_PER_BYTE_STORED = 3
_PER_FUNCTION = 30
_PER_UNKNOWN = 1000


def with_residuals(loop: Loop, tracked: Sequence[bool]) -> Loop:
    """Give the loop that also stacks what its derivatives for these inputs should store."""
    step, tracked = loop.step, list(tracked)
    for n in range(loop.carried):
        tracked[n] = tracked[n] or any(tracked[i] for i in loop.reach[n])
    # An op that is not pure cannot run again, and so neither can the loop.
    stored = [n for equation in step.equations if not equation.call.pure for n in equation.outputs]
    if stored or loop.recomputes:
        stored += step.inputs[: loop.carried]
    stacked = step.outputs[loop.carried :]
    if not loop.recomputes:
        stored += _cheapest(loop, _read_by_rules(step, tracked), {*stacked, *stored})
    extra = [n for n in dict.fromkeys(stored) if n not in stacked]
    return loop.but(step.with_outputs([*step.outputs, *extra])) if extra else loop


def _read_by_rules(step: Program, tracked: Sequence[bool]) -> set[int]:
    flows, read = dependence(step, tracked), set[int]()
    for equation in step.equations:
        if any(map(flows.get, equation.outputs)):
            operands: list[Any] = list(equation.inputs)
            for position, _ in equation.call.constants:
                operands.insert(position, None)
            *inputs, out = equation.op._saves[tuple(bool(flows.get(n)) for n in operands)]
            read.update(itertools.compress(operands, inputs), equation.outputs if out else ())
    return read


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


def _cheapest(loop: Loop, read: set[int], free: set[int]) -> list[int]:
    """On the far side of the cut are the values that are at hand, and the ops that run again."""
    step, network = loop.step, _Network()
    varying = set(step.inputs[: loop.varying])
    free = free | set(step.inputs[loop.carried :])

    def storing(n: int) -> float:
        return float(_PER_BYTE_STORED * step.types[n].size * step.types[n].dtype.itemsize)

    for n in step.inputs[: loop.carried]:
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
    far = network.far_side()
    return [n for n in sorted(varying - free) if n in far and makers.get(n) not in far]


class _Network:
    """A flow network from "source" to "sink"."""

    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)

    def link(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = capacity
        self._room[end].setdefault(start, 0)

    def far_side(self) -> set[Hashable]:
        """Give the smallest sink side of a minimum cut, by augmenting along shortest paths."""
        room = self._room
        while True:
            onward: dict[Hashable, Hashable] = {"sink": None}
            queue: list[Hashable] = ["sink"]
            for end in queue:  # grows as it goes
                for start in room[end]:
                    if start not in onward and start != "source" and room[start][end] > 0:
                        onward[start] = end
                        queue.append(start)
            firsts = [x for x in queue if room["source"].get(x, 0) > 0]
            if not firsts:
                return set(onward)
            for first in firsts:
                path = [("source", first)]
                while (last := path[-1][1]) != "sink":
                    path.append((last, onward[last]))  # type: ignore[arg-type]
                amount = min(room[start][end] for start, end in path)
                for start, end in path:
                    room[start][end] -= amount
                    room[end][start] += amount
