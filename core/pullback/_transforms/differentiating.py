"""What all differentiating transforms share: entering a function, and leaving it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from pullback._base.mode import get_mode, switched, with_recording
from pullback._base.trees import flatten, unflatten
from pullback._graph.ancestry import leading_to, tracked_ancestry, tracked_inputs
from pullback._graph.markers import source, start_tracking, stop_gradient
from pullback._graph.node import Node
from pullback._graph.operands import NotAnArrayError, common_device, convert, device_of
from pullback._graph.scope import Scope, differentiating
from pullback._graph.tensor import Tensor, Weak, handle, is_tracked, own_handle, tracked_nodes
from pullback._graph.views import View
from pullback._imperative.steps import release_grad

_OLDER, _LEAF, _READABLE = 1, 2, 4


class Differentiation(Scope):
    """Runs a function with each argument under a fresh node, which tags this call's perturbation.

    An enclosing transform's nodes are older, so the two can never be confused.
    """

    def __init__(self, transform: str, primals: Any, beside: Any = ()) -> None:
        super().__init__(transform)
        self.needs_every_op = transform not in ("grad", "value_and_grad", "vjp")
        self._outer = get_mode()
        self._returned_tracked = False
        self._rules_may_reach_out = False
        self.sealed: weakref.WeakSet[Node] | None = None
        leaves, self.structure = flatten(primals)
        placed = [leaf for leaf in (*leaves, *beside) if isinstance(leaf, Tensor)]
        self.device = common_device(placed[:1], transform)
        self._arguments = [self._enter(leaf) for leaf in leaves]
        self.sources = [argument._node for argument in self._arguments]  # type: ignore[misc]

    def _enter(self, leaf: object) -> Tensor:
        try:
            tensor = convert(leaf, device_of(leaf) or self.device)
            argument = start_tracking(
                tensor if self._outer.recording else stop_gradient(tensor), self
            )
        except NotAnArrayError as error:
            advice = "If it is a container of your own, declare it with pb.tree.register."
            raise type(error)(f"{self.transform}: {str(error).rstrip('.')}. {advice}") from None
        except TypeError as error:
            raise type(error)(f"{self.transform}: {error}") from None
        argument._rebinds = getattr(leaf, "_rebinds", not hasattr(leaf, "__setitem__"))
        if type(leaf) in (float, complex, Weak):
            argument.__class__ = Weak
        return argument

    def run(self, function: Callable[[Any], Any]) -> Any:
        """Call `function` on the tracked arguments, with recording on."""
        arguments = unflatten(self.structure, self._arguments)
        self._arguments = []
        scopes = (*self._outer.scopes, self)
        for node in self.sources:
            node.scopes = scopes
        try:
            differentiating.add(self)
            with switched(recording=True, scopes=scopes, watch=None):
                return function(arguments)
        finally:
            differentiating.discard(self)

    def reopened(self) -> switched:
        """Give the mode for a walk that comes after `finish`, in which no node has escaped."""
        return switched(scopes=(*get_mode().scopes, self))

    def as_output(self, leaf: object) -> Tensor:
        try:
            with with_recording(True):
                output: Tensor = own_handle(convert(leaf, device_of(leaf) or self.device))
            return output
        except TypeError as error:
            raise TypeError(
                f"{self.transform}: the function must return numbers: {error}"
            ) from None

    def path(self, outputs: Iterable[Tensor]) -> tuple[list[Node], bool]:
        """List the nodes from the sources to `outputs`, and say if the outside tracks these."""
        roots = tracked_nodes(outputs)
        order, met_older = tracked_ancestry(roots, self.since)
        others = {n for n in order if n.op is source or not n.inputs}.difference(self.sources)
        # A user's rule may close over a tensor that a transform outside differentiates.
        may_reach = bool(self._outer.scopes and differentiating and self._outer.recording)
        may_reach = may_reach and any(_has_users_rules(node) for node in order)
        if not (met_older or others):
            self._rules_may_reach_out = may_reach
            return order, may_reach
        # The oldest node's input mostly decides, which saves a pass over all of them.
        older = (x for node in order for x in tracked_inputs(node) if x.serial < self.since)
        outside = self._outer.recording and met_older and not all(map(_is_sealed, older))
        outside = outside or bool(self._tracked_outside(roots, order))
        self._rules_may_reach_out = may_reach and not outside
        return leading_to(order, self.sources), outside or may_reach

    def _tracked_outside(self, roots: list[Node], order: list[Node]) -> set[Node]:
        """Keep the roots from which a gradient could go on to something that outlives the call.

        That is an older node, or a variable that the function made and someone can still read.
        """
        if not self._outer.recording:
            return set()
        reached: dict[Node, int] = {}

        def of(node: Node) -> int:
            if node.serial < self.since:
                return 0 if _is_sealed(node) else _OLDER
            return reached[node]

        for node in order:
            found = 0
            for parent in tracked_inputs(node):
                found |= of(parent)
            if (variable := node.variable) is not None:
                found |= _LEAF * variable.is_leaf | _READABLE * variable.can_be_read()
            reached[node] = found
        return {root for root in roots if of(root) & _OLDER or of(root) == _LEAF | _READABLE}

    def seal(self, outputs: Iterable[Tensor]) -> None:
        """Let a walk that comes after `finish` be recorded, with this call's nodes as constants."""
        if self.sealed is None:
            roots = tracked_nodes(outputs)
            self.sealed = weakref.WeakSet(tracked_ancestry(roots, self.since)[0])

    def leave(self, things: list[Any], tracked_outside: bool | None = None) -> list[Any]:
        """Give results as the caller should see them: tracked only if the caller tracks them."""
        nodes = [x._node if isinstance(x, Tensor) and is_tracked(x) else None for x in things]
        roots = list(filter(None, nodes))
        if tracked_outside is None or self._rules_may_reach_out:
            kept = self._tracked_outside(roots, tracked_ancestry(roots, self.since)[0])
        else:
            kept = set(roots if tracked_outside else ())
        self._returned_tracked = self._returned_tracked or bool(kept)
        pairs = zip(things, nodes, strict=True)
        return [x if node is None or node in kept else stop_gradient(x) for x, node in pairs]

    def leave_tree(self, tree: object) -> Any:
        if tree is None:
            return None
        leaves, structure = flatten(tree)
        return unflatten(structure, self.leave(leaves))

    def finish(self) -> None:
        """Release the captured tensors that the function wrote, such as a running mean."""
        bases = (x for x in self.written() if type(x) is not View)  # as one may have become since
        if written := [x for x in bases if x._node and x._node.variable is None]:
            with switched(recording=True):
                for tensor, new in zip(written, self.leave([*map(handle, written)]), strict=True):
                    tensor._rebind(new)
        for variable in self.borrowed:
            release_grad(variable)
        self.borrowed.clear()
        self.abandoned = not self._returned_tracked
        self.sources = []  # their settings point back here


def _is_sealed(node: Node) -> bool:
    return any(node in (getattr(scope, "sealed", None) or ()) for scope in node.scopes)


def _has_users_rules(node: Node) -> bool:
    return (
        node.settings["body"].has_foreign_rules if node.op._holds_program else not node.op.trusted
    )
