"""A compiled `Plan`, and the function that calls it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from pullback.compiler import Loop, Matmul, Plan, View
from pullback_numpy._blas import Blas
from pullback_numpy._native._products import Product
from pullback_numpy._native._steps import Address, Stage, Table
from pullback_numpy._native._tiling import aligned
from pullback_numpy._native._toolchain import Toolchain
from pullback_numpy._pool import pool


class Program:
    """Calling it runs every step in one native call, without the GIL."""

    def __init__(self, plan: Plan, toolchain: Toolchain, blas: Blas) -> None:
        self._plan, self._table = plan, Table(toolchain, blas)
        self._arena_base = len(plan.inputs) + len(plan.outputs)
        self._table.build([*map(self._arguments, plan.steps)])
        entries, stages = self._table.entries, []
        for _, group in groupby(range(len(entries)), key=lambda n: entries[n].calls_blas):
            members = list(group)
            stages.append(Stage(range(members[0], members[-1] + 1)))
        self._program, self._new_arena = self._table.program(
            stages, self._arena_base + 1, plan.arena_bytes
        )
        self._run = self._table.run
        self._allocators = [pool.allocator(buffer.shape, buffer.dtype) for buffer in plan.outputs]
        self._pack_scalars = struct.Struct(f"{plan.scalar_count}d").pack
        self._input_count = len(plan.inputs)

    def __call__(self, inputs: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        if len(inputs) != self._input_count:
            raise ValueError(f"the plan takes {self._input_count} inputs, not {len(inputs)}")
        numbers = self._pack_scalars(*scalars)
        outputs = [allocate() for allocate in self._allocators]
        arena = self._new_arena()
        if self._run(self._program, (*inputs, *outputs, arena), numbers):
            # A NumPy scalar or a subclass of ndarray is among the inputs.
            self._run(self._program, (*map(np.asarray, inputs), *outputs, arena), numbers)
        return outputs

    def _arguments(self, step: Loop | Matmul) -> list[Address]:
        if isinstance(product := self._table.add(step).code, Product):
            return [*map(self._address, product.views)]
        assert isinstance(step, Loop)
        scalars = [(self._arena_base + 1, 8 * slot) for slot in step.scalars]
        partials = self._arena_base, aligned(self._plan.arena_bytes)
        return [*map(self._address, step.views), *scalars, partials]

    def _address(self, view: View) -> Address:
        buffer = view.buffer
        offset = view.offset * buffer.dtype.itemsize
        if buffer.kind == "temp":
            return self._arena_base, buffer.place + offset
        return buffer.place + (len(self._plan.inputs) if buffer.kind == "output" else 0), offset
