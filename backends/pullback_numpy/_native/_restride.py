"""Plans a copy from one layout to another, for restride.c."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from pullback_numpy._native._products import widest_prelude
from pullback_numpy._native._steps import Entry, Routine
from pullback_numpy._native._tiling import ceil_div
from pullback_numpy._native._toolchain import c_file

_TASK_ELEMENTS = 1 << 14
_WIDEST_BLOCK = 256


class Move(NamedTuple):
    """An axis, with its strides in elements."""

    length: int
    source: int
    target: int


_UNIT = Move(1, 0, 0)


@cache
def _source(itemsize: int, vector_bytes: int) -> str:
    return f"{widest_prelude(itemsize, vector_bytes)}\n{c_file('restride.c')}"


def plan_copy(
    moves: Iterable[Move], itemsize: int, vector_bytes: int, parts: int = 1, part_stride: int = 0
) -> Entry:
    """The target gets the sum of `parts` sources, and so zeros if there are none."""
    axes: list[Move] = []
    for move in sorted((x for x in moves if x.length > 1), key=lambda x: -abs(x.target)):
        if axes and axes[-1][1:] == (move.length * move.source, move.length * move.target):
            move = move._replace(length=move.length * axes.pop().length)
        axes.append(move)
    across = axes.pop() if axes else _UNIT
    axes.sort(key=lambda x: -abs(x.source) or -math.inf)
    down = axes.pop() if axes else _UNIT
    width = ceil_div(across.length, 16 * ceil_div(across.length, _WIDEST_BLOCK)) * 16
    height = 16 * max(1, _TASK_ELEMENTS // (16 * width * max(parts, 1)))
    size = min(height, down.length) * min(width, across.length) * max(parts, 1)
    blocks = math.prod(x.length for x in axes)
    blocks *= ceil_div(down.length, height) * ceil_div(across.length, width)
    axes += down, across
    end = 1 + sum((x.length - 1) * max(x.source, 0) for x in axes)
    per_task = ceil_div(_TASK_ELEMENTS, size)
    settings = [parts, part_stride, end, height, width, blocks, per_task, len(axes)]
    settings += [field for axis in axes for field in axis]
    routine = Routine(_source(itemsize, vector_bytes), "restride", settings)
    return Entry(routine, ceil_div(blocks, per_task), blocks * size // 2, 0)
