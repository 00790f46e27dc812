"""Matrix products in tiles, on our own threads, with OpenBLAS held to one thread meanwhile.

OpenBLAS's threads spin for 0.1 s after each product. They would take the cores from the ops that
come between the products, and NumPy never shares a stack of small products at all.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback_numpy._blas import Blas, find_blas
from pullback_numpy._forking import fork_guard
from pullback_numpy._large import layouts, stacks
from pullback_numpy._large.native import ByLayout, NativeCall
from pullback_numpy._pool import pool
from pullback_numpy._workers import workers

if TYPE_CHECKING:
    from pullback_numpy._native._eager import Call, Library

# In multiplications
_MIN_VOLUME, _MIN_COMPLEX_VOLUME = 1 << 19, 1 << 15  # from which OpenBLAS may wake its threads
_MIN_TILE = 3 << 19  # well above the size for which it has other kernels, which round otherwise
_TINY = 1 << 13  # threads that share a stack of such matrices queue for OpenBLAS's lock
_VOLUME_PER_PYTHON_THREAD = 1 << 23
_MIN_SIDE = 16
"""A shorter side leaves the product waiting for memory, so it counts as this long."""
_GRAIN = 48
"""Tiles start at multiples of every kernel's own width, so that only the last has a slow edge."""


class _Hold:
    """Holds OpenBLAS to one thread for as long as any of our products runs."""

    def __init__(self, blas: Blas) -> None:
        self._get = ctypes.PYFUNCTYPE(ctypes.c_int)(blas.thread_count)
        self._set = ctypes.PYFUNCTYPE(None, ctypes.c_int)(blas.set_thread_count)
        self._threads = 1
        self._lock, self._holders = threading.RLock(), set[object]()

    def run(self, work: Callable[[int], Any]) -> Any:
        holder = object()
        try:
            with self._lock:
                if not self._holders:
                    self._threads = self._get()
                # With more threads than we may use, OpenBLAS had better share the work itself.
                if 1 < self._threads <= workers().count + 1:
                    self._holders.add(holder)
                    self._set(1)
            return work(self._threads if holder in self._holders else 1)
        finally:
            with self._lock:
                if self._holders == {holder}:
                    self._set(self._threads)
                self._holders.discard(holder)


_hold = _Hold(find_blas()) if find_blas().set_thread_count else None


def on_one_blas_thread(work: Callable[[int], Any]) -> Any:
    """Call `work` with the number of threads that it may use in place of OpenBLAS's."""
    with fork_guard.lock:
        return _hold.run(work) if _hold else work(1)


def _cuts(length: int, parts: int) -> list[int]:
    return [*(round(length * i / parts / _GRAIN) * _GRAIN for i in range(parts)), length]


