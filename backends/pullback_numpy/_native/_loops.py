"""C source for one fused loop.

Shapes and strides are compiled in, and addresses are arguments: the loop's views, then its
scalars, then a block for the partial results of its tasks. Value `i` of the body is the vector
`v{i}`, with equal lanes if it is the same all along a row.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from pullback.compiler import (
    Apply,
    Constant,
    Gather,
    Load,
    Loop,
    Pass,
    Reduce,
    RowReduce,
    Scalar,
    Scatter,
    Store,
    Within,
)
from pullback_numpy._native import _memory as memory
from pullback_numpy._native import _vectors as c
from pullback_numpy._native._branches import Side, arrange
from pullback_numpy._native._reductions import RUN, ColumnReduction, Reduction
from pullback_numpy._native._scatters import Copies, shared_targets
from pullback_numpy._native._source import Source
from pullback_numpy._native._tiling import Tiling, aligned, ceil_div, cost, tile

# Below this many vectors, calling `tanh` rather than inlining it costs little and compiles faster.
_MIN_HOT_VECTORS = 4096
# One vector's `tanh` is a chain of dependent instructions, too long for the processor to see past.
# So several vectors go through a hot loop side by side, up to this many instructions in all.
_MAX_COPIES = 4
_MAX_INTERLEAVED = 400


class Span(NamedTuple):
    """What one turn of an inner loop covers: `copies` vectors, each of so many `points`."""

    points: int
    copies: int
    is_hot: bool
    known: Mapping[int, bool] = {}
    """The value of each `Within`, if the span is away from the edges."""


class Copy(NamedTuple):
    """One vector of a span, which has its own variable for each `varying` value."""

    number: int
    offset: int
    varying: Container[int]

    def name(self, value: int) -> str:
        return f"v{value}_{self.number}" if value in self.varying else f"v{value}"


_ONLY = Copy(0, 0, ())


class Kernel(NamedTuple):
    """One loop's source, and what it needs of the file round it and of its caller."""

    source: str
    """Defines `TASK`, and `FINISH` if the tasks leave partial results."""
    widest: int
    float_bits: frozenset[int]
    uses_functions: bool
    called_functions: frozenset[tuple[str, str]]
    """The functions, each with its type, that must exist out of line as `call_{name}_{type}`."""
    uses_libm: bool
    tiling: Tiling
    partial_bytes: int
    scratch_bytes: int


@lru_cache(maxsize=64)  # a plan that was built ahead is written once more, to be run
def write_kernel(loop: Loop, vector_bytes: int) -> Kernel:
    return _Writer(loop, vector_bytes).kernel()


