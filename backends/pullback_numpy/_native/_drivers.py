"""C source for a whole loop: its turns and branches, and calls of its larger steps.

Each body is a function of its buffers, which gives one of the statuses of steps.h.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pullback.compiler import (
    Apply,
    Body,
    Branch,
    Gather,
    Load,
    Loop,
    Matmul,
    Reduce,
    Repeat,
    Require,
    Scan,
    Step,
    View,
)
from pullback_numpy._native import _vectors as c
from pullback_numpy._native._products import Product
from pullback_numpy._native._scalars import Registers, pointer
from pullback_numpy._native._source import Source
from pullback_numpy._native._steps import Table
from pullback_numpy._native._tiling import aligned, ceil_div
from pullback_numpy._native._toolchain import c_file

# A step is written out on single numbers if a kernel would have few whole vectors to work on.
_MAX_VECTORS = 3
_MAX_SHORT_ROWS = 6
_MAX_REDUCED_ROWS = 16  # a kernel would pass its partial sums through memory
_MAX_PRODUCT = 128
_MAX_STATEMENTS = 20_000  # in all, since the compiler takes about a second over 10,000
_STATEMENTS_IN_A_FILE = 400  # files compile side by side, and each in more than linear time
_COST_OF_A_CALL = 50  # in instructions, as all work is counted

_PRELUDE = """
typedef signed char i8; typedef short i16; typedef int i32; typedef float f32; typedef double f64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
#define TRY(call) do { const int status = call; if (status) return status; } while (0)
"""


def write_driver(scan: Scan, table: Table, vector_bytes: int) -> str:
    """Define `drive(call)`. What it leaves to kernels and to other files is added to the table."""
    body, source = scan.body, Source()
    file = _File(_Driver(table, vector_bytes, body))
    bases = [f"call->bases[{n}]" for n in range(len(body.inputs) + len(body.outputs) + 2)]
    *buffers, request = bases
    with source.block("int drive(Call *call)"):
        file.repeat(source, scan, f"*(i64 *){request}", buffers)
        source.emit("return DONE;")
    return file.text(source.text())


class _Driver:
    """What the files of one loop share."""

    def __init__(self, table: Table, vector_bytes: int, outermost: Body) -> None:
        self.table, self._vector_bytes = table, vector_bytes
        arena = len(outermost.inputs) + len(outermost.outputs)
        self.partials = f"call->bases[{arena}] + {aligned(outermost.arena_bytes)}"
        self._statements_left = _MAX_STATEMENTS

    def unroll(self, step: Step) -> int:
        """Give the number of statements in which to write a step out, or 0 if it should not be."""
        if isinstance(step, Matmul):
            statements = 2 * math.prod(step.out.shape) * step.a.shape[-1]
            is_small = statements <= 2 * _MAX_PRODUCT
        elif isinstance(step, Loop):
            lanes = self._vector_bytes // max(4, *(x.itemsize for x in step.dtypes))
            size, row = math.prod(step.shape), step.shape[-1]
            applied = [x.name for x in step.body if isinstance(x, Apply)]
            statements = 1 + size * len(applied)
            if any(c.FUNCTIONS.get(name, 0) > 10 for name in applied):
                is_small = size <= 2  # a vector of these costs what one or two numbers do
            else:
                reduces = any(isinstance(x, Reduce) for x in step.body)
                rows = _MAX_REDUCED_ROWS if reduces else _MAX_SHORT_ROWS
                has_short_rows = row <= lanes and size <= rows * row
                is_small = size <= _MAX_VECTORS * lanes or has_short_rows
        else:
            return 0
        if not is_small or statements > self._statements_left:
            return 0
        self._statements_left -= statements
        return statements


class _File:
    def __init__(self, driver: _Driver) -> None:
        self.driver = driver
        self._functions: list[str] = []

    def text(self, last: str) -> str:
        return "\n".join([c_file("steps.h"), _PRELUDE, *self._functions, last])

    def define(self, body: Body) -> tuple[str, int]:
        """Give the name of the body's function, and the work of one call, less its inner loops'.

        A long body is cut into equal parts, of which all but the first have files of their own.
        """
        sizes = [*map(self.driver.unroll, body.steps)]
        share = sum(sizes) / max(1, ceil_div(sum(sizes), _STATEMENTS_IN_A_FILE))
        parts, written = [_BodyWriter(self)], 0
        for step, size in zip(body.steps, sizes, strict=True):
            if size and written + size / 2 > share * len(parts):
                parts[-1].registers.spill_all()
                parts.append(_BodyWriter(_File(self.driver)))
            parts[-1].step(step, is_unrolled=size > 0)
            written += size
        names = [
            *(f"{x.kind}{x.place}" for x in (*body.inputs, *body.outputs, *body.previous)),
            "arena",
        ]
        parameters = f"(Call *call, {', '.join(f'char *{x}' for x in names)})"
        first, *others = parts
        for part in others:
            source = part.file.text(f"int part{parameters} {{\n{part.text()}\nreturn DONE;\n}}")
            function = f"call->steps[{self.driver.table.add_part(source)}].task"
            first.emit(f"TRY(((int (*){parameters}){function})(call, {', '.join(names)}));")
        name = f"body{len(self._functions)}"
        self._functions.append(
            f"static int {name}{parameters} {{\n{first.text()}\nreturn DONE;\n}}"
        )
        return name, written + sum(part.work for part in parts)

    def repeat(self, source: Source, scan: Scan, count: str, buffers: Sequence[str]) -> None:
        body, (name, work) = scan.body, self.define(scan.body)
        steps = [n * x.dtype.itemsize for n, x in zip(scan.strides, body.inputs, strict=True)]
        steps += [0] * scan.carried
        steps += [math.prod(x.shape) * x.dtype.itemsize for x in body.outputs[scan.carried :]]
        arguments = [f"start{n} + turn * {step}" for n, step in enumerate([*steps, 0])]
        # A value that cannot be updated in place goes back and forth between two blocks.
        before, swaps, after = [], [], []
        for old, spare in zip(body.previous, scan.spares, strict=True):
            n, size = len(body.inputs) + old.place, math.prod(old.shape) * old.dtype.itemsize
            before.append(f"char *new{n} = start{n}, *old{n} = start{len(steps)} + {spare};")
            swaps.append(f"{{ char *const last = new{n}; new{n} = old{n}; old{n} = last; }}")
            after.append(f"if (new{n} != start{n}) __builtin_memcpy(start{n}, new{n}, {size});")
            arguments[n] = f"new{n}"
            arguments.insert(-1, f"old{n}")
        if scan.until:
            head = f"for (const i64 turn = 0; *start{len(body.inputs)};)"
        elif scan.reverse:
            head = f"for (i64 turn = {count} - 1; turn >= 0; turn--)"
        else:
            head = f"for (i64 turn = 0, count = {count}; turn < count; turn++)"
        with source.block():
            source.emit(*(f"char *const start{n} = {x};" for n, x in enumerate(buffers)), *before)
            with source.block(head):
                source.emit(
                    *swaps,
                    f"TRY({name}(call, {', '.join(arguments)}));",
                    f"if (__builtin_expect((call->fuel -= {work}) < 0, 0))",
                    "    TRY(call->is_interrupted(call));",
                )
            source.emit(*after)


def _address(view: View) -> str:
    return f"(char *)({pointer(view.buffer)} + {view.offset})"


class _BodyWriter(Source):
    def __init__(self, file: _File) -> None:
        super().__init__()
        self.file, self.registers, self.work = file, Registers(self), 1

    def step(self, step: Step, is_unrolled: bool) -> None:
        registers = self.registers
        match step:
            case Loop() if is_unrolled:
                registers.loop(step)
            case Matmul() if is_unrolled:
                registers.matmul(step)
            case Loop() | Matmul():
                self._call_kernel(step)
            case Require():
                self.emit(f"if (!{registers.load(step.condition)[0]}) return FAILED;")
            case Repeat():
                self.file.repeat(self, step.scan, str(step.count), self._buffers(step))
            case Branch():
                (condition,) = registers.load(step.condition)
                buffers = ", ".join(self._buffers(step))
                (yes, work), (no, other) = map(self.file.define, (step.if_true, step.if_false))
                self.emit(f"TRY({condition} ? {yes}(call, {buffers}) : {no}(call, {buffers}));")
                self.work += max(work, other)

    def _buffers(self, step: Repeat | Branch) -> list[str]:
        self.registers.hand_over(step.inputs, [*step.outputs, step.arena])
        return [*map(_address, (*step.inputs, *step.outputs, step.arena))]

    def _call_kernel(self, step: Loop | Matmul) -> None:
        table = self.file.driver.table
        number, entry = len(table.entries), table.add(step)
        if isinstance(step, Matmul):
            assert isinstance(entry.code, Product)
            self.registers.hand_over([step.a, step.b], [step.out])
            arguments = [*map(_address, entry.code.views)]
        else:
            loaded = {x.view for x in step.body if isinstance(x, Load | Gather)}
            written = [view for n, view in enumerate(step.views) if n not in loaded]
            self.registers.hand_over([step.views[n] for n in sorted(loaded)], written)
            arguments = [*map(_address, step.views), self.file.driver.partials]
        self.emit(f"call->run(call, call->steps + {number}, (char *[]){{{', '.join(arguments)}}});")
        self.work += entry.work + _COST_OF_A_CALL