class _Plan:
    def __init__(self, a: Any, b: Any, threads: int) -> None:
        self.stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        (m, k), n = a.shape[-2:], b.shape[-1]
        count, shape = math.prod(self.stack), (*self.stack, m, n)
        each = max(m, _MIN_SIDE) * max(k, _MIN_SIDE) * max(n, _MIN_SIDE)
        self.volume = count * each
        self.threads = threads = max(min(threads, self.volume // _MIN_TILE), 1)
        is_vector = min(m, n) == 1  # its kernels are the same at every size
        tiles = min(
            threads // math.gcd(count, threads), (each if is_vector else m * k * n) // _MIN_TILE
        )
        # Each tile packs its own rows and columns, so the squarest tiles cost the least.
        grids = [
            (rows, columns)
            for rows in range(1, max(min(tiles, m // _GRAIN), 1) + 1)
            for columns in [max(min(tiles // rows, n // _GRAIN), 1)]
        ]
        rows, columns = min(grids, key=lambda grid: (-math.prod(grid), m / grid[0] + n / grid[1]))
        if count >= 4 * threads:
            rows = columns = 1
        self.cuts = _cuts(m, rows), _cuts(n, columns)
        with np.errstate(all="ignore"):
            corner = np.matmul(*(x[(slice(2),) * x.ndim] for x in (a, b)))
        order = layouts.order_of_result([corner], corner.ndim)
        strides = layouts.dense_strides(shape, order, a.itemsize)
        self.allocate = functools.partial(pool.empty, shape, a.dtype, strides)
        self._strides = [
            *(layouts.broadcast_strides(x, len(shape))[:-2] + x.strides[-2:] for x in (a, b)),
            strides,
        ]
        self._dtype, self._k = a.dtype, k
        self.native = NativeCall(self.volume // 8, self._write)

    def _write(self, library: Library) -> Call | None:
        stack = (1, *self.stack)
        strides = [(0, *each) for each in self._strides]
        return library.product(self._dtype, stack, strides, self._k, *self.cuts, self.threads)

    def run_on_numpy(self, a: Any, b: Any, out: Any) -> None:
        threads = min(self.threads, self.volume // _VOLUME_PER_PYTHON_THREAD)
        tiles = [
            *itertools.product(
                *(itertools.starmap(slice, itertools.pairwise(x)) for x in self.cuts)
            )
        ]
        parts: list[Any] = [...]
        if self.stack and threads > 1:
            a, b = (np.broadcast_to(x, self.stack + x.shape[-2:]) for x in (a, b))
            ends = sorted({len(out) * i // threads for i in range(threads + 1)})
            parts = [*itertools.starmap(slice, itertools.pairwise(ends))]
        pieces = [
            functools.partial(
                np.matmul,
                a[part][..., rows, :],
                b[part][..., columns],
                out[part][..., rows, columns],
            )
            for part in parts
            for rows, columns in tiles
        ]
        workers().run(pieces, threads)


_plans: ByLayout[_Plan] = ByLayout()


def matmul(a: Any, b: Any) -> Any:
    """`np.matmul`, for arrays of two axes or more."""
    m, n = a.shape[-2] or 1, b.shape[-1] or 1
    volume = max(a.size // m, b.size // n) * max(m, _MIN_SIDE) * max(n, _MIN_SIDE)
    least = _MIN_COMPLEX_VOLUME if a.dtype.kind == "c" else _MIN_VOLUME
    each = m * n * a.shape[-1]
    is_stack = each <= stacks.MAX_VOLUME and a.dtype.kind == "f"
    if is_stack and _is_plain(a, b) and (out := stacks.matmul(a, b)) is not None:
        return out
    with fork_guard.lock:  # a fork during one of OpenBLAS's products hangs the child
        if volume < least or each < _TINY or not _is_plain(a, b):
            return np.matmul(a, b)
        if _hold is None or _is_gram_matrix(a, b):
            return _in_tiles(a, b, 1)
        return _hold.run(functools.partial(_in_tiles, a, b))


def _is_plain(a: Any, b: Any) -> bool:
    if a.dtype is not b.dtype or a.dtype.char not in "fdFD" or a.shape[-1] != b.shape[-2]:
        return False
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    return bool(a.size and b.size) and all(m == n or 1 in (m, n) for m, n in pairs)


def _is_gram_matrix(a: Any, b: Any) -> bool:
    """BLAS computes half of `x @ x.T`, which is then exactly symmetric."""
    is_mirror = a.shape[-2] == b.shape[-1] and a.strides[-2:] == b.strides[:-3:-1]
    return is_mirror and np.may_share_memory(a, b)


def _in_tiles(a: Any, b: Any, threads: int) -> Any:
    key = a.shape, a.strides, b.shape, b.strides, a.dtype, threads
    plan = _plans.get(key) or _plans.keep(key, _Plan(a, b, threads))
    out = plan.allocate()
    if plan.threads == 1:
        return np.matmul(a, b, out)
    if (call := plan.native.find()) is None or not call(a, b, out):
        plan.run_on_numpy(a, b, out)
    return out
