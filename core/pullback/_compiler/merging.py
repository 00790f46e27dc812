"""Joins a `while` or a branch to the pieces round it, so that they are all one native call.

A scan stays a call of its own, whose code then serves every length.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._compiler.algebra.lowering import refusal
from pullback._compiler.algebra.nesting import graphs_of
from pullback._compiler.native import NativeLoop
from pullback._compiler.partition import is_free
from pullback._compiler.piece import Piece, axis_order
from pullback._program.flow import Choice, Loop, flow_of
from pullback._program.program import Equation, Program, evaluate
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._registry.backend import Array


class Merged:
    """It stands in an equation as a call does. It is a scan of one turn, or else its `steps`."""

    constants, pure = (), True

    def __init__(self, steps: Program) -> None:
        self.steps = steps
        self.results = tuple(steps.types[n] for n in steps.outputs)
        equations = {
            x.outputs: x  # pieces may each have a copy of a view
            for step in steps.equations
            for x in (step.call.program.equations if isinstance(step.call, Piece) else [step])
        }
        whole = Program(steps.inputs, steps.input_types, equations.values(), steps.outputs)
        self.device = steps.equations[0].call.device
        self.native = NativeLoop(Loop(whole, self.device, 0))

    def run(self, operands: list[Any]) -> Sequence[Array]:
        arrays: list[Any] = [x if hasattr(x, "strides") else np.array(x, float) for x in operands]
        if (stacks := self.native.run(arrays, 1, False)) is not None:
            return [y.reshape(y.shape[1:]) for y in stacks]
        with np.errstate(all="ignore"):
            return evaluate(self.steps, operands, Equation.run)


def merged(program: Program) -> Program:
    """Take and give a program of pieces and calls."""
    last_read = {n: i for i, step in enumerate(program.equations) for n in step.inputs}
    last_read.update(dict.fromkeys(program.outputs, len(program.equations)))
    steps: list[Equation] = []
    end = 0
    for can_merge, group in itertools.groupby(program.equations, _can_merge):
        run = list(group)
        end += len(run)
        if can_merge and any(map(_is_flow, run)) and len(run) > 1:
            wanted = {n for step in run for n in step.outputs if last_read.get(n, 0) >= end}
            steps += _as_one(run, wanted, program)
        else:
            steps += run
    return Program(program.inputs, program.input_types, steps, program.outputs)


def _is_flow(step: Equation) -> bool:
    return not isinstance(step.call, Piece) and flow_of(step) is not None


def _can_merge(step: Equation) -> bool:
    if not step.call.device.backend.on_host:
        return False
    if not _is_flow(step):
        return isinstance(step.call, Piece) or (is_free(step) and not refusal(step.call))
    flow = flow_of(step)
    if not (isinstance(flow, Choice) or (isinstance(flow, Loop) and flow.until)):
        return False
    try:
        flow.derived("graphs", lambda: graphs_of(flow))
    except NotFusable:
        return False
    return True


def _as_one(run: list[Equation], wanted: set[int], program: Program) -> Iterator[Equation]:
    views = []  # those for outsiders are made afterwards, by their kernels
    for step in reversed(run):
        if not isinstance(step.call, Piece) and is_free(step) and step.outputs[0] in wanted:
            views.append(step)
            wanted = wanted.difference(step.outputs).union(step.inputs)
    made = {n for step in run for n in step.outputs}
    inputs = list(dict.fromkeys(n for step in run for n in step.inputs if n not in made))
    outputs = sorted(wanted & made)
    if any((order := axis_order(program.types[n])) != sorted(order) for n in outputs):
        yield from run
        return
    steps = Program(inputs, [program.types[n] for n in inputs], run, outputs)
    yield Equation(Merged(steps), steps.inputs, steps.outputs, False)  # type: ignore[arg-type]
    yield from reversed(views)
