"""One running call of a transform, and what may not leave it or outlive it."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Iterator

from pullback._base.mode import get_mode
from pullback._graph.ancestry import tracked_inputs
from pullback._graph.node import Node, by_serial, next_serial
from pullback._graph.tensor import Tensor
from pullback._graph.variable import Variable
from pullback.errors import TrackingError


class Scope:
    """Set in `mode.scopes` while a transform runs its function."""

    needs_every_op = False
    """If so, a compiled function records its ops one by one, and not as one node."""

    def __init__(self, transform: str) -> None:
        self.transform = transform
        self.since = next_serial()
        """The serial at its start. No older node depends on its arguments, so walks stop here."""
        self.sources: list[Node] = []
        """The fresh nodes that it differentiates with respect to."""
        self.closed = False
        """It is a `vmap` that has ended."""
        self.abandoned = False
        """It has ended and returned nothing tracked, so what still leads here has escaped."""
        self.borrowed: set[Variable] = set()
        """Variables whose `.grad` is tracked only so that this call can differentiate it."""
        self.written_elsewhere: dict[int, weakref.ref[Tensor]] = {}
        """What other threads wrote meanwhile, by id. They may have been working for this call."""
        self._written: dict[int, weakref.ref[Tensor]] = {}
        self._leads_to: dict[int, bool] = {}

    def leads_to(self, node: Node) -> bool:
        """Whether a gradient at `node` would reach this call's arguments.

        Answers are kept, so that a loop which asks at every step looks at each node once.
        """
        known = self._leads_to
        found, queue = set(), [node]
        for each in queue:  # grows as it goes
            if each.serial > self.since and each.serial not in known and each not in found:
                found.add(each)
                queue += tracked_inputs(each)
        for each in sorted(found, key=by_serial):
            known[each.serial] = each.settings.get("scope") is self or any(
                known.get(x.serial) for x in tracked_inputs(each)
            )
        return known.get(node.serial, False)

    def note_write(self, tensor: Tensor, new: Tensor) -> None:
        """Hear that `tensor` is about to be pointed at the value of `new`."""
        if new._node is not None:
            self._written[id(tensor)] = weakref.ref(tensor)

    def forget_write(self, tensor: Tensor) -> None:
        """Hear that what `tensor` was pointed at has no value, so that it must be left alone."""
        self._written.pop(id(tensor), None)

    def written(self) -> Iterator[Tensor]:
        """The tensors that were written with a recorded value, and that someone still holds."""
        for reference in self._written.values():
            if (tensor := reference()) is not None:
                yield tensor
        for reference in self.written_elsewhere.copy().values():
            tensor = reference()
            if (
                tensor is not None
                and (node := tensor._node)
                and node.tracked
                and self.leads_to(node)
            ):
                yield tensor


differentiating: set[Scope] = set()
"""The open scopes that have sources, of all threads: a function may hand its work to a pool."""


def differentiator_of(roots: Collection[Node]) -> Scope | None:
    """Give the outermost running transform whose argument the nodes depend on, if any."""
    scopes = sorted(differentiating.copy(), key=lambda scope: scope.since)
    return next((scope for scope in scopes if any(map(scope.leads_to, roots))), None)


def check_not_escaped(node: Node) -> None:
    """Refuse a node that depends on the argument of a transform that has ended."""
    ended = [scope for scope in node.scopes if scope.abandoned and scope not in get_mode().scopes]
    for scope in ended:
        if scope.leads_to(node):
            raise escaped(scope, ", or detach() it to use its value as a constant")
    if ended:
        node.scopes = ()  # it comes from captured variables alone, and need not be asked again


def check_sources(nodes: Iterable[Node]) -> None:
    for node in nodes:
        scope = node.settings.get("scope")
        if isinstance(scope, Scope) and scope.abandoned and scope not in get_mode().scopes:
            raise escaped(scope, ", or detach() it to use its value as a constant")


def escaped(scope: Scope, or_else: str = "") -> TrackingError:
    return TrackingError(
        f"this tensor escaped from a call of {scope.transform} that has ended, through a closure, "
        "a global or an attribute. Return it from the function instead (has_aux=True lets "
        f"grad return more){or_else}."
    )