class _Writer(Source):
    def __init__(self, loop: Loop, vector_bytes: int) -> None:
        super().__init__()
        self.loop, self.dtypes = loop, loop.dtypes
        self.widest = max(4, *(dtype.itemsize for dtype in self.dtypes))
        self.lanes = vector_bytes // self.widest
        self.rows, self.columns = math.prod(loop.shape[:-1]), loop.shape[-1]
        self.row_vectors = ceil_div(self.columns, self.lanes)
        self.tiling = tile(loop, self.lanes)
        self.reductions = {
            i: Reduction(self, i, step.op, self.dtypes[i], self.lanes)
            for i, step in enumerate(loop.body)
            if isinstance(step, Reduce | RowReduce)
        }
        self.outputs = {i: step for i, step in enumerate(loop.body) if isinstance(step, Reduce)}
        self.down_columns = {
            i: ColumnReduction(self.reductions[i], self.columns, self.tiling)
            for i, step in self.outputs.items()
            if step.columns
        }
        self.kept = [i for stage in loop.passes for i in stage.kept]
        self.called_functions: set[tuple[str, str]] = set()
        self.uses_functions = self.uses_libm = False

        self.partial_offsets: dict[int, int] = {}
        self.partial_bytes = 0
        for i, step in self.outputs.items():
            count = self.tiling.down * self.row_vectors if step.columns else self.tiling.tasks
            self.partial_offsets[i] = self.partial_bytes
            self.partial_bytes += aligned(count * self.lanes * 8)
        self.copies = []
        for steps in shared_targets(loop).values() if self.tiling.tasks > 1 else ():
            start = f"args[{len(loop.views) + len(loop.scalars)}] + {self.partial_bytes}"
            self.copies.append(
                Copies(self, loop, [x.view for x in steps], self.tiling.tasks, start)
            )
            self.partial_bytes += self.copies[-1].bytes
        self.bounds = {i: step for i, step in enumerate(loop.body) if isinstance(step, Within)}
        self.kept_row_bytes = aligned(self.row_vectors * vector_bytes)

    def kernel(self) -> Kernel:
        with self.block("void TASK(char *const *args, const void *_, i64 task, char *scratch)"):
            self.task()
        if self.partial_bytes:
            with self.block("void FINISH(char *const *args)"):
                self.declare_pointers(step.view for step in self.outputs.values())
                for i, step in self.outputs.items():
                    if step.columns:
                        stride = self.loop.views[step.view].strides[-1]
                        self.down_columns[i].finish(f"data{step.view}", stride)
                    else:
                        self.reductions[i].finish(f"data{step.view}", self.tiling.tasks)
                for copies in self.copies:
                    copies.finish()
        return Kernel(
            source=self.text(),
            widest=self.widest,
            float_bits=frozenset(8 * d.itemsize for d in self.dtypes if d.kind == "f"),
            uses_functions=self.uses_functions,
            called_functions=frozenset(self.called_functions),
            uses_libm=self.uses_libm,
            tiling=self.tiling,
            partial_bytes=self.partial_bytes,
            scratch_bytes=len(self.kept) * self.kept_row_bytes,
        )

    # The loops

    def task(self) -> None:
        loop, tiling = self.loop, self.tiling
        accessed = sorted(
            {x.view for x in loop.body if isinstance(x, Load | Store | Gather | Scatter)}
        )
        self.declare_pointers(accessed)
        for copies in self.copies:
            copies.start()
        for n, i in enumerate(self.kept):
            kind = c.vector(self.dtypes[i])
            self.emit(f"{kind} *kept{i} = ({kind} *)(scratch + {n * self.kept_row_bytes});")
        for i, step in enumerate(loop.body):
            if isinstance(step, Constant):
                self.define(i, c.splat(c.literal(step.value, step.dtype), step.dtype))
            elif isinstance(step, Scalar):
                number = f"*(f64 *)args[{len(loop.views) + step.slot}]"
                number = number if step.dtype.kind == "b" else f"({c.element(step.dtype)}){number}"
                self.define(i, c.splat(number, step.dtype))

        self.emit(f"const i64 band = task / {tiling.across};")
        self.declare_range("row", "band", tiling.rows, self.rows)
        vectors = self.columns - self.columns % self.lanes
        self.declare_range("column", f"task % {tiling.across}", tiling.columns, vectors)
        whole = [self.reductions[i] for i, output in self.outputs.items() if not output.columns]
        for reduction in whole:
            reduction.start_total()
        for columns in self.down_columns.values():
            columns.start()
        with self.block("for (i64 row = first_row; row < end_row; row++)"):
            for view in accessed:
                kind = c.element(loop.views[view].buffer.dtype)
                self.emit(
                    f"{kind} *row{view} = data{view} + {self.row_offset(loop.views[view].strides)};"
                )
            if self.bounds:
                self.declare_interior()
            for stage in loop.passes:
                self.row_pass(stage)
        for reduction in whole:
            reduction.end_total()
            self.emit(f"{reduction.partials}[task] = {reduction.total};")

    def declare_pointers(self, views: Iterable[int]) -> None:
        for view in views:
            kind = c.element(self.loop.views[view].buffer.dtype)
            self.emit(f"{kind} *data{view} = ({kind} *)args[{view}];")
        block = f"args[{len(self.loop.views) + len(self.loop.scalars)}]"
        for i, offset in self.partial_offsets.items():
            columns = self.down_columns.get(i)
            kind = c.vector(columns.partial_dtype if columns else self.reductions[i].total_dtype)
            self.emit(f"{kind} *const partials{i} = ({kind} *)({block} + {offset});")

    def declare_range(self, name: str, index: str, size: int, limit: int) -> None:
        if size >= limit and (name == "row" or self.tiling.across == 1):
            self.emit(f"const i64 first_{name} = 0, end_{name} = {limit};")
        else:
            end = f"first_{name} + {size}"
            self.emit(
                f"const i64 first_{name} = {index} * {size};",
                f"const i64 end_{name} = {end} < {limit} ? {end} : {limit};",
            )

    def declare_interior(self) -> None:
        """Find the columns, from `low` to `high`, at which each `Within` is as it mostly is."""
        self.emit(f"i64 low = 0, high = {self.columns};")
        for i, step in self.bounds.items():
            _, start, stop = _usual(step, self.loop.shape)
            self.emit(f"const i64 at{i} = {self.row_offset(step.strides)};")
            if step.strides[-1]:
                self.emit(
                    f"if (low < {start} - at{i}) low = {start} - at{i};",
                    f"if (high > {stop} - at{i}) high = {stop} - at{i};",
                )
            else:
                self.emit(f"if (at{i} < {start} || at{i} >= {stop}) high = 0;")

    def row_offset(self, all_strides: Sequence[int]) -> str:
        shape, strides = self.loop.shape[:-1], all_strides[:-1]
        terms = []
        for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
            index = f"(u64)row / {math.prod(shape[axis + 1 :])}" + f" % {length}" * (axis > 0)
            terms += [f"(i64)({index}) * {stride}"] * (stride != 0)
        return " + ".join(terms) or "0"

    def row_pass(self, stage: Pass) -> None:
        for i in stage.once:
            self.instruction(i, Span(points=1, copies=1, is_hot=False), _ONLY)
        if not stage.each:
            return
        is_long = self.row_vectors > RUN
        across_row = [i for i in stage.each if i in self.reductions and i not in self.down_columns]
        per_row = [self.reductions[i] for i in across_row if i not in self.outputs]
        totalled = [self.reductions[i] for i in across_row if is_long or i in self.outputs]
        for i in across_row:
            self.reductions[i].start_run()
        for reduction in per_row if is_long else ():
            reduction.start_total()

        with self.block():
            self.emit("i64 column = first_column;")
            if is_long and across_row:
                end = f"column + {RUN * self.lanes}"
                with self.block("while (column < end_column)"):
                    self.emit(f"const i64 end = {end} < end_column ? {end} : end_column;")
                    self.sweep(stage, "end")
                    for reduction in totalled:
                        reduction.end_run()
            else:
                self.sweep(stage, "end_column")
            if rest := self.columns % self.lanes:
                with self.block(self.if_last_across()):
                    self.vector_step(stage, Span(rest, copies=1, is_hot=False))
        for reduction in totalled if rest or not is_long else ():
            reduction.end_run()

        for reduction in per_row:
            if is_long:
                reduction.end_total()
                reduction.fold_total(reduction.total)
            else:
                reduction.fold_run()

    def if_last_across(self) -> str:
        across = self.tiling.across
        return f"if (task % {across} == {across - 1})" if across > 1 else ""

    def sweep(self, stage: Pass, end: str) -> None:
        """Run a pass on the whole vectors from `column` to `end`."""
        vectors = self.columns // self.lanes
        is_hot = self.rows * vectors >= _MIN_HOT_VECTORS
        steps = [self.loop.body[i] for i in stage.each]
        copies = 1
        if is_hot and any(isinstance(s, Apply) and s.name in c.FUNCTIONS for s in steps):
            while 2 * copies <= min(_MAX_COPIES, vectors, _MAX_INTERLEAVED // cost(steps)):
                copies *= 2
        main, single = Span(self.lanes, copies, is_hot), Span(self.lanes, copies=1, is_hot=False)
        if vectors and any(isinstance(s, Within | Gather) and self.bounds for s in steps):
            known = {i: _usual(step, self.loop.shape)[0] for i, step in self.bounds.items()}
            with self.block("for (;;)"):
                self.emit(f"const i64 stop = column < low ? 0 : high < {end} ? high : {end};")
                self.stride_to("stop", stage, main._replace(known=known))
                self.emit(f"if (column > {end} - {self.lanes}) break;")
                self.vector_step(stage, single)
                self.emit(f"column += {self.lanes};")
            return
        for span in [main] * bool(vectors) + [single] * bool(vectors % copies):
            self.stride_to(end, stage, span)

    def stride_to(self, end: str, stage: Pass, span: Span) -> None:
        size = span.copies * self.lanes
        with self.block(f"for (; column <= {end} - {size}; column += {size})"):
            self.vector_step(stage, span)

    def vector_step(self, stage: Pass, span: Span) -> None:
        """Run a pass on the points of a span that starts at `column`."""
        varying = {*stage.restored, *stage.each}.difference(self.reductions)
        copies = [Copy(n, n * self.lanes, varying) for n in range(span.copies)]
        for i, copy in product(stage.restored, copies):
            self.define(i, f"kept{i}[{self.vector_index(copy)}]", copy)
        bundles = [*self.interleaved(stage)] if span.points == self.lanes else []
        bundled = [i for bundle in bundles for i in bundle]
        self.work((x for x in arrange(self.loop, stage) if x not in bundled), span, copies)
        for bundle, copy in product(bundles, copies):
            stores = [*bundle.values()]
            values = [copy.name(step.arg) for step in stores]
            self.emit(memory.store_interleaved(self.place(stores[0], span, copy), values))
        for i, copy in product(stage.kept, copies):
            self.emit(f"kept{i}[{self.vector_index(copy)}] = {copy.name(i)};")

    def interleaved(self, stage: Pass) -> Iterator[dict[int, Store]]:
        """Find the stores that fill each other's gaps, such as a complex number's two parts."""
        views, whole = self.loop.views, Span(self.lanes, copies=1, is_hot=False)
        stores = {
            views[x.view]: (i, x) for i in stage.each if isinstance(x := self.loop.body[i], Store)
        }
        for view, (_, first) in [*stores.items()]:
            bundle = [
                replace(view, offset=view.offset + n)
                for n in range(min(view.strides[-1], self.lanes))
            ]
            if (
                len(bundle) > 1
                and self.place(first, whole, _ONLY).suits_shuffles
                and stores.keys() >= {*bundle}
            ):
                yield dict(map(stores.pop, bundle))

    def work(self, work: Iterable[int | Side], span: Span, copies: list[Copy]) -> None:
        for item in work:
            if isinstance(item, Side):
                self.side(item, span, copies)
                continue
            for copy in copies:
                self.instruction(item, span, copy)

    def side(self, side: Side, span: Span, copies: list[Copy]) -> None:
        dtype, names = self.dtypes[side.value], [copy.name(side.value) for copy in copies]
        self.emit(f"{c.vector(dtype)} {', '.join(f'side_{name} = {{0}}' for name in names)};")
        masks = " | ".join("~" * (not side.taken) + copy.name(side.condition) for copy in copies)
        with self.block(f"if (any_{c.element(dtype)}(CONVERT(i{8 * dtype.itemsize}v, {masks})))"):
            self.work(side.work, span, copies)
            self.emit(*(f"side_{name} = {name};" for name in names))
        for name, copy in zip(names, copies, strict=True):
            self.define(side.value, f"side_{name}", copy)

    def vector_index(self, copy: Copy) -> str:
        return f"(u64)column / {self.lanes} + {copy.number}"

    # The instructions

    def define(self, i: int, expression: str, copy: Copy = _ONLY) -> None:
        self.emit(f"const {c.vector(self.dtypes[i])} {copy.name(i)} = {expression};")

    def instruction(self, i: int, span: Span, copy: Copy) -> None:
        step, dtype = self.loop.body[i], self.dtypes[i]
        if isinstance(step, Load):
            self.define(i, memory.load(self.place(step, span, copy)), copy)
        elif isinstance(step, Gather):
            self.define(i, self.gather(step, span, copy), copy)
        elif isinstance(step, Store | Scatter):
            write = memory.add_to if isinstance(step, Scatter) and step.accumulate else memory.store
            self.emit(write(self.place(step, span, copy), copy.name(step.arg)))
        elif i in span.known:
            self.define(i, c.splat(str(int(span.known[i])), dtype), copy)
        elif isinstance(step, Within):
            self.define(i, self.within(i, step, copy), copy)
        elif isinstance(step, Apply):
            self.define(i, self.apply(step, span, copy), copy)
        elif isinstance(step, Reduce) and step.columns:
            self.down_columns[i].add(copy.name(step.arg), copy.number)
        elif isinstance(step, Reduce | RowReduce):
            self.reductions[i].add(copy.name(step.arg), span.points)

    def place(self, step: Load | Store | Gather | Scatter, span: Span, copy: Copy) -> memory.Place:
        view, moves = self.loop.views[step.view], []
        stride = view.strides[-1]
        pointer = f"row{step.view}" + f" + (column + {copy.offset}) * {stride}" * (stride != 0)
        for x in step.subscripts if isinstance(step, Gather | Scatter) else ():
            if x.arg in copy.varying:
                moves.append((copy.name(x.arg), x.stride))
            else:
                pointer += f" + (i64){copy.name(x.arg)}[0] * {x.stride}"
        return memory.Place(pointer, stride, span.points, self.lanes, view.buffer.dtype, moves)

    def gather(self, step: Gather, span: Span, copy: Copy) -> str:
        place = self.place(step, span, copy)
        if not all(span.known.get(mask, True) for mask in step.masks):
            return "{0}"
        if not (masks := [copy.name(mask) for mask in step.masks if mask not in span.known]):
            return memory.load(place)
        if copy is _ONLY:  # every lane is to have the value
            place = place._replace(points=self.lanes)
        return memory.load_where(place, " & ".join(masks))

    def within(self, i: int, step: Within, copy: Copy) -> str:
        if not step.strides[-1]:
            return c.splat(f"(at{i} >= {step.start} && at{i} < {step.stop})", step.dtype)
        lanes = ", ".join(str(copy.offset + lane) for lane in range(self.lanes))
        position = f"(SPLAT(boolv, at{i} + column) + (boolv){{{lanes}}})"
        return f"(boolv)({position} >= {step.start}) & (boolv)({position} < {step.stop})"

    def apply(self, step: Apply, span: Span, copy: Copy) -> str:
        args, dtypes = [copy.name(a) for a in step.args], [self.dtypes[a] for a in step.args]
        if step.name == "where" and step.args[0] in span.known:
            return args[1 if span.known[step.args[0]] else 2]
        expression = c.apply(step, args, dtypes)
        if expression is None:
            self.uses_libm = True
            return c.apply_by_lane(step, args, dtypes)
        if step.name in c.FUNCTIONS and step.dtype.kind == "f":
            self.uses_functions = True
            if not span.is_hot:
                self.called_functions.add((step.name, c.element(step.dtype)))
                return f"call_{expression}"
        return expression


def _usual(step: Within, shape: Sequence[int]) -> tuple[bool, int, int]:
    """Give the value that it has over the longest range of positions, and that range."""
    end = 1 + sum((n - 1) * stride for n, stride in zip(shape, step.strides, strict=True))
    ranges = (True, step.start, step.stop), (False, 0, step.start), (False, step.stop, end)
    return max(ranges, key=lambda x: x[2] - x[1])
