"""`pb.graph.trace`: the nodes of one call, as records that tools may keep."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from pullback._engine.calling import tensor_of
from pullback._graph.markers import source
from pullback._graph.op import Op
from pullback._program.graphs import GraphProgram
from pullback._program.program import Equation, evaluate
from pullback._transforms.differentiating import Differentiation


class Constant(NamedTuple):
    """An input through which no gradient flows to the argument."""

    shape: tuple[int, ...]
    indices: Any
    """Its value if it is of integers, and otherwise None."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One output of one application of an op."""

    op: Op
    inputs: tuple[Step | Constant, ...]
    settings: Mapping[str, Any]
    shape: tuple[int, ...]


def trace(f: Callable[[Any], Any], x: Any) -> list[Step]:
    """Run `f` on one array, and list the steps through which a gradient would flow.

    The first is the argument, the last is the result, and each comes after its inputs. The list
    is empty if the result does not depend on the argument.
    """
    call = Differentiation("trace", x)
    try:
        if len(call.sources) != 1:
            raise TypeError("trace takes a function of one array")
        output = call.as_output(call.run(f))
        order = call.path([output])[0]
        if not order:
            return []
        start = Step(source, (), MappingProxyType(order[0].settings), order[0].shape)
        graph = GraphProgram(order[1:], [x for x in order[1:] if type(x.dtype) is not tuple])
        inputs = [start if x is order[0] else _constant(x, reader) for x, reader in graph.given]
        steps: list[Any] = evaluate(graph.program, inputs, _steps)
        return [start, *steps]
    finally:
        call.finish()


def _steps(equation: Equation, operands: list[Any]) -> list[Step | Constant]:
    inputs = tuple(x if isinstance(x, Step | Constant) else _constant(x) for x in operands)
    settings = MappingProxyType(equation.settings)
    return [Step(equation.op, inputs, settings, like.shape) for like in equation.result_types]


def _constant(given: Any, reader: Any = None) -> Constant:
    is_integer = np.dtype(getattr(given, "dtype", type(given))).kind in "iu"
    return Constant(getattr(given, "shape", ()), tensor_of(given, reader) if is_integer else None)
