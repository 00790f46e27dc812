"""Noticing that a backward rule takes a value out of the graph, which would hide a derivative."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from pullback._base.mode import get_mode
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.node import Node
from pullback._graph.tensor import Tensor


class Watch:
    """Set as `mode.watch` around backward rules."""

    __slots__ = ("is_traced", "left_graph", "recorded")

    def __init__(self, recorded: bool = True) -> None:
        self.recorded = recorded
        """Whether what the rule returns is to be differentiated."""
        self.is_traced = (tracer := get_mode().tracer) is not None and tracer.is_lazy
        """Whether the rule's ops will run again without its Python, on other values."""
        self.left_graph = False


_rules_running: dict[Watch, list[Node]] = {}


@contextlib.contextmanager
def watching(arguments: Iterable[Any]) -> Iterator[None]:
    """Run a user's rule so that its watch hears too of what other threads take out of the graph."""
    mode = get_mode()
    if mode.watch is None or not mode.recording:
        yield
        return
    tensors = [x for each in arguments for x in (each if type(each) is tuple else (each,))]
    _rules_running[mode.watch] = [x._node for x in tensors if isinstance(x, Tensor) and x._node]
    try:
        yield
    finally:
        _rules_running.pop(mode.watch, None)


def tell_watches(node: Node) -> bool:
    """Tell each running rule whose arguments lead to `node` that it has left the graph."""
    told = False
    for watch, arguments in _rules_running.copy().items():
        since = min((argument.serial for argument in arguments), default=node.serial)
        if not set(arguments).isdisjoint(tracked_ancestry([node], since)[0]):
            told = watch.left_graph = True
    return told
