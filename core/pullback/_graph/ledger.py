"""Letting go of graphs that a backward has been through.

Their saved values are gone already, but their recipes hold the batch and the weights of their
step, for replay. A loop that keeps its losses would keep all of those. So a recipe is cut once a
variable that it depends on is updated, or once it is old and over the budget.
"""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Iterator

from pullback._base.locking import shared
from pullback._graph.ancestry import tracked_inputs
from pullback._graph.node import EXPIRED, Node
from pullback._graph.variable import Variable

SPARED_PER_THREAD = 4
NODE_BYTES = 300
LONG_GRAPH = 10_000


def _is_present_leaf(node: Node) -> bool:
    variable = node.variable
    return variable is not None and variable.is_leaf and node.serial == variable.latest


class SpentGraph:
    """The nodes of one backward, oldest first. It keeps none of them alive."""

    def __init__(self, nodes: list[Node]) -> None:
        self._references = list(map(weakref.ref, nodes))
        self.size = 0
        if len(nodes) > LONG_GRAPH:
            # Dead references are a good part of a graph's size, and its first op is the last to go.
            first = next((node for node in nodes if node.inputs), nodes[0])
            own = weakref.ref(self)

            def forget_dead(_: object) -> None:
                if (graph := own()) is not None:
                    graph._references = list(map(weakref.ref, graph.nodes()))

            self._alarm = weakref.ref(first, forget_dead)

    def nodes(self) -> Iterator[Node]:
        return (node for reference in self._references if (node := reference()) is not None)

    def measure(self) -> int:
        """Count the bytes that only recipes still hold, and forget the nodes that have gone."""
        nodes = [node for node in self.nodes() if node.spent and node.inputs is not EXPIRED]
        self._references = list(map(weakref.ref, nodes))
        nodes = [node for node in nodes if not _is_present_leaf(node)]
        held = {
            id(x): x
            for node in nodes
            for x in (*node.inputs, *(node.value if type(node.value) is tuple else [node.value]))
            if hasattr(x, "size") and not isinstance(x, Node)
        }
        self.size = NODE_BYTES * len(nodes) + sum(x.size * x.dtype.itemsize for x in held.values())
        return self.size

    def cut(self, *, only_outdated: bool) -> None:
        outdated: set[Node] = set()
        for node in list(self.nodes()):
            variable = node.variable
            if variable is not None and variable.is_leaf:
                if node.serial != variable.latest:
                    outdated.add(node)
            elif node.op._holds_program:
                continue  # its outputs are cut one by one, and it goes with the last
            elif node.spent and (
                not only_outdated
                or node.inputs is EXPIRED
                or not outdated.isdisjoint(tracked_inputs(node))
            ):
                outdated.add(node)
                node.inputs, node.value = EXPIRED, None


class Ledger:
    def __init__(self) -> None:
        self.budget = 64 << 20
        self._outdated: set[SpentGraph] = set()
        self._newest: dict[threading.Thread, collections.deque[SpentGraph]] = {}
        self._older: collections.deque[SpentGraph] = collections.deque()
        self._size = 0
        self._recount_at = 16

    def note_update(self, variable: Variable) -> None:
        with shared.lock:
            self._outdated.update(variable.spent_graphs)
            variable.spent_graphs.clear()

    def cut_outdated(self) -> None:
        with shared.lock:
            while self._outdated:
                self._outdated.pop().cut(only_outdated=True)

    def enter(self, nodes: list[Node]) -> None:
        """List the nodes of a backward that did not retain its graph."""
        graph = SpentGraph(nodes)
        with shared.lock:
            for node in nodes:
                node.spent = True
                if node.variable is not None and node.variable.is_leaf:
                    node.variable.spent_graphs.add(graph)
                    if node.serial != node.variable.latest:
                        self._outdated.add(graph)
            newest = self._newest.setdefault(threading.current_thread(), collections.deque())
            newest.append(graph)
            if len(newest) > SPARED_PER_THREAD:
                self._age(newest.popleft())
            for thread in [thread for thread in self._newest if not thread.is_alive()][:-64]:
                for graph in self._newest.pop(thread):
                    self._age(graph)

    def _age(self, graph: SpentGraph) -> None:
        if graph.measure():
            self._older.append(graph)
            self._size += graph.size
        if self._size > self.budget or len(self._older) > self._recount_at:
            self._older = collections.deque(old for old in self._older if old.measure())
            self._size = sum(old.size for old in self._older)
            if self._size > self.budget:
                self._evict()
            self._recount_at = 2 * len(self._older) + 16

    def _evict(self) -> None:
        spared = {n for graphs in self._newest.values() for g in graphs for n in g.nodes()}
        for node in spared:  # an old graph may share nodes with a new one
            node.spent = False
        # Going well under the budget makes recounting rare.
        while self._older and self._size > self.budget * 3 // 4:
            oldest = self._older.popleft()
            oldest.cut(only_outdated=False)
            self._size -= oldest.size
        for node in spared:
            node.spent = True


ledger = Ledger()


def set_graph_budget(size: int) -> int:
    """Set the bytes that old graphs may hold for another backward, and return the old budget.

    Each thread's four newest graphs are kept whatever their size, and so are retained ones.
    """
    if isinstance(size, bool) or not isinstance(size, int) or size < 0:
        raise ValueError(f"the graph budget is a number of bytes, 0 or more, not {size!r}")
    previous, ledger.budget = ledger.budget, size
    return previous
