"""Whether a rerolled program may run slower than the unrolled one, and when that starts to tell."""

from __future__ import annotations

import math

from pullback import _primitives as prim
from pullback._compiler.native import native_loop
from pullback._compiler.rolling import ops
from pullback._compiler.rolling.listing import is_view
from pullback._compiler.simplify import simplify
from pullback._program.flow import Loop
from pullback._program.program import Equation, Program

LARGE = 4096  # elements
_SHORT = 16  # ops
_ROWS_AT_THE_ENDS = 16
"""About how many rows of a scan's stacks the first and last steps read, which are not in it."""

# Rough times, in nanoseconds. A clock would make a run's rounding depend on the machine's load.
_PLANNING_AN_OP = 250_000
_KERNEL_CALL = 5000
_NATIVE_OP = 50
_ELEMENT = 0.5
_PRODUCT_TERM = 0.2
_SHARE_SAVED = 1 / 3


def runs_to_pay_for_unrolling(rolled: Program, unrolled: Program) -> float:
    """Give the runs in which the scans lose as much time as planning every step would take."""
    equations = simplify(rolled)[0].equations
    scans = [x for x in equations if x.op in ops.SCANS.values()]
    results = {n for x in scans for n in x.outputs}
    taken = sum(x.op is prim.getitem and x.inputs[0] in results for x in equations)
    usual = sum(x.settings["length"] // 4 + _ROWS_AT_THE_ENDS for x in scans)
    gathers = any(x.op is ops.step_rows and not _takes_floats(x) for x in equations)
    if taken <= usual and not gathers and not any(map(_gains_from_unrolling, scans)):
        return math.inf
    run = sum(map(_time_of, scans)) + len(equations) * _KERNEL_CALL
    return len(unrolled.equations) * _PLANNING_AN_OP / (run * _SHARE_SAVED)


def _takes_floats(equation: Equation) -> bool:
    return getattr(equation.operand_types[0], "weak", False)


def _gains_from_unrolling(scan: Equation) -> bool:
    """Unrolled, steps share calls from Python, passes over memory, and a weight's products."""
    loop: Loop = scan.settings["body"]
    work = [x for x in loop.step.equations if not is_view(x)]
    large = {x.op.kind for x in work if x.call.size >= LARGE}
    is_one_short_pass = len(work) <= _SHORT and large == {"elementwise"}
    return bool(native_loop(loop).refusal) or "bilinear" in large or is_one_short_pass


def _time_of(scan: Equation) -> float:
    loop: Loop = scan.settings["body"]
    time: float = len(loop.step.equations) * (
        _KERNEL_CALL if native_loop(loop).refusal else _NATIVE_OP
    )
    for x in loop.step.equations:
        sizes = [getattr(like, "size", 1) for like in (*x.operand_types, *x.result_types)]
        if x.op.kind == "bilinear":
            time += _PRODUCT_TERM * math.sqrt(math.prod(sizes))
        elif not x.op.view:  # a write costs as much as its value
            time += _ELEMENT * (sizes[1] if x.op._overwrites else max(sizes, default=1))
    return time * int(scan.settings["length"])
