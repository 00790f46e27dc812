"""Plans one step of a loop, or one branch. It updates its carried values in place."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from pullback._compiler.algebra.expr import Graph, Nested
from pullback._compiler.loops.arena import accesses_of, aligned_bytes, allocate
from pullback._compiler.loops.emit import Emitter
from pullback._compiler.loops.fuse import TINY, Group, Read, Schedule, Task
from pullback._compiler.loops.lower import lower
from pullback._compiler.loops.recompute import recompute
from pullback._compiler.loops.windows import Block, Window
from pullback.compiler import Body, Scan


def plan_nested(nested: Nested, inputs: Sequence[Window]) -> Scan | tuple[Body, ...]:
    """Plan a loop or both branches, for these operands. Those that it carries are left out."""
    rows = [
        x._replace(shape=x.shape[1:], strides=x.strides[1:]) if i in nested.sliced else x
        for i, x in enumerate(inputs)
    ]
    if len(nested.graphs) > 1:
        return tuple(_plan_body(x, rows, nested.starts, repeats=False) for x in nested.graphs)
    body, carried = (
        _plan_body(nested.graphs[0], rows, nested.starts, repeats=True),
        len(nested.starts),
    )
    strides = [x.strides[0] if i in nested.sliced else 0 for i, x in enumerate(inputs)]
    *spares, end = accumulate(map(aligned_bytes, body.previous), initial=body.arena_bytes)
    body, until = replace(body, arena_bytes=end), nested.count is None
    return Scan(body, carried, tuple(strides[carried:]), nested.reverse, until, tuple(spares))


def _plan_body(
    graph: Graph, operands: Sequence[Window], starts: Mapping[int, int], *, repeats: bool
) -> Body:
    outputs = [Block(y.shape, y.dtype, "output", n) for n, y in enumerate(graph.outputs)]
    # The old value has a block of its own until the schedule shows that the two can be one.
    old = {i: Block(outputs[n].shape, outputs[n].dtype, "output", n) for n, i in starts.items()}
    inputs: list[Block] = []
    windows = []
    for i, x in enumerate(operands):
        if i not in old:
            inputs.append(Block(x.shape, x.block.dtype, "input", len(inputs)))
        windows.append(old[i].window() if i in old else Window(inputs[-1], 0, x.shape, x.strides))
    schedule = lower(graph, windows, outputs, plan_nested)
    recompute(schedule)
    previous = []
    for n, i in starts.items():
        if _can_share(schedule, old[i], outputs[n]):
            continue
        if repeats and math.prod(old[i].shape) > TINY:
            old[i].kind = "previous"
            previous.append(old[i])
        else:
            outputs[n].kind = "temp"
            _copy_at_the_end(schedule, outputs[n], old[i])
            outputs[n] = old[i]
    arena_bytes, emitter = allocate(schedule.steps), Emitter()
    steps = tuple(map(emitter.step, schedule.steps))
    given, made = emitter.buffers(inputs), emitter.buffers(outputs)
    return Body(given, made, arena_bytes, steps, emitter.buffers(previous))


def _can_share(schedule: Schedule, old: Block, new: Block) -> bool:
    """Whether each element of `old` has been read for the last time when `new`'s is written."""
    is_written = False
    for step in schedule.steps:
        reads, writes = accesses_of(step)
        reads, writes = [a for a in reads if a.block is old], [a for a in writes if a.block is new]
        if reads and is_written:
            return False
        if reads and writes:
            is_pointwise = isinstance(step, Group) and not any(
                task.row or (task.kind == "total" and task.write.block is new)
                for task in step.tasks
            )
            if not is_pointwise or len({access[1:] for access in reads + writes}) > 1:
                return False
        is_written = is_written or bool(writes)
    return True


def _copy_at_the_end(schedule: Schedule, source: Block, target: Block) -> None:
    size = math.prod(source.shape)
    task = Task("copy", (), [Read(source.window().access(), ())], target.window().access(), size)
    task.step = group = Group(len(schedule.steps), size)
    group.tasks, group.cuts = [task], task.cuts
    schedule.steps.append(group)
