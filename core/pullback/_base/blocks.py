"""The changes of mode that users make: `no_grad`, `pause` and `record`."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Generator
from types import FrameType
from typing import Any, NamedTuple, TypeVar, overload

from pullback._base.generators import GeneratorBlock, generators_behind, with_blocks
from pullback._base.mode import Mode, get_mode, set_mode

F = TypeVar("F", bound=Callable[..., Any])

new_step = itertools.count(1).__next__


class Block(NamedTuple):
    """One use of a `ModeChange`, outside any generator."""

    change: ModeChange
    outer: Mode


class _Exit:
    """`__exit__`, which ends its block even if an interrupt stops the call. See `switched`."""

    def __get__(self, change: ModeChange | None, owner: type) -> Callable[..., None]:
        if change is None:  # as `contextlib.ExitStack` asks
            return _exit_unbound
        before = get_mode().block, list(change._in_generators)

        def finish(_: object) -> None:
            if (get_mode().block, change._in_generators) != before:
                change._leave(sys._getframe(1))

        alarm: list[object] = []
        leave = functools.partial(_exit, change, alarm)
        alarm.append(weakref.ref(leave, finish))
        return leave


def _exit(change: ModeChange, alarm: list[object], *exception: object) -> None:
    change._leave(sys._getframe(1))
    alarm.clear()


def _exit_unbound(change: ModeChange, *exception: object) -> None:
    change._leave(sys._getframe(1))


class ModeChange:
    """A change of mode for users: a `with` block or a decorator, which threads may share."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._in_generators: list[GeneratorBlock] = []

    def _begin(self) -> Callable[[Mode], Mode]:
        """Give the change that one block makes."""
        mode = get_mode()
        if mode.watch and mode.recording and not self._changes.get("recording", True):
            mode.watch.left_graph = True
        return lambda mode: mode.but(**self._changes)

    def __enter__(self) -> None:
        mode, change = get_mode(), self._begin()
        if (generator := generators_behind(sys._getframe(1))[1]) is None:
            set_mode(change(mode).but(block=Block(self, mode)))
        else:
            self._in_generators.append(block := GeneratorBlock(generator, change))
            set_mode(with_blocks(mode, block))

    __exit__ = _Exit()

    def _leave(self, caller: FrameType) -> None:
        mode = get_mode()
        block = mode.block
        while block is not None and block.change is not self:
            block = block.outer.block
        if self._in_generators:
            frames = generators_behind(caller)[0]
            own = [each for each in self._in_generators if each.frame in frames]
            if own or block is None:
                ended = (own or self._in_generators)[-1]
                ended.frame = None
                self._in_generators.remove(ended)
                set_mode(with_blocks(mode))
                return
        if block is not None:
            set_mode(mode.back_to(block.outer))

    def __call__(self, function: F) -> F:
        if inspect.isasyncgenfunction(function):
            raise TypeError("an async generator cannot be decorated: use `with` inside it")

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
        within: Callable[[], Any] = self(lambda: resume(message))
        while True:
            try:
                item = within()
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:
                resume, message = generator.throw, error


class _Step(ModeChange):
    def _begin(self) -> Callable[[Mode], Mode]:
        step = get_mode().step or new_step()
        return lambda mode: mode.but(recording=True, step=mode.step or step)


def record() -> ModeChange:
    """Record ops, and make the block one step for the "write" variables."""
    return _Step()


@overload
def no_grad() -> ModeChange: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: Any = None, /) -> Any:
    """Record no ops, within a `with` block or a decorated function or generator."""
    change = ModeChange(recording=False)
    return change if function is None else change(function)


def pause() -> ModeChange:
    """MXNet's name for `pb.no_grad`."""
    return no_grad()


def is_recording() -> bool:
    """Whether this thread or task is recording ops."""
    return get_mode().recording
