"""The tables by which eager.c runs eager ops, on the threads that compiled code uses."""

from __future__ import annotations

import functools
import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback_numpy._blas import Blas, find_blas
from pullback_numpy._large.steps import Typed
from pullback_numpy._native._inner_loops import DType, Loop, Unsupported, numpy_loop
from pullback_numpy._native._steps import WORK_PER_THREAD, Entry, Routine, Stage, Table
from pullback_numpy._native._sweep_tables import MAX_AXES, Shape, SweepWriter, padded
from pullback_numpy._native._toolchain import BuildError, Toolchain, c_file, find_toolchain
from pullback_numpy._settings import thread_limit

# As in eager.c
_SWEEP, _REDUCTION, _GATHER, _SCATTER, _PRODUCTS, _RUNNING, _STACK = range(7)
_FLAGS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}
_DECLINED = 16

_SOURCE = c_file("eager.c")
_BYTES_PER_THREAD = 128 << 10  # that are read and written, or as much work
_TASKS_PER_THREAD = 8


class Call:
    """One table, ready to run on arrays of the layouts that it was written for."""

    __slots__ = ("_arena", "_program", "_run", "_table")

    def __init__(self, launch: tuple[Any, Any, Any], table: Sequence[int]) -> None:
        self._run, self._program, self._arena = launch
        self._table = array("q", table).tobytes()

    def __call__(self, *arrays: Any, quietly: bool = False) -> bool:
        """Say whether it is done. If not, NumPy should do it again, to warn or to raise."""
        outcome = np.zeros(1, np.int64)
        if self._run(self._program, (outcome, *arrays, self._arena), self._table):
            return False
        if not (flags := outcome.item()):
            return True
        if flags & _DECLINED:
            return False
        return quietly or all(
            action == "ignore" or not flags & _FLAGS[name] for name, action in np.geterr().items()
        )


