"""Cuts a program into as few fusable pieces as its opaque calls allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from pullback import _primitives as prim
from pullback._compiler.algebra.lowering import refusal
from pullback._program.calls import Call
from pullback._program.program import Equation, Program

Outputs: TypeAlias = tuple[int, ...]
_COSTLY_COPY = 16_384  # elements


def partition(program: Program, spare: Callable[[Call], bool]) -> list[Program | Equation]:
    """Give the fusable pieces and the single kernel calls to run, in order.

    Work goes in rounds: even ones are calls, and odd ones are pieces. A call runs as early as it
    can, and a fusable op as late as it can, beside the op that uses it. `spare` names further
    calls to leave to their kernels.
    """
    makers = {n: equation for equation in program.equations for n in equation.outputs}
    earliest, opaque = _earliest_rounds(program, spare)
    results = set(program.outputs)
    uses: dict[int, set[int]] = defaultdict(set)  # the rounds in which each value is read
    rounds: dict[int, list[Equation]] = defaultdict(list)
    exported: set[tuple[int, int]] = set()  # (value, round)
    for equation, first in zip(program.equations[::-1], earliest[::-1], strict=True):
        wanted = set[int]().union(*(uses[n] for n in equation.outputs))
        if not results.isdisjoint(equation.outputs):
            wanted.add(first + first % 2)
        export = None
        if equation.outputs in opaque:
            runs = {first}
        elif is_free(equation):
            # Each piece folds its own copy into its loops. A kernel makes the one for outsiders.
            runs = {n for n in wanted if n % 2}
            if (outside := min(wanted - runs, default=None)) is not None:
                if _is_cheaper_inside(equation, makers, results, opaque):
                    export = outside = outside - 1
                runs.add(outside)
        else:
            runs = {min(wanted) - 1 + min(wanted) % 2}
            export = min(runs) if wanted != runs else None
        if export is not None:
            exported.update((n, export) for n in equation.outputs)
        for run in runs:
            rounds[run].append(equation)
            for n in equation.inputs:
                uses[n].add(run)

    steps: list[Program | Equation] = []
    for run in sorted(rounds):
        ordered = rounds[run][::-1]
        if run % 2 == 0:
            steps += ordered
            continue
        for device in dict.fromkeys(equation.call.device for equation in ordered):
            own = [equation for equation in ordered if equation.call.device is device]
            made = dict.fromkeys(n for equation in own for n in equation.outputs)
            read = dict.fromkeys(n for equation in own for n in equation.inputs if n not in made)
            inputs = sorted(read, key=lambda n: program.types[n].weak)  # arrays first
            outputs = [n for n in made if (n, run) in exported]
            steps.append(Program(inputs, [program.types[n] for n in inputs], own, outputs))
    return steps


def _earliest_rounds(
    program: Program, spare: Callable[[Call], bool]
) -> tuple[list[int], set[Outputs]]:
    """Give the round of each equation, and the outputs of those that are calls."""
    opaque: set[Outputs] = set()
    ready_at: dict[int, int] = {}
    earliest = []
    barrier = 0  # no call overtakes an impure one, which may be a check that protects it
    for equation in program.equations:
        ready = max([ready_at.get(n, 0) for n in equation.inputs], default=0)
        is_late = equation.op._overwrites and 0 < ready_at.get(equation.inputs[0], 0) < ready
        if refusal(equation.call) or spare(equation.call) or (is_late and _writes_little(equation)):
            opaque.add(equation.outputs)
            ready = max(ready + ready % 2, barrier)
            barrier = barrier if equation.call.pure else ready
        elif not is_free(equation):
            ready |= 1
        ready_at.update(dict.fromkeys(equation.outputs, ready))
        earliest.append(ready)
    return earliest, opaque


def _writes_little(equation: Equation) -> bool:
    """A kernel would write in place, where a piece must copy an array that an earlier one made."""
    array, value = (getattr(x, "size", 1) for x in equation.call.args[:2])
    return array >= _COSTLY_COPY and array > 8 * value


def is_free(equation: Equation) -> bool:
    return equation.op.view or equation.op is prim.full


def _is_cheaper_inside(
    equation: Equation, makers: dict[int, Equation], results: set[int], opaque: set[Outputs]
) -> bool:
    """Whether a piece can write this in its final shape, which saves a call."""
    if equation.op is not prim.reshape or equation.inputs[0] in results:
        return False
    base = makers.get(equation.inputs[0])
    return base is not None and base.outputs not in opaque and not is_free(base)
