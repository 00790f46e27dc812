"""Turning a recorder's record into a `Trace`: inputs, effects, guards and a program."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterable
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode
from pullback._base.trees import flatten
from pullback._graph.node import Node
from pullback._graph.tensor import Tensor, Weak
from pullback._graph.variable import Variable
from pullback._imperative.marking import own_variable
from pullback._program.calls import find_call
from pullback._program.growth import Growth
from pullback._program.guards import (
    SameNumber,
    SameVariables,
    Unaliased,
    is_differentiated,
    is_leaf,
    is_still_view_of,
    marks_of,
    may_be_related,
)
from pullback._program.recorder import Recorder
from pullback._program.results import Results
from pullback._program.snapshots import Snapshot
from pullback._program.sources import Source
from pullback._program.staging import alive
from pullback._program.traces import Captured, Trace, role_of
from pullback._registry.types import ArrayType, dense_strides


class Summary:
    """The record of one run of a function, and what follows from it.

    Args:
        left_over: What the trace before this one made and the function kept, by id.
        growth: What is told as the trace gets longer.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        leaves: list[Any],
        left_over: Collection[int] | None,
        growth: Growth | None,
    ) -> None:
        self.recorder, self.trace = Recorder(get_mode().tracer, growth), Trace()
        self._results = Results(self.recorder, self.trace)
        self._function, self._leaves, self._left_over = function, leaves, left_over
        self._arguments: list[Source] = []
        self.snapshot = Snapshot(())
        """The attributes of the objects among the arguments."""
        self.unsettled = ""
        """Why this trace cannot be kept, although the next may: a first call sets things up."""
        self.survivors: list[Tensor] = []
        """The tensors that the function made, and kept."""
        self.inputs: list[Tensor] = []
        """The trace's inputs, as they were before the call."""
        self._tensors: list[Tensor] = []  # the inputs themselves
        self.numbers: list[int] = []
        """The value that each output had in the recorder's program."""

    def _summarise(self) -> None:
        recorder, trace = self.recorder, self.trace
        views = self._captured_views()
        trace.views = list(views)
        self._find_survivors()
        live = [x for x in recorder.sources if not x.hidden and x.callers() is not None]
        owners = {x.marks.variable: x for x in reversed(live)}
        uses = {v: use for v, use in recorder.grads.items() if v.since < recorder.start}
        if not uses.keys() <= owners.keys():
            recorder.refuse("it changes the gradient of a variable that it does not use")
            uses = {}
        stored = {variable for variable, use in uses.items() if use.only_stores}
        for variable in uses:
            if variable.buffer is not None or (
                variable not in stored and variable.request != "add"
            ):
                recorder.refuse('it uses the .grad of a variable with a buffer or grad_req="write"')

        writes = [(x, self._results.output(x.latest)) for x in live if x.latest is not None]
        new_grads = {
            variable: None if variable.grad is None else self._results.output(variable.grad)
            for variable, use in uses.items()
            if variable not in stored and (variable.grad is not use.before or not use.reads_before)
        }
        stores = [
            ([(v, self._results.output(g)) for v, g in gradients.items() if v in stored], step)
            for gradients, step in recorder.stores
        ]

        place = self._list_inputs({v: owners[v] for v in uses}, stored)
        first = len(self.inputs)
        trace.writes = [(place[source], first + n) for source, n in writes]
        trace.new_grads = [
            (place[owners[v]], None if n is None else first + n) for v, n in new_grads.items()
        ]
        trace.stores = [
            ([(place[owners[v]], first + n) for v, n in pairs], step > 0)
            for pairs, step in stores
            if pairs
        ]
        unused = self._results.route(place)
        self._results.judge_graphs(views, unused, {step for pairs, step in stores if pairs})
        with_rules = (not x.op.trusted and x.tracked for x in recorder.builder.equations)
        if self.survivors and any(with_rules) and any(x.graph == "live" for x in trace.outputs):
            self.unsettled = "it keeps a tensor that a backward rule may read through its closure"
        self._add_guards(list(place), views, is_imperative=bool(uses) or recorder.has_walked)
        self._make_program(list(place), {n for n in new_grads.values() if n is not None})

    def _captured_views(self) -> dict[Tensor, Node | None]:
        """Give those that outlive the call, each with its node, and let go of their symbols."""
        found = {}
        for reference, marks in self.recorder.views.values():
            if (view := reference()) is None:
                continue
            if marks.variable is not None or marks_of(view) != marks:
                self.recorder.refuse("it uses a view that is marked or hooked")
            elif view._link.tracer is self.recorder:
                found[view] = None if view._link.cached is None else view._link.cached._node
                view._link.retire()
            else:
                found[view] = None
        return found

    def _find_survivors(self) -> None:
        recorder = self.recorder

        def survivors() -> list[Tensor]:
            ours = [second for _, second in self._results.outputs]
            ours += [g for gradients, _ in recorder.stores for g in gradients.values()]
            ours += [x.stand_in for x in recorder.watched.values()]  # type: ignore[misc]
            known = {id(x) for x in (*flatten(ours)[0], *(v.grad for v in recorder.grads))}
            known.update(id(x.tensor()) for x in recorder.sources if x.given is None)
            made = alive([*recorder.made, *recorder.rebound, *(x.tensor for x in self._arguments)])
            return list({id(x): x for x in made if id(x) not in known}.values())

        if survivors() or any(x.written and x.given is None for x in recorder.sources):
            gc.collect()  # a local that only a cycle holds would pass for state
        self.survivors = survivors()
        if not self.survivors:
            return
        rebound = set(map(id, alive(recorder.rebound)))
        met = {*recorder.views, *(x.identity for x in recorder.sources)}
        reads_last = self._left_over is None or not met.isdisjoint(self._left_over)
        if any(_has_live_graph(x) for x in self.survivors):
            self.unsettled = "it keeps a tracked tensor for a later backward"
        elif reads_last or any(id(x) in rebound or own_variable(x) for x in self.survivors):
            self.unsettled = "it keeps new tensors on every call, and does not write to old ones"

    def _list_inputs(
        self, owners: dict[Variable, Source], stored: set[Variable]
    ) -> dict[Source, int]:
        """Sort the sources into the trace's kinds of input, and give each one's place."""
        recorder, trace = self.recorder, self.trace
        given = [*self._arguments, *(x for each in recorder.watched.values() for x in each.sources)]
        trace.arguments = [n for n, leaf in enumerate(self._leaves) if isinstance(leaf, Tensor)]
        trace.watched = [(getter, each.signature) for getter, each in recorder.watched.items()]
        for source, position in zip(given, [*trace.arguments, *[None] * len(given)], strict=False):
            if source.number not in recorder.looked_at:
                continue
            if position is None or type(source.given) is not Weak:
                recorder.refuse("its Python looks at a value that depends on its arguments")
            else:
                trace.guards.append(SameNumber(position, self._leaves[position]))

        grads = {
            variable: use.before is not None and recorder.source_of(use.before)
            for variable in owners
            if (use := recorder.grads[variable]).reads_before
        }
        captured, constants, are_grads = [], [], set(grads.values())
        for source in recorder.sources:
            if source.given is not None or source.hidden or source in are_grads:
                continue
            if (tensor := source.tensor()) is None:
                constants.append(source)
                if role_of(source.before._node) is not None:
                    recorder.refuse("it reads a tracked tensor that does not outlive the call")
                continue
            captured.append(source)
            value, is_pinned = source.before._value, source.number in recorder.looked_at
            if is_pinned and source.written:
                recorder.refuse("its Python looks at a tensor that it also writes")
            strides = getattr(value, "strides", None) if len(value.shape) > 1 else None
            role = role_of(source.before._node)
            trace.captured.append(Captured(tensor, strides, role, value if is_pinned else None))

        place = {source: n for n, source in enumerate([*given, *captured])}
        for variable, grad in grads.items():
            if variable not in stored:
                before = recorder.grads[variable].before
                trace.grads.append((place[owners[variable]], before is not None, bool(grad)))
                if grad:
                    place[grad] = len(place)
                    if grad.number in recorder.looked_at or role_of(grad.before._node):
                        recorder.refuse("its Python looks at a gradient, or that is tracked")
        trace.constants = [source.before for source in constants]
        place.update({source: n for n, source in enumerate(constants, len(place))})
        self.inputs = [source.before for source in place]
        self._tensors = [x.before if (own := x.callers()) is None else own for x in place]
        return place

    def _add_guards(
        self, sources: list[Source], views: Iterable[Tensor], is_imperative: bool
    ) -> None:
        recorder, trace, guards = self.recorder, self.trace, self.trace.guards
        if snapshot := self.snapshot:
            guards.append(lambda leaves, inputs: snapshot.holds())
        if followed := [(view, view._link.parent) for view in views]:
            guards.append(lambda leaves, inputs: all(is_still_view_of(*pair) for pair in followed))
        if intermediates := [x.tensor for x in trace.captured if isinstance(x.role, Node)]:
            # Such a tensor is made anew at each step, so the name that holds it must be watched.
            closure = Snapshot([("its closure", self._function)], closures=True)
            if not {*map(id, intermediates)} <= closure.reached | self.snapshot.reached:
                recorder.refuse("it captures a value that is being differentiated or mapped")
            guards.append(lambda leaves, inputs: closure.holds())
        kernel_writes = list(recorder.kernel_writes.values())
        if trace.writes or kernel_writes:
            guards.append(Unaliased([place for place, _ in trace.writes], kernel_writes))
        if is_imperative:
            if is_differentiated(self.inputs):
                recorder.refuse("it runs a backward that a transform outside differentiates")
            if recorder.has_walked and may_be_related(self.inputs):
                recorder.refuse("it takes a gradient at one input, from which another may come")
            guards.append(SameVariables([x.marks.variable for x in sources], recorder.has_walked))

    def _make_program(self, sources: list[Source], gradients: set[int]) -> None:
        recorder, builder = self.recorder, self.recorder.builder
        self.numbers = [recorder.number_of(second) for _, second in self._results.outputs]
        outputs = list(self.numbers)
        for position in gradients:  # in C order, as their variables most likely are
            like = builder.types[outputs[position]]
            if like.strides not in (
                None,
                strides := dense_strides(like.shape, like.dtype.itemsize),
            ):
                assert like.device is not None
                copy = find_call(prim.copy, [like], {}, like.device)
                copy = copy.giving(ArrayType(like.shape, like.dtype, strides))
                is_live = self.trace.outputs[position].graph == "live"
                (outputs[position],) = builder.add(copy, [outputs[position]], is_live)
        whole = builder.program(outputs, [source.number for source in sources])
        program = whole.pruned()
        # An op that nothing uses may be there for its error, or for the shape of its result.
        if recorder.shaped or recorder.checks:
            used = {n for equation in whole.equations for n in equation.inputs}
            needed = {n for equation in program.equations for n in equation.outputs}
            unused = (x for x in recorder.checks if used.isdisjoint(x.outputs))
            for equation in (*recorder.shaped, *unused):
                if needed.isdisjoint(equation.outputs):
                    outputs += equation.outputs[:1]
            if len(outputs) > len(whole.outputs):
                program = whole.with_outputs(outputs).pruned()
        self.trace.program = program
        varying = [equation.op.name for equation in recorder.shaped if equation.op.trusted]
        if varying and not all(equation.call.pure for equation in program.equations):
            # If that shape changed, the call could not start again without repeating an effect.
            recorder.refuse(f"it has an impure op, and values decide the shape of {varying[0]}")
        left_out = set(builder.inputs).difference(program.inputs)
        if left_out and not all(left_out.isdisjoint(x.inputs) for x in program.equations):
            recorder.refuse("it reads a gradient that it only adds to")
        self.trace.recomputed = frozenset(recorder.dropped_numbers())


def _has_live_graph(tensor: Tensor) -> bool:
    node = tensor._node
    return node is not None and node.tracked and not (node.spent or is_leaf(node))
