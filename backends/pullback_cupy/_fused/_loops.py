"""CUDA source for one fused loop.

Shapes and strides are compiled in, and addresses are arguments: the loop's views, then its
scalars, then a block for the partial results of its blocks. Value `i` of the body is `v{i}`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pullback.compiler import (
    Apply,
    Constant,
    Gather,
    Load,
    Loop,
    Reduce,
    RowReduce,
    Scalar,
    Scatter,
    Store,
    Within,
)
from pullback_cupy._fused._geometry import MAX_ITEMS_IN_REGISTERS, THREADS, ceil_div, lay_out

DType: TypeAlias = np.dtype[Any]

_TYPES = {
    "b1": "bool", "i1": "signed char", "i2": "short", "i4": "int", "i8": "i64",
    "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "u64",
    "f4": "float", "f8": "double",
}  # fmt: skip
_MAY_OVERFLOW = frozenset({"add", "subtract", "multiply", "negative", "square"})


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    """Defines `{name}`, and `{name}_finish` if there are `finish_blocks`."""
    grid: tuple[int, int]
    finish_blocks: int
    partial_bytes: int


def write_kernel(loop: Loop, name: str) -> Kernel:
    return _Writer(loop).kernel(name)


def _type(dtype: DType) -> str:
    return _TYPES[dtype.str[1:]]


def _literal(value: float, dtype: DType) -> str:
    """A number by its bits, so that it is exact and only hexadecimal digits can come out."""
    bits = np.array(value, dtype).view(f"u{dtype.itemsize}").item()
    if dtype.kind != "f":
        return f"({_type(dtype)}){bits:#x}ull"
    if dtype.itemsize == 4:
        return f"__int_as_float((int){bits:#x}u)"
    return f"__longlong_as_double((i64){bits:#x}ull)"


def _block(head: str, *lines: str) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


class _Reduction:
    """A thread gathers its share in `total{i}`. Float sums do so in float64."""

    def __init__(self, i: int, op: str, dtype: DType) -> None:
        wide = np.dtype("f8") if op == "sum" and dtype.kind == "f" else dtype
        low: float
        high: float
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        else:
            low, high = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
        self.identity = _literal({"sum": 0, "prod": 1, "max": low, "min": high}[op], wide)
        self.op, self.type, self.total = op.capitalize(), _type(wide), f"total{i}"

    def start(self) -> str:
        return f"{self.type} {self.total} = {self.identity};"

    def add(self, value: str, item: str = "") -> str:
        total = self.total + item
        return f"{total} = {self.op}::of({total}, ({self.type}){value});"

    def fold(self, first: int, end: int, item: str = "") -> str:
        total = self.total + item
        return f"{total} = fold<{self.op}, {first}, {end}>({total});"


class _Writer:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.geometry = loop, lay_out(loop)
        self.fits_in_registers = self.geometry.items <= MAX_ITEMS_IN_REGISTERS
        self.rows, self.columns = math.prod(loop.shape[:-1]), loop.shape[-1]
        self.dtypes = loop.dtypes
        self.reductions = {
            i: _Reduction(i, step.op, self.dtypes[i])
            for i, step in enumerate(loop.body)
            if isinstance(step, Reduce | RowReduce)
        }
        self.outputs = {i: step for i, step in enumerate(loop.body) if isinstance(step, Reduce)}
        self.partial_offsets: dict[int, int] = {}
        self.partial_bytes = 0
        for i, step in self.outputs.items():
            count = self.geometry.down * (self.columns if step.columns else self.geometry.across)
            self.partial_offsets[i] = self.partial_bytes
            self.partial_bytes += 8 * count

    def kernel(self, name: str) -> Kernel:
        lines = _block(self.head(name), *self.partials(), *self.main())
        finish_blocks = 0
        if self.outputs:
            lines += _block(self.head(f"{name}_finish"), *self.partials(), *self.finish())
            has_columns = any(step.columns for step in self.outputs.values())
            finish_blocks = ceil_div(self.columns, THREADS) if has_columns else 1
        grid = self.geometry.across, self.geometry.down
        return Kernel(name, "\n".join(lines), grid, finish_blocks, self.partial_bytes)

    def head(self, name: str) -> str:
        parameters = [f"{_type(v.buffer.dtype)} *data{n}" for n, v in enumerate(self.loop.views)]
        parameters += [f"const double *scalar{n}" for n in range(len(self.loop.scalars))]
        signature = f"{name}({', '.join([*parameters, 'char *partials'])})"
        return f'extern "C" __global__ void __launch_bounds__(THREADS) {signature}'

    def partials(self) -> Iterator[str]:
        for i, offset in self.partial_offsets.items():
            kind = self.reductions[i].type
            yield f"{kind} *partials{i} = ({kind} *)(partials + {offset});"

    def main(self) -> Iterator[str]:
        width, items, across, down = self.geometry
        yield f"const int x = threadIdx.x % {width}, y = threadIdx.x / {width};"
        yield f"const i64 first_column = (i64)blockIdx.x * {width * items} + x;"
        for i, step in self.outputs.items():
            yield from self.start_columns(i) if step.columns else [self.reductions[i].start()]

        # The whole block makes every turn, even past the last row, because `fold` needs it to.
        height = self.geometry.height
        turns = f"i64 top = blockIdx.y * {height}; top < {self.rows}; top += {down * height}"
        yield from _block(f"for ({turns})", *self.row())

        for i, step in self.outputs.items():
            if not step.columns:
                yield self.reductions[i].fold(1, THREADS)
                place = f"(i64)blockIdx.y * {across} + blockIdx.x"
                yield f"if (threadIdx.x == 0) partials{i}[{place}] = total{i};"
            elif self.fits_in_registers:
                place = f"partials{i}[(i64)blockIdx.y * {self.columns} + column]"
                yield from self.each_item(
                    self.reductions[i].fold(width, THREADS, "[item]"),
                    f"if (y == 0 && column < {self.columns}) {place} = total{i}[item];",
                )

    def start_columns(self, i: int) -> Iterator[str]:
        reduction = self.reductions[i]
        if self.fits_in_registers:
            yield f"{reduction.type} total{i}[{self.geometry.items}];"
            yield from self.each_item(f"total{i}[item] = {reduction.identity};")
        else:  # so long a row has the block to itself, and each column has one thread
            yield f"{reduction.type} *total{i} = partials{i} + (i64)blockIdx.y * {self.columns};"
            start = f"total{i}[column] = {reduction.identity};"
            yield from self.each_item(f"if (column < {self.columns}) {start}")

    def each_item(self, *lines: str) -> list[str]:
        width, items = self.geometry.width, self.geometry.items
        unroll = "#pragma unroll" if self.fits_in_registers else "#pragma unroll 4"
        column = f"const i64 column = first_column + (i64)item * {width};"
        return [unroll, *_block(f"for (int item = 0; item < {items}; item++)", column, *lines)]

    def row(self) -> Iterator[str]:
        yield f"const bool live = top + y < {self.rows};"
        yield f"const {'unsigned' if self.rows < 2**32 else 'u64'} row = live ? top + y : 0;"
        for n, view in enumerate(self.loop.views):
            yield f"{_type(view.buffer.dtype)} *row{n} = data{n} + {self.row_offset(view.strides)};"
        for stage in self.loop.passes:
            yield from map(self.instruction, stage.once)
            if not stage.each:
                continue
            per_row = [i for i in stage.each if isinstance(self.loop.body[i], RowReduce)]
            yield from (self.reductions[i].start() for i in per_row)
            for i in stage.kept:
                yield f"{_type(self.dtypes[i])} kept{i}[{self.geometry.items}];"
            point = [
                *(self.define(i, f"kept{i}[item]") for i in stage.restored),
                *map(self.instruction, stage.each),
                *(f"kept{i}[item] = v{i};" for i in stage.kept),
            ]
            yield from self.each_item(*_block(f"if (live && column < {self.columns})", *point))
            for i in per_row:
                yield self.reductions[i].fold(1, self.geometry.width)
                yield self.define(i, f"total{i}")

    def row_offset(self, strides: tuple[int, ...]) -> str:
        shape, terms = self.loop.shape[:-1], []
        for axis, length in enumerate(shape):
            index = f"row / {math.prod(shape[axis + 1 :])}u" + f" % {length}u" * (axis > 0)
            terms += [f"(i64)({index}) * {strides[axis]}"] * (strides[axis] != 0)
        return " + ".join(terms) or "0"

    def define(self, i: int, expression: str) -> str:
        kind = _type(self.dtypes[i])
        return f"const {kind} v{i} = ({kind})({expression});"

    def instruction(self, i: int) -> str:
        step = self.loop.body[i]
        if isinstance(step, Load | Store):
            stride = self.loop.views[step.view].strides[-1]
            place = f"row{step.view}[column * {stride}]" if stride else f"*row{step.view}"
            if isinstance(step, Load):
                return self.define(i, place)
            return "if (live && first_column == 0) " * (stride == 0) + f"{place} = v{step.arg};"
        if isinstance(step, Gather | Scatter):
            moves = "".join(f" + (i64)v{x.arg} * {x.stride}" for x in step.subscripts)
            stride = self.loop.views[step.view].strides[-1]
            place = f"row{step.view}[{f'column * {stride}' if stride else 0}{moves}]"
            if isinstance(step, Scatter):
                return f"atomicAdd(&{place}, v{step.arg});"
            return self.define(i, "".join(f"!v{mask} ? 0 : " for mask in step.masks) + place)
        if isinstance(step, Within):
            at = f"({self.row_offset(step.strides)}{' + column' * step.strides[-1]})"
            return self.define(i, f"{at} >= {step.start} && {at} < {step.stop}")
        if isinstance(step, Constant):
            return self.define(i, _literal(step.value, step.dtype))
        if isinstance(step, Scalar):
            return self.define(i, f"*scalar{step.slot}")
        if isinstance(step, Apply):
            wraps = step.dtype.kind in "iu" and step.name in _MAY_OVERFLOW
            names = [f"wrapping(v{a})" if wraps else f"v{a}" for a in step.args]
            return self.define(i, step.expression.format(*names))
        item = "[item]" if self.fits_in_registers else "[column]"
        down_columns = isinstance(step, Reduce) and step.columns
        return self.reductions[i].add(f"v{step.arg}", item if down_columns else "")

    def finish(self) -> Iterator[str]:
        """Join the blocks' totals in a fixed order. Atomics would differ from run to run."""
        down, blocks = self.geometry.down, self.geometry.down * self.geometry.across
        yield "const i64 column = (i64)blockIdx.x * THREADS + threadIdx.x;"
        for i, step in self.outputs.items():
            reduction, kind = self.reductions[i], _type(self.dtypes[i])
            if step.columns:
                stride = self.loop.views[step.view].strides[-1]
                yield from _block(
                    f"if (column < {self.columns})",
                    reduction.start(),
                    f"for (i64 n = 0; n < {down}; n++)",
                    "    " + reduction.add(f"partials{i}[n * {self.columns} + column]"),
                    f"data{step.view}[column * {stride}] = ({kind})total{i};",
                )
            else:
                yield from _block(
                    "if (blockIdx.x == 0)",
                    reduction.start(),
                    f"for (i64 n = threadIdx.x; n < {blocks}; n += THREADS)",
                    "    " + reduction.add(f"partials{i}[n]"),
                    reduction.fold(1, THREADS),
                    f"if (threadIdx.x == 0) *data{step.view} = ({kind})total{i};",
                )
