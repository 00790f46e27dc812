"""Views, which follow their base by applying their op to it again after it is written."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pullback._base.locking import shared
from pullback._base.mode import get_mode, switched, with_recording
from pullback._graph.node import Node, next_serial
from pullback._graph.tensor import Tensor, is_tracked, new_object
from pullback._speedups import twin

if TYPE_CHECKING:
    from pullback._graph.op import Op
    from pullback._graph.variable import Variable
    from pullback._registry.backend import Array

Restore = Callable[..., Tensor]
"""`restore(parent, new, overwrite, *arrays, **settings)` replaces the view's part of the parent."""

COPY_BELOW = 1 / 4
"""A view under this share of a base that is being written is held as a copy. An alias would pin
the whole buffer, and each later write would have to copy all of it."""


class Link:
    """How a view derives from its parent."""

    __slots__ = (
        "arrays",
        "base",
        "cached",
        "carry",
        "earlier",
        "op",
        "origin",
        "parent",
        "recording",
        "restore",
        "serial",
        "settings",
        "tracer",
        "variable",
        "version",
    )

    carry: Callable[[Link, Variable, Node | None], None]
    """Takes the `variable` of a marked view to its next node. Marking sets both."""

    def __init__(
        self,
        parent: Tensor,
        op: Op,
        settings: dict[str, Any],
        restore: Restore | None,
        arrays: tuple[Tensor, ...],
    ) -> None:
        self.serial = next_serial()
        self.parent = parent
        self.base = parent
        self.op = op
        self.arrays = arrays
        """The op's other inputs: integers that index, held as tensors."""
        self.settings = settings
        self.restore = restore
        self.recording = get_mode().recording or not is_tracked(parent)
        """False if no_grad stopped a gradient here. A view of a constant follows what it gets."""
        self.cached: Tensor | None = None
        self.origin = 0
        """The serial that the base's node had when the view was last derived."""
        self.earlier: weakref.WeakKeyDictionary[Node, int] | None = None
        """The nodes that the view has had, each with its origin."""
        self.variable: Variable | None = None
        self.version = -1
        self.tracer: object = None

    def retire(self) -> None:
        """Let go of the present value, and remember its node while a graph uses it."""
        if self.cached is not None and (node := self.cached._node) is not None and node.tracked:
            if self.earlier is None:
                self.earlier = weakref.WeakKeyDictionary()
            self.earlier[node] = self.origin
        self.cached = None

    def current(self) -> Tensor | None:
        if self.version == self.base._version and self.tracer is get_mode().tracer:
            return self.cached
        return None

    def derive(self, parent: Tensor) -> Tensor:
        if self.cached is not None:
            self.retire()
        derived: Tensor = self.op.apply(parent, *self.arrays, **self.settings)
        # A view between this one and its base may have been cut loose.
        base = self.base = self.parent._link.base if type(self.parent) is View else self.parent
        if base._version and derived.size < parent.size * COPY_BELOW:
            derived = derived.copy("K")
        if self.variable is not None:
            self.carry(self, self.variable, derived._node)
        self.origin = 0 if base._node is None else base._node.serial
        self.cached, self.version, self.tracer = derived, base._version, get_mode().tracer
        return derived


class View(Tensor):
    """A slice, reshape or transpose of another tensor. Writes to either show in both."""

    __slots__ = ()

    @twin
    def _plain(self) -> Tensor:
        if (cached := self._link.current()) is not None:
            return cached
        tracer = get_mode().tracer
        if tracer is not None and (own := tracer.view_from_outside(self)) is not None:
            return own
        stale: list[Link] = []
        tensor: Tensor = self
        while type(tensor) is View and tensor._link.current() is None:
            if tracer is not None:
                if stale and tracer.view_from_outside(tensor) is not None:
                    break
                tracer.touch(tensor)
            stale.append(tensor._link)
            tensor = tensor._link.parent
        with shared.lock:  # or a write could come between the value and its version
            for link in reversed(stale):
                with with_recording(link.recording):
                    tensor = link.derive(tensor._plain())
            return tensor._plain()

    @property
    def _value(self) -> Array:  # type: ignore[override]
        return self._plain()._value

    @property
    def _node(self) -> Node | None:  # type: ignore[override]
        return self._plain()._node


@twin
def view(
    parent: Tensor, op: Op, restore: Restore | None, *arrays: Tensor, **settings: Any
) -> Tensor:
    """Apply an op that NumPy answers with a view. With no `restore`, it is read-only."""
    link = Link(parent, op, settings, restore, arrays)
    tensor = new_object(View)
    with shared.lock:
        tensor._device = link.derive(parent._plain())._device
    tensor._link = link
    tensor._version = 0
    tensor._rebinds = False
    return tensor


def links_of(tensor: Tensor) -> tuple[list[Link], Tensor]:
    """List the links from a tensor up to its base, and give that base."""
    links = []
    while type(tensor) is View:
        links.append(tensor._link)
        tensor = tensor._link.parent
    return links, tensor


def cut_loose(tensor: Tensor) -> None:
    """Turn a view into a tensor of its own."""
    if type(tensor) is View:
        plain = tensor._plain()
        tensor._link.base._version += 1  # so that the views of this one find their new base
        tensor.__class__ = Tensor  # type: ignore[assignment]
        del tensor._link
        tensor._point_at(plain)


def become_view_of(tensor: Tensor, other: Tensor) -> None:
    """Turn a plain tensor into a view of the whole of another."""
    with switched(recording=True):
        tensor._link = other[...]._link
    del tensor._value, tensor._node
    tensor._version += 1  # so that the views of this one find their new base
    tensor.__class__ = View
