"""Turns a plan into the table that runtime.c runs, and into the function that calls it."""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from pullback.compiler import Loop, Plan, View
from pullback_numpy._forking import holding_off_forks
from pullback_numpy._native._blas import Blas
from pullback_numpy._native._loops import Kernel, write_kernel
from pullback_numpy._native._products import Product, plan_product
from pullback_numpy._native._tiling import ALIGNMENT, aligned
from pullback_numpy._native._toolchain import Library, Toolchain, c_file
from pullback_numpy._native._units import gather
from pullback_numpy._pool import pool
from pullback_numpy._settings import thread_limit

# In vector instructions. Sharing a step costs about a microsecond once a team is at work, and
# calling a team together costs from a few to fifty, if its threads have gone to sleep.
_MIN_WORK_TO_SHARE = 16_000
_WORK_PER_THREAD = 100_000
_MAX_THREADS = 64  # as in threads.c
_STEP_BYTES = 7 * 8
_BYTE = np.dtype(np.uint8)

_RUNTIME = c_file("threads.c") + c_file("runtime.c")

_resident: dict[str, Library] = {}
"""The libraries that all programs share. The first of each stays, so there is one thread pool."""


class _Step(NamedTuple):
    task: int
    finish: int
    settings: Sequence[int]
    tasks: int
    addresses: list[tuple[int, int]]
    work: int
    scratch_bytes: int
    calls_blas: bool

    @property
    def is_shared(self) -> bool:
        can_be_shared = 1 < self.tasks < 2**32 and not self.calls_blas  # a claim has 32 bits
        return can_be_shared and self.work >= _MIN_WORK_TO_SHARE


