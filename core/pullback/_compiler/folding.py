"""Works out the masks that depend on no input, and drops those that turn out to be true everywhere.

The mask of a stencil's gradient is such a one: between them, its slices cover the whole array.
"""

from __future__ import annotations

import numpy as np

from pullback import _primitives as prim
from pullback._program.calls import find_call
from pullback._program.program import Equation, Program
from pullback._registry.backend import Array

_MAX_MASKS = 256  # distinct ones, which bounds the time and the memory that this takes


def fold_masks(program: Program) -> Program:
    masks: dict[int, Array] = {}
    computed: dict[tuple[object, ...], tuple[Array, bool]] = {}
    everywhere: set[int] = set()
    renamed: dict[int, int] = {}
    equations, results, has_changed = [], set(program.outputs), False
    for equation in program.equations:
        call, inputs = equation.call, equation.inputs
        if not renamed.keys().isdisjoint(inputs):
            inputs = tuple([renamed.get(n, n) for n in inputs])
            equation = equation._replace(inputs=inputs)
        if all(map(masks.__contains__, inputs)) and _gives_a_mask(equation):
            (n,), key = equation.outputs, (call, *(id(masks[x]) for x in inputs))
            if key not in computed and len(computed) < _MAX_MASKS:
                given = iter(masks[x] for x in inputs)
                (mask,) = call.run([next(given) if hasattr(x, "shape") else x for x in call.args])
                is_true = bool(np.all(call.device.backend.to_host(mask)))
                computed[key] = (
                    computed.setdefault((call.results,), (mask, True)) if is_true else (mask, False)
                )
            if key in computed:
                masks[n], is_true = computed[key]
                if is_true:
                    everywhere.add(n)
                    equation, has_changed = _filled(equation), has_changed or bool(inputs)
        elif everywhere and _passes_on(equation, everywhere) and equation.outputs[0] not in results:
            renamed[equation.outputs[0]], has_changed = inputs[1], True
        equations.append(equation)
    if not has_changed:
        return program
    return Program(program.inputs, program.input_types, equations, program.outputs).pruned()


def _gives_a_mask(equation: Equation) -> bool:
    call = equation.call
    return call.is_plain and not call.several and equation.result_types[0].dtype == bool


def _passes_on(equation: Equation, everywhere: set[int]) -> bool:
    """Whether it is a `where` that gives its second operand as it is."""
    if equation.op is not prim.where or not hasattr(equation.operand_types[0], "shape"):
        return False
    return (
        equation.inputs[0] in everywhere and equation.operand_types[1] == equation.result_types[0]
    )


def _filled(equation: Equation) -> Equation:
    (like,), device = equation.result_types, equation.call.device
    settings = {"shape": like.shape, "fill": True, "dtype": like.dtype, "device": device}
    call = find_call(prim.full, [], settings, device)
    return Equation(call, (), equation.outputs, False) if call.results == (like,) else equation
