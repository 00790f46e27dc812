"""Groups one-op loops ("tasks") into fused loops, in one pass and in linear time.

A task takes its operand from a register when it runs in the same loop as the task that wrote it
and walks that memory in the same order. So fusion sees through any reshape or transpose that
leaves the walk alone. A value is stored only if some other step has to load it.

Elementwise tasks wait until something needs them, and then join a loop together with the waiting
tasks that feed them. That keeps `1 - y * y` in the backward loop that uses it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from pullback._compiler.algebra.expr import Expr
from pullback._compiler.loops.windows import Access, Block, Window
from pullback.compiler import MAX_KEPT_ROW, Step, View

# The caps bound the compiler's time per loop, and make a long repetitive program reuse few loops.
MAX_TASKS = 64
MAX_LOADS = 24
MAX_WAITING = 31
LARGE = 4096  # from this many points, a pass over memory costs more than a longer loop does
TINY = 256  # below this many points, starting a loop costs more than running it


def cap_factor(size: int) -> int:
    """The factor by which a loop of so many points may pass the caps."""
    return 8 if size >= LARGE else 1


class Read(NamedTuple):
    """An operand in memory, with the tasks that wrote it."""

    access: Access
    writers: tuple[Task, ...]

    def repeated(self, count: int) -> Read:
        return Read(self.access.repeated(count), self.writers)


class Task:
    """Visits `size` points. An operand is memory, or an expression of scalars alone.

    A gather reads its subscripts, its masks and its array, and a scatter its subscripts and its
    value. The `data` of each is the subscripts' strides, and whether it adds.
    """

    def __init__(
        self,
        kind: Literal["map", "copy", "gather", "scatter", "rows", "columns", "total", "single"],
        data: tuple[Any, ...],
        operands: Sequence[Read | Expr],
        write: Access,
        size: int,
        row: int = 0,
    ) -> None:
        self.kind = kind
        self.data = data
        self.take(operands)
        self.write = write
        self.size = size
        self.row = row
        """The length that the loop's last axis must have, or 0 for any."""
        self.cuts = {size}.union(write.cuts(), *(read.access.cuts() for read in self.reads))
        """Where the loop must split into axes: each is a product of some trailing lengths."""
        if row:
            self.cuts.add(row)
        self.cone: list[Task] = []
        """While it waits: the waiting tasks that feed it, in order, and then itself."""
        self.step: Group | Single | None = None
        self.earliest = 0
        """For a task that overwrites memory: the first step after every use of the old values."""
        self.stored = write.block.kind == "output" or kind in ("columns", "total", "scatter")

    def take(self, operands: Sequence[Read | Expr]) -> None:
        self.operands = operands
        self.reads = [operand for operand in operands if isinstance(operand, Read)]


class Group:
    """Tasks that run as one fused loop."""

    def __init__(self, index: int, size: int) -> None:
        self.index = index
        self.size = size
        self.row = 0
        self.cuts: set[int] = set()
        self.tasks: list[Task] = []
        self.loads: set[Access] = set()
        self.overwrites = False
        self.fills: list[Group] = []
        """The loops to run just before it, which fill the arrays that it scatters to."""

    def stores(self) -> list[Task]:
        return [task for task in self.tasks if task.stored and task.step is self]


@dataclass(eq=False)
class Single:
    """A step that fuses with nothing, such as a matrix product."""

    index: int
    task: Task
    writes: Sequence[Window]
    emit: Callable[[Callable[[Window], View]], Step]
    """Makes the step, given the view of each window."""


def source(read: Read, access: Access | None = None) -> Task | None:
    """The task whose result is exactly what is read, point for point."""
    if len(read.writers) != 1:
        return None
    (writer,) = read.writers
    if writer.kind in ("columns", "total", "single") or writer.row > MAX_KEPT_ROW:
        return None
    return writer if writer.write == (access or read.access) else None