class Program:
    """A compiled plan. Calling it runs every step in one native call, without the GIL."""

    def __init__(self, plan: Plan, toolchain: Toolchain, blas: Blas) -> None:
        self._plan, self._toolchain, self._blas = plan, toolchain, blas
        self._threads = min(thread_limit(), _MAX_THREADS)
        self._arena_base = len(plan.inputs) + len(plan.outputs)
        self._tables: list[array[int]] = []
        self._libraries: list[Library] = []  # held so that they stay loaded

        steps = self._compile_steps()
        self._table = ctypes.c_void_p(self._write_table(steps))
        self._run: Any = _resident[_RUNTIME].symbols["run"]
        self._run.argtypes = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
        if any(step.calls_blas for step in steps):
            self._run = holding_off_forks(self._run)
        self._allocators = [pool.allocator(buffer.shape, buffer.dtype) for buffer in plan.outputs]
        self._new_arena = pool.allocator((self._arena_bytes + ALIGNMENT,), _BYTE)
        self._pack_scalars = struct.Struct(f"{plan.scalar_count}d").pack
        self._input_count = len(plan.inputs)

    def __call__(self, inputs: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        if len(inputs) != self._input_count:
            raise ValueError(f"the plan takes {self._input_count} inputs, not {len(inputs)}")
        numbers = self._pack_scalars(*scalars)
        outputs = [allocate() for allocate in self._allocators]
        arena = self._new_arena()
        if self._run(self._table, (*inputs, *outputs, arena), numbers):
            # A NumPy scalar or a subclass of ndarray is among the inputs.
            self._run(self._table, (*map(np.asarray, inputs), *outputs, arena), numbers)
        return outputs

    def _compile_steps(self) -> list[_Step]:
        plan, vector_bytes = self._plan, self._toolchain.vector_bytes
        numbers: dict[object, int] = {}
        kernels: list[Kernel] = []
        kernel_of_step: dict[int, int] = {}
        products: dict[int, Product] = {}
        for position, step in enumerate(plan.steps):
            if isinstance(step, Loop):
                number = kernel_of_step[position] = numbers.setdefault(step.signature, len(kernels))
                if number == len(kernels):
                    kernels.append(write_kernel(step, vector_bytes))
            else:
                products[position] = plan_product(step, self._blas, vector_bytes, self._threads)
        self._partial_bytes = max((kernel.partial_bytes for kernel in kernels), default=0)

        units = gather(kernels, vector_bytes)
        sources = [*units, *{product.source for product in products.values()}, _RUNTIME]
        libraries = dict(zip(sources, self._toolchain.load(sources), strict=True))
        self._libraries += libraries.values()
        for source in sources[len(units) :]:
            _resident.setdefault(source, libraries[source]).pin()
        functions = {
            i: (
                libraries[source].address(f"task_{i}"),
                libraries[source].address(f"finish_{i}") if kernels[i].partial_bytes else 0,
            )
            for source, members in units.items()
            for i in members
        }

        steps = []
        for position, step in enumerate(plan.steps):
            if isinstance(step, Loop):
                number = kernel_of_step[position]
                steps.append(self._loop_step(step, kernels[number], *functions[number]))
            else:
                product = products[position]
                steps.append(self._product_step(product, libraries[product.source]))
        return steps

    def _loop_step(self, loop: Loop, kernel: Kernel, task: int, finish: int) -> _Step:
        addresses = [self._address(view) for view in loop.views]
        addresses += [(self._arena_base + 1, 8 * slot) for slot in loop.scalars]
        addresses.append((self._arena_base, aligned(self._plan.arena_bytes)))
        tasks, work = kernel.tiling.tasks, kernel.tiling.work
        return _Step(task, finish, (), tasks, addresses, work, kernel.scratch_bytes, False)

    def _product_step(self, product: Product, library: Library) -> _Step:
        return _Step(
            task=library.address(product.function),
            finish=0,
            settings=product.settings,
            tasks=product.tasks,
            addresses=[self._address(view) for view in product.views],
            work=product.work,
            scratch_bytes=product.scratch_bytes,
            calls_blas=product.function == "blas",
        )

    def _address(self, view: View) -> tuple[int, int]:
        buffer = view.buffer
        offset = view.offset * buffer.dtype.itemsize
        if buffer.kind == "temp":
            return self._arena_base, buffer.place + offset
        return buffer.place + (len(self._plan.inputs) if buffer.kind == "output" else 0), offset

    def _write_table(self, steps: list[_Step]) -> int:
        """Lay out the structs of runtime.c, and give the address of its `Program`."""
        fields: list[int] = []
        for step in steps:
            addresses = self._keep(number for address in step.addresses for number in address)
            fields += step.task, step.finish, self._keep(step.settings), step.tasks
            fields += step.is_shared, len(step.addresses), addresses
        first = self._keep(fields)

        stages: list[int] = []
        for _, group in groupby(steps, key=lambda step: step.calls_blas):
            members = list(group)
            shared = [step for step in members if step.is_shared]
            wanted = sum(step.work for step in shared) // _WORK_PER_THREAD
            useful = max(
                (min(s.tasks, 2 * s.work // _MIN_WORK_TO_SHARE) for s in shared), default=1
            )
            end = first + len(members) * _STEP_BYTES
            stages += first, end, max(1, min(self._threads, wanted, useful))
            first = end
        threads = max(stages[2::3], default=1)

        scratch_offset = aligned(self._plan.arena_bytes) + self._partial_bytes
        scratch_bytes = aligned(max((step.scratch_bytes for step in steps), default=0))
        self._arena_bytes = scratch_offset + threads * scratch_bytes
        counts = len(stages) // 3, self._arena_base + 1
        scratch = scratch_offset, scratch_bytes
        layout = tuple.__basicsize__, object.__basicsize__, id(np.ndarray)
        return self._keep((self._keep(stages), *counts, *scratch, self._blas.thread_count, *layout))

    def _keep(self, numbers: Iterable[int]) -> int:
        """The address of a copy that lives as long as the program."""
        self._tables.append(array("q", numbers))
        return self._tables[-1].buffer_info()[0]
