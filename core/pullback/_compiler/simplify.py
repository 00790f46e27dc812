"""Merges repeated calls, and drops those that are unused or only pass a value on."""

from __future__ import annotations

from pullback import _primitives as prim
from pullback._program.calls import find_call
from pullback._program.flow import flow_of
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
    needed, kept = set(outputs), []
    for equation in reversed(equations):
        if not (equation.call.pure and needed.isdisjoint(equation.outputs)):
            kept.append(_narrowed(equation, needed))
            needed.update(kept[-1].inputs)
    return Program(program.inputs, program.input_types, kept[::-1], outputs), renamed


def _narrowed(equation: Equation, needed: set[int]) -> Equation:
    """Drop the results of a loop or a branch that nothing uses, and its work for them."""
    if (flow := flow_of(equation)) is None:
        return equation
    flow, inputs, outputs = flow.narrowed(
        [i for i, n in enumerate(equation.outputs) if n in needed]
    )
    call, settings = equation.call, {**equation.settings, "body": flow}
    narrow = find_call(call.op, [call.args[i] for i in inputs], settings, call.device)
    return Equation(
        narrow.predicted() or narrow,
        tuple(equation.inputs[i] for i in inputs),
        tuple(equation.outputs[i] for i in outputs),
        False,
    )
