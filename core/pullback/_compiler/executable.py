"""An optimised program, ready to run on raw arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback._base.picking import Picker, picker
from pullback._compiler.ahead import compile_ahead
from pullback._compiler.merging import merged
from pullback._compiler.partition import partition
from pullback._compiler.piece import Compile, Piece, compilers_take
from pullback._compiler.simplify import simplify
from pullback._program.calls import Call
from pullback._program.flow import compile_at_once, flow_of
from pullback._program.program import Equation, Program, evaluate
from pullback._registry.backend import Array
from pullback.compiler import Gather, Scatter


class Executable:
    """Its `steps` are fused pieces and kernel calls. With no `compile`, pieces run op by op.

    In the step of a loop, kernels do the indexing: they write in place, and a device's know the
    bounds without waiting for it.
    """

    def __init__(self, program: Program, compile: Compile | None, *, is_step: bool = False) -> None:
        indexes = not is_step and compilers_take(Gather, Scatter)

        def spare(call: Call) -> bool:
            waits = is_step and call.may_fail and not call.device.backend.on_host
            return waits or (call.indexes and not indexes)

        self.compiles = compile is not None
        program, self._renamed = simplify(program)
        steps = [
            Equation(Piece(step, compile), step.inputs, step.outputs, False)  # type: ignore[arg-type]
            if isinstance(step, Program)
            else step
            for step in partition(program, spare)
        ]
        self.steps = Program(program.inputs, program.input_types, steps, program.outputs)
        if compile is not None:
            compile_at_once(program)
            if any(map(flow_of, program.equations)):
                self.steps = merged(self.steps)
        self._built_ahead: list[object] | None = None if self.compiles else []
        self._only: tuple[Piece, Picker, Picker] | None = None
        if len(steps) == 1 and isinstance(piece := steps[0].call, Piece):
            place = {n: i for i, n in enumerate((*program.inputs, *steps[0].outputs))}
            given, outputs = ([place[n] for n in x] for x in (steps[0].inputs, program.outputs))
            self._only = piece, picker(given), picker(outputs)

    def run(self, inputs: Iterable[Any], known: Mapping[int, Array] | None = None) -> list[Array]:
        """`known` has the results of calls that have been made already, and must not be again."""
        if self._only is not None:  # a step of microseconds would notice the bookkeeping below
            piece, given, outputs = self._only
            values = [*inputs]
            values += piece.run([*given(values)])
            return [*outputs(values)]
        if self._built_ahead is None:
            self._built_ahead = compile_ahead(self.steps)
        made = {self._renamed.get(n, n): value for n, value in (known or {}).items()}
        return run_program(self.steps, inputs, made)


# Generated code raises no floating-point warnings, so for one behaviour nothing here does.
@np.errstate(all="ignore")
def run_program(program: Program, inputs: Iterable[Any], known: Mapping[int, Array]) -> list[Array]:
    """Run the equations on raw arrays, but for those whose results are `known`."""

    def run(step: Equation, operands: list[Any]) -> Sequence[Array]:
        if all(n in known for n in step.outputs):
            return [known[n] for n in step.outputs]
        return step.run(operands)

    return evaluate(program, inputs, run if known else Equation.run)
