"""The bodies of loops and branches as expressions, and such ops inside those bodies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._compiler.algebra import lowering
from pullback._compiler.algebra.complexes import (
    Complex,
    as_pairs,
    input_of,
    paired,
    paired_type,
    unpaired,
)
from pullback._compiler.algebra.expr import (
    VIEWS,
    BodyBuilder,
    Expr,
    Graph,
    Nested,
    RunTimeFloat,
    overwritten,
)
from pullback._compiler.algebra.instructions import BOOL
from pullback._compiler.algebra.lowering import Lowering
from pullback._compiler.algebra.rewrite import rewrite
from pullback._compiler.simplify import simplify
from pullback._graph.lowering import takes_complex
from pullback._program.flow import Choice, Flow, Loop
from pullback._program.program import Equation, Program, evaluate
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._base.annotations import HostArray
    from pullback._registry.backend import Array


def graphs_of(flow: Flow) -> tuple[tuple[Graph, ...], list[HostArray]]:
    """Give a graph for each program, and the constant arrays that they take after its inputs."""
    types = flow.programs[0].input_types
    for like in types:
        lowering.check_handled(like)
    build = BodyBuilder(len(types), flow.device)
    inputs = [RunTimeFloat(n) if x.weak else input_of(build, x, n) for n, x in enumerate(types)]
    return tuple(_graph_of(x, build, inputs) for x in flow.programs), build.tables


@np.errstate(all="ignore")
def _graph_of(program: Program, build: BodyBuilder, inputs: list[Any]) -> Graph:
    constants: dict[Expr | Complex, Array] = {}

    def folded(equation: Equation, operands: list[Any]) -> Iterator[Expr]:
        arrays = [constants[x] if isinstance(x, Expr | Complex) else x for x in operands]
        try:
            results = equation.run(arrays)
        except Exception as error:  # it may be in a branch that is never taken
            raise NotFusable(f"it raises {error!r}") from None
        for like, array in zip(equation.result_types, results, strict=True):
            lowering.check_handled(like)
            host = np.asarray(build.device.backend.to_host(array))
            if like.dtype == BOOL and host.min() == host.max():
                x = build.constant(host.min(), BOOL, like.shape)
            else:
                x = unpaired(build, build.table(as_pairs(host)), like.dtype)
            constants[x] = array
            yield x

    def apply(equation: Equation, operands: list[Any]) -> Sequence[Expr]:
        call = equation.call
        arrays = [x for x in operands if isinstance(x, Expr | Complex | RunTimeFloat)]
        is_constant = call.pure and not call.op._holds_program and constants.keys() >= {*arrays}
        try:
            if call.device is not build.device:
                raise NotFusable("it runs on another device")
            # Constant masks are common in a gradient, and often turn out to be true everywhere.
            if is_constant and (lowering.refusal(call) or equation.result_types[0].dtype == BOOL):
                return [*folded(equation, operands)]
            return lowering.lower_if_possible(build, call, operands)
        except NotFusable as reason:
            if call.op._holds_program:
                raise
            raise NotFusable(f"{call.op.name} is in it, and {reason}") from None

    outputs = [paired(build, y) for y in evaluate(simplify(program)[0], inputs, apply)]
    build.check_requirements()
    roots = rewrite([*outputs, *build.checks])
    build.checks = []
    return Graph(roots[: len(outputs)], roots[len(outputs) :])


def _results(
    build: Lowering, flow: Flow, operands: Sequence[Expr], types: Sequence[ArrayType], **how: Any
) -> list[Expr]:
    if not isinstance(outer := build._build, BodyBuilder):
        raise NotFusable("it is a loop or a branch, which is compiled on its own")
    graphs, tables = flow.derived("graphs", lambda: graphs_of(flow))
    dtypes, types = [x.dtype for x in types], [*map(paired_type, types)]
    operands = [paired(outer, x) for x in operands]
    if isinstance(flow, Loop):
        starts = {n: n for n in range(flow.carried)}
    else:
        starts = _updated_operands(graphs, types, len(operands))
    outer.check_requirements()  # or values that mean nothing might keep it going for ever
    nested = Nested(graphs, starts, [(x.shape, x.dtype) for x in types], **how)
    op = outer.make("flow", [*operands, *map(outer.table, tables)], (), BOOL, nested)
    results = [outer.make("result", (op,), x.shape, x.dtype, n) for n, x in enumerate(types)]
    return [unpaired(outer, y, dtype) for y, dtype in zip(results, dtypes, strict=True)]


def _updated_operands(
    graphs: Sequence[Graph], types: Sequence[ArrayType], count: int
) -> dict[int, int]:
    """For each result that some branch makes by updating an operand, give that operand."""
    roots = {_root(y): n for graph in graphs for n, y in enumerate(graph.outputs)}
    operand_of = {
        n: x.data
        for x, n in roots.items()
        if x.kind == "input" and x.shape == types[n].shape and x.data < count
    }
    result_of = {i: n for n, i in operand_of.items()}  # an operand's memory serves one result
    return {n: i for i, n in result_of.items()}


def _root(x: Expr) -> Expr:
    """The array in whose memory an expression is made."""
    while True:
        if x.kind == "result" and x.data in x.args[0].data.starts:
            x = x.args[0].args[x.args[0].data.starts[x.data]]
        elif x.kind in VIEWS - {"slice", "broadcast"}:
            x = x.args[0]
        elif x.kind != "flow" and (bases := overwritten(x)):
            x = x.args[bases[0]]
        else:
            return x


@takes_complex
def lower_loop(
    build: Lowering,
    out: Sequence[ArrayType],
    *operands: Expr,
    body: Loop,
    length: int | None = None,
    reverse: bool = False,
    **settings: Any,
) -> list[Expr]:
    sliced = range(body.carried, body.varying)
    return _results(build, body, operands, out, sliced=sliced, count=length, reverse=reverse)


@takes_complex
def lower_choice(
    build: Lowering, out: Sequence[ArrayType], *operands: Expr, body: Choice, **settings: Any
) -> list[Expr]:
    return _results(build, body, operands, out)
