"""Compiling a program with its loops rerolled, where the planning that this saves is worth it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from pullback._compiler.executable import Executable, run_program
from pullback._compiler.folding import fold_masks
from pullback._compiler.piece import ask_plugins
from pullback._compiler.rolling import costs, ops
from pullback._compiler.rolling.listing import Listing
from pullback._compiler.rolling.reroll import reroll
from pullback._compiler.rolling.search import find_steps
from pullback._program.program import Program
from pullback._registry.backend import Array

MIN_OPS = 4000
"""Fewer are planned in a second, and then run as one native call, which nothing beats."""
_SOONER_IF_LARGE = 4  # a step on large arrays does not notice the calls between scans
MIN_OPS_IF_SLOWER = 12_000
"""From this many on, planning takes so long that the first calls are better off with any scan."""


def compiled(program: Program, constants: Mapping[int, Array] | None = None) -> Executable:
    """Compile a program. `constants` has the inputs that are the same on every run, by number."""
    program = fold_masks(program)
    large = sum(x.call.size >= costs.LARGE for x in program.equations)
    least = MIN_OPS // _SOONER_IF_LARGE if 2 * large > len(program.equations) else MIN_OPS
    if len(program.equations) >= least:
        listing = Listing(program)
        steps = find_steps(listing)
        if (repeated := sum(step.segment.length for step in steps)) >= least:
            rolled = reroll(listing, steps, constants or {})
            runs = costs.runs_to_pay_for_unrolling(rolled, program)
            if runs == math.inf or repeated >= MIN_OPS_IF_SLOWER:
                return _Rerolled(rolled, program, runs)
    return Executable(program, ask_plugins)


def repeated_values(program: Program) -> set[int]:
    """Give the values that steps compute, if running those again costs a backward little."""
    if len(program.equations) < MIN_OPS:
        return set()
    listing = Listing(program)
    steps = find_steps(listing)
    is_small = all(x.call.size < costs.LARGE for step in steps for x in step.body.equations)
    if sum(step.segment.length for step in steps) < (MIN_OPS if is_small else MIN_OPS_IF_SLOWER):
        return set()
    return {n for step in steps for n in step.numbers}


class _Rerolled(Executable):
    """It has scans for so many `runs`, and then every step compiled."""

    def __init__(self, rolled: Program, unrolled: Program, runs: float) -> None:
        super().__init__(rolled, ask_plugins)
        self._unrolled, self._runs_left = unrolled, runs
        self._successor: Executable | None = None
        self._hides_effects = any(x.op is ops.SCANS[False] for x in rolled.equations)

    def run(self, inputs: Iterable[Any], known: Mapping[int, Array] | None = None) -> list[Array]:
        if known and self._hides_effects:  # a scan cannot leave out calls that the trace has made
            return run_program(self._unrolled, inputs, known)
        self._runs_left -= 1
        if self._runs_left >= 0:
            return super().run(inputs, known)
        if self._successor is None:
            self._successor = Executable(self._unrolled, ask_plugins)
            self.steps = self._successor.steps  # for `explain`
        return self._successor.run(inputs, known)
