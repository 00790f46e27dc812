"""Reusing the memory of large results, eager and compiled.

The C allocator hands large blocks back to the system, so each fresh array pays a page fault for
every page. That costs several times more than an elementwise op's arithmetic.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import math
import mmap
import os
import sys
import threading
import weakref
from _tracemalloc import is_tracing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback_numpy._settings import whole_number

POOL_FROM = 1 << 16
"""Bytes. Below this, malloc is quicker."""
MALLOC_BELOW = 1 << 19
"""Bytes. Below this, one cheap pass takes less time than a loan does. See `_warm_malloc`."""

_HUGE_PAGE = 2 << 20
_DOMAIN = ctypes.c_uint(np.lib.tracemalloc_domain)


class Block(mmap.mmap):
    """The memory behind one pooled array."""


def _new_block(size: int) -> Block:
    if sys.platform == "win32":
        return Block(-1, size)
    try:
        block = Block(-1, size, flags=mmap.MAP_PRIVATE)  # a forked child must get its own copy
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes for an array") from error
    if sys.platform == "linux" and size >= _HUGE_PAGE:
        with contextlib.suppress(OSError):  # a kernel without huge pages
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


class _Loan(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address", "block")
    block: Block
    address: ctypes.c_size_t | None


class Pool:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        """The most bytes that may lie idle."""
        self._idle: dict[int, list[Block]] = collections.defaultdict(list)
        self._idle_bytes = self._lent_bytes = self._most_lent = 0
        self._loans: dict[int, _Loan] = {}
        self.make_lock()

    def make_lock(self) -> None:
        self._lock = threading.RLock()  # the collector may end a loan while another is being made

    def empty(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: Sequence[int] | None = None
    ) -> Any:
        """Give an array with no gaps, whose memory comes back when it and its views have gone."""
        size = math.prod(shape) * dtype.itemsize
        if not POOL_FROM <= size <= self.limit:
            return np.ndarray(shape, dtype, None, 0, strides)
        size += -size % mmap.PAGESIZE
        with self._lock:
            idle = self._idle[size]
            if idle:
                block = idle.pop()
                self._idle_bytes -= size
            else:
                self._most_lent = max(self._most_lent, self._lent_bytes + size)
                # Idle memory adds no more than this to the program's peak.
                headroom = min(self._most_lent, self.limit // 4)
                self._trim(self._most_lent + headroom - self._lent_bytes - size)
                block = _new_block(size)
            self._lent_bytes += size
        array: Any = np.ndarray(shape, dtype, block, 0, strides)
        loan = _Loan(array, self._end)
        loan.block, loan.address = block, None
        self._loans[id(loan)] = loan
        if is_tracing():  # memory profilers should see these arrays as they see NumPy's own
            loan.address = ctypes.c_size_t(array.__array_interface__["data"][0])
            ctypes.pythonapi.PyTraceMalloc_Track(_DOMAIN, loan.address, ctypes.c_size_t(size))
        return array

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
        """`empty` for a shape that is known ahead. A small one then costs no call into Python."""
        is_small = math.prod(shape) * dtype.itemsize < POOL_FROM
        return functools.partial(np.empty if is_small else self.empty, shape, dtype)

    def _end(self, loan: Any) -> None:
        size = len(loan.block)
        del self._loans[id(loan)]
        if loan.address is not None:
            ctypes.pythonapi.PyTraceMalloc_Untrack(_DOMAIN, loan.address)
        with self._lock:
            self._lent_bytes -= size
            if self._idle_bytes + size > self.limit:
                self._trim(self.limit - size)
            self._idle[size].append(loan.block)
            self._idle_bytes += size

    def _trim(self, keep: int) -> None:
        if self._idle_bytes <= keep:
            return
        for size, idle in list(self._idle.items()):
            while idle and self._idle_bytes > keep:
                del idle[0]
                self._idle_bytes -= size
            if not idle:
                self._idle.pop(size, None)


def _warm_malloc(limit: int) -> None:
    """Have malloc keep freed memory too. glibc keeps twice the largest block that was freed.

    It counts blocks under 32 MB. This one is never touched, so it takes no memory.
    """
    with contextlib.suppress(MemoryError):
        np.empty(min(limit // 8, 31 << 20), np.uint8)


pool = Pool(whole_number("PULLBACK_POOL_MB", 1024) << 20)
_warm_malloc(pool.limit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.make_lock)
