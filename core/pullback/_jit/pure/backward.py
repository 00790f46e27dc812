"""A compiled trace as one node, whose backward rule is traced and compiled in its turn."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback._base.mode import get_mode
from pullback._base.trees import Structure, flatten, unflatten
from pullback._compiler.algebra.lowering import refusal
from pullback._compiler.executable import Executable
from pullback._compiler.rolling import compiling
from pullback._engine.calling import Parts
from pullback._graph.node import NODE_TYPES, Node
from pullback._graph.replay import replay
from pullback._graph.tensor import Tensor, wrap
from pullback._jit.churn import Warner
from pullback._jit.default.cache import LazyCache
from pullback._program.program import Program
from pullback._program.recorder import Recorder
from pullback._program.subprogram import Gradients, Optionals, Subprogram, values_read
from pullback._registry.backend import Array

if TYPE_CHECKING:
    from pullback._jit.pure.cache import TraceCache

RECOMPUTED_ELEMENTS = 4096
"""Keeping a value for the backward costs about as much as computing this many elements again."""


class _Shortcut(NamedTuple):
    """A compiled backward that needs no guard, and where its results go."""

    executable: Executable
    constants: list[Array]
    parts: list[tuple[int, int]]
    masks: list[tuple[int, int]]
    partial: list[tuple[int, Structure, list[int]]]


class CompiledSubprogram(Subprogram):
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
