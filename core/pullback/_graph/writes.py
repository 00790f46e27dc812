"""Writes. Each points the base tensor at a new value, so what was recorded stays as it was."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from pullback._base.locking import shared
from pullback._base.mode import get_mode, switched, with_recording
from pullback._graph.chains import LONG, shorten
from pullback._graph.ledger import ledger
from pullback._graph.markers import identity, start_tracking, stop_gradient
from pullback._graph.node import Node
from pullback._graph.ownership import holders
from pullback._graph.scope import differentiating
from pullback._graph.tensor import Tensor, is_tracked
from pullback._graph.variable import Variable
from pullback._graph.views import Link, View, links_of
from pullback.errors import TrackingError

Change = Callable[[Tensor, Tensor, bool], Tensor]
"""`change(old, value, overwrite)` gives the written tensor's new contents."""


def leaf_variable(tensor: Tensor) -> Variable | None:
    """Give the variable that a write to `tensor` would update, if there is one."""
    base = links_of(tensor)[1] if type(tensor) is View else tensor
    if (tracer := get_mode().tracer) is not None:
        tracer.touch(tensor)
        base = links_of(tracer.touch(base))[1]
    node = base._node
    variable = node.variable if node is not None else None
    return variable if variable is not None and variable.is_leaf else None


def check_update(value: object) -> None:
    if isinstance(value, Tensor) and get_mode().recording and is_tracked(value):
        raise TrackingError(
            "a tracked value cannot be written to a leaf variable, or to a view of one: its "
            "gradient would have two meanings. To update the variable, write inside "
            "`with pb.no_grad():`. To differentiate through the write, write to a .copy()."
        )


def write(target: Tensor, value: Tensor, change: Change | None) -> None:
    """Write `value` into `target`, and through it into its base.

    With no `change`, the target is a view, and its `restore` takes the value as it is.
    """
    mode = get_mode()
    links, base = links_of(target)
    if len(links) > LONG:
        del links, base  # or the chain would look held
        with shared.lock:
            shorten(target)
        links, base = links_of(target)
    variable = leaf_variable(target)
    if variable is not None:
        check_update(value)
    elif not mode.recording and is_tracked(value):
        value = stop_gradient(value)
    if base._rebinds and not base.shape:
        raise TypeError(
            "this tensor acts as a NumPy scalar, which cannot be written to. Make an array of it "
            "with pb.tensor(...) or .copy()."
        )
    for link in links:
        if link.restore is None:
            raise ValueError(
                f"the result of {link.op.name} is read-only. Write to a .copy() of it."
            )
        if not link.recording and mode.recording and variable is None and is_tracked(base):
            raise TrackingError(
                "this view was taken under no_grad, so a write to it would cut the gradient of "
                "its base in silence. Take the view while recording, or write under no_grad too."
            )
    with shared.lock:  # threads may fill different parts of one base
        for link in links:
            link.retire()
        overwrite = mode.tracer is None and _is_unshared(base, variable)
        # Even with recording off, what is not written of an intermediate keeps its gradient.
        with with_recording(variable is None):
            new = _rebuild(base, links, value, change, overwrite)
        rebind(base, new)


def _is_unshared(base: Tensor, variable: Variable | None) -> bool:
    if type(base) is not Tensor or (base._node is not None and type(base._node) is not Node):
        return False
    # A leaf's node holds the value too, which does no harm if no graph holds that node.
    expected = 2 if variable is not None and holders(base._node) == 1 else 1
    return holders(base._value) == expected and base._device.backend.owns(base._value)


def _rebuild(
    base: Tensor, links: list[Link], value: Tensor, change: Change | None, overwrite: bool
) -> Tensor:
    base = base._plain()
    # Views of a constant would be recorded as constants, and must then stay as they are.
    overwrite = overwrite and not (base._node is None and value._node is not None)
    parents = [base]
    for link in reversed(links if change else links[1:]):
        parents.append(link.op.apply(parents[-1], *link.arrays, **link.settings))
    new = value
    if change is not None:
        old = parents.pop()
        new = change(old, value, overwrite and bool(old.shape))  # one element comes as a scalar
    for link in links:
        old = parents.pop()
        assert link.restore is not None
        new = link.restore(old, new, overwrite and bool(old.shape), *link.arrays, **link.settings)
    return new


def rebind(base: Tensor, new: Tensor) -> None:
    """Point a tensor that is no view at a new value. Its variable moves along with it."""
    mode = get_mode()
    if mode.tracer is not None:
        new = mode.tracer.handle(new)
    old = base._node
    variable = old.variable if old is not None else None
    if old is not None and variable is not None:
        if variable.is_leaf or not is_tracked(new):
            new = start_tracking(stop_gradient(new))
        else:
            with switched(recording=True):
                new = identity.apply(new)  # a node of its own: `new` may be marked too
        assert new._node is not None
        new._node.variable, variable.latest = variable, new._node.serial
        if variable.is_leaf:
            ledger.note_update(variable)
        else:
            variable.move_on([old])
    for scope in mode.scopes:
        scope.note_write(base, new)
    if differentiating and not mode.scopes and is_tracked(new):
        for scope in differentiating.copy():
            scope.written_elsewhere[id(base)] = weakref.ref(base)
    base._rebind(new)


def write_back(target: Tensor, new: Tensor) -> None:
    """Give a tensor the contents that a function has left in its stand-in."""
    if type(target) is not View:
        rebind(target, new)
        return
    with switched(recording=get_mode().recording and leaf_variable(target) is None):
        target[...] = new
