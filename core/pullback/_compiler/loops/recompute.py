"""Trades memory traffic for arithmetic: loops recompute cheap values rather than load them."""

from __future__ import annotations

import math
from collections import defaultdict

from pullback._compiler.algebra.instructions import CHEAP
from pullback._compiler.loops.fuse import (
    MAX_LOADS,
    TINY,
    Group,
    Read,
    Schedule,
    Task,
    can_nest,
    cap_factor,
    source,
)
from pullback._compiler.loops.windows import Access

MAX_RECIPE = 5
STORE_COST = 2  # in loads: the line is fetched, and later written back


def recompute(schedule: Schedule) -> None:
    groups = [step for step in schedule.steps if isinstance(step, Group) and step.size > TINY]
    loaders: dict[Task, dict[Group, None]] = defaultdict(dict)
    pinned: set[Task] = set()  # read by something other than a loop that walks it as it was written
    for task in schedule.tasks():
        for read in task.reads:
            if isinstance(task.step, Group) and source(read):
                if read.writers[0].step is not task.step:
                    loaders[read.writers[0]][task.step] = None
            else:
                pinned.update(read.writers)
    for task in [task for group in groups for task in group.tasks]:
        if task.stored and task.write.block.kind == "temp" and task not in pinned:
            _try_to_drop(task, list(loaders[task]), schedule)
    for group in groups:
        _prune(group)
    schedule.steps = [x for x in schedule.steps if not isinstance(x, Group) or x.tasks]


def _bytes(access: Access) -> int:
    return math.prod(n for n, stride in access.runs if stride) * access.block.dtype.itemsize


def _is_cheap(task: Task) -> bool:
    return task.kind == "map" and task.data[0] in CHEAP and not task.row


def _recipe(root: Task) -> tuple[list[Task], list[Read]] | None:
    """The tasks that make a value, in order, and what they start from."""
    tasks: list[Task] = []
    reads: list[Read] = []
    stack = [root]
    while stack and len(tasks) < MAX_RECIPE:
        tasks.append(stack.pop())
        for read in tasks[-1].reads:
            feeder = source(read)
            if feeder and not feeder.stored and _is_cheap(feeder):
                stack.append(feeder)
            else:
                reads.append(read)
    return None if stack else (list(dict.fromkeys(reversed(tasks))), reads)


def _try_to_drop(task: Task, groups: list[Group], schedule: Schedule) -> None:
    recipe = _recipe(task) if _is_cheap(task) else None
    if recipe is None:
        return
    tasks, reads = recipe
    accesses = {read.access for read in reads}
    if any(access.block in schedule.overwritten for access in (task.write, *accesses)):
        return
    cuts = set[int]().union(*(access.cuts() for access in accesses))
    unstored = {read.access for read in reads if not all(w.stored for w in read.writers)}
    cost = STORE_COST * sum(map(_bytes, unstored))
    for group in groups:
        new = accesses - group.loads
        is_full = len(group.loads) + len(new) > MAX_LOADS * cap_factor(group.size) + 1
        if is_full or not can_nest(group.cuts | cuts, group.row):
            return
        cost += sum(map(_bytes, new))
    if cost >= (STORE_COST + len(groups)) * _bytes(task.write):
        return
    task.stored = False
    for read in reads:
        schedule.store(read.writers)
    for group in groups:
        group.cuts |= cuts
        group.loads = (group.loads - {task.write}) | accesses
        group.tasks[:0] = tasks  # as guests: each keeps its own `step`


def _prune(group: Group) -> None:
    """Remove what a loop computed only for others, who now compute it themselves."""
    tasks = list(dict.fromkeys(group.tasks))
    needed = {task for task in tasks if task.stored and task.step is group}
    for task in reversed(tasks):
        if task in needed:
            needed.update(writer for read in task.reads for writer in read.writers)
    group.tasks = [task for task in tasks if task in needed]
