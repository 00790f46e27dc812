"""What a traced function returned: the outputs that make it up, and the graphs that they need."""

from __future__ import annotations

import enum
import weakref
from collections import Counter
from collections.abc import Collection
from typing import Any

from pullback._base.keys import IMMUTABLE
from pullback._base.mode import get_mode
from pullback._base.trees import Static, flatten
from pullback._graph.ancestry import tracked_ancestry, tracked_inputs
from pullback._graph.conversion import warn_if_matrix
from pullback._graph.node import EXPIRED, Node
from pullback._graph.tensor import Tensor, Weak
from pullback._graph.views import links_of
from pullback._program.guards import (
    is_leaf,
    marks_of,
)
from pullback._program.recorder import Recorder
from pullback._program.sources import Source
from pullback._program.traces import Output, Returned, Trace, ViewStep


class _Behind(enum.IntFlag):
    """What a result's graph leads to."""

    NOTHING = 0
    LEAF = enum.auto()
    INTERMEDIATE = enum.auto()  # an input that is tracked, and no leaf
    UPDATED = enum.auto()  # a leaf that the function has since written
    RENEWED = enum.auto()  # such a leaf as it stands after the write
    SPENT = enum.auto()
    MARKED = enum.auto()
    VIEW = enum.auto()  # a captured one
    STEP = enum.auto()


def _is_constant(value: object, given: Collection[int]) -> bool:
    """Whether every call would return the same as the traced one."""
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return all(_is_constant(x, given) for x in items)
    is_global = callable(value) and "<locals>" not in getattr(value, "__qualname__", "<locals>")
    return isinstance(value, IMMUTABLE) or is_global or id(value) in given


