"""What debugging remembers: the user's line behind each node, and where gradients were cut."""

from __future__ import annotations

import linecache
import sys
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from pullback._base.frames import package_of
from pullback._base.locking import shared
from pullback._graph.markers import source
from pullback._graph.node import Node
from pullback._graph.tensor import Tensor

MAX_CUTS = 64
"""Remembered for one value. A running mean would otherwise gather one from every step."""
MAX_SCALARS = 1024
"""NumPy's scalars cannot be weakly held, so only the newest few keep their history."""

_LIBRARIES = frozenset({"pullback", "pullback_nn", "pullback_scipy", "numpy", "contextlib"})


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'File "{self.file}", line {self.number}' + (f"\n    {text}" if text else "")


def users_line() -> Line:
    frame: FrameType = sys._getframe()
    while frame.f_back and package_of(frame) in _LIBRARIES:
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


lines: weakref.WeakKeyDictionary[Node, Line] = weakref.WeakKeyDictionary()


def at(node: Node) -> str:
    """Give the node's line, to follow a sentence, or nothing if debugging was off."""
    return f"\n  {lines[node]}" if node in lines else ""


class Cut(NamedTuple):
    """A tracked value went into an op, and an untracked one came out."""

    variables: frozenset[int]
    """Those behind the value, by `name_of`. Holding its node would keep its graph alive."""
    how: str
    line: Line


_variables: weakref.WeakKeyDictionary[Node, frozenset[int]] = weakref.WeakKeyDictionary()


def variables_behind(root: Node) -> frozenset[int]:
    """Name the variables, and the arguments of transforms, that `root` depends on."""
    stack = [root]
    while stack:
        node = stack[-1]
        parents = [p for p in node.inputs if isinstance(p, Node) and p.tracked]
        if unknown := [parent for parent in parents if parent not in _variables]:
            stack += unknown
            continue
        sets = [_variables[parent] for parent in parents]
        if node.variable is not None or node.op is source:
            sets.append(frozenset({name_of(node)}))
        widest = max(sets, key=len, default=frozenset())
        _variables[stack.pop()] = widest if all(s <= widest for s in sets) else widest.union(*sets)
    return _variables[root]


def name_of(node: Node) -> int:
    return node.serial if node.variable is None else node.variable.since


class Cuts:
    """The cuts upstream of each value, kept for as long as its node or its array lives."""

    def __init__(self) -> None:
        self._weak: dict[int, tuple[weakref.ref[Any], tuple[Cut, ...]]] = {}
        self._scalars: dict[int, tuple[Any, tuple[Cut, ...]]] = {}

    def behind(self, tensor: Tensor) -> tuple[Cut, ...]:
        key = id(tensor._node or tensor._value)
        return (self._weak.get(key) or self._scalars.get(key) or (None, ()))[1]

    def note(self, tensor: Tensor, cuts: Iterable[Cut]) -> None:
        newest = tuple(dict.fromkeys((*self.behind(tensor), *cuts)))[-MAX_CUTS:]
        if not newest:
            return
        holder, weak = tensor._node or tensor._value, self._weak
        key = id(holder)
        try:
            weak[key] = weakref.ref(holder, lambda _: weak.pop(key, None)), newest
        except TypeError:
            with shared.lock:
                self._scalars[key] = holder, newest
                if len(self._scalars) > MAX_SCALARS:
                    del self._scalars[next(iter(self._scalars))]


cuts = Cuts()
