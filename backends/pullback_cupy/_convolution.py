"""The kernels of `conv`, `conv_transpose` and `conv_weight`.

With many channels they are the ops' own, which go to cuBLAS. With few, matrix products would be
too thin and too many, so convolve.cuh adds up each result directly.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import pullback as pb

Shape: TypeAlias = tuple[int, ...]

CONVOLUTIONS = ("conv", "conv_transpose", "conv_weight")
OPTIONS = ("-std=c++17",)

_MANY_CHANNELS = 16
_BLOCK = 256
_THREADS_WANTED = 1 << 18
_LEAST_TERMS = 32  # for one thread
_C_TYPES = {
    "float32": "float", "float64": "double", "uint64": "unsigned long long",
    "complex64": "complex<float>", "complex128": "complex<double>",
}  # fmt: skip


def source(rank: int, dtype: str, index: str) -> str:
    numbers = [f"n{i}" for i in range(9 * (1 + rank))]
    parameters = ", ".join(["const T *a, const T *b, T *out", *(f"Index {n}" for n in numbers)])
    return "\n".join(
        [
            "#include <cupy/complex.cuh>" if "complex" in dtype else "",
            f"#define RANK {rank}\ntypedef {_C_TYPES[dtype]} T;\ntypedef {index} Index;",
            Path(__file__).with_name("convolve.cuh").read_text(encoding="utf-8"),
            f'extern "C" __global__ void pullback_conv({parameters})',
            f"{{ convolve(a, b, out, Problem{{{', '.join(numbers)}}}); }}",
        ]
    )


@functools.cache
def _compiled(xp: Any, rank: int, dtype: str, index: str) -> Any:
    return xp.RawKernel(source(rank, dtype, index), "pullback_conv", OPTIONS)


def convolution_kernel(op: pb.Op, backend: pb.Backend) -> Callable[..., Any]:
    xp, composed = backend.namespace, pb.extend.declared_kernel(op, backend)
    assert composed is not None

    def kernel(a: Any, b: Any, *, size: Shape, groups: int, **steps: Shape) -> Any:
        # Each operand as (group, row or column, channel, *space).
        if op.name == "conv_weight":
            left, right = (_split(x, 1, groups).swapaxes(0, 1).swapaxes(1, 2) for x in (a, b))
        else:
            left, right = _split(a, 1, groups).swapaxes(0, 1), _split(b, 0, groups)
            right = right.swapaxes(1, 2) if op.name == "conv_transpose" else right
        channels = (left.shape[1], right.shape[1]) if op.name == "conv_weight" else right.shape[1:3]
        dtype = np.result_type(a.dtype, b.dtype)
        is_wide = min(channels) >= _MANY_CHANNELS and dtype.kind in "fc"
        if is_wide or not (a.size and b.size and math.prod(size)):
            return composed(a, b, size=size, groups=groups, **steps)
        out = _directly(xp, left, right, size, _index_steps(op.name, **steps), dtype)
        out = out.reshape(*out.shape[:-2], -1)
        if op.name == "conv_weight":
            return xp.ascontiguousarray(out.transpose(-1, *range(out.ndim - 1)))
        return out.transpose(0, -1, *range(1, out.ndim - 1))

    return kernel


def _split(x: Any, axis: int, groups: int) -> Any:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _index_steps(name: str, stride: Shape, offset: Shape, dilation: Shape) -> list[Shape]:
    """The last four fields of each `Axis` of convolve.cuh."""
    axes = zip(stride, offset, dilation, strict=True)
    if name == "conv_transpose":
        return [(1, -gap, shift, step) for step, shift, gap in axes]
    if name == "conv_weight":
        return [(gap, step, -shift, 1) for step, shift, gap in axes]
    return [(step, gap, -shift, 1) for step, shift, gap in axes]


def _directly(
    xp: Any, a: Any, b: Any, size: Shape, steps: list[Shape], dtype: np.dtype[Any]
) -> Any:
    """Give (row, *size, group, column)."""
    # Integers wrap alike in any width, and a count of truths tells whether there is one.
    wide = np.promote_types(dtype, np.float32) if dtype.kind in "fc" else np.dtype(np.uint64)
    a = a.astype(dtype, copy=False).astype(wide, copy=False)
    b = b.astype(dtype, copy=False).transpose(*range(2, b.ndim), 0, 1)
    b = xp.ascontiguousarray(b, wide)
    *terms, groups, columns = b.shape
    shape = a.shape[1], *size, groups, columns

    wanted = min(_THREADS_WANTED // math.prod(shape), math.prod(terms) // _LEAST_TERMS)
    parts = []
    for count in terms:
        parts.append(max(1, min(wanted, count)))
        wanted //= parts[-1]
    out = xp.empty((math.prod(parts), *shape), wide)

    strides = [stride // wide.itemsize for stride in a.strides]
    numbers = [out.size, groups, shape[0], columns, terms[0], parts[0], *strides[:3]]
    reach = [out.size, b.size, sum(n * abs(step) for n, step in zip(a.shape, strides, strict=True))]
    for *axis, fields in zip(
        a.shape[3:], strides[3:], size, terms[1:], parts[1:], steps, strict=True
    ):
        numbers += *axis, *fields
        reach.append(axis[2] * fields[0] + axis[3] * abs(fields[1]) + abs(fields[2]) + fields[3])
    index, number = ("int", np.int32) if max(reach) < 2**30 else ("long long", np.int64)
    run = _compiled(xp, len(size), wide.name, index)
    run((-(-out.size // _BLOCK),), (_BLOCK,), (a, b, out, *map(number, numbers)))
    return (out.sum(0) if len(out) > 1 else out[0]).astype(dtype, copy=False)
