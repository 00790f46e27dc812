"""Packs a schedule's temporaries into one arena, and reuses each place once it is dead."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from pullback._compiler.loops.fuse import Group, Single
from pullback._compiler.loops.windows import Access, Block
from pullback.compiler import Buffer

ALIGNMENT = 64


def aligned_bytes(block: Block | Buffer) -> int:
    return -(-math.prod(block.shape) * block.dtype.itemsize // ALIGNMENT) * ALIGNMENT


def accesses_of(step: Group | Single) -> tuple[list[Access], list[Access]]:
    """What a step reads and what it writes."""
    if isinstance(step, Single):
        return [read.access for read in step.task.reads], [x.access() for x in step.writes]
    inside = set(step.tasks)
    loads = (r for task in step.tasks for r in task.reads if inside.isdisjoint(r.writers))
    return list(dict.fromkeys(read.access for read in loads)), [x.write for x in step.stores()]


def allocate(steps: Sequence[Group | Single]) -> int:
    """Give each temporary a place that is free while it lives, and return the arena's size."""
    accesses = [
        [[a for a in each if a.block.kind == "temp"] for each in accesses_of(step)]
        for step in steps
    ]
    last = {a.block: n for n, (reads, writes) in enumerate(accesses) for a in reads + writes}
    free: dict[int, list[int]] = defaultdict(list)  # by size; the last freed is warm in the cache
    capacity: dict[Block, int] = {}
    total = 0
    for n, (step, (reads, writes)) in enumerate(zip(steps, accesses, strict=True)):
        dying = dict.fromkeys(a.block for a in reads + writes if last[a.block] == n)
        overwritable = _overwritable(step, [a for a in reads if a.block in dying], writes)
        for write in writes:
            block = write.block
            if block in capacity:
                continue
            size = aligned_bytes(block)
            old = overwritable.pop(write, None)
            if old is not None and capacity[old] >= size:
                block.place, capacity[block] = old.place, capacity[old]
                del dying[old]
            elif fits := [s for s, places in free.items() if places and size <= s <= 4 * size]:
                capacity[block] = min(fits)
                block.place = free[min(fits)].pop()
            else:
                block.place, capacity[block] = total, size
                total += size
        for block in dying:
            free[capacity[block]].append(block.place)
    return total


def _overwritable(
    step: Group | Single, dying: list[Access], writes: list[Access]
) -> dict[Access, Block]:
    """Pairs writes with blocks that the loop reads for the last time, at the same points."""
    if isinstance(step, Single) or any(t.row and t.kind != "columns" for t in step.tasks):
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
