"""Chooses the C function for a matrix product, and cuts the product into tasks."""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import Literal, NamedTuple

from pullback.compiler import Matmul, View
from pullback_numpy._blas import Blas
from pullback_numpy._native._tiling import ceil_div
from pullback_numpy._native._toolchain import c_file
from pullback_numpy._native._vectors import prelude

# `benchmarks/roofline.py products` times products on either side of these.
_MIN_LARGE_SIDE = 48
_MIN_LARGE_VOLUME = 1 << 23
_MAX_THIN_SIDE = 16
_WORK_PER_TASK = 16_000  # in vector instructions, as for loops
_TASKS_WANTED = 16

# For blocked.c. A block of b should take about half of the second-level cache.
_BLOCK_COLUMNS, _BLOCK_DEPTH_BYTES = 512, 1024
_BLOCK_ROWS = 12  # a multiple of its ROWS
WIDEST_VECTOR = 64
_PANEL_BYTES = 4 * WIDEST_VECTOR  # the widest row of b that outer.c takes at once
_PACKING_COST = 16  # of one element, in multiplications

Function = Literal["blas", "blocked", "outer", "dots"]


class Matrix(NamedTuple):
    """The last two axes of a view."""

    view: View
    rows: int
    columns: int
    row_stride: int
    column_stride: int

    @classmethod
    def of(cls, view: View) -> Matrix:
        return cls(view, *view.shape[-2:], *view.strides[-2:])

    @property
    def T(self) -> Matrix:
        return Matrix(self.view, self.columns, self.rows, self.column_stride, self.row_stride)


class Product(NamedTuple):
    """One matrix product, as a C function with its arguments and its tasks."""

    source: str
    function: Function
    views: tuple[View, View, View]
    settings: list[int]
    """The fields of the C struct `Product`."""
    tasks: int
    work: int
    scratch_bytes: int


def widest_prelude(itemsize: int, vector_bytes: int) -> str:
    """Loops keep to 256 bits, but arithmetic as dense as a product's repays 512."""
    widest, usual = (
        prelude(size, itemsize, [8 * itemsize], functions=False)
        for size in (WIDEST_VECTOR, vector_bytes)
    )
    return f"#ifdef __AVX512F__\n{widest}\n#else\n{usual}\n#endif\n{c_file('transpose.h')}"


@cache
def product_source(function: str, itemsize: int, vector_bytes: int) -> str:
    """A file that defines the function. They are apart so that only those in use get compiled."""
    if function in ("blocked", "outer"):
        start = widest_prelude(itemsize, vector_bytes)
    else:
        start = prelude(vector_bytes, itemsize, [8 * itemsize], functions=False)
    kernel = "" if function == "blas" else c_file(f"{function}.c")
    return "\n".join([start, c_file("product.h"), kernel])


def plan_product(step: Matmul, blas: Blas, vector_bytes: int, threads: int) -> Product:
    a, b, out = map(Matrix.of, (step.a, step.b, step.out))
    itemsize = step.out.buffer.dtype.itemsize
    lanes = vector_bytes // itemsize
    batch = math.prod(step.out.shape[:-2])
    m, n, k = out.rows, out.columns, a.columns
    work = batch * m * n * k // lanes
    gemm = blas.sgemm if itemsize == 4 else blas.dgemm

    function: Function
    pack_b, scratch_bytes = False, 0
    is_large = min(m, n, k) >= _MIN_LARGE_SIDE and m * n * k >= _MIN_LARGE_VOLUME
    # After a product, OpenBLAS's workers spin for a tenth of a second on the cores that the next
    # loop needs. So where our kernel keeps up with theirs, they are left asleep.
    if is_large and gemm and not (blas.thread_count and vector_bytes >= 32):
        function, tile_m, tile_n, tile_k = "blas", m, n, k
    elif is_large:
        function, panel = "blocked", 2 * WIDEST_VECTOR // itemsize
        tile_m, tile_n = _cut_evenly(m, n, panel, threads // math.gcd(threads, batch))
        tile_k = ceil_div(k, 32 * ceil_div(k, _BLOCK_DEPTH_BYTES // itemsize)) * 32
        scratch_bytes = (tile_n + _BLOCK_ROWS) * tile_k * itemsize + WIDEST_VECTOR
    elif a.column_stride == b.row_stride == 1 and min(m, n) <= _MAX_THIN_SIDE and k >= 4 * lanes:
        # The thin operand should be the one that stays in the cache, unless it is one vector.
        if (m > n > 1) or (m == 1 < n):
            a, b, out, m, n = b.T, a.T, out.T, n, m
        function, tile_k = "dots", 4096
        tile_m, tile_n = _cut(m, n, 8, 3, work // batch, batch)
    else:
        if n < lanes // 2 + 1 and m > n and a.row_stride == 1:
            a, b, out, m, n = b.T, a.T, out.T, n, m
        function, panel = "outer", _PANEL_BYTES // itemsize
        # Each tile packs its own panels of b, which few rows would not repay.
        tile_m, tile_n = _cut(m, n, 48, panel, work // batch, batch)
        is_spread_out = b.row_stride * itemsize > 256
        pack_b = b.column_stride != 1 or (is_spread_out and tile_m > _MAX_THIN_SIDE)
        # Read in place, b streams best a few rows at a time.
        tile_k = 40 if is_spread_out and not pack_b else 128
        tile_k = ceil_div(k, ceil_div(k, tile_k))
        scratch_bytes = _PANEL_BYTES * tile_k

    views = a.view, b.view, out.view
    settings = [m, n, k, *a[3:], *b[3:], *out[3:], step.accumulate, tile_m, tile_n, tile_k, pack_b]
    settings += [gemm, blas.takes_int64, len(out.view.shape) - 2]
    for axis, length in enumerate(out.view.shape[:-2]):
        settings += [length, *(view.strides[axis] for view in views)]
    tasks = batch * ceil_div(m, tile_m) * ceil_div(n, tile_n)
    source = product_source(function, itemsize, vector_bytes)
    return Product(source, function, views, settings, tasks, work, scratch_bytes)


def _cut(m: int, n: int, m_unit: int, n_unit: int, work: int, batch: int) -> tuple[int, int]:
    """A tile that gives enough tasks, each worth being one. No side is cut below its unit."""
    wanted = min(ceil_div(_TASKS_WANTED, batch), work // _WORK_PER_TASK)
    down, across = ceil_div(m, 192), 1  # so many rows of `a` stay in the second-level cache
    while down * across < wanted and (m > down * m_unit or n > across * n_unit):
        if n <= across * n_unit or (m > down * m_unit and m * across >= n * down):
            down *= 2
        else:
            across *= 2
    return ceil_div(m, down * 4) * 4, ceil_div(n, across * n_unit) * n_unit


def _cut_evenly(m: int, n: int, panel: int, threads: int) -> tuple[int, int]:
    """The tile with which `threads` end soonest. Each packs its own operands, so few are best.

    The cut does not change the order of any sum, so the results do not depend on it.
    """

    def time(tile: tuple[int, int]) -> int:
        rows, columns = tile
        turns = ceil_div(ceil_div(m, rows) * ceil_div(n, columns), threads)
        return turns * (rows * columns + _PACKING_COST * (rows + columns))

    fewest = ceil_div(n, _BLOCK_COLUMNS)
    heights = {ceil_div(m, _BLOCK_ROWS * down) * _BLOCK_ROWS for down in range(1, threads + 1)}
    widths = {ceil_div(n, panel * across) * panel for across in range(fewest, fewest + threads)}
    return min(itertools.product(sorted(heights), sorted(widths)), key=time)
