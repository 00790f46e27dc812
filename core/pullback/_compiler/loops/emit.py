"""Writes a schedule out as the steps of a `Plan` or a `Body`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pullback._compiler.algebra.expr import DType, Expr, Shape, reachable
from pullback._compiler.loops.fuse import Group, Read, Single, Task
from pullback._compiler.loops.windows import Access, Block, Window, strides_for
from pullback.compiler import (
    Apply,
    Buffer,
    Constant,
    Gather,
    Instruction,
    Load,
    Loop,
    Reduce,
    RowReduce,
    Scalar,
    Scatter,
    Store,
    Subscript,
    View,
    Within,
)


class Emitter:
    def __init__(self) -> None:
        self._buffers: dict[Block, Buffer] = {}

    def _buffer(self, block: Block) -> Buffer:
        assert block.kind != "within"
        if block not in self._buffers:
            self._buffers[block] = Buffer(block.kind, block.place, block.dtype, block.shape)
        return self._buffers[block]

    def buffers(self, blocks: Sequence[Block]) -> tuple[Buffer, ...]:
        return tuple(map(self._buffer, blocks))

    def _view(self, window: Window) -> View:
        return View(self._buffer(window.block), window.offset, window.shape, window.strides)

    def step(self, step: Group | Single) -> Any:
        if isinstance(step, Single):
            return step.emit(self._view)
        body = _LoopEmitter(step)
        views = tuple(map(self._view, body.windows))
        return Loop(body.shape, views, tuple(body.scalars), tuple(body.instructions))


class _LoopEmitter:
    def __init__(self, group: Group) -> None:
        cuts = sorted(group.cuts | {1}, reverse=True)
        self.shape = tuple(outer // inner for outer, inner in pairwise(cuts)) or (1,)
        self.instructions: list[Instruction] = []
        self.windows: list[Window] = []
        self.scalars: list[int] = []
        self._values: dict[Task | Access | Expr | Instruction, int] = {}
        for task in group.tasks:
            operands = task.operands[:-1] if task.kind == "gather" else task.operands
            self._values[task] = self._compute(task, [*map(self._operand, operands)])
        # Stores come last, because one may reuse the memory of a load.
        for task in group.stores():
            if task.kind not in ("columns", "total", "scatter"):
                self._add(Store(self._view(task.write), self._values[task]))

    def _add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def _strides(self, access: Access) -> Shape:
        strides = strides_for(access.runs, self.shape)
        assert strides is not None
        return strides

    def _view(self, access: Access) -> int:
        self.windows.append(Window(access.block, access.offset, self.shape, self._strides(access)))
        return len(self.windows) - 1

    def _load(self, access: Access) -> Instruction:
        block = access.block
        if block.kind == "within":
            return Within(self._strides(access), block.place.start, block.place.stop, block.dtype)
        return Load(self._view(access), block.dtype)

    def _compute(self, task: Task, args: list[int]) -> int:
        dtype = task.write.block.dtype
        if task.kind == "copy":
            return args[0]
        if task.kind == "map":
            return self._apply(task.data, args, dtype)
        if task.kind in ("gather", "scatter"):
            (strides, adds), subscripts = task.data, tuple(map(Subscript, args, task.data[0]))
            if task.kind == "scatter":
                return self._add(Scatter(self._view(task.write), subscripts, args[-1], adds))
            view = self._view(task.reads[-1].access)
            return self._add(Gather(view, subscripts, tuple(args[len(strides) :]), dtype))
        op: Any = task.data[0]
        if task.kind == "rows":
            return self._add(RowReduce(op, args[0], dtype))
        return self._add(Reduce(op, self._view(task.write), args[0], task.kind == "columns"))

    def _apply(self, data: tuple[Any, ...], args: list[int], dtype: DType) -> int:
        name, expression = data
        if name != "routine":
            return self._once(Apply(name, expression, tuple(args), dtype))
        values: dict[Expr, int] = {}
        for x in reachable([expression]):
            if x.kind == "input":
                values[x] = args[x.data]
            elif x.kind == "constant":
                values[x] = self._once(Constant(x.data, x.dtype))
            else:
                values[x] = self._apply(x.data, [values[arg] for arg in x.args], x.dtype)
        return values[expression]

    def _once(self, instruction: Apply | Constant) -> int:
        """Routines on one operand have much in common, such as a function and its slope."""
        if instruction not in self._values:
            self._values[instruction] = self._add(instruction)
        return self._values[instruction]

    def _operand(self, x: Read | Expr) -> int:
        values = self._values
        if isinstance(x, Read):
            if x.writers and x.writers[0] in values:
                return values[x.writers[0]]
            if x.access not in values:
                values[x.access] = self._add(self._load(x.access))
            return values[x.access]
        if x not in values:
            if x.kind == "constant":
                values[x] = self._once(Constant(x.data, x.dtype))
            elif x.kind == "scalar":
                self.scalars.append(x.data)
                values[x] = self._add(Scalar(len(self.scalars) - 1, x.dtype))
            else:
                values[x] = self._apply(x.data, [*map(self._operand, x.args)], x.dtype)
        return values[x]
