"""The order of a result's axes in memory, and the fewest axes that walk some arrays alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]


def is_in_c_order(x: Any) -> bool:
    """Whether NumPy would lay a result of `x` out in C order."""
    if x.ndim < 2 or x.flags.c_contiguous:
        return True
    steps = [abs(step) for step, n in zip(x.strides, x.shape, strict=True) if step and n > 1]
    return steps == sorted(steps, reverse=True)


def is_broadcast(x: Any) -> bool:
    steps = x.strides
    return 0 in steps and any(n > 1 and not step for n, step in zip(x.shape, steps, strict=True))


def slowest_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def order_of_result(arrays: Sequence[Any], ndim: int) -> list[int]:
    """Give the axes of an elementwise result as NumPy would lay them out, the slowest first."""
    if all(map(is_in_c_order, arrays)):
        return list(range(ndim))
    corners = [*{(x.shape, x.strides): x[(slice(2),) * x.ndim] for x in arrays}.values()]
    result = np.nditer([*corners, None], op_dtypes=[*(x.dtype for x in corners), bool]).operands[-1]
    return sorted(range(ndim), key=lambda axis: (-result.strides[axis], -result.shape[axis]))


def dense_strides(shape: Shape, order: Sequence[int], itemsize: int) -> Shape:
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def broadcast_strides(x: Any, ndim: int) -> Shape:
    own = [step if n > 1 else 0 for n, step in zip(x.shape, x.strides, strict=True)]
    return (*(0,) * (ndim - x.ndim), *own)


def merged(
    shape: Shape, order: Sequence[int], strides: Sequence[Shape]
) -> tuple[Shape, list[Shape]]:
    """Walk the axes in `order`, and join those that every array steps through evenly."""
    lengths: list[int] = []
    steps: list[Shape] = []  # for each axis that is left, every array's stride
    for axis in order:
        if (n := shape[axis]) == 1:
            continue
        own = tuple(each[axis] for each in strides)
        if steps and steps[-1] == tuple(step * n for step in own):
            lengths[-1] *= n
            steps[-1] = own
        else:
            lengths.append(n)
            steps.append(own)
    return tuple(lengths), [tuple(own[i] for own in steps) for i in range(len(strides))]
