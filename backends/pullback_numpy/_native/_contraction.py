"""Plans a contraction for contract.c: what lies along the vectors, the layouts, and the tasks.

No choice here depends on the number of threads, and so no result does.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from pullback_numpy._native._products import WIDEST_VECTOR, widest_prelude
from pullback_numpy._native._restride import Move, plan_copy
from pullback_numpy._native._steps import Address, Entry, Routine
from pullback_numpy._native._tiling import aligned, ceil_div
from pullback_numpy._native._toolchain import c_file
from pullback_numpy._native._windows import Axis, Span, Triple, plain_axis

A, B, C, ARENA = range(4)
"""The arrays of a call."""

_ROWS = 6  # as in contract.c
_DEPTH = 256  # terms that are added up in registers
_TASKS_WANTED = 32
_LEAST_TASK_CYCLES = 20_000
_MOST_TASK_RESULTS = 1 << 15
_MOST_ROWS = 2048
_WIDEST_PIECE = 1024
_PART_BYTES = 512 << 10  # of the operands: about half of the second-level cache
_MOST_PARTS = 256
_REUSE_TO_PACK = 64

# In cycles, for one element.
_COPY_COST, _SCALAR_COST, _SPILL_COST, _FOLD_COST = 0.7, 0.9, 1.5, 10.0

Mode = Literal["outer", "elementwise", "dots"]


class Target(NamedTuple):
    """What a plan must know of the processor's vectors, for one dtype."""

    itemsize: int
    vector_bytes: int
    """The toolchain's."""
    has_widest: bool
    is_arm: bool

    @property
    def lanes(self) -> int:
        return (WIDEST_VECTOR if self.has_widest else self.vector_bytes) // self.itemsize

    @property
    def vectors(self) -> int:
        """Across a tile. AVX-512 and NEON have 32 registers for its sums, and AVX2 has 16."""
        return 4 if self.has_widest or self.is_arm else 2


class Choice(NamedTuple):
    """Vectors lie along one axis: along its terms for "dots", and else along its positions."""

    cycles: float
    mode: Mode
    axis: int
    swaps: bool = False
    """The second operand is the one that is broadcast."""


class Steps(NamedTuple):
    entries: list[Entry]
    arguments: list[list[Address]]
    temp_bytes: int


def plan_contraction(axes: list[Axis], target: Target, may_split_sums: bool) -> Steps:
    choice = min(_choices(axes, target), key=lambda choice: choice.cycles)
    return _Planner(axes, choice, target).plan(may_split_sums)


def _size(axes: Sequence[Axis], array: int) -> int:
    return math.prod(axis.lengths[array] for axis in axes)


def _products(axis: Axis) -> int:
    return sum(span.positions * span.terms for span in axis.spans)


def _has_runs(axis: Axis) -> bool:
    return abs(axis.term[A]) == abs(axis.term[B]) == 1


def _choices(axes: list[Axis], target: Target) -> Iterator[Choice]:
    """Estimate the time of each way. A core starts two loads and two multiply-adds in a cycle."""
    lanes, sizes = target.lanes, [_size(axes, array) for array in (A, B, C)]
    counts = [*map(_products, axes)]
    widest = [max(span.positions for span in axis.spans) for axis in axes]
    sharing = [
        min(_ROWS, math.prod(n for n, x in zip(widest, axes, strict=True) if not x.position[array]))
        for array in (A, B)
    ]
    total = math.prod(counts)
    yield Choice(total * _SCALAR_COST * (1 if max(sharing) > 1 else 4), "dots", -1)
    if not total:
        return

    def as_dots(axis: Axis, span: Span) -> float:
        if not _has_runs(axis) or span.terms < lanes:
            return span.positions * span.terms * _SCALAR_COST
        return span.positions * (ceil_div(span.terms, lanes) + 0.5) * (1 + 1 / max(sharing))

    def as_tiles(span: Span, rows: int, mode: Mode, loads_per_vector: int) -> float:
        vectors = ceil_div(span.positions, lanes)
        panels = ceil_div(vectors, target.vectors)
        across = vectors / panels
        loads = 2 + across * loads_per_vector + rows * (across if mode == "elementwise" else 1)
        return span.terms * panels * max(rows * across / 2, loads / 2, 4) / rows

    for i, axis in enumerate(axes):
        rest = total / counts[i]
        copying = [
            _COPY_COST * n * (step != 1) for n, step in zip(sizes, axis.strides, strict=True)
        ]
        if _has_runs(axis) and max(span.terms for span in axis.spans) >= lanes:
            cycles = rest * sum(as_dots(axis, span) for span in axis.spans)
            yield Choice(cycles + copying[A] + copying[B] + _FOLD_COST * sizes[C], "dots", i)
        moving = [array for array in (A, B) if axis.position[array]]
        if widest[i] == 1 or any(axis.position[array] != 1 for array in moving):
            continue
        mode: Mode = "elementwise" if len(moving) == 2 else "outer"
        rows = sharing[moving[-1]]
        cycles = rest * sum(
            as_tiles(span, rows, mode, 1 if axis.is_plain else 2)
            if axis.is_plain or span.positions >= lanes
            else as_dots(axis, span)
            for span in axis.spans
        )
        is_spilled = axis.position[C] != 1 or widest[i] < lanes
        cycles += _SPILL_COST * sizes[C] if is_spilled else copying[C]
        yield Choice(cycles + sum(copying[array] for array in moving), mode, i, moving == [A])


