"""Running a function on stand-ins, under a `Recorder`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from pullback._base.mode import get_mode, switched
from pullback._base.trees import Static, Structure, flatten, paths, unflatten
from pullback._graph.tensor import Tensor
from pullback._graph.views import links_of
from pullback._program.growth import Abandoned, Growth
from pullback._program.guards import marks_of
from pullback._program.recorder import WRITTEN_UNSEEN
from pullback._program.snapshots import NamesInUse, Snapshot
from pullback._program.staging import alive
from pullback._program.summary import Summary


class MustRunEagerly(Exception):
    """The run is void: it was cut short, or did to its stand-ins what its caller cannot see."""


def call_with(function: Callable[..., Any], arguments: Any) -> Any:
    """Call with a tuple of positional arguments, or with the list `[args, kwargs]`."""
    return (
        function(*arguments)
        if type(arguments) is tuple
        else function(*arguments[0], **arguments[1])
    )


def argument_paths(structure: Structure) -> list[str]:
    if structure[0] and structure[0][0] is tuple:
        return [f"args{path}" for path in paths(structure)]
    return [("args", "kwargs")[int(path[1])] + path[3:] for path in paths(structure)]


class Tracing(Summary):
    """One run of a function. After `run`, end it with the recorder's `commit` or `undo`."""

    def __init__(
        self,
        function: Callable[..., Any],
        leaves: list[Any],
        structure: Structure,
        left_over: Collection[int] | None = None,
        growth: Growth | None = None,
    ) -> None:
        super().__init__(function, leaves, left_over, growth)
        self._structure = structure
        self._whole_result: list[Any] = []

    def run(self) -> None:
        growth = self.recorder.growth
        try:
            self._run()
        except Abandoned:
            if not (growth and growth.is_abandoned):  # a trace round this one is
                raise
        if growth and growth.is_abandoned:  # also if the function has caught that, and gone on
            raise MustRunEagerly(growth.refusal)

    def _run(self) -> None:
        recorder, leaves, structure = self.recorder, self._leaves, self._structure
        named = zip(argument_paths(structure), leaves, strict=True)
        statics = [("an argument", x[2].value) for x in structure if x and type(x[2]) is Static]
        roots, in_use = [*named, *statics], NamesInUse()
        self.snapshot = Snapshot(roots)
        shown = [recorder.stand_in(x)[0] if isinstance(x, Tensor) else x for x in leaves]
        self._arguments = list(recorder.sources)
        arguments, watch = unflatten(structure, shown), get_mode().watch
        had_left_graph = watch is not None and watch.left_graph
        with switched(tracer=recorder):
            with in_use.listening() if self.snapshot else contextlib.nullcontext():
                result = call_with(self._function, arguments)
            after = flatten(arguments, subclasses=False)
            if after[1] != structure or list(map(id, after[0])) != list(map(id, shown)):
                raise MustRunEagerly("it changes a container that it is given")
            if watch is not None and watch.left_graph and not had_left_graph:
                recorder.refuse("it leaves the graph inside a derivative rule")
            self._check_sources()
            self._results.given = self.snapshot.reached
            self.snapshot = Snapshot(roots, in_use)
            self._results.take(result, leaves)
            if recorder.refusal:
                self._whole_result.append(result)
                return
            del result, after, arguments, shown  # what stays alive now is the function's state
            self._summarise()

    def result(self) -> Any:
        """Give what the function itself returned. Call it after the recorder's `commit`."""
        if self._whole_result:
            leaves, structure = flatten(self._whole_result[0], subclasses=False)
            callers = {id(x.tensor()): x.given for x in self._arguments if x.tensor() is not None}
            if callers.keys().isdisjoint(map(id, leaves)):
                return self._whole_result[0]
            return unflatten(structure, [callers.get(id(leaf), leaf) for leaf in leaves])
        outputs = [
            second if (own := first()) is None else own for first, second in self._results.outputs
        ]
        return self.result_from(outputs)

    def let_go_of_outputs(self) -> None:
        """Say that the result will be built from other tensors, so that these need no graph."""
        self._results.outputs.clear()

    def result_from(self, outputs: list[Tensor]) -> Any:
        return self.trace.result(self._leaves, [*self._tensors, *outputs])

    def _check_sources(self) -> None:
        recorder = self.recorder
        if recorder.builder.was_bypassed:
            recorder.refuse("an op's forward or another thread reads its tensors through a closure")
        written_by_kernels = {id(x) for x in alive(recorder.kernel_writes.values())}
        for source in list(recorder.sources):
            if (tensor := source.tensor()) is None:
                continue
            own = tensor if source.given is None else source.given
            if tensor._value is not source.expected or id(links_of(own)[1]) in written_by_kernels:
                recorder.refuse(WRITTEN_UNSEEN)
                if source.given is not None and tensor._value is not source.expected:
                    tensor._rebind(tensor)  # which shows the write to the caller
            if marks_of(own) != source.marks:
                self.unsettled = "it marks, hooks or freezes a tensor from outside"
        if change := self.snapshot.change():
            self.unsettled = f"it changes {change}"
