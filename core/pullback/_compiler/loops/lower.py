"""Turns what each expression computes into tasks, which read and write windows of memory."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from pullback._compiler.algebra.expr import (
    Expr,
    Graph,
    Nested,
    Shape,
    reachable,
)
from pullback._compiler.loops.fuse import Read, Schedule, Task
from pullback._compiler.loops.homes import MAX_BLAS, Homes, parts_of, suits_blas
from pullback._compiler.loops.windows import Block, Window, coalesce, subscripted
from pullback.compiler import (
    Body,
    Branch,
    Matmul,
    Repeat,
    Require,
    Scan,
    Step,
    View,
)

MAX_INLINE = 12  # the most ops on scalars alone that every loop that needs them will repeat


class Stored(NamedTuple):
    """Where an expression's value lies, and the tasks that wrote it there."""

    window: Window
    writers: tuple[Task, ...] = ()

    def seen_as(self, window: Window) -> Stored:
        return Stored(window, self.writers)

    def read(self) -> Read:
        return Read(self.window.access(), self.writers)


PlanNested: TypeAlias = Callable[[Nested, Sequence[Window]], Scan | tuple[Body, ...]]


def lower(
    graph: Graph, inputs: Sequence[Window], blocks: Sequence[Block], plan_nested: PlanNested
) -> Schedule:
    """Schedule the tasks that leave each of the graph's outputs in its block.

    An input in an "output" block is the old value of the output of that place.
    """
    exprs = reachable([*graph.outputs, *graph.checks])
    return _TaskBuilder(exprs, inputs, plan_nested).run(graph.outputs, blocks)


