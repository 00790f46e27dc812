"""Leading a walk round the kinks of roots that a function cancels, as `norm(x) ** 2` does at 0.

`roots` has the arithmetic. The term that the chain rule misses there is 0 and so is its first
derivative, so only a walk that will itself be differentiated needs it. Such a walk takes a detour:
in place of the node that cancels the root, it visits one of the same value that has the term too.
The graph stays as it was, and the root still gets its own gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.keys import fingerprint
from pullback._base.mode import get_mode, switched
from pullback._engine.calling import kept_value
from pullback._graph.node import Node, is_recorded, next_serial
from pullback._graph.tensor import PYTHON_SCALARS
from pullback._primitives import roots
from pullback._primitives.basic import surely_nowhere

COMPARED_BYTES = 1 << 16


def with_detours(order: list[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """Give the nodes to walk, oldest first, and for some of them the node to visit instead."""
    if not any(node.op in roots.ROOTS for node in order):
        return order, {}
    with switched(recording=True), np.errstate(all="ignore"):
        return _DetourPlanner(order).run()


class _DetourPlanner:
    def __init__(self, order: list[Node]) -> None:
        self._order = order
        self._since = next_serial()
        self._walk: dict[Node, None] = {}
        self._detours: dict[Node, Node] = {}
        self._roots: set[Node] = set()
        self._rooted: set[Node] = set()
        """The nodes that may be multiples of a root. Few are ever worked out as such."""
        self._multiples: dict[Node, roots.Multiple | None] = {}
        self._equal = _EqualNodes(order[0].serial)
        self._origins: dict[Node, int] = {}
        """The number of each root's first element."""
        self._numbered = 0

    def run(self) -> tuple[list[Node], dict[Node, Node]]:
        """List each node after the new ones that it needs, which may take detours in their turn."""
        stack = self._order[::-1]
        while stack:
            node = stack[-1]
            before = (self._detours[node],) if node in self._detours else node.inputs
            if waiting := [p for p in before if self._is_new(p) and p not in self._walk]:
                stack += waiting
            elif node in self._walk:
                stack.pop()
            elif node not in self._detours and (detour := self._detour(node)) is not None:
                self._detours[node] = detour
            else:
                self._classify(node)
                self._walk[node] = None
        return (list(self._walk), self._detours) if self._detours else (self._order, {})

    def _is_new(self, parent: Any) -> bool:
        return is_recorded(parent) and parent.tracked and parent.serial > self._since

    def _varies(self, parent: Any) -> bool:
        return is_recorded(parent) and parent in self._walk

    def _is_rooted(self, parent: Any) -> bool:
        return is_recorded(parent) and parent in self._rooted

    def _classify(self, node: Node) -> None:
        op = node.op
        if op in roots.ROOTS:
            varies = any(map(self._varies, node.inputs))
            if varies and op._rules["backward"].declared and _may_vanish(node):
                self._roots.add(node)
                self._rooted.add(node)
        elif any(map(self._is_rooted, self._sources(node))):
            self._rooted.add(node)

    def _sources(self, node: Node) -> tuple[Any, ...]:
        """The nodes from which this one would have its root."""
        op = node.op
        if op not in roots.PASSAGES:
            return (self._detours[node],) if node in self._detours else ()
        if not op._rules["backward"].declared:
            return ()
        # Following every sum would take in the whole of a loop that has one `abs` in it.
        is_sum = op is prim.add or op is prim.subtract
        if is_sum and any(self._varies(p) and p not in self._rooted for p in node.inputs):
            return ()
        return node.inputs[roots.PASSAGES[op].inputs]

    def _detour(self, node: Node) -> Node | None:
        op = node.op
        if op not in roots.CANCELLATIONS and op not in roots.RESTATEMENTS:
            return None
        rooted = [*map(self._is_rooted, node.inputs)]
        if not (all if op is prim.multiply else any)(rooted) or not op._rules["backward"].declared:
            return None
        inputs = [kept_value(parent, node) for parent in node.inputs]
        with switched(device=node.device):
            if op in roots.RESTATEMENTS:
                result = roots.RESTATEMENTS[op](*inputs, **node.settings)
            else:
                missed = roots.CANCELLATIONS[op](*self._operands(node, roots.PASSAGES[op].inputs))
                if missed is None:
                    return None
                result = op.apply(*map(roots.without_roots, inputs)) + missed
        return None if result is None else prim.cast(result, node.dtype)._node

    def _operands(self, node: Node, multiples: slice) -> list[roots.Operand]:
        positions = range(len(node.inputs))[multiples]
        return [
            (i in positions and self._is_rooted(parent) and self._multiple(parent))
            or roots.without_roots(kept_value(parent, node))
            for i, parent in enumerate(node.inputs)
        ]

    def _multiple(self, target: Node) -> roots.Multiple | None:
        def parents(node: Node) -> Iterable[Node]:
            return () if node in self._roots else filter(self._is_rooted, self._sources(node))

        for node in _ancestry(target, self._multiples, parents):
            self._multiples[node] = self._as_multiple(node)
        return self._multiples[target]

    def _as_multiple(self, node: Node) -> roots.Multiple | None:
        if node in self._roots:
            inputs = [kept_value(parent, node) for parent in node.inputs]
            if (found := roots.ROOTS[node.op](*inputs, **node.settings)) is None:
                return None
            root = kept_value(node, node)
            first = self._origins.setdefault(self._equal.first(node), self._numbered)
            self._numbered += root.size
            return roots.multiple_of(root, *found, first)
        if node.op not in roots.PASSAGES:
            return self._multiples[self._detours[node]]
        rule, multiples = roots.PASSAGES[node.op]
        operands = self._operands(node, multiples)
        if not any(type(x) is roots.Multiple for x in operands):
            return None
        return rule(*operands, **node.settings)


class _EqualNodes:
    """Finds the nodes that apply the same ops to the same inputs, as in `norm(x) * norm(x)`."""

    def __init__(self, since: int) -> None:
        self._since = since
        self._firsts: dict[Node, Node] = {}
        self._by_recipe: dict[Any, Node] = {}

    def first(self, target: Node) -> Node:
        for node in _ancestry(target, self._firsts, self._parents):
            inputs = [self._firsts.get(p, p) if is_recorded(p) else _key(p) for p in node.inputs]
            try:
                recipe = (node.op, fingerprint(node.settings), *inputs) if node.op.pure else node
                self._firsts[node] = self._by_recipe.setdefault(recipe, node)
            except TypeError:  # a setting that cannot be compared
                self._firsts[node] = node
        return self._firsts[target]

    def _parents(self, node: Node) -> list[Node]:
        return [p for p in node.inputs if is_recorded(p) and p.serial >= self._since and p.inputs]


def _key(constant: Any) -> Any:
    """A small NumPy operand is copied each time that it is used, so its contents must tell."""
    if isinstance(constant, np.ndarray | np.generic) and constant.nbytes <= COMPARED_BYTES:
        return constant.dtype, constant.shape, constant.tobytes()
    return fingerprint(constant) if type(constant) in PYTHON_SCALARS else (id(constant),)


def _ancestry(
    target: Node, known: Container[Node], parents: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """List the target and what it comes from, short of the known nodes, each after its parents."""
    found: dict[Node, None] = {}
    stack = [(target, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            found[node] = None
        elif node not in known and node not in found:
            stack += [(node, True), *((parent, False) for parent in parents(node))]
    return list(found)


def _may_vanish(root: Node) -> bool:
    is_traced = root.levels or get_mode().tracer is not None
    return bool(is_traced) or not surely_nowhere(kept_value(root, root) == 0)
