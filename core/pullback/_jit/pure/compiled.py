"""Running a trace as native code."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pullback._base.blocks import new_step
from pullback._base.locking import cached_property
from pullback._base.mode import Mode, get_mode, switched
from pullback._base.trees import Structure
from pullback._compiler.describe import describe
from pullback._compiler.executable import Executable
from pullback._compiler.rolling import compiling
from pullback._graph import dispatch
from pullback._graph.node import TracedNode
from pullback._graph.tensor import Tensor, Weak, handle, is_tracked, wrap
from pullback._jit.default.cache import LazyCache
from pullback._jit.pure.backward import CompiledSubprogram
from pullback._program.program import Equation, evaluate
from pullback._program.tracing import Tracing, argument_paths
from pullback._registry.backend import Array

if TYPE_CHECKING:
    from pullback._jit.pure.cache import TraceCache

_NO_NODES = itertools.repeat(None)
_needs_every_op = operator.attrgetter("needs_every_op")


class CompiledTrace:
    class Failed(Exception):
        """Computing the outputs raised an error. Nothing has changed, so Python may start again."""

    def __init__(self, tracing: Tracing, lazy: LazyCache, cache: type[TraceCache]) -> None:
        self.trace, self._lazy, self._cache = tracing.trace, lazy, cache
        self._snapshot, program = tracing.snapshot, tracing.trace.program
        self._tracked = [is_tracked(x) for x in tracing.inputs]
        self._has_graph = any(output.graph == "live" for output in self.trace.outputs)
        constants = zip(program.inputs[::-1], self.trace.constants[::-1], strict=False)
        self._constants = {n: x._value for n, x in constants if x._node is None}
        types = tracing.recorder.builder.types
        outputs = program.outputs[: len(self.trace.outputs)]
        self._devices: list[Any] = [types[n].device for n in outputs]

    @cached_property
    def _is_on_one_device(self) -> bool:
        return len({like.device for like in self.trace.program.types.values()}) == 1

    @cached_property
    def executable(self) -> Executable:
        return compiling.compiled(self.trace.program, self._constants)

    @cached_property
    def _body(self) -> CompiledSubprogram:
        flows = [output.graph == "live" for output in self.trace.outputs]
        return CompiledSubprogram(
            self.trace.program,
            self._tracked,
            flows,
            self.trace.recomputed,
            self._constants,
            self._cache,
        )

    def call(
        self, leaves: list[Any], inputs: list[Tensor], mode: Mode, report: list[str] | None
    ) -> Any:
        trace = self.trace
        if trace.opens_step and not mode.step:
            with switched(step=new_step()):
                return self.call(leaves, inputs, get_mode(), report)
        try:
            if (outputs := self._compute(inputs, None, mode, report)) is None:
                outputs = self._apply_each_op([x._plain() for x in inputs], report)
        except Exception as error:
            if all(equation.call.pure for equation in trace.program.equations):
                raise self.Failed from error
            raise  # to start again would repeat an op's effect
        trace.finish_outputs(outputs)
        tensors = inputs + outputs
        if trace.has_effects:
            trace.commit(tensors)
        return trace.result(leaves, tensors)

    def finish_first_call(
        self, tracing: Tracing, mode: Mode, report: list[str] | None
    ) -> list[Tensor] | None:
        """Compute the values that the traced call is owed. Give the outputs, if they are new."""
        recorder, is_step = tracing.recorder, self.trace.opens_step
        first = len(tracing.inputs)
        if any(self.trace.outputs[new - first].graph == "live" for _, new in self.trace.writes):
            return None  # the results must lead to the nodes that the written tensors have now
        with switched(step=new_step()) if is_step else contextlib.nullcontext():
            outputs = self._compute(tracing.inputs, recorder.ran, mode, report)
        if outputs is None:
            return None
        recorder.values.update(zip(tracing.numbers, (y._value for y in outputs), strict=True))
        tracing.let_go_of_outputs()
        self.trace.finish_outputs(outputs)
        return outputs

    def _compute(
        self,
        inputs: list[Tensor],
        known: dict[int, Array] | None,
        mode: Mode,
        report: list[str] | None,
    ) -> list[Tensor] | None:
        """Give the outputs, or None if a transform outside must see each op."""
        # Loops, and not comprehensions: each of those is a call, which a small step would notice.
        plain, arrays = [], []
        for x in inputs:
            if type(x) is not Tensor:
                x = x._plain()
            if type(node := x._node) is TracedNode:
                if node.levels:
                    return None
                dispatch.concrete(x)
            plain.append(x)
            arrays.append(x._value)
        if mode.tracer is not None:
            for x in plain:
                mode.tracer.use(x)
            arrays = [x._value for x in plain]
        if not self._has_graph:
            executable = self.executable
            outputs = [*map(wrap, executable.run(arrays, known), _NO_NODES, self._devices)]
        elif self._is_on_one_device and not any(map(_needs_every_op, mode.scopes)):
            executable = self._body.executable
            outputs = self._body.record(
                plain, tuple(executable.run(arrays, known)), len(self._devices)
            )
        else:
            return None
        if report is not None:
            report += describe(executable)
            report += [
                "a gradient sees all this as one op, with a compiled backward"
            ] * self._has_graph
        return outputs

    def _apply_each_op(self, inputs: list[Tensor], report: list[str] | None) -> list[Tensor]:
        def apply(equation: Equation, operands: list[Any]) -> Sequence[Tensor]:
            results = equation.apply(operands)
            return equation.call.checked(results) if equation.call.is_checked else results

        def outputs() -> list[Tensor]:
            # The trace has the casts of the weak ones.
            strong = [handle(x) if type(x) is Weak else x for x in inputs]
            with switched(recording=True):
                return [
                    *map(handle, evaluate(self.trace.program, strong, apply)[: len(self._devices)])
                ]

        if report is not None:
            report.append("its ops are recorded one by one, for forward mode or a batch outside")
        return self._lazy.call(outputs, inputs, report)

    def mismatch(self, leaves: list[Any], structure: Structure) -> str:
        """Name what keeps this trace from fitting a call."""
        for guard in self.trace.guards:
            if (position := getattr(guard, "position", None)) is not None and not guard(leaves, []):
                return f"{argument_paths(structure)[position]}, a float that its Python looks at,"
        return self._snapshot.change() or "a captured tensor"
