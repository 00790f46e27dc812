"""What putting a program's ops off costs, and what fusing them saves.

Both are estimates from shapes alone. A clock would let the last bits of a result vary by chance.
"""

from __future__ import annotations

from typing import NamedTuple

from pullback import _primitives as prim
from pullback._base.formulas import MATH
from pullback._program.calls import Call
from pullback._program.program import Program

# Costs on the host, where an eager op has no kernel to launch. Indexing brings masks.
_OP, _INDEXING, _PROGRAM = 3, 12, 75
_PASSES_OF_A_FUNCTION = 4  # such as `sin`, in the time of a pass of arithmetic


class Tradeoff(NamedTuple):
    saved: int
    """In elements that an eager kernel would have to pass over."""
    cost: int
    """In units of the time that it takes to put off one op on a GPU, over running it at once."""


def tradeoff_of(program: Program) -> Tradeoff:
    calls = [equation.call for equation in program.equations]
    working = [call for call in calls if not call.op.view]
    if not all(call.device.backend.on_host for call in calls):
        return Tradeoff(sum(map(_elements, working)), max(len(working), 1))
    outputs = set(program.outputs)
    # These reach memory in any case.
    stored = [x.call for x in program.equations if not (x.op.view or outputs.isdisjoint(x.outputs))]
    saved = sum(_elements(call) * _passes(call) for call in working)
    saved -= sum(_elements(call) for call in stored if _passes(call))
    cost = sum(_INDEXING if "index" in call.settings else _OP for call in calls)
    return Tradeoff(saved, cost + _PROGRAM)


def _elements(call: Call) -> int:
    # An eager write to a part of an array is made in place.
    if call.op in (prim.setitem, prim.add_at) and len(call.args) == 2:
        return getattr(call.args[1], "size", 1)
    # No fusing spares a product the reading of its operands.
    if call.op.name == "matmul" and call.results:
        return call.results[0].size
    return call.size


def _passes(call: Call) -> int:
    op = call.op
    is_slice = "index" in call.settings and len(call.args) == 1
    # Masks are most of the truth values, and an eager walk builds none.
    if is_slice or (call.results and call.results[0].dtype == bool):
        return 0
    is_function = op.kind == "elementwise" and (op.name in MATH or op.forward is not None)
    return _PASSES_OF_A_FUNCTION if is_function or op.name == "matmul" else 1
