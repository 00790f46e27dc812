"""Storing gradients in variables: "add" adds, and "write" is neither stale nor lost."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

from pullback import _primitives as prim
from pullback._base.locking import shared, to_the_end
from pullback._base.mode import get_mode, switched
from pullback._graph.markers import stop_gradient
from pullback._graph.tensor import Tensor
from pullback._graph.tracer import current_tracer
from pullback._graph.variable import Variable
from pullback.errors import LostGradientWarning

_VALUE_SLOT: Any = Tensor.__dict__["_value"]


class Writing:
    """The "write" variables that one backward of one step wrote together."""

    def __init__(self, step: int, variables: list[Variable]) -> None:
        self.step = step
        self.members = weakref.WeakSet(variables)
        """Those that have not been written since."""


class _Unread(Tensor):
    """A user's gradient buffer, until its value is first looked at."""

    __slots__ = ()

    @property
    def _value(self) -> Any:
        self.__class__ = Tensor  # type: ignore[assignment]
        return _VALUE_SLOT.__get__(self)

    @_value.setter
    def _value(self, value: object) -> None:
        _VALUE_SLOT.__set__(self, value)

    def _plain(self) -> Tensor:
        self.__class__ = Tensor  # type: ignore[assignment]
        return self


def store(gradients: dict[Variable, Tensor], step: int) -> None:
    """Store the gradients of one backward. Whatever can fail comes before the first change."""
    current_tracer().store(gradients, step)
    with shared.lock:
        written = [variable for variable in gradients if variable.request == "write"]
        if step and any(_would_lose(variable, step) for variable in written):
            warnings.warn(
                "this backward replaces a gradient that an earlier backward of the same record() "
                'block wrote and nobody has read. To sum the pieces, use grad_req="add".',
                LostGradientWarning,
                stacklevel=4,
            )
        new = {}
        for variable, g in gradients.items():
            adds = variable.request == "add" and variable.grad is not None
            new[variable] = _so_far(variable) + g if adds else g
        missed = [v for v in _missed(written, step) if v.grad is not None and v not in new]
        new.update({variable: prim.zeros_for(variable.grad).copy() for variable in missed})
        writing = Writing(step, written) if step else None

        def commit() -> None:
            for variable, g in new.items():
                _set_grad(variable, g)
            for variable in missed:
                _set_writing(variable, None)
            for variable in written:
                _set_writing(variable, writing)
                variable.unread = True
                if type(variable.buffer) is Tensor:
                    variable.buffer.__class__ = _Unread

        to_the_end(commit)


def _so_far(variable: Variable) -> Any:
    """A raw buffer is the user's own memory, which they may have zeroed."""
    assert variable.grad is not None
    is_raw = variable.buffer is not None and not isinstance(variable.buffer, Tensor)
    return variable.buffer if is_raw and not variable.grad.requires_grad else variable.grad


def _would_lose(variable: Variable, step: int) -> bool:
    last = variable.last_writing
    buffer_was_read = type(variable.buffer) is Tensor
    unread = variable.is_leaf and variable.unread and not buffer_was_read
    return unread and last is not None and last.step == step


def _missed(written: list[Variable], step: int) -> set[Variable]:
    """The variables that an older step last wrote together with one of these."""
    older = {w for variable in written for w in variable.writings if w.step < step}
    return {member for writing in older for member in writing.members}


def _set_writing(variable: Variable, writing: Writing | None) -> None:
    if variable.last_writing is writing:
        return
    if variable.last_writing is not None:
        variable.last_writing.members.discard(variable)
    variable.writings = [w for w in variable.writings if w.members] + ([writing] if writing else [])
    variable.last_writing = writing


def assign(variable: Variable, g: Tensor | None) -> None:
    """Set a variable's gradient, and show the same values in its buffer."""
    if (tracer := get_mode().tracer) is not None:
        tracer.touch_grad(variable, replacing=True)
    _set_grad(variable, g)


def _set_grad(variable: Variable, g: Tensor | None) -> None:
    buffer = variable.buffer
    if buffer is not None:
        with switched(recording=False):
            shown = 0 if g is None else g if isinstance(buffer, Tensor) else _raw(g, buffer)
            buffer[...] = shown
        if isinstance(buffer, Tensor) and g is not None and not g.requires_grad:
            g = buffer
    variable.grad, variable.unread = g, False


def _raw(g: Tensor, buffer: Any) -> Any:
    return g.native() if g._device.backend.is_array(buffer) else g.numpy()


def release_grad(variable: Variable) -> None:
    """Make a tracked `.grad` a constant of the same values."""
    if variable.grad is not None and variable.grad.requires_grad:
        unread = variable.unread
        assign(variable, stop_gradient(variable.grad))
        variable.unread = unread
