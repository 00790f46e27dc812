"""A plan as CUDA source and a list of launches. Nothing here needs CuPy or a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pullback.compiler import Loop, Matmul, Plan, Scatter, View
from pullback_cupy._fused._geometry import ceil_div
from pullback_cupy._fused._loops import Kernel, write_kernel

OPTIONS = ("--std=c++17", "--fmad=false")
WORKSPACE_BYTES = 32 << 20  # for cuBLAS, which would otherwise allocate inside the graph
MAX_PARAMETERS = 500  # of 8 bytes each, in the 4 KiB that a kernel may take
_MAX_CALLS_PER_PRODUCT = 256
_KERNELS_PER_MODULE = 32
_ALIGNMENT = 256


class Unsupported(Exception):
    """The plan would run badly as generated kernels, so it runs op by op."""


class Address(NamedTuple):
    base: int
    """A position among the call's inputs, then its outputs, then its arena."""
    offset: int


class Launch(NamedTuple):
    module: int
    name: str
    grid: tuple[int, ...]
    addresses: tuple[Address, ...]


class Operand(NamedTuple):
    """A batch of column-major matrices, as cuBLAS takes them."""

    address: Address
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    itemsize: int
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    accumulate: bool
    batch: int


class Schedule:
    """The arena holds the plan's temps, then the scalars, cuBLAS's workspace and partial totals."""

    def __init__(self, plan: Plan) -> None:
        self._input_count, self._arena = len(plan.inputs), len(plan.inputs) + len(plan.outputs)
        self.scalars_per_launch = min(plan.scalar_count, MAX_PARAMETERS)
        launches = ceil_div(plan.scalar_count, MAX_PARAMETERS)
        self.has_products = any(isinstance(step, Matmul) for step in plan.steps)
        self.scalars_offset = _aligned(plan.arena_bytes)
        self.workspace_offset = _aligned(self.scalars_offset + 8 * launches * MAX_PARAMETERS)
        self._partials_offset = self.workspace_offset + WORKSPACE_BYTES * self.has_products

        self._kernels: dict[object, tuple[int, Kernel]] = {}
        self.steps: list[Launch | Gemm] = []
        for step in plan.steps:
            self.steps += self._launches(step) if isinstance(step, Loop) else self._gemms(step)

        kernels = [kernel for _, kernel in self._kernels.values()]
        self.arena_bytes = self._partials_offset + max([1, *(k.partial_bytes for k in kernels)])
        header = Path(__file__).with_name("fold.cuh").read_text(encoding="utf-8")
        self.sources = [
            "\n\n".join([header, *(k.source for k in kernels[n : n + _KERNELS_PER_MODULE])])
            for n in range(0, len(kernels), _KERNELS_PER_MODULE)
        ]
        """Of a bounded size each, so that compile time is linear. The last has `set_scalars`."""
        if plan.scalar_count:
            self.sources.append(_set_scalars(self.scalars_per_launch))

    def _address(self, view: View, shift: int = 0) -> Address:
        buffer = view.buffer
        offset = (view.offset + shift) * buffer.dtype.itemsize
        if buffer.kind == "temp":
            return Address(self._arena, buffer.place + offset)
        return Address(buffer.place + self._input_count * (buffer.kind == "output"), offset)

    def _launches(self, loop: Loop) -> Iterator[Launch]:
        if len(loop.views) + len(loop.scalars) > MAX_PARAMETERS:
            raise Unsupported(f"a loop has {len(loop.views) + len(loop.scalars)} operands")
        for step, dtype in zip(loop.body, loop.dtypes, strict=True):
            if isinstance(step, Scatter) and not (step.accumulate and dtype.kind == "f"):
                raise Unsupported("only sums of floats are atomic")
        if loop.signature not in self._kernels:
            module, n = divmod(len(self._kernels), _KERNELS_PER_MODULE)
            self._kernels[loop.signature] = module, write_kernel(loop, f"loop{n}")
        module, kernel = self._kernels[loop.signature]
        addresses = (
            *map(self._address, loop.views),
            *(Address(self._arena, self.scalars_offset + 8 * slot) for slot in loop.scalars),
            Address(self._arena, self._partials_offset),
        )
        yield Launch(module, kernel.name, kernel.grid, addresses)
        if kernel.finish_blocks:
            yield Launch(module, f"{kernel.name}_finish", (kernel.finish_blocks,), addresses)

    def _gemms(self, step: Matmul) -> Iterator[Gemm]:
        # A row-major matrix is its column-major transpose, so ask for out' = b' a'.
        views = step.b, step.a, step.out
        *looped, (batch, batch_strides) = sorted(_batch_axes(views), key=_suits_cublas)
        if math.prod(length for length, _ in looped) > _MAX_CALLS_PER_PRODUCT:
            raise Unsupported("a product's batch axes cannot be merged")
        (m, k), n = step.a.shape[-2:], step.out.shape[-1]
        for index in itertools.product(*(range(length) for length, _ in looped)):
            operands = []
            for position, view in enumerate(views):
                shift = sum(i * axis[1][position] for i, axis in zip(index, looped, strict=True))
                row_stride, column_stride = view.strides[-2:]
                plain = column_stride == 1 and row_stride >= view.shape[-1]
                leading = row_stride if plain else column_stride
                address = self._address(view, shift)
                operands.append(Operand(address, not plain, leading, batch_strides[position]))
            first, second, out = operands
            itemsize = step.out.buffer.dtype.itemsize
            yield Gemm(itemsize, n, m, k, first, second, out, step.accumulate, batch)


def _batch_axes(views: tuple[View, ...]) -> list[tuple[int, tuple[int, ...]]]:
    """Each batch axis's length and strides, with neighbours merged where all the views allow."""
    axes = [(1, (0,) * len(views))]
    for axis, length in enumerate(views[0].shape[:-2]):
        strides = tuple(view.strides[axis] for view in views)
        if length > 1 and axes[-1][1] == tuple(length * stride for stride in strides):
            axes[-1] = axes[-1][0] * length, strides
        elif length > 1:
            axes.append((length, strides))
    return axes


def _suits_cublas(axis: tuple[int, tuple[int, ...]]) -> tuple[bool, int]:
    length, strides = axis
    return min(strides) >= 0 and length < 2**31, length


def _set_scalars(count: int) -> str:
    """A kernel that takes numbers as arguments, which needs no copy from the host and no wait."""
    parameters = "".join(f", double s{n}" for n in range(count))
    stores = "".join(f"    to[{n}] = s{n};\n" for n in range(count))
    return f'extern "C" __global__ void set_scalars(double *to{parameters}) {{\n{stores}}}'


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
