"""Compiling a program with its loops rerolled, where the planning that this saves is worth it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._compiler.executable import Executable
from pullback._compiler.flow import native_loop
from pullback._compiler.piece import ask_plugins
from pullback._compiler.rolling import ops
from pullback._compiler.rolling.listing import Listing, is_view
from pullback._compiler.rolling.reroll import reroll
from pullback._compiler.rolling.search import find_steps
from pullback._compiler.simplify import simplify
from pullback._program.flow import Loop
from pullback._program.program import Equation, Program, evaluate
from pullback._registry.backend import Array

MIN_OPS = 4000
"""Fewer are planned in a second, and then run as one native call, which nothing beats."""
MIN_OPS_IF_SLOWER = 12_000
"""From this many on, planning takes so long that a scan is better even if it runs slower."""
_LARGE = 4096  # elements
_FEW = 8


def compiled(program: Program, constants: Mapping[int, Array] | None = None) -> Executable:
    """Compile a program. `constants` has the inputs that are the same on every run, by number."""
    if (rolled := _rolled(program, constants or {})) is None:
        return Executable(program, ask_plugins)
    if all(x.call.pure for x in rolled.equations if x.op in ops.SCANS.values()):
        return Executable(rolled, ask_plugins)
    return _WithEffects(rolled, program)


def repeated_values(program: Program) -> set[int]:
    """Give the values that steps compute, if running those again costs a backward little."""
    if len(program.equations) < MIN_OPS:
        return set()
    listing = Listing(program)
    steps = find_steps(listing)
    is_small = all(x.call.size < _LARGE for step in steps for x in step.body.equations)
    if sum(step.stretch.length for step in steps) < (MIN_OPS if is_small else MIN_OPS_IF_SLOWER):
        return set()
    return {n for step in steps for n in step.numbers}


def _rolled(program: Program, constants: Mapping[int, Array]) -> Program | None:
    if len(program.equations) < MIN_OPS:
        return None
    listing = Listing(program)
    steps = find_steps(listing)
    if (repeated := sum(step.stretch.length for step in steps)) < MIN_OPS:
        return None
    rolled = reroll(listing, steps, constants)
    return None if repeated < MIN_OPS_IF_SLOWER and _may_be_slower(rolled) else rolled


def _may_be_slower(rolled: Program) -> bool:
    equations = simplify(rolled)[0].equations
    scans = [x for x in equations if x.op in ops.SCANS.values()]
    results = {n for x in scans for n in x.outputs}
    rows = sum(x.op is prim.getitem and x.inputs[0] in results for x in equations)
    return (
        2 * rows > max((x.settings["length"] for x in scans), default=0) + 4 * _FEW * len(scans)
        or any(x.op is ops.step_rows and not x.operand_types[0].weak for x in equations)  # type: ignore[union-attr]
        or any(_gains_from_unrolling(x.settings["body"]) for x in scans)
    )


def _gains_from_unrolling(loop: Loop) -> bool:
    """Unrolled, steps share kernels' calls, passes over memory, and the products for a weight."""
    work = [x for x in loop.step.equations if not is_view(x)]
    large = [x.op.kind for x in work if x.call.size >= _LARGE]
    is_one_short_pass = len(work) <= 2 * _FEW and set(large) == {"elementwise"}
    return bool(native_loop(loop).refusal) or "bilinear" in large or is_one_short_pass


class _WithEffects(Executable):
    """A scan cannot leave out the calls that a trace has made already, so that run has no scan."""

    def __init__(self, rolled: Program, unrolled: Program) -> None:
        super().__init__(rolled, ask_plugins)
        self._unrolled = unrolled

    def run(self, inputs: Iterable[Any], known: Mapping[int, Array] | None = None) -> list[Array]:
        if not known:
            return super().run(inputs)

        def run(equation: Equation, operands: list[Any]) -> Sequence[Array]:
            if all(n in known for n in equation.outputs):
                return [known[n] for n in equation.outputs]
            return equation.run(operands)

        with np.errstate(all="ignore"):
            return evaluate(self._unrolled, inputs, run)
