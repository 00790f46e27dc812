"""Running a trace as native code. Under `grad` that is one node, whose rule is compiled in turn."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback._base.blocks import new_step
from pullback._base.locking import cached_property
from pullback._base.mode import Mode, get_mode, switched
from pullback._base.trees import Structure, flatten, unflatten
from pullback._compiler.algebra.lowering import refusal
from pullback._compiler.describe import describe
from pullback._compiler.executable import Executable
from pullback._compiler.rolling import compiling
from pullback._engine.calling import Parts
from pullback._graph import dispatch
from pullback._graph.node import NODE_TYPES, Node, TracedNode
from pullback._graph.replay import replay
from pullback._graph.tensor import Tensor, Weak, handle, is_tracked, wrap
from pullback._jit.churn import Warner
from pullback._jit.default.cache import LazyCache
from pullback._program.program import Equation, Program, evaluate
from pullback._program.recorder import Recorder
from pullback._program.subprogram import Body, Gradients, Optionals, values_read
from pullback._program.tracing import Tracing, argument_paths
from pullback._registry.backend import Array

if TYPE_CHECKING:
    from pullback._jit.pure.cache import TraceCache

RECOMPUTED_ELEMENTS = 4096
"""Keeping a value for the backward costs about as much as computing this many elements again."""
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
    def _body(self) -> CompiledBody:
        flows = [output.graph == "live" for output in self.trace.outputs]
        return CompiledBody(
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
        trace.dress(outputs)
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
        self.trace.dress(outputs)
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
            strong = [
                handle(x) if type(x) is Weak else x for x in inputs
            ]  # the trace has their casts
            with switched(recording=True):
                return [
                    *map(handle, evaluate(self.trace.program, strong, apply)[: len(self._devices)])
                ]

        if report is not None:
            report.append("its ops are recorded one by one, for forward mode or a batch outside")
        return self._lazy.call(outputs, inputs, report)

    def misfit(self, leaves: list[Any], structure: Structure) -> str:
        """Name what keeps this trace from fitting a call."""
        for guard in self.trace.guards:
            if (position := getattr(guard, "position", None)) is not None and not guard(leaves, []):
                return f"{argument_paths(structure)[position]}, a float that its Python looks at,"
        return self._snapshot.change() or "a captured tensor"


class _Shortcut(NamedTuple):
    """A compiled backward that needs no guard, and where its results go."""

    executable: Executable
    constants: list[Array]
    parts: list[tuple[int, int]]
    masks: list[tuple[int, int]]
    partial: list[tuple[int, Structure, list[int]]]


class CompiledBody(Body):
    def __init__(
        self,
        program: Program,
        tracked_inputs: list[bool],
        tracked_outputs: list[bool],
        recomputed: Collection[int],
        constants: Mapping[int, Array],
        cache: type[TraceCache],
    ) -> None:
        flowing = [n for n, flows in zip(program.outputs, tracked_outputs, strict=False) if flows]
        saved = _worth_saving(program.with_outputs(flowing), tracked_inputs, recomputed)
        visible = dict.fromkeys(flowing)
        # A gradient of the backward, at an output that feeds another, must find it there.
        saved |= {
            n: None
            for x in program.equations
            for n in x.inputs
            if n in visible and n not in program.inputs
        }
        # The saved values are outputs too, through which the backward is differentiated in turn.
        extra = [n for n in saved if n not in visible]
        padding = [False] * (len(program.outputs) - len(tracked_outputs))
        flows = [*tracked_outputs, *padding, *[True] * len(extra)]
        device = program.input_types[0].device
        assert device is not None
        super().__init__(
            program.with_outputs([*program.outputs, *extra]),
            tracked_inputs,
            flows,
            device,
            saved,
            recomputed,
        )
        self.executable = compiling.compiled(self.program, constants)
        silent = Warner(None)
        gradients = functools.partial(self._traced_gradients)  # or `self` would be guarded
        self._lazy = LazyCache(silent)
        # The backward is a few times as long as the forward, which has passed the limit on a trace.
        self._backward = cache(gradients, self._lazy, silent, bounded=False)
        self._shortcuts: dict[tuple[object, ...], _Shortcut] = {}

    def run(self, arrays: Sequence[Any]) -> tuple[Array, ...]:
        return tuple(self.executable.run(arrays))

    def _traced_gradients(self, *arguments: Any) -> Gradients:
        parts, masks, partial = self.gradients(*arguments)
        tracer = get_mode().tracer
        assert isinstance(tracer, Recorder)
        # Taking `x[0]` and `x[1]` of a pair uses all of it, on every call.
        fixed = [None if mask is None else tracer.constant(mask) for mask in masks]
        return (
            parts,
            [
                None if x is not None and x.all() else mask
                for x, mask in zip(fixed, masks, strict=True)
            ],
            partial,
        )

    def compute_gradients(self, *arguments: Any) -> Gradients:
        mode = get_mode()
        if mode.tracer is None or not mode.tracer.needs_every_op:
            if self.has_foreign_rules:  # whose Python nobody has promised to be pure
                return self._lazy.call(lambda: self.gradients(*arguments), arguments[0], None)
            found = self._backward.call(*flatten(arguments), mode, None)
            if type(found) is tuple:
                return found
        return self.gradients(*arguments)

    def pull(
        self, node: Node, heads: Optionals, lives: Optionals, positions: Collection[int]
    ) -> tuple[Parts, dict[int, Tensor | None]]:
        """The general way takes three times as long on a small step, so raw arrays go round it."""
        mode, given, key = get_mode(), [], [*positions]
        is_plain = not mode.recording and mode.tracer is None
        for n, x in enumerate((*heads, *lives)):
            if x is not None:
                given.append(x._value)
                key.append(~n)
                is_plain = is_plain and x._node is None
        if not is_plain:
            return super().pull(node, heads, lives, positions)
        if (shortcut := self._shortcuts.get(tuple(key))) is None:
            self._backward.last_used = None
            found = super().pull(node, heads, lives, positions)
            self._note_shortcut(tuple(key), sorted(positions))
            return found
        arrays = []
        for x in node.inputs:
            arrays.append(
                (replay(x) if x.value is None else x.value) if type(x) in NODE_TYPES else x
            )
        if self.saved:
            values = replay(node) if node.value is None else node.value
            arrays += [values[n] for n in self.saved.values()]
        arrays += given
        arrays += shortcut.constants
        arrays += shortcut.executable.run(arrays)
        device = self.device
        parts: Parts = []
        for i, n in shortcut.parts:
            parts.append((i, wrap(arrays[n], None, device)))
        for i, structure, places in shortcut.partial:
            parts.append((i, unflatten(structure, [wrap(arrays[n], None, device) for n in places])))
        masks = shortcut.masks
        return parts, {i: wrap(arrays[n], None, device) for i, n in masks} if masks else {}

    def _note_shortcut(self, key: tuple[object, ...], positions: list[int]) -> None:
        if (compiled := self._backward.last_used) is None:
            return
        trace = compiled.trace
        is_simple = not (trace.captured or trace.watched or trace.guards or trace.has_effects)
        if is_simple and all(isinstance(x, int) for x in trace.returned):
            parts, masks, partial = unflatten(trace.structure, trace.returned)
            self._shortcuts[key] = _Shortcut(
                compiled.executable,
                [x._value for x in trace.constants],
                [(i, n) for i, n in zip(positions, parts, strict=True) if n is not None],
                [(i, n) for i, n in zip(positions, masks, strict=True) if n is not None],
                [(i, *flatten(x)[::-1]) for i, each in partial.items() for x in each],
            )


def _worth_saving(
    program: Program, tracked_inputs: list[bool], recomputed: Collection[int]
) -> dict[int, None]:
    """Choose the values that the backward is given. It computes the others that it needs again."""
    program = program.pruned(keep_impure=False)
    read = values_read(program, tracked_inputs, recomputed)
    # A loop runs again as a scan. Values saved here and there would break up its repeats.
    repeated = compiling.repeated_values(program)
    saved: dict[int, None] = {}
    cost: dict[int, int] = {}  # of computing a value again, from those that are saved
    for equation in program.equations:
        call, outputs = equation.call, equation.outputs
        if call.pure and not repeated.isdisjoint(outputs):
            continue
        own = sum(cost.get(n, 0) for n in set(equation.inputs)) + (0 if call.op.view else call.size)
        is_costly = own > RECOMPUTED_ELEMENTS and not read.isdisjoint(outputs) and not call.op.view
        is_opaque = not call.op._passes_on and refusal(call)
        if not call.pure or ((is_costly or is_opaque) and outputs[0] not in recomputed):
            saved.update(dict.fromkeys(outputs))
        else:
            cost.update(dict.fromkeys(outputs, min(own, RECOMPUTED_ELEMENTS + 1)))
    return saved