class Results:
    """Fills in a trace's `outputs`, `structure` and `returned`."""

    def __init__(self, recorder: Recorder, trace: Trace) -> None:
        self._recorder, self._trace, self._step = recorder, trace, get_mode().step
        self.outputs: list[tuple[weakref.ref[Tensor], Tensor]] = []
        """Each output, and a second handle on it."""
        self.given: Collection[int] = ()
        """The ids of all that can be reached from the arguments."""
        self._positions: dict[int, int] = {}  # by a tensor's id
        self._returned: list[tuple[Source | None, int, list[ViewStep]] | Returned] = []

    def output(self, tensor: Tensor) -> int:
        """Give a tensor's position among the outputs, which it joins if it is not there yet."""
        position = self._positions.get(id(tensor))
        if position is None or self.outputs[position][0]() is not tensor:
            position = self._positions[id(tensor)] = len(self.outputs)
            second = self._recorder.handle(tensor._plain())
            second._rebinds = tensor._rebinds
            if type(tensor) is Weak:
                second.__class__ = Weak
            self.outputs.append((weakref.ref(tensor), second))
        return position

    def take(self, result: object, arguments: list[Any]) -> None:
        """Note the result without holding it."""
        recorder = self._recorder
        leaves, self._trace.structure = flatten(result, subclasses=False)
        bases = Counter(id(links_of(x)[1]) for x in leaves if isinstance(x, Tensor))
        given = {id(leaf): position for position, leaf in enumerate(arguments)}
        for entry in self._trace.structure:
            if entry and type(entry[2]) is Static and not _is_constant(entry[2].value, self.given):
                recorder.refuse(f"it returns a {entry[0].__name__} that carries a new object along")
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                warn_if_matrix(leaf)
                self._returned.append(self._take_tensor(leaf, bases))
            elif id(leaf) in given and not isinstance(leaf, IMMUTABLE):
                self._returned.append(Returned(leaf=given[id(leaf)]))
            else:
                self._returned.append(Returned(leaf))
                if isinstance(leaf, str) and recorder.has_shown:
                    recorder.refuse("it returns text, which may show values")
                elif not (
                    isinstance(leaf, (*IMMUTABLE, type)) or hasattr(type(leaf), "__dlpack__")
                ):
                    recorder.refuse(
                        f"it returns a {type(leaf).__name__}, which pb.tree.register has not made "
                        "a container"
                    )

    def _take_tensor(
        self, tensor: Tensor, bases: Counter[int]
    ) -> tuple[Source | None, int, list[ViewStep]]:
        links, base = links_of(tensor)
        self._recorder.touch(tensor)
        source = self._recorder.source_of(base)
        for each in (tensor, base):
            variable = marks_of(each).variable
            if variable is not None and variable.since > self._recorder.start:
                self._recorder.refuse("it returns a tensor that it has marked or hooked")
        if source is None and bases[id(base)] == 1 and all(x.restore for x in links):
            return None, self.output(tensor), []
        steps = [
            ViewStep(x.op, x.restore, x.settings, x.recording, [*map(self.output, x.arrays)])
            for x in reversed(links)
        ]
        return source, self.output(base), steps

    def route(self, place: dict[Source, int]) -> set[int]:
        """Say where each leaf of the result comes from. Give the outputs that inputs replace."""
        first, replaced = len(place), set()
        for leaf in self._returned:
            if isinstance(leaf, Returned):
                self._trace.returned.append(leaf)
                continue
            source, output, links = leaf
            at = first + output
            if source in place and source.callers() is not None:  # an input itself
                at = place[source]
                replaced.add(output)
            links = [x._replace(arrays=[first + n for n in x.arrays]) for x in links]
            self._trace.returned.append(Returned(base=at, links=links) if links else at)
        return replaced

    def judge_graphs(
        self, views: dict[Tensor, Node | None], unused: set[int], steps: set[int]
    ) -> None:
        """Decide which outputs need a graph, and whose the function has finished with."""
        recorder, B = self._recorder, _Behind
        behind = dict.fromkeys(filter(None, views.values()), B.VIEW)
        for source in recorder.sources:
            if source.node.tracked and not is_leaf(source.before._node):
                behind[source.node] = B.INTERMEDIATE
            elif source.node.tracked:
                behind[source.node] = B.LEAF | B.UPDATED * source.written
        nodes = [None if n in unused else y._node for n, (_, y) in enumerate(self.outputs)]
        roots = [node for node in nodes if node is not None and node.tracked]
        node: Node | None
        for node in tracked_ancestry(roots, recorder.start)[0]:
            found = behind.get(node, B.NOTHING)
            if not found & (B.LEAF | B.INTERMEDIATE):
                for parent in tracked_inputs(node):
                    found |= behind.get(parent, B.NOTHING)
                if node.inputs is EXPIRED:
                    found |= B.LEAF | B.UPDATED
                if (variable := node.variable) is not None:
                    is_old = variable.is_leaf and variable.since < recorder.start
                    found |= B.RENEWED * is_old | B.MARKED * (not is_old and variable.can_be_read())
                found |= B.SPENT * (node.spent and not is_leaf(node)) | B.STEP * (node.step > 0)
            behind[node] = B(found)

        ran_backward = bool(recorder.stores)
        for node, (_, output) in zip(nodes, self.outputs, strict=True):
            found = B.NOTHING if node is None or is_leaf(node) else behind.get(node, B.NOTHING)
            is_spent = ran_backward and found & (B.RENEWED | B.SPENT)
            if not found & (B.LEAF | B.INTERMEDIATE | B.RENEWED):
                graph = "none"
            elif not found & B.INTERMEDIATE and (
                is_spent or (recorder.has_pulled and found & B.UPDATED)
            ):
                graph = "spent"
            else:
                graph = "live"
                assert node is not None
                steps.add(node.step or bool(found & B.STEP))
                if found & B.RENEWED:
                    recorder.refuse("it uses a variable that it has written or thawed")
                if found & B.VIEW:
                    recorder.refuse("it captures a view of a variable, and does not take it inside")
            if found & B.MARKED and graph != "spent":
                recorder.refuse("it marks or hooks a tensor for a later backward")
            self._trace.outputs.append(Output(type(output) is Weak, output._rebinds, graph))  # type: ignore[arg-type]
        if any(steps) and not self._step:
            self._trace.opens_step = True
            if not all(steps) or len(steps - {True}) > 1:
                recorder.refuse("only a part of it is in one record() block")
