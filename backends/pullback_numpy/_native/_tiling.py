"""How a loop is cut into tasks. The cut depends on the loop alone, never on the number of threads,
so neither do the results.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from pullback.compiler import Apply, Gather, Instruction, Loop, Reduce, RowReduce, Scatter, Store
from pullback_numpy._native._scatters import most_tasks
from pullback_numpy._native._vectors import FUNCTIONS

ALIGNMENT = 64

# Work is counted in vector instructions, of which a core runs very roughly 5,000 a microsecond.
_WORK_PER_TASK = 8_000
_MAX_TASKS = 1 << 20
_MAX_COLUMN_PARTIALS = 64
_MIN_ROWS_PER_PARTIAL = 32
_COLUMN_MULTIPLE = 256
_BY_LANE = 12


class Tiling(NamedTuple):
    rows: int
    columns: int
    """The extent of one task."""
    down: int
    across: int
    """The number of tasks along each."""
    work: int

    @property
    def tasks(self) -> int:
        return self.down * self.across


def tile(loop: Loop, lanes: int) -> Tiling:
    rows, columns = math.prod(loop.shape[:-1]), loop.shape[-1]
    per_vector = cost(loop.body)
    per_row = ceil_div(columns, lanes) * per_vector
    work = rows * per_row
    # Large loops get larger tasks, so that each streams through memory for a while.
    per_task = max(_WORK_PER_TASK, min(work // 64, 16 * _WORK_PER_TASK), work // _MAX_TASKS)
    if (limit := most_tasks(loop, work, lanes)) is not None:
        return _in_few_tasks(loop, min(limit, ceil_div(work, per_task)), work)

    tile_rows = max(1, per_task // per_row)
    if any(isinstance(step, Reduce) and step.columns for step in loop.body):
        tile_rows = max(tile_rows, _MIN_ROWS_PER_PARTIAL, ceil_div(rows, _MAX_COLUMN_PARTIALS))
    tile_rows = min(tile_rows, rows)

    tile_columns = columns
    if not any(_needs_whole_row(loop, step) for step in loop.body):
        pieces = max(1, tile_rows * per_row // per_task)
        if rows > 8 * tile_rows:  # enough tasks already, and whole rows stream best
            pieces = ceil_div(pieces, 16)
        multiples = ceil_div(columns, pieces * _COLUMN_MULTIPLE)
        tile_columns = min(columns, multiples * _COLUMN_MULTIPLE)
    return Tiling(
        tile_rows, tile_columns, ceil_div(rows, tile_rows), ceil_div(columns, tile_columns), work
    )


def _in_few_tasks(loop: Loop, tasks: int, work: int) -> Tiling:
    rows, columns = math.prod(loop.shape[:-1]), loop.shape[-1]
    tile_rows, tile_columns = ceil_div(rows, tasks), columns
    if not any(_needs_whole_row(loop, step) for step in loop.body):
        multiples = ceil_div(columns, ceil_div(tasks, rows) * _COLUMN_MULTIPLE)
        tile_columns = min(columns, multiples * _COLUMN_MULTIPLE)
    down, across = ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)
    return Tiling(tile_rows, tile_columns, down, across, work)


def cost(steps: Iterable[Instruction]) -> int:
    """Roughly how many vector instructions these take."""
    return sum(map(_cost_of, steps))


def _cost_of(step: Instruction) -> int:
    if isinstance(step, Apply):
        return FUNCTIONS.get(step.name, 1)
    return _BY_LANE if isinstance(step, Gather | Scatter) and step.subscripts else 2


def _needs_whole_row(loop: Loop, step: Instruction) -> bool:
    writes_once = isinstance(step, Store) and loop.views[step.view].strides[-1] == 0
    return writes_once or isinstance(step, RowReduce)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def aligned(size: int) -> int:
    """Round up to whole cache lines, as runtime.c does with the arena's address."""
    return size + -size % ALIGNMENT
