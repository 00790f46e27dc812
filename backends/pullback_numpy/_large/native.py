"""When native code takes over from NumPy: once the work so far has taken as long as compiling."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pullback_numpy._forking import fork_guard

if TYPE_CHECKING:
    from pullback_numpy._native._eager import Call, Library

V = TypeVar("V")

BYTES_BEFORE_COMPILING = 400 << 20
"""Of large results. The library is the same for every program, so it is compiled once."""

MAX_LAYOUTS = 1024


class _Loader:
    def __init__(self) -> None:
        self.bytes_left: float = BYTES_BEFORE_COMPILING
        self.library: Library | None = None

    def after(self, nbytes: int) -> Library | None:
        self.bytes_left -= nbytes
        if self.bytes_left < 0 and not sys.is_finalizing():
            self.bytes_left = float("inf")  # other threads go on with NumPy meanwhile
            with fork_guard.lock:
                from pullback_numpy._native._eager import load

            self.library = load()
        return self.library


loader = _Loader()


class NativeCall:
    """One kernel's native code for one layout, which `write` gives once there is a library."""

    __slots__ = ("_call", "_nbytes", "_write")

    def __init__(self, nbytes: int, write: Callable[[Library], Call | None]) -> None:
        self._nbytes = nbytes
        self._write: Callable[[Library], Call | None] | None = write
        self._call: Call | None = None

    def find(self) -> Call | None:
        if (write := self._write) is None:
            return self._call
        if (library := loader.library or loader.after(self._nbytes)) is not None:
            self._call, self._write = write(library), None
        return self._call


class ByLayout(dict[Any, V], Generic[V]):
    """What was worked out for each layout. A program whose shapes keep changing starts it anew."""

    def keep(self, key: object, value: V) -> V:
        if len(self) >= MAX_LAYOUTS:
            self.clear()
        self[key] = value
        return value