class _TaskBuilder:
    def __init__(
        self, exprs: list[Expr], inputs: Sequence[Window], plan_nested: PlanNested
    ) -> None:
        self.exprs, self.inputs, self.plan_nested = exprs, inputs, plan_nested
        self.schedule = Schedule()
        self.stored: dict[Expr, Stored] = {}
        self.inline: dict[Expr, int] = {}  # expressions of scalars alone, and their sizes
        self.homes = Homes(exprs)

    def run(self, outputs: Sequence[Expr], blocks: Sequence[Block]) -> Schedule:
        carried = {x.block.place for x in self.inputs if x.block.kind == "output"}
        early: dict[Expr, list[Block]] = defaultdict(list)
        late = []
        for expr, block in zip(outputs, blocks, strict=True):
            if self._is_carried(expr) and block.place not in carried:
                early[expr].append(block)  # so that the old value is then free to be updated
            else:
                late.append((expr, block))
        self.homes.choose(late)
        for expr in self.exprs:
            value = self._lower(expr)
            if value is not None:
                self.stored[expr] = value
            for block in early.get(expr, ()):
                self._move(expr, block.window())
        for expr, block in late:
            self.schedule.store(self._move(expr, block.window()).writers)
        self.schedule.finish()
        return self.schedule

    def _is_carried(self, expr: Expr) -> bool:
        return expr.kind == "input" and self.inputs[expr.data].block.kind == "output"

    def _lower(self, expr: Expr) -> Stored | None:
        match expr.kind:
            case "input":
                own, home = self.inputs[expr.data], self.homes.get(expr)
                if home and self._is_carried(expr) and _is_next_value(home, own):
                    return Stored(home)
                return Stored(own)
            case "constant" | "scalar":
                self.inline[expr] = 1
                return None
            case "map":
                cost = 1 + sum(self.inline.get(arg, MAX_INLINE) for arg in expr.args)
                if cost <= MAX_INLINE:
                    self.inline[expr] = cost
                    return None
                return self._map(expr)
            case "reduce":
                op, axes = expr.data
                return self._reduce(op, self._value(expr.args[0]), set(axes), self.homes.get(expr))
            case "matmul":
                return self._matmul(expr)
            case "concatenate":
                home = self.homes[expr]
                parts = map(self._move, expr.args, parts_of(expr, home))
                return Stored(home, tuple(task for part in parts for task in part.writers))
            case "update":
                return self._update(expr)
            case "empty":
                return Stored(self.homes.get(expr) or Block(expr.shape, expr.dtype).window())
            case "within":
                return Stored(Block(expr.shape, expr.dtype, "within", expr.data).window())
            case "gather" | "shift":
                return self._gather(expr)
            case "scatter":
                return self._scatter(expr)
            case "check":
                x = self._value(expr.args[0])
                self.schedule.add_single([x.read()], [], lambda view: Require(view(x.window)))
                return None
            case "flow":
                return self._flow(expr)
            case "result":
                (flow,) = expr.args
                return self.stored[flow].seen_as(self.homes.of_results[flow][expr.data])
        return None if expr.unbroadcast() in self.inline else self._view(expr)

    def _view(self, expr: Expr) -> Stored:
        x = self._value(expr.args[0])
        match expr.kind:
            case "transpose":
                return x.seen_as(x.window.transpose(expr.data))
            case "broadcast":
                return x.seen_as(x.window.broadcast(expr.shape))
            case "slice" if expr in self.homes.detached:
                target = self.homes.get(expr) or Block(expr.shape, expr.dtype).window()
                return self._copy(x.seen_as(x.window.slice(expr.data)), target)
            case "slice":
                return x.seen_as(x.window.slice(expr.data))
        if x.window.reshape(expr.shape) is None:
            x = self._copy(x, Block(x.window.shape, expr.dtype).window())
        window = x.window.reshape(expr.shape)
        assert window is not None
        return x.seen_as(window)

    def _operand(self, expr: Expr) -> Stored | Expr:
        return expr.unbroadcast() if expr.unbroadcast() in self.inline else self.stored[expr]

    def _value(self, expr: Expr) -> Stored:
        if expr not in self.stored:
            one = self._copy(expr.unbroadcast(), Block((), expr.dtype).window())
            self.stored[expr] = one.seen_as(one.window.broadcast(expr.shape))
        return self.stored[expr]

    def _move(self, expr: Expr, target: Window) -> Stored:
        x = self._operand(expr)
        if isinstance(x, Stored) and x.window == target:
            return x
        return self._copy(x, target)

    def _copy(self, x: Stored | Expr, target: Window) -> Stored:
        # Follow the source, to fuse with its writer, unless only the target is walked in order.
        fusable = isinstance(x, Stored) and len(x.writers) == 1 and x.writers[0].kind != "single"
        guide = x.window if isinstance(x, Stored) and fusable else target
        task = self._task((), [x], target, guide.memory_order())
        self.schedule.add(task)
        return Stored(target, (task,))

    def _task(
        self, data: tuple[str, ...], xs: Sequence[Stored | Expr], target: Window, order: list[int]
    ) -> Task:
        write, kind = target.transpose(order).access(), "map" if data else "copy"
        return Task(kind, data, _reads(xs, target.shape, order), write, math.prod(target.shape))  # type: ignore[arg-type]

    def _map(self, expr: Expr) -> Stored:
        xs = [self._operand(arg) for arg in expr.args]
        windows = [x.window.broadcast(expr.shape) for x in xs if isinstance(x, Stored)]
        order = (
            max(windows, key=Window.distinct).memory_order()
            if windows
            else [*range(len(expr.shape))]
        )
        target = self.homes.get(expr) or Block(expr.shape, expr.dtype).window(order)
        task = self._task(expr.data, xs, target, order)
        dying = [
            x.window.block
            for x, arg in zip(xs, expr.args, strict=True)
            if isinstance(x, Stored) and self.homes.last_use(arg) == expr.serial
        ]
        self.schedule.add(task, dying)
        return Stored(target, (task,))

    def _update(self, expr: Expr) -> Stored:
        region, add = expr.data
        base = self._move(expr.args[0], self.homes[expr])
        target = base.window.slice(region)
        xs = [self._operand(expr.args[1])]
        data: tuple[str, ...] = ()
        if add:
            xs.insert(0, base.seen_as(target))
            data = ("add", "{0} | {1}" if expr.dtype.kind == "b" else "{0} + {1}")
        task = self._task(data, xs, target, target.memory_order())
        task.stored = True
        task.earliest = self.schedule.release(base.window.block, base.writers, task)
        self.schedule.add(task)
        return Stored(base.window, (task,))

    def _reduce(self, op: str, x: Stored, axes: set[int], home: Window | None) -> Stored:
        window = x.window
        order = [axis for axis in window.memory_order() if window.shape[axis] != 1]
        kept = [axis for axis in order if axis not in axes]
        reduced = [axis for axis in order if axis in axes]

        def is_one_run(w: Window, among: list[int]) -> bool:
            return len(coalesce((w.shape[axis], w.strides[axis]) for axis in among)) == 1

        def length(among: list[int]) -> int:
            return math.prod(window.shape[axis] for axis in among)

        def fresh(gone: Sequence[int]) -> Window:
            shape = tuple(1 if axis in gone else n for axis, n in enumerate(window.shape))
            return Block(shape, window.block.dtype).window(window.memory_order())

        def add(kind: str, walk: list[int], target: Window, row: int) -> Stored:
            spread = tuple(
                n if axis in reduced else target.shape[axis] for axis, n in enumerate(window.shape)
            )
            write = target.broadcast(spread).transpose(walk).access()
            read = x.seen_as(window.transpose(walk)).read()
            task = Task(kind, (op,), [read], write, length(walk), row)  # type: ignore[arg-type]
            self.schedule.add(task)
            return Stored(target, (task,))

        if not kept:
            return add("total", order, home or fresh(reduced), 0)
        if order == reduced + kept and is_one_run(window, kept):
            target = home if home and is_one_run(home, kept) else fresh(reduced)
            return add("columns", order, target, length(kept))
        if is_one_run(window, reduced):
            return add("rows", kept + reduced, home or fresh(reduced), length(reduced))
        # Reduce the axes that make one run, and then the others.
        inner = next(reduced[n:] for n in range(1, len(reduced)) if is_one_run(window, reduced[n:]))
        outer = [axis for axis in order if axis not in inner]
        partial = add("rows", outer + inner, fresh(inner), length(inner))
        return self._reduce(op, partial, axes - set(inner), home)

    def _matmul(self, expr: Expr) -> Stored:
        batch = expr.shape[:-2]
        a, b = (self._matrix(self._value(arg), batch) for arg in expr.args[:2])
        target = self.homes.get(expr) or Block(expr.shape, expr.dtype).window()
        accumulate = len(expr.args) == 3
        if accumulate:
            self.schedule.release(target.block, self._move(expr.args[2], target).writers)
        left, right, out = a.window, b.window, target
        if out.strides[-1] != 1:
            swap = (*range(len(batch)), len(batch) + 1, len(batch))
            left, right, out = right.transpose(swap), left.transpose(swap), out.transpose(swap)
        if batch and not any(right.strides[:-2]):  # one tall product beats many short ones
            rows = math.prod(out.shape[:-1])
            tall, tall_out = (w.reshape((rows, w.shape[-1])) for w in (left, out))
            if tall and tall_out and rows <= MAX_BLAS and suits_blas(tall):
                left, out = tall, tall_out
                right = right._replace(shape=right.shape[-2:], strides=right.strides[-2:])
        task = self.schedule.add_single(
            [a.read(), b.read()],
            [out],
            lambda view: Matmul(view(left), view(right), view(out), accumulate),
        )
        return Stored(target, (task,))

    def _matrix(self, x: Stored, batch: Shape) -> Stored:
        if not suits_blas(x.window):
            x = self._copy(x, Block(x.window.shape, x.window.block.dtype).window())
        return x.seen_as(x.window.broadcast(batch + x.window.shape[-2:]))

    def _gather(self, expr: Expr) -> Stored:
        x, others = self._value(expr.args[0]), [*map(self._operand, expr.args[1:])]
        if expr.kind == "gather":
            region, axes = expr.data
            walk, strides, order = subscripted(x.window, region, axes, expr.shape)
        else:
            start = x.window.offset - sum(map(operator.mul, expr.data, x.window.strides))
            walk, strides = x.window._replace(offset=start, shape=expr.shape), ()
            order = walk.memory_order()
        target = self.homes.get(expr) or Block(expr.shape, expr.dtype).window(order)
        array = Read(walk.transpose(order).access()._replace(indirection=expr), x.writers)
        reads, write = _reads(others, expr.shape, order), target.transpose(order).access()
        task = Task("gather", (strides, False), [*reads, array], write, math.prod(expr.shape))
        self.schedule.add(task)
        return Stored(target, (task,))

    def _scatter(self, expr: Expr) -> Stored:
        (region, axes, add), (old, value, *subscripts) = expr.data, expr.args
        home, xs = self.homes[expr], [*map(self._operand, (*subscripts, value))]
        if isinstance(fill := self._operand(old), Expr):
            base: tuple[Task, ...] = (self._task((), [fill], home, home.memory_order()),)
        else:
            base = self._move(old, home).writers
        walk, strides, order = subscripted(home, region, axes, value.shape)
        write = walk.transpose(order).access()._replace(indirection=expr)
        reads = _reads(xs, value.shape, order)
        task = Task("scatter", (strides, add), reads, write, math.prod(value.shape))
        self.schedule.add_scatter(task, base)
        sums = [x for x in (task, *base) if x.kind == "scatter"]
        return Stored(home, (max(sums, key=lambda x: x.step.index if x.step else 0),))

    def _flow(self, expr: Expr) -> Stored:
        nested, outputs = expr.data, self.homes.of_results[expr]
        moved = {i: self._move(expr.args[i], outputs[n]) for n, i in nested.starts.items()}
        operands = [moved.get(i) or self._value(x) for i, x in enumerate(expr.args)]
        for x in moved.values():
            self.schedule.release(x.window.block, x.writers)
        planned = self.plan_nested(nested, [x.window for x in operands])
        inputs = [x for i, x in enumerate(operands) if i not in moved]
        bodies = [planned.body] if isinstance(planned, Scan) else planned
        arena = Block((max(1, *(x.arena_bytes for x in bodies)),), np.dtype(np.uint8)).window()

        def emit(view: Callable[[Window], View]) -> Step:
            buffers = (*(view(x.window) for x in inputs),), (*map(view, outputs),), view(arena)
            if isinstance(planned, Scan):
                return Repeat(planned, nested.count or 0, *buffers)
            return Branch(view(operands[0].window), planned[0], planned[1], *buffers)

        task = self.schedule.add_single([x.read() for x in inputs], [*outputs, arena], emit)
        return Stored(arena, (task,))


def _reads(xs: Sequence[Stored | Expr], shape: Shape, order: Sequence[int]) -> list[Read | Expr]:
    return [
        x.seen_as(x.window.broadcast(shape).transpose(order)).read() if isinstance(x, Stored) else x
        for x in xs
    ]


def _is_next_value(home: Window, old: Window) -> bool:
    """Whether a home is the whole of the output that takes the place of a carried value."""
    new = home.block
    return (new.kind, new.place) == ("output", old.block.place) and home == new.window()