class Library:
    """eager.c, loaded. Its methods write the table for one kind of op, and give a `Call`."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain, self._threads = toolchain, thread_limit()
        self._kept: list[object] = []
        self._launch = functools.cache(self._launch)  # type: ignore[method-assign]
        self._launch(2, 1, 1, True)  # compiles eager.c and the runtime side by side
        (self._code,) = toolchain.load([_SOURCE])
        self._sums_as_numpy = True

    def _launch(
        self, arrays: int, threads: int, tasks: int, heeds_blas: bool
    ) -> tuple[Any, Any, Any]:
        table = Table(self._toolchain, find_blas() if heeds_blas else Blas())
        table.entries.append(
            Entry(Routine(_SOURCE, "run_task", []), tasks, threads * WORK_PER_THREAD, 0)
        )
        # After the outcome and the arrays come the arena, which goes unused, and the table.
        table.build([[(arrays + 2, 0), *((n, 0) for n in range(arrays + 1))]])
        program, new_arena = table.program([Stage(range(1))], arrays + 2, 0)
        self._kept.append(table)
        return table.run, program, new_arena()

    def _team(self, work: int) -> int:
        return min(self._threads, 1 << max(work // _BYTES_PER_THREAD, 1).bit_length() - 1)

    def _call(self, kind: int, arrays: int, threads: int, tasks: int, body: Sequence[int]) -> Call:
        # During a product OpenBLAS's limit reads 1, and `threads` has taken it into account.
        launch = self._launch(arrays, min(threads, tasks), tasks, kind != _PRODUCTS)
        return Call(launch, [kind, tasks, arrays, *body])

    def own_loop(self, name: str) -> Loop:
        try:
            return self._code.address(name), 0, 0
        except AttributeError:
            raise Unsupported from None

    def sweep(
        self,
        steps: Sequence[Typed],
        outputs: Sequence[int],
        dtypes: Sequence[DType],
        shape: Shape,
        strides: Sequence[Shape],
    ) -> Call | None:
        """`strides` are those of the inputs, which have these `dtypes`, and then of the outputs.

        An operand is an input's position, or the complement of a step's.
        """
        if not 0 < len(shape) <= MAX_AXES:
            return None
        # On a reversed array NumPy may take another loop, and some of those round otherwise.
        if min(map(min, strides)) < 0 and len(steps) == 1 and not steps[0].is_cheap:
            return None
        shape, *strides = _two_axes(shape, *strides)
        try:
            writer = SweepWriter(self.own_loop, steps, outputs, dtypes, shape, strides)
        except Unsupported:
            return None
        threads = self._team(writer.work)
        tasks = threads * _TASKS_PER_THREAD if threads > 1 else 1
        return self._call(_SWEEP, len(strides), threads, tasks, writer.table())

    def reduction(
        self,
        function: np.ufunc,
        dtype: DType,
        shape: Shape,
        strides: Shape,
        totals: Shape,
        branches: int,
    ) -> Call | None:
        """`totals` are the result's strides. If all are 0, there is a total for each branch."""
        is_rounded = function is np.add and dtype.kind == "f"
        if len(shape) >= MAX_AXES or (is_rounded and not self._sums_as_numpy):
            return None
        try:
            fold = self.own_loop(f"sum_{dtype}" if function is np.add else "fold_by_loop")[0]
            loop = (0, 0, 0) if function is np.add else numpy_loop(function, (dtype,) * 3)
        except Unsupported:
            return None
        threads = self._team(math.prod(shape) * max(dtype.itemsize, 4))
        shape, strides, totals = _two_axes(shape, strides, totals)
        if not any(totals):
            shared, tasks = -1, branches
            totals = (8 if function is np.add and dtype.kind == "b" else dtype.itemsize, 0)
        else:
            kept = [axis for axis, step in enumerate(totals) if step]
            shared = next((axis for axis in kept if shape[axis] >= 2 * threads), kept[0])
            # A thread streams well only through long stretches of memory.
            stretches = shape[shared] * strides[shared] // 1024
            tasks = (
                threads * _TASKS_PER_THREAD
                if stretches >= 16 * threads * _TASKS_PER_THREAD
                else threads
            )
            tasks = tasks if threads > 1 and stretches >= threads else 1
        body = [
            len(shape),
            *padded(shape),
            *padded(strides),
            *padded(totals),
            shared,
            fold,
            *loop,
        ]
        return self._call(_REDUCTION, 2, threads, tasks, body)

    def running(self, function: np.ufunc, dtype: DType, shape: Shape, strides: Shape) -> Call:
        """Along the middle one of three axes. Tasks share the first, or else long rows."""
        outer, _, row = shape
        team = self._team(4 * math.prod(shape) * dtype.itemsize)
        threads = min(team, max(outer, row * dtype.itemsize // 1024))
        body = *shape, *strides, dtype.itemsize, function is np.multiply
        return self._call(_RUNNING, 2, threads, threads, body)

    def indexing(
        self, dtype: DType, outer: int, length: int, count: int, row: int, *, adds: bool
    ) -> Call | None:
        """A scatter is one task, so that repeated positions add up in order."""
        word = dtype.alignment
        if word not in (4, 8) or (adds and dtype.kind not in "fc"):
            return None
        threads = 1 if adds else self._team(2 * outer * count * row * dtype.itemsize)
        body = outer, length, count, row * dtype.itemsize // word, word
        tasks = threads * _TASKS_PER_THREAD if threads > 1 else 1
        return self._call(_SCATTER if adds else _GATHER, 3, threads, tasks, body)

    def product(
        self,
        dtype: DType,
        stack: Shape,
        strides: Sequence[Shape],
        inner: int,
        rows: Sequence[int],
        columns: Sequence[int],
        threads: int,
    ) -> Call | None:
        """`strides` are those of both operands and of the result, and tiles lie between cuts."""
        if len(stack) > MAX_AXES or min(min(each[-2:]) for each in strides) <= 0:
            return None
        try:
            loop = numpy_loop(np.matmul, (dtype,) * 3)
        except Unsupported:
            return None
        counts = math.prod(stack), len(rows) - 1, len(columns) - 1
        body = [len(stack), *padded(stack), *(x for each in strides for x in padded(each[:-2]))]
        body += inner, 0, 0, 0, *(x for each in strides for x in each[-2:]), *loop
        tasks = min(math.prod(counts), threads * _TASKS_PER_THREAD)
        return self._call(_PRODUCTS, 3, threads, tasks, [*body, *counts, *rows, *columns])

    def stack(self, dtype: DType, sides: Shape, strides: Shape) -> Call:
        """`sides` are the count of the products, and m, k and n."""
        threads = self._team(8 * math.prod(sides))
        tasks = threads * _TASKS_PER_THREAD if threads > 1 else 1
        return self._call(_STACK, 3, threads, tasks, [*sides, *strides, dtype.itemsize])

    def check_sums(self) -> None:
        """NumPy does not promise the order of its sums, so leave them to one that has another."""
        x = np.sin(np.arange(60_000, dtype=np.float32))
        for shape, axes in (
            ((60_000,), (0,)),
            ((3, 2, 10_000), (0, 2)),
            ((2000, 10, 3), (0, 2)),
            ((20_000, 3), (0,)),
        ):
            given = x.reshape(shape)
            want = given.sum(axes, keepdims=True)
            got = np.zeros(8 if want.size == 1 else want.shape, x.dtype)
            totals = np.broadcast_to(want, shape).strides
            call = self.reduction(np.add, x.dtype, shape, given.strides, totals, 8)
            if call is None or not call(given, got):
                break
            self._sums_as_numpy = np.array_equal(
                got.sum(keepdims=True) if want.size == 1 else got, want
            )


def load() -> Library | None:
    """Give the library, or None where there is no compiler. NumPy then does all the work."""
    try:
        library = Library(find_toolchain())
    except BuildError:
        return None
    library.check_sums()
    return library


def _two_axes(shape: Shape, *strides: Shape) -> list[Shape]:
    if len(shape) > 1:
        return [shape, *strides]
    return [(1, *shape), *((steps[0] * shape[0], *steps) for steps in strides)]
