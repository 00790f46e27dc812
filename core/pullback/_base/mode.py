"""The mode: all that belongs to a thread or task, such as whether ops are recorded."""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pullback._adopt.blocks import Adoption
    from pullback._base.blocks import Block
    from pullback._graph.scope import Scope
    from pullback._graph.tracer import Tracer
    from pullback._graph.watch import Watch
    from pullback._registry.backend import Device


class Mode:
    """It never changes: a block of code runs under a changed copy."""

    __slots__ = ("adopted", "block", "device", "recording", "scopes", "step", "tracer", "watch")

    def __init__(
        self,
        recording: bool = True,
        step: int = 0,
        device: Device | None = None,
        scopes: tuple[Scope, ...] = (),
        tracer: Tracer | None = None,
        watch: Watch | None = None,
        block: Block | None = None,
        adopted: tuple[Adoption, ...] = (),
    ) -> None:
        self.recording = recording
        self.step = step
        """The number of the `record()` block, or 0 outside one."""
        self.device = device
        self.scopes = scopes
        """The transforms whose functions are running, outermost first."""
        self.tracer = tracer
        self.watch = watch
        self.block = block
        """The user's innermost `with` block."""
        self.adopted = adopted
        """The open blocks of `pb.adopt`."""

    def but(self, **changes: Any) -> Mode:
        mode = Mode(
            self.recording, self.step, self.device, self.scopes, self.tracer, self.watch,
            self.block, self.adopted,
        )  # fmt: skip
        for name, value in changes.items():
            setattr(mode, name, value)
        return mode

    def back_to(self, outer: Mode) -> Mode:
        """Give the mode that follows a block which began under `outer` and ends under this one."""
        return outer


_mode = contextvars.ContextVar("pullback mode", default=Mode())  # noqa: B039
get_mode, set_mode = _mode.get, _mode.set


def is_adopted(module: str) -> bool:
    """Whether this thread or task is in a block that has adopted the module."""
    return any(adoption._covers(module) for adoption in get_mode().adopted)


class switched:
    """`with switched(recording=False):` runs one block under a changed mode."""

    __slots__ = ("_alarm", "_changes", "_outer")

    def __init__(self, **changes: Any) -> None:
        self._changes, self._outer = changes, get_mode()

    def __enter__(self) -> None:
        set_mode(self._outer.but(**self._changes))

    @property
    def __exit__(self) -> Callable[..., None]:
        # Python may raise KeyboardInterrupt as it calls `__exit__`, before the first line. The
        # `with` statement then drops this callable, so we end the block on that event too.
        leave = partial(self._leave)
        self._alarm: object = weakref.ref(leave, self._leave)
        return leave

    def _leave(self, *_: object) -> None:
        set_mode(get_mode().back_to(self._outer))
        self._alarm = None


_AS_IT_IS = contextlib.nullcontext()


def with_recording(recording: bool) -> contextlib.AbstractContextManager[None]:
    """`switched(recording=...)`, at no cost if the mode is so already."""
    return _AS_IT_IS if get_mode().recording is recording else switched(recording=recording)
