"""C source for the reductions in a loop.

A short run of values gathers in the vector `v{i}`, which is then added to `total{i}`. A task
leaves its totals in `partials{i}`, and those are joined in a fixed order once all tasks are done.
"""

from __future__ import annotations

import numpy as np

from pullback_numpy._native import _vectors as c
from pullback_numpy._native._memory import Place, store
from pullback_numpy._native._source import Source
from pullback_numpy._native._tiling import Tiling, ceil_div
from pullback_numpy._native._vectors import DType

RUN = 16
"""The most values that a lane adds before they go to the total, as in NumPy's pairwise sum."""
_MAX_SHORT_BAND = 64  # so few rows may add in their own type, which is twice as fast


class Reduction:
    """The reduction that is instruction `i`, over a row or over the whole loop."""

    def __init__(self, source: Source, i: int, op: str, dtype: DType, lanes: int) -> None:
        self.source, self.op, self.dtype, self.lanes = source, op, dtype, lanes
        self.run, self.total, self.lost = f"v{i}", f"total{i}", f"lost{i}"
        self.partials = f"partials{i}"
        is_float_sum = op == "sum" and dtype.kind == "f"
        self.total_dtype: DType = np.dtype("f8") if is_float_sum else dtype
        # A float64 sum has no wider type to move to, so its total carries its own error.
        self.is_compensated = is_float_sum and dtype == self.total_dtype

    def identity(self, dtype: DType) -> str:
        return c.splat(c.identity(self.op, dtype), dtype)

    def join(self, total: str, value: str, dtype: DType) -> None:
        value = c.cast(value, dtype, self.total_dtype)
        self.source.emit(f"{total} = {c.combine(self.op, total, value, self.total_dtype)};")

    def start_run(self) -> None:
        self.source.emit(f"{c.vector(self.dtype)} {self.run} = {self.identity(self.dtype)};")

    def add(self, value: str, points: int) -> None:
        if points < self.lanes:
            live = ", ".join(str(-(lane < points)) for lane in range(self.lanes))
            value = c.select(f"((boolv){{{live}}})", value, self.identity(self.dtype), self.dtype)
        self.source.emit(f"{self.run} = {c.combine(self.op, self.run, value, self.dtype)};")

    def fold_run(self) -> None:
        self.source.emit(*c.fold(self.op, self.run, self.lanes, self.dtype))

    def start_total(self) -> None:
        dtype = self.total_dtype
        self.source.emit(f"{c.vector(dtype)} {self.total} = {self.identity(dtype)};")
        if self.is_compensated:
            self.source.emit(f"f64v {self.lost} = {{0}};")

    def end_run(self) -> None:
        if self.is_compensated:
            self.source.emit(f"add_compensated_f64(&{self.total}, &{self.lost}, {self.run});")
        else:
            self.join(self.total, self.run, self.dtype)
        self.source.emit(f"{self.run} = {self.identity(self.dtype)};")

    def end_total(self) -> None:
        if self.is_compensated:
            self.source.emit(f"{self.total} = compensate_f64({self.total}, {self.lost});")

    def fold_total(self, total: str) -> None:
        """Leave the reduction of a total's lanes in every lane of the run."""
        if self.total_dtype == self.dtype:
            self.source.emit(f"{self.run} = {total};")
            self.fold_run()
        else:
            lanes = " + ".join(f"{total}[{lane}]" for lane in range(self.lanes))
            spread = c.splat("sum", self.dtype)
            self.source.emit(f"{{ const f32 sum = {lanes}; {self.run} = {spread}; }}")

    def finish(self, pointer: str, tasks: int) -> None:
        """Join the tasks' totals pairwise, and store the result."""
        with (
            self.source.block(f"for (i64 gap = 1; gap < {tasks}; gap *= 2)"),
            self.source.block(f"for (i64 task = 0; task + gap < {tasks}; task += 2 * gap)"),
        ):
            self.join(f"{self.partials}[task]", f"{self.partials}[task + gap]", self.total_dtype)
        self.start_run()
        self.fold_total(f"{self.partials}[0]")
        self.source.emit(f"*{pointer} = {c.lane(self.run, 0, self.dtype)};")


class ColumnReduction:
    """A reduction down the columns. Each band of rows has a row of totals in `partials{i}`."""

    def __init__(self, reduction: Reduction, columns: int, tiling: Tiling) -> None:
        self.reduction, self.columns, self.tiling = reduction, columns, tiling
        self.source, self.lanes = reduction.source, reduction.lanes
        is_short = tiling.rows <= _MAX_SHORT_BAND
        self.partial_dtype = reduction.dtype if is_short else reduction.total_dtype

    def total(self, band: str, copy: int = 0) -> str:
        row = f"{band} * {ceil_div(self.columns, self.lanes)}"
        return f"{self.reduction.partials}[{row} + (u64)column / {self.lanes} + {copy}]"

    def start(self) -> None:
        within = f"column < first_column + {self.tiling.columns} && column < {self.columns}"
        identity = self.reduction.identity(self.partial_dtype)
        with self.source.block(
            f"for (i64 column = first_column; {within}; column += {self.lanes})"
        ):
            self.source.emit(f"{self.total('band')} = {identity};")

    def add(self, value: str, copy: int) -> None:
        total, dtype = self.total("band", copy), self.partial_dtype
        value = c.cast(value, self.reduction.dtype, dtype)
        self.source.emit(f"{total} = {c.combine(self.reduction.op, total, value, dtype)};")

    def finish(self, pointer: str, stride: int) -> None:
        source, lanes, rest = self.source, self.lanes, self.columns % self.lanes
        dtype, total_dtype = self.reduction.dtype, self.reduction.total_dtype
        pointer = f"{pointer} + column * {stride}"
        with source.block(f"for (i64 column = 0; column < {self.columns}; column += {lanes})"):
            source.emit(f"{c.vector(total_dtype)} total = {self.reduction.identity(total_dtype)};")
            with source.block(f"for (i64 band = 0; band < {self.tiling.down}; band++)"):
                self.reduction.join("total", self.total("band"), self.partial_dtype)
            source.emit(f"const {c.vector(dtype)} result = {c.cast('total', total_dtype, dtype)};")
            with source.block(f"if (column < {self.columns - rest})"):
                source.emit(store(Place(pointer, stride, lanes, lanes, dtype), "result"))
            if rest:
                with source.block("else"):
                    source.emit(store(Place(pointer, stride, rest, lanes, dtype), "result"))
