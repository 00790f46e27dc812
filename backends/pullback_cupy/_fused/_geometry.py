"""How a loop's points are dealt out to blocks and threads."""

from __future__ import annotations

import math
from typing import NamedTuple

from pullback.compiler import MAX_KEPT_ROW, Loop, Reduce, RowReduce

THREADS = 256  # as in fold.cuh
MAX_ITEMS_IN_REGISTERS = MAX_KEPT_ROW // THREADS
_WARP = 32
_ITEMS = 4
_MAX_BLOCKS = 4096  # enough to fill any GPU, and few enough for one block to join their totals
_MAX_COLUMN_PARTIALS = 128


class Geometry(NamedTuple):
    """A block is `height` rows of `width` threads. A thread has `items` columns, `width` apart.

    `across` blocks cover the columns. `down` blocks start on the rows, and stride over the rest.
    """

    width: int
    items: int
    across: int
    down: int

    @property
    def height(self) -> int:
        return THREADS // self.width


def lay_out(loop: Loop) -> Geometry:
    rows, columns = math.prod(loop.shape[:-1]), loop.shape[-1]
    has_rows = any(isinstance(step, RowReduce) for step in loop.body)
    has_columns = any(isinstance(step, Reduce) and step.columns for step in loop.body)

    # Neighbouring threads read neighbouring elements, a warp's worth if the row has so many.
    width = max(min(_WARP, _power_of_two(columns)), _power_of_two(ceil_div(columns, _ITEMS)))
    width = min(width, THREADS)
    items = ceil_div(columns, width)
    if has_rows:
        pass  # a row stays within one block
    elif has_columns:  # narrow blocks make more of them, for each partial row of totals
        width, items = (_WARP, 1) if rows >= THREADS and columns > _WARP else (width, 1)
    else:
        items = max(min(items, _ITEMS), ceil_div(items, _MAX_BLOCKS))
    across = ceil_div(columns, width * items)
    limit = min(max(1, _MAX_BLOCKS // across), _MAX_COLUMN_PARTIALS if has_columns else _MAX_BLOCKS)
    return Geometry(width, items, across, min(ceil_div(rows, THREADS // width), limit))


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
