"""The mode: all that belongs to a thread or task, such as whether ops are recorded."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pullback._graph.scope import Scope
    from pullback._graph.tracer import Tracer
    from pullback._registry.backend import Device

F = TypeVar("F", bound=Callable[..., Any])


class Watch:
    """Set around a backward rule, to notice that it takes a value out of the graph."""

    __slots__ = ("left_graph",)

    def __init__(self) -> None:
        self.left_graph = False


class Mode:
    """It never changes: a block of code runs under a changed copy."""

    __slots__ = ("device", "recording", "scopes", "step", "tracer", "watch")

    def __init__(
        self,
        recording: bool = True,
        step: int = 0,
        device: Device | None = None,
        scopes: tuple[Scope, ...] = (),
        tracer: Tracer | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.recording = recording
        self.step = step
        """The number of the `record()` block, or 0 outside one."""
        self.device = device
        self.scopes = scopes
        """The transforms whose functions are running, outermost first."""
        self.tracer = tracer
        self.watch = watch

    def but(self, **changes: Any) -> Mode:
        mode = Mode(self.recording, self.step, self.device, self.scopes, self.tracer, self.watch)
        for name, value in changes.items():
            setattr(mode, name, value)
        return mode


_mode = contextvars.ContextVar("pullback mode", default=Mode())  # noqa: B039
get_mode, set_mode, reset_mode = _mode.get, _mode.set, _mode.reset


class switched:
    """`with switched(recording=False):` runs one block under a changed mode."""

    __slots__ = ("_changes", "_token")

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        self._token = set_mode(get_mode().but(**self._changes))

    def __exit__(self, *exception: object) -> None:
        reset_mode(self._token)


_outer_modes: contextvars.ContextVar[tuple[Mode, ...]] = contextvars.ContextVar(
    "pullback outer modes", default=()
)


class ModeChange:
    """A change of mode for users: a `with` block or a decorator, which threads may share."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def _changed(self, mode: Mode) -> Mode:
        if mode.watch and mode.recording and not self._changes.get("recording", True):
            mode.watch.left_graph = True
        return mode.but(**self._changes)

    def __enter__(self) -> None:
        mode = get_mode()
        _outer_modes.set((*_outer_modes.get(), mode))
        set_mode(self._changed(mode))

    def __exit__(self, *exception: object) -> None:
        if outer := _outer_modes.get():
            set_mode(outer[-1])
            _outer_modes.set(outer[:-1])

    def __call__(self, function: F) -> F:
        if inspect.isasyncgenfunction(function):
            raise TypeError("an async generator cannot be decorated: use `with` between its yields")

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from self._resume_within(function(*args, **kwargs)))

        wrapper: Any = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]

    def _resume_within(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Hold the mode while the generator runs, and not while its caller does."""
        resume: Callable[[Any], Any] = generator.send
        message: Any = None
        while True:
            try:
                with self:
                    item = resume(message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:
                resume, message = generator.throw, error
