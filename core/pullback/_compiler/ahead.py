"""Shows a backend all the plans of a program at once, so that it can compile them side by side."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from pullback._compiler.merging import Merged
from pullback._compiler.native import native_loop
from pullback._compiler.piece import Piece
from pullback._program.flow import Loop, flow_of
from pullback._program.program import Equation, Program
from pullback._registry.plugins import plugins
from pullback._registry.types import dummy

if TYPE_CHECKING:
    from pullback._registry.backend import Backend
    from pullback.compiler import Plan, Scan


def compile_ahead(steps: Program) -> list[object]:
    """Give what the backends want kept until the steps have run."""
    plans: dict[Backend, list[Plan | Scan]] = defaultdict(list)
    for step in steps.equations:
        operands = [steps.types[n] for n in step.inputs]
        has_layouts = all(x.weak or x.strides is not None for x in operands)
        if has_layouts and (plan := _plan_of(step, [dummy(x) for x in operands])):
            plans[step.call.device.backend].append(plan)
    return [
        plugins.hook.pullback_compile_ahead(plans=own, backend=backend)
        for backend, own in plans.items()
        if len(own) > 1
    ]


def _plan_of(step: Equation, arrays: list[Any]) -> Plan | Scan | None:
    """Plan a step for the layouts that its operands had in the trace, which they rarely lack."""
    call: Any = step.call
    if isinstance(call, Piece):
        return call.plan_ahead(arrays)
    if isinstance(call, Merged):
        return call.native.plan_ahead(arrays, False)
    if isinstance(loop := flow_of(step), Loop) and call.device.backend.on_host:
        return native_loop(loop).plan_ahead(arrays, call.settings.get("reverse", False))
    return None