@cache
def _source(target: Target, is_elementwise: bool) -> str:
    start = widest_prelude(target.itemsize, target.vector_bytes)
    switches = f"#define ELEMENTWISE {int(is_elementwise)}\n#define VECTORS {target.vectors}"
    return "\n".join([start, switches, c_file("contract.c")])


class _Planner:
    def __init__(self, axes: list[Axis], choice: Choice, target: Target) -> None:
        self._mode, self._along, self._cycles = choice.mode, choice.axis, choice.cycles
        self._target = target
        self._axes = [axis.permuted((B, A, C)) for axis in axes] if choice.swaps else [*axes]
        self._places: list[Address] = [(n, 0) for n in ((B, A, C) if choice.swaps else (A, B, C))]
        self._entries: list[Entry] = []
        self._arguments: list[list[Address]] = []
        self._temp_bytes = 0

    def plan(self, may_split_sums: bool) -> Steps:
        self._split_into_panels()
        for operand in (A, B):
            if order := self._better_order(operand):
                self._pack(operand, order)
        larger = max((A, B), key=lambda operand: _size(self._axes, operand))
        order = sorted(range(len(self._axes)), key=lambda i: -abs(self._axes[i].strides[larger]))
        self._along = order.index(self._along) if self._along >= 0 else -1
        axes = self._axes = [self._axes[i] for i in order]

        parts = self._parts() if may_split_sums else [1] * len(axes)
        count, size, result = math.prod(parts), _size(axes, C), self._places[C]
        lane = axes[self._along]
        is_across = self._mode != "dots" and lane.strides[C] != 1 and lane.position[C] == 1
        moves = None
        if count > 1 or (is_across and lane.lengths[C] >= self._target.lanes):
            order = sorted(range(len(axes)), key=lambda i: -axes[i].strides[C])
            moves = self._relocate(C, self._with_lanes_last(order) if is_across else order, count)
        accumulates = any(axis.overlaps for axis in axes)
        if accumulates:
            self._copy([Move(count * size, 1, 1)], self._places[C], self._places[C], parts=0)
        self._contract(parts, accumulates)
        if moves:
            back = [Move(length, new, old) for length, old, new in moves]
            self._copy(back, self._places[C], result, count, size)
        return Steps(self._entries, self._arguments, self._temp_bytes)

    # Layouts

    def _reuse(self, operand: int) -> int:
        return math.prod(map(_products, self._axes)) // _size(self._axes, operand)

    def _split_into_panels(self) -> None:
        """Make an axis of the tiles across, so that each one's part of `b` is packed by itself."""
        lane, lanes = self._axes[self._along], self._target.lanes
        if self._mode != "outer" or not lane.is_plain or self._reuse(B) < _ROWS:
            return
        length = lane.lengths[C]
        for width in (lanes * self._target.vectors, lanes * 3 * (self._target.vectors // 4)):
            if 0 < width < length and length % width == 0:
                a, b, c = (width * stride for stride in lane.strides)
                self._axes[self._along] = plain_axis(width, lane.strides, lane.position)
                self._axes.insert(0, plain_axis(length // width, (a, b, c), lane.position))
                self._along += 1
                return

    def _with_lanes_last(self, order: Sequence[int]) -> list[int]:
        return sorted(order, key=lambda i: i == self._along)

    def _better_order(self, operand: int) -> list[int] | None:
        """The order of axes into which to copy an operand, unless it can be read where it is."""
        if self._along < 0:
            return None
        axes, lanes = self._axes, self._target.lanes
        lane, usual = axes[self._along], range(len(axes))
        if self._mode == "outer" and operand == A:
            # Broadcasts may come from anywhere, but each channel in a line of its own is slow.
            sums = [x for x in axes[-2:] if x.term[A] and x.lengths[A] >= lanes]
            is_spread = any(abs(x.strides[A]) >= lanes for x in sums)
            return [*usual] if is_spread and self._reuse(A) >= _REUSE_TO_PACK else None
        direction = -1 if lane.term[operand] == -1 and self._mode == "dots" else 1
        is_narrow = lane.lengths[operand] < lanes  # a packed one may be read past its end
        beside = [abs(x.strides[operand]) for x in axes if x.term[operand]]
        is_sparse = (
            self._mode == "outer"
            and lane.is_plain
            and min(filter(None, beside), default=0) > lane.lengths[operand]
            and self._reuse(operand) >= _REUSE_TO_PACK
        )
        if lane.strides[operand] != direction or is_narrow or is_sparse:
            return self._with_lanes_last(usual)
        return None

    def _pack(self, operand: int, order: Sequence[int]) -> None:
        source = self._places[operand]
        self._copy(self._relocate(operand, order), source, self._places[operand])

    def _relocate(self, array: int, order: Sequence[int], count: int = 1) -> list[Move]:
        """Give an array a place in the arena, with no gaps. Give its old and its new strides."""
        moves, size, start = [], 1, 0
        for i in reversed(order):
            axis = self._axes[i]
            length, stride = axis.lengths[array], size * (axis.lengths[array] > 1)
            if axis.term[array] == -1 and size == 1:  # so that its terms ascend in memory
                stride, start = -stride, start + length - 1
            moves.append(Move(length, axis.strides[array], stride))
            a, b, c = (stride if n == array else old for n, old in enumerate(axis.strides))
            self._axes[i], size = axis._replace(strides=(a, b, c)), size * length
        itemsize = self._target.itemsize
        self._places[array] = ARENA, self._temp_bytes + start * itemsize
        self._temp_bytes += aligned(count * size * itemsize + WIDEST_VECTOR)
        return moves

    def _copy(
        self, moves: list[Move], source: Address, to: Address, parts: int = 1, part_stride: int = 0
    ) -> None:
        itemsize, vector_bytes = self._target.itemsize, self._target.vector_bytes
        self._entries.append(plan_copy(moves, itemsize, vector_bytes, parts, part_stride))
        self._arguments.append([source, to])

    # Tasks

    def _parts(self) -> list[int]:
        """Into how many parts to cut each axis's terms. Each adds up in a result of its own."""
        operands, result = _size(self._axes, A) + _size(self._axes, B), _size(self._axes, C)
        for_cache = operands * self._target.itemsize // _PART_BYTES
        for_threads = min(_TASKS_WANTED // 2, int(self._cycles) // _LEAST_TASK_CYCLES)
        if not any(axis.overlaps for axis in self._axes):
            for_threads //= ceil_div(result, 4096)
        wanted = min(max(for_cache, for_threads), operands // (4 * result), _MOST_PARTS)
        parts = []
        for axis in self._axes:
            parts.append(max(1, min(wanted, max(span.terms for span in axis.spans))))
            wanted //= parts[-1]
        return parts

    def _piece_sizes(self, parts: int) -> list[int]:
        """The most positions that a task takes along each axis."""
        axes, results = self._axes, _size(self._axes, C)
        tasks = max(1, min(_TASKS_WANTED, int(self._cycles) // _LEAST_TASK_CYCLES) // parts)
        sizes = [max(span.positions for span in axis.spans) for axis in axes]
        left = min(results // tasks, _MOST_TASK_RESULTS)
        lane = -1 if self._mode == "dots" else self._along
        if lane >= 0:
            is_alone = sizes[lane] > results // (4 * _ROWS)
            sizes[lane] = min(sizes[lane], max(left * is_alone, _WIDEST_PIECE))
            left //= sizes[lane]
        left = min(max(left, 4 * _ROWS * (lane < 0 or axes[lane].is_plain)), _MOST_ROWS)
        # Rows come first, so that tiles are full.
        for i in sorted(range(len(axes)), key=lambda i: (bool(axes[i].position[B]), -i)):
            if i != lane:
                if not axes[i].overlaps:
                    sizes[i] = max(1, min(sizes[i], left if axes[i].position[B] else max(left, 1)))
                left //= sizes[i]
        return sizes

    def _contract(self, parts: list[int], accumulates: bool) -> None:
        axes, along, lanes = self._axes, self._along, self._target.lanes
        lane_axis = -1 if self._mode == "dots" else along
        sizes = self._piece_sizes(math.prod(parts))
        has_runs = along >= 0 and all(
            axes[along].term[operand] * axes[along].strides[operand] == 1 for operand in (A, B)
        )
        least_width = 1 if axes[along].is_plain else lanes
        head = [lane_axis, least_width, along if has_runs else -1, _DEPTH, accumulates, len(axes)]
        tables: list[int] = []
        start, tasks, part_stride, points = len(head) + 9 * len(axes), 1, _size(axes, C), 1
        for i, (axis, size, count) in enumerate(zip(axes, sizes, parts, strict=True)):
            pieces = [*_pieces(axis, size, count, lanes if i == lane_axis else _ROWS)]
            head += *_scaled(axis.position, axis), *_scaled(axis.term, axis), len(pieces)
            head += start + len(tables), start + len(tables) + len(pieces) + 1
            tables += itertools.accumulate((len(spans) for _, spans in pieces), initial=0)
            for part, spans in pieces:
                for positions, terms, first in spans:
                    a, b, c = _scaled(first, axis)
                    tables += positions, terms, a, b, c + part * part_stride
            tasks, part_stride = tasks * len(pieces), part_stride * count
            most = max(span.positions for _, spans in pieces for span in spans)
            points *= min(most, least_width) if i == lane_axis else most
        source = _source(self._target, self._mode == "elementwise")
        routine = Routine(source, "contract", head + tables)
        self._entries.append(Entry(routine, tasks, int(self._cycles), 24 * (_DEPTH + points + 1)))
        self._arguments.append([*self._places])


def _scaled(indices: Triple, axis: Axis) -> Triple:
    return indices[A] * axis.strides[A], indices[B] * axis.strides[B], indices[C] * axis.strides[C]


def _moved(first: Triple, step: Triple, count: int) -> Triple:
    return first[A] + count * step[A], first[B] + count * step[B], first[C] + count * step[C]


def _pieces(axis: Axis, size: int, parts: int, unit: int) -> Iterator[tuple[int, list[Span]]]:
    """Cut an axis into what single tasks take, each with the part to which it adds."""
    if axis.overlaps:  # only one task may add to a part, so each part takes a run of the terms
        total, spans, part, done = sum(span.terms for span in axis.spans), [], 0, 0
        for positions, terms, first in axis.spans:
            while terms:
                end = total * (part + 1) // parts
                count = min(terms, end - done)
                spans.append(Span(positions, count, first))
                terms, done, first = terms - count, done + count, _moved(first, axis.term, count)
                if done == end:
                    yield part, spans
                    spans, part = [], part + 1
        if not total:
            yield 0, [*axis.spans]
        return
    for part, (positions, terms, first) in itertools.product(range(parts), axis.spans):
        skipped, stop = terms * part // parts, terms * (part + 1) // parts
        first = _moved(first, axis.term, skipped)
        count, step = ceil_div(positions, size), unit if size >= 2 * unit else 1
        starts = [positions // step * n // count * step for n in range(count)]
        for start, end in itertools.pairwise([*starts, positions]):
            yield part, [Span(end - start, stop - skipped, _moved(first, axis.position, start))]
