"""A `with` block that stands in a generator, and holds only while that generator runs.

A generator shares its caller's context variables, so a plain change of mode would stay on across
a `yield`, and be lost when the caller resumes the generator under another mode. Python tells nobody
of either event. So while such a block is open, the mode looks at the generator whenever it is read.
"""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from pullback._base.frames import package_of
from pullback._base.mode import Mode, get_mode, set_mode

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_PROTOCOL = frozenset({"__enter__", "__exit__", "__aenter__", "__aexit__"})
_LENDERS = frozenset({"contextlib", "_pytest", "pytest_asyncio", "pluggy"})
"""These use a generator as a context manager, whose block is meant to hold across its `yield`."""

_context = contextvars.ContextVar[None]("pullback context")


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def generators_behind(caller: FrameType) -> tuple[list[FrameType], FrameType | None]:
    """List the generators through which `caller` enters or leaves a block, innermost first.

    Also give the one that owns the block: the first that is not serving as a context manager.
    """
    generators, owner = [], None
    for frame in _callers(caller):
        code = frame.f_code
        if code.co_flags & _GENERATOR:
            generators.append(frame)
            owner = owner or frame
        elif code.co_name in _PROTOCOL or package_of(frame) in _LENDERS:
            owner = None
        else:
            break
    return generators, owner


class GeneratorBlock:
    def __init__(self, frame: FrameType, change: Callable[[Mode], Mode]) -> None:
        self.frame: FrameType | None = frame
        """None once the block has ended."""
        self.change = change
        is_async = frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR
        self._token = _context.set(None) if is_async else None

    def holds(self) -> bool:
        if (frame := self.frame) is None:
            return False
        return frame.f_back is not None or (self._token is not None and self._in_child_task())

    def _in_child_task(self) -> bool:
        """An async generator is also off the stack while it awaits the tasks that it started."""
        assert self._token is not None
        try:
            _context.reset(self._token)
        except ValueError:  # the token is another context's
            return True
        self._token = _context.set(None)
        return False

    def depth(self) -> int:
        return sum(1 for _ in _callers(self.frame))


class Interleaved(Mode):
    """A mode, and the generators' blocks that change it while they hold."""

    __slots__ = ("_base", "_blocks", "_changed")

    def __init__(self, base: Mode, blocks: tuple[GeneratorBlock, ...]) -> None:
        self._base, self._blocks = base, blocks
        self._changed: dict[tuple[GeneratorBlock, ...], Mode] = {(): base}

    def _now(self) -> Mode:
        holding = tuple([block for block in self._blocks if block.holds()])
        if not holding and get_mode() is self and not any(block.frame for block in self._blocks):
            set_mode(self._base)
        if (mode := self._changed.get(holding)) is None:
            mode = self._base
            for block in sorted(holding, key=GeneratorBlock.depth):
                mode = block.change(mode)
            self._changed[holding] = mode
        return mode

    def but(self, **changes: Any) -> Mode:
        waiting = [block for block in self._blocks if not block.holds()]
        return with_blocks(self._now().but(**changes), *waiting)

    def back_to(self, outer: Mode) -> Mode:
        return with_blocks(outer, *self._blocks)


for _name in Mode.__slots__:
    setattr(Interleaved, _name, property(lambda self, name=_name: getattr(self._now(), name)))  # type: ignore[misc]


def with_blocks(mode: Mode, *blocks: GeneratorBlock) -> Mode:
    """Add blocks to a mode, and drop those that have ended."""
    if isinstance(mode, Interleaved):
        blocks, mode = (*mode._blocks, *blocks), mode._base
    still_open = tuple(dict.fromkeys(block for block in blocks if block.frame is not None))
    return Interleaved(mode, still_open) if still_open else mode
