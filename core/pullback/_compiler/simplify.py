"""Merges repeated calls, and drops those that are unused or only pass a value on."""

from __future__ import annotations

from pullback import _primitives as prim
from pullback._program.program import Equation, Program


def simplify(program: Program) -> tuple[Program, dict[int, int]]:
    """Give the new program, and the value that replaces each one that has gone."""
    renamed: dict[int, int] = {}
    known: dict[object, tuple[int, ...]] = {}
    equations = []
    for call, inputs, outputs, _ in program.equations:
        inputs = tuple([renamed.get(n, n) for n in inputs])
        if call.op._passes_on:
            same = inputs
        elif call.pure and call.op is not prim.copy:  # a copy must share no memory
            same = known.setdefault((call, inputs), outputs)
        else:
            same = outputs
        if same is outputs:
            equations.append(Equation(call, inputs, outputs, False))
        else:
            renamed.update(zip(outputs, same, strict=False))
    outputs = tuple(renamed.get(n, n) for n in program.outputs)
    return Program(program.inputs, program.input_types, equations, outputs).pruned(), renamed
