"""Writes a schedule out as a `Plan`, and packs its temporaries into one arena."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pullback.compiler._algebra import Expr
from pullback.compiler._fuse import Group, Product, Read, Schedule, Task
from pullback.compiler._plan import (
    Apply,
    Buffer,
    Constant,
    Instruction,
    Load,
    Loop,
    Matmul,
    Plan,
    Reduce,
    RowReduce,
    Scalar,
    Store,
    View,
)
from pullback.compiler._windows import Access, Block, Window, strides_for

ALIGNMENT = 64


def emit(
    schedule: Schedule,
    device: str,
    inputs: Sequence[Block],
    outputs: Sequence[Block],
    scalar_count: int,
) -> Plan:
    arena_bytes = _allocate(schedule.steps)
    buffers: dict[Block, Buffer] = {}

    def buffer(block: Block) -> Buffer:
        if block not in buffers:
            buffers[block] = Buffer(block.kind, block.place, block.dtype, block.shape)
        return buffers[block]

    def view(window: Window) -> View:
        return View(buffer(window.block), window.offset, window.shape, window.strides)

    steps: list[Loop | Matmul] = []
    for step in schedule.steps:
        if isinstance(step, Product):
            steps.append(Matmul(view(step.a), view(step.b), view(step.out), step.accumulate))
        else:
            body = _Body(step)
            views = tuple(map(view, body.windows))
            steps.append(Loop(body.shape, views, tuple(body.scalars), tuple(body.instructions)))
    return Plan(
        device,
        tuple(map(buffer, inputs)),
        tuple(map(buffer, outputs)),
        scalar_count,
        arena_bytes,
        tuple(steps),
    )


class _Body:
    def __init__(self, group: Group) -> None:
        cuts = sorted(group.cuts | {1}, reverse=True)
        self.shape = tuple(outer // inner for outer, inner in pairwise(cuts)) or (1,)
        self.instructions: list[Instruction] = []
        self.windows: list[Window] = []
        self.scalars: list[int] = []
        self._values: dict[Task | Access | Expr, int] = {}
        for task in group.tasks:
            self._values[task] = self._compute(task, [self._operand(x) for x in task.operands])
        # Stores come last, because one may reuse the memory of a load.
        for task in group.stores():
            if task.kind not in ("columns", "total"):
                self._add(Store(self._view(task.write), self._values[task]))

    def _add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def _view(self, access: Access) -> int:
        strides = strides_for(access.runs, self.shape)
        assert strides is not None
        self.windows.append(Window(access.block, access.offset, self.shape, strides))
        return len(self.windows) - 1

    def _compute(self, task: Task, args: list[int]) -> int:
        dtype = task.write.block.dtype
        if task.kind == "copy":
            return args[0]
        if task.kind == "map":
            return self._add(Apply(task.data[0], task.data[1], tuple(args), dtype))
        op: Any = task.data[0]
        if task.kind == "rows":
            return self._add(RowReduce(op, args[0], dtype))
        return self._add(Reduce(op, self._view(task.write), args[0], task.kind == "columns"))

    def _operand(self, x: Read | Expr) -> int:
        values = self._values
        if isinstance(x, Read):
            if x.writers and x.writers[0] in values:
                return values[x.writers[0]]
            if x.access not in values:
                values[x.access] = self._add(Load(self._view(x.access), x.access.block.dtype))
            return values[x.access]
        if x not in values:
            if x.kind == "constant":
                values[x] = self._add(Constant(x.data, x.dtype))
            elif x.kind == "scalar":
                self.scalars.append(x.data)
                values[x] = self._add(Scalar(len(self.scalars) - 1, x.dtype))
            else:
                args = tuple(map(self._operand, x.args))
                values[x] = self._add(Apply(x.data[0], x.data[1], args, x.dtype))
        return values[x]


def _accesses(step: Group | Product) -> tuple[list[Access], list[Access]]:
    """What a step reads and what it writes, among the temporaries."""
    if isinstance(step, Product):
        reads, writes = [step.a.access(), step.b.access()], [step.out.access()]
    else:
        inside = set(step.tasks)
        loads = (r for task in step.tasks for r in task.reads if inside.isdisjoint(r.writers))
        reads = list(dict.fromkeys(read.access for read in loads))
        writes = [task.write for task in step.stores()]
    return (
        [access for access in reads if access.block.kind == "temp"],
        [access for access in writes if access.block.kind == "temp"],
    )


def _allocate(steps: Sequence[Group | Product]) -> int:
    """Give each temporary a place that is free while it lives, and return the arena's size."""
    accesses = [_accesses(step) for step in steps]
    last = {a.block: n for n, (reads, writes) in enumerate(accesses) for a in reads + writes}
    free: dict[int, list[int]] = defaultdict(list)  # by size; the last freed is warm in the cache
    room: dict[Block, int] = {}
    total = 0
    for n, (step, (reads, writes)) in enumerate(zip(steps, accesses, strict=True)):
        dying = dict.fromkeys(a.block for a in reads + writes if last[a.block] == n)
        overwritable = _overwritable(step, [a for a in reads if a.block in dying], writes)
        for write in writes:
            block = write.block
            if block in room:
                continue
            size = -(-math.prod(block.shape) * block.dtype.itemsize // ALIGNMENT) * ALIGNMENT
            old = overwritable.pop(write, None)
            if old is not None and room[old] >= size:
                block.place, room[block] = old.place, room[old]
                del dying[old]
            elif fits := [s for s, places in free.items() if places and size <= s <= 4 * size]:
                room[block] = min(fits)
                block.place = free[min(fits)].pop()
            else:
                block.place, room[block] = total, size
                total += size
        for block in dying:
            free[room[block]].append(block.place)
    return total


def _overwritable(
    step: Group | Product, dying: list[Access], writes: list[Access]
) -> dict[Access, Block]:
    """Pairs writes with blocks that the loop reads for the last time, at the same points."""
    if isinstance(step, Product) or any(t.row and t.kind != "columns" for t in step.tasks):
        return {}
    blocks = [access.block for access in dying + writes]
    spare = [access for access in dying if blocks.count(access.block) == 1]
    pairs = {}
    for task in step.stores():
        write = task.write
        if task.kind in ("map", "copy") and blocks.count(write.block) == 1:
            for read in spare:
                if read[1:] == write[1:] and read.block.dtype == write.block.dtype:
                    pairs[write] = read.block
                    spare.remove(read)
                    break
    return pairs