def _in_step_with(update: Task) -> set[Task]:
    """The waiting tasks that feed an update, if they read its block only where it writes."""
    feeders = [x for x in map(source, update.reads) if x is not None and x.step is None]
    waiting = {task for feeder in feeders for task in feeder.cone if task.step is None}
    reads = {read.access for task in waiting for read in task.reads}
    is_pointwise = all(x == update.write for x in reads if x.block is update.write.block)
    return waiting if is_pointwise else set()


def _has_waited_enough(task: Task) -> bool:
    """A task that waits keeps what it reads alive."""
    if not MAX_WAITING < len(task.cone) <= MAX_WAITING * cap_factor(task.size):
        return len(task.cone) > MAX_WAITING
    reads = (read for x in task.cone for read in x.reads)
    return len({x.access.block for x in reads if all(w.stored for w in x.writers)}) > MAX_LOADS


def can_nest(cuts: set[int], row: int) -> bool:
    """Whether one loop nest has all these cuts, and a last axis of length `row`."""
    if len(cuts) == 1:
        return min(cuts) >= row
    ordered = sorted(cuts)
    return ordered[0] >= row and all(b % a == 0 for a, b in pairwise(ordered))


class Schedule:
    """The steps in order. It takes tasks one by one, and finds each its group."""

    def __init__(self) -> None:
        self.steps: list[Group | Single] = []
        self.overwritten: dict[Block, int] = {}
        """For each block that is updated in place, the first step that may do so again."""
        self._readers: dict[Block, list[Task]] = defaultdict(list)
        self._last_loader: dict[Block, Group] = {}
        self._last_tiny: dict[int, Group] = {}

    def add(self, task: Task, dying: Iterable[Block] = ()) -> None:
        """Take the next task in program order. Nothing after it reads the `dying` blocks."""
        for read in task.reads:
            self._readers[read.access.block].append(task)
            if source(read) is None:
                self._demand(read.writers)
        for read in task.reads:
            feeder = source(read)
            if feeder is not None and feeder.step is None:
                if can_nest(task.cuts | feeder.cuts, task.row):
                    task.cuts |= feeder.cuts
                    task.cone += feeder.cone
                else:
                    self._place(feeder)
        task.cone = [t for t in dict.fromkeys(task.cone) if t.step is None] + [task]
        if task.stored or task.kind == "rows" or _has_waited_enough(task):
            self._place(task)
        elif len(task.cone) == 1:
            self._join_to_free(task, dying)

    def add_scatter(self, task: Task, base: Sequence[Task]) -> None:
        """Add a scatter to what these tasks have left, of which the last may not have been added.

        So that it can join a loop that is under way, it need not wait for other sums, and a
        constant that it starts from is written just before that loop.
        """
        block, last = task.write.block, base[-1] if base else None
        is_unread = not self._readers.get(block)
        fills = last and not last.reads and not last.step and block not in self.overwritten
        if last and is_unread and last.kind == "scatter" and last.data[1] and task.data[1]:
            task.earliest = last.earliest
        elif last and is_unread and fills and len(base) == 1:
            self.overwritten[block] = 0
            self.add(task)
            assert isinstance(task.step, Group)
            task.earliest, last.stored = task.step.index, True
            task.step.fills.append(group := Group(task.earliest, last.size))
            self._join(group, [last], last)
            return
        else:
            if last and not last.step and not last.cone:
                self.add(last)
            task.earliest = self.release(block, base)
        self.add(task)

    def finish(self) -> None:
        self.steps = [x for step in self.steps for x in (*getattr(step, "fills", ()), step)]

    def add_single(
        self,
        reads: Sequence[Read],
        writes: Sequence[Window],
        emit: Callable[[Callable[[Window], View]], Step],
    ) -> Task:
        task = Task("single", (), reads, writes[0].access() if writes else reads[0].access, 1)
        for read in reads:
            self._readers[read.access.block].append(task)
            self.store(read.writers)
        task.stored = True
        task.step = Single(len(self.steps), task, writes, emit)
        self.steps.append(task.step)
        return task

    def tasks(self) -> Iterator[Task]:
        for step in self.steps:
            yield from step.tasks if isinstance(step, Group) else [step.task]

    def store(self, writers: Sequence[Task]) -> None:
        self._demand(writers)
        for writer in writers:
            writer.stored = True

    def release(self, block: Block, writers: Sequence[Task], update: Task | None = None) -> int:
        """Finish with a block's present contents. Gives the first step that may overwrite them.

        The tasks that feed the `update` go on waiting if they read just the points that it writes.
        """
        self.store(writers)
        readers = self._readers.pop(block, [])
        spared = _in_step_with(update) if update else set()
        self._demand([task for task in readers if task not in spared])
        last = max((x.step.index for x in (*writers, *readers) if x.step), default=0)
        # The parts of a concatenation share a block, whose readers the first release has taken.
        self.overwritten[block] = max(last + 1, self.overwritten.get(block, 0))
        return self.overwritten[block]

    def _demand(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if task.step is None:
                self._place(task)

    def _join_to_free(self, task: Task, dying: Iterable[Block]) -> None:
        """Run a task at once if that saves storing an operand."""
        group = self._latest_source([task])
        if not isinstance(group, Group):
            return
        for read in task.reads:
            block = read.access.block
            if (
                block in dying
                and all(w.step is group and not w.stored for w in read.writers)
                and all(r is task or r.step is group for r in self._readers[block])
            ):
                self._join(group, [task], task)
                return

    def _latest_source(self, cone: list[Task]) -> Group | Single | None:
        steps = (w.step for task in cone for read in task.reads for w in read.writers if w.step)
        return max(steps, key=lambda step: step.index, default=None)

    def _place(self, root: Task) -> None:
        cone = [task for task in root.cone if task.step is None]
        latest = self._latest_source(cone)
        earliest = max(root.earliest, latest.index if latest else 0)
        siblings = [self._last_loader.get(r.access.block) for task in cone for r in task.reads]
        for group in dict.fromkeys([latest, *siblings, self._last_tiny.get(root.size)]):
            if (
                isinstance(group, Group)
                and group.index >= earliest
                and self._join(group, cone, root)
            ):
                return
        group = Group(len(self.steps), root.size)
        self.steps.append(group)
        if root.size <= TINY:
            self._last_tiny[root.size] = group
        self._join(group, cone, root)

    def _join(self, group: Group, cone: list[Task], root: Task) -> bool:
        # Tasks on one value per row, such as the square root of a variance, run between passes.
        per_row = root.size != group.size
        if per_row and (
            root.kind not in ("map", "copy", "gather") or root.size * group.row != group.size
        ):
            return False
        if root.row and group.row not in (0, root.row):
            return False
        row = group.row or root.row
        cuts = group.cuts | ({cut * row for cut in root.cuts} if per_row else root.cuts)
        overwrites = group.overwrites or (root.earliest > 0 and root.kind != "scatter")
        if not can_nest(cuts, row) or (overwrites and row):
            return False
        loads: list[Read] = []
        for task in cone:
            for read in task.reads:
                access = read.access.repeated(row) if per_row else read.access
                if not any(writer.step in (group, None) for writer in read.writers):
                    loads.append(Read(access, read.writers))
                elif source(read, access if read.writers[0].step else None) is None:
                    return False
        accesses = group.loads.union(read.access for read in loads)
        fullness = max((len(group.tasks) + len(cone)) / MAX_TASKS, len(accesses) / MAX_LOADS)
        if group.tasks and fullness > cap_factor(group.size):
            return False
        group.row, group.cuts, group.loads, group.overwrites = row, cuts, accesses, overwrites
        for read in loads:
            self._last_loader[read.access.block] = group
            self.store(read.writers)
        for task in cone:
            task.step, task.cone = group, []
            if per_row:
                task.row, task.write = row, task.write.repeated(row)
                task.take([x.repeated(row) if isinstance(x, Read) else x for x in task.operands])
        group.tasks += cone
        return True
