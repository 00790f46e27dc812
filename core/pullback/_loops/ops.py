"""What the ops of loops and branches share, and tracing the bodies that their rules make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback import _primitives as prim
from pullback._base.mode import get_mode
from pullback._graph.markers import stop_gradient
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, is_tracked
from pullback._loops.tracer import BodyTracer
from pullback._program.flow import Flow, Loop
from pullback._program.program import Program
from pullback._registry.types import ArrayType, dense_type
from pullback.errors import RuleError

if TYPE_CHECKING:
    from pullback._graph.op import Pulled
    from pullback._registry.backend import Device

Tensors = Sequence[Tensor]


class FlowOp:
    """Two ops, since a flow is pure only if all that it holds is."""

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        pull: Callable[..., Pulled],
        **rules: Callable[..., Any],
    ) -> None:
        self._ops = {}
        for pure in True, False:
            op = self._ops[pure] = Op(forward, name=name, pure=pure, fixed_shape=True, trusted=True)
            op._holds_program = True
            op._pull = lambda *arguments: pull(*arguments[:-1], set(arguments[-1]))
            op.shape(lambda *inputs, body, **settings: body.result_types(**settings))
            for kind, rule in rules.items():
                getattr(op, kind)(rule)

    def __call__(self, body: Flow, inputs: Tensors, **settings: Any) -> list[Tensor]:
        op = self._ops[body.is_pure]
        outputs = op.apply(*inputs, body=body, device=body.device, **settings)
        return [
            stop_gradient(y)
            if is_tracked(y) and not any(is_tracked(inputs[i]) for i in reach)
            else y
            for y, reach in zip(outputs, body.reach, strict=True)
        ]


class Staged(NamedTuple):
    """Programs, and the tensors that they take after the given ones."""

    programs: list[Program]
    captured: list[Tensor]


def staged(
    functions: Iterable[Callable[..., Tensors]],
    inputs: Sequence[Tensor | ArrayType],
    device: Device,
    rows_of: Iterable[int] = (),
) -> Staged:
    """Trace functions of these inputs, or at some positions, of a row of each.

    They are rules, so an op that leads to no result has no point, even if it is not pure.
    """
    tracer = BodyTracer("a derivative rule", device, is_rule=True)
    rows, recording = {*rows_of}, get_mode().recording

    def symbol(position: int, x: Any) -> Tensor:
        if type(x) is ArrayType:
            return tracer.input(dense_type(x, device), None, tracked=recording)
        if position not in rows:
            return tracer.input(dense_type(x, device), lambda: x, tracked=recording)
        row = dense_type(ArrayType(x.shape[1:], x.dtype), device)
        return tracer.input(row, lambda: prim.getitem.apply(x, index=(0,)), tracked=recording)

    with tracer.tracing(watch=None, scopes=(), device=device):
        symbols = [*map(symbol, range(len(inputs)), inputs)]
        outputs = [[*map(tracer.number_of, f(*map(tracer.handle, symbols)))] for f in functions]
    if tracer.written_outside():
        raise RuleError(
            "a derivative rule in the body of a loop or a branch writes to a tensor from outside, "
            "or draws random numbers. Draw in the forward pass and save the result, or write a "
            "Python loop."
        )
    programs = [tracer.builder.program(each).pruned(keep_impure=False) for each in outputs]
    return Staged(programs, list(tracer.captured.values()))


class StagedLoop(NamedTuple):
    loop: Loop
    captured: list[Tensor]


def staged_loop(
    step: Callable[[Tensors, Tensors, Tensors], Tensors],
    carried: Sequence[Tensor],
    sliced: Sequence[Tensor | ArrayType],
    fixed: Sequence[Tensor],
    device: Device,
    *,
    until: bool = False,
    recomputes: bool = False,
) -> StagedLoop:
    """Trace `step(carried, rows, fixed)`. Among `sliced`, a type is that of one row."""
    count, end = len(carried), len(carried) + len(sliced)
    (program,), captured = staged(
        [lambda *xs: step(xs[:count], xs[count:end], xs[end:])],
        [*carried, *sliced, *fixed],
        device,
        range(count, end),
    )
    loop = Loop(program, device, count, len(sliced), until=until, recomputes=recomputes)
    return StagedLoop(loop.shared(), captured)


def empty_batches(types: Iterable[ArrayType], device: Device) -> list[Tensor]:
    return [prim.filled((0, *x.shape), 0, x.dtype, device) for x in types]
