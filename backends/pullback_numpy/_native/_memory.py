"""Large blocks of memory, kept for reuse: a page's first touch costs more than most loops over it.

Blocks come back from finalisers, which may run on any thread at any moment, so there is no lock.
A block changes hands only by a list's `append` and `pop`, which are atomic.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

ALIGNMENT = 64
MIN_POOLED_BYTES = 128 << 10  # malloc keeps smaller blocks by itself
MAX_IDLE_BYTES = 256 << 20


class Block(NamedTuple):
    memory: np.ndarray[Any, Any]
    size: int
    address: int
    """The first aligned byte, which has `size` bytes from it on."""


class Pool:
    def __init__(self, max_idle_bytes: int) -> None:
        self._max_idle_bytes = max_idle_bytes
        self._idle: dict[int, list[Block]] = {}

    def take(self, size: int) -> Block:
        try:
            return self._idle[size].pop()
        except LookupError:
            memory = np.empty(size + ALIGNMENT, np.uint8)
            return Block(memory, size, aligned(memory.ctypes.data))

    def give_back(self, block: Block) -> None:
        if block.size > self._max_idle_bytes:
            return
        blocks = self._idle.pop(block.size, [])  # put back last, as the most recently used size
        blocks.append(block)
        self._idle[block.size] = blocks
        excess = self.idle_bytes() - self._max_idle_bytes
        if excess > 0:
            for size, blocks in self._idle.copy().items():
                with suppress(IndexError):
                    while excess > 0:
                        excess -= blocks.pop().size
                if not blocks:
                    self._idle.pop(size, None)

    def idle_bytes(self) -> int:
        return sum([size * len(blocks) for size, blocks in self._idle.copy().items()])


POOL = Pool(MAX_IDLE_BYTES)


class _Lease:
    """The base of one array. Its block is free once that array and all its views have gone."""

    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: Pool, block: Block, shape: tuple[int, ...], typestr: str) -> None:
        self._pool, self._block = pool, block
        data = (block.address, False)
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": typestr, "data": data}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # by then, globals and builtins may be gone
            self._pool.give_back(self._block)


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], np.ndarray[Any, Any]]:
    """A function that gives an uninitialised array which shares memory with no living one."""
    size, typestr = math.prod(shape) * dtype.itemsize, dtype.str
    if not MIN_POOLED_BYTES <= size <= MAX_IDLE_BYTES:
        return partial(np.empty, shape, dtype)
    return lambda: np.asarray(_Lease(POOL, POOL.take(size), shape, typestr))


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT
