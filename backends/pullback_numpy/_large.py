"""Elementwise kernels that put large results in pooled memory, and share huge ones among cores."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from pullback_numpy._pool import POOL_FROM, pool
from pullback_numpy._workers import workers

Kernel = Callable[..., Any]

BYTES_PER_THREAD = 2 << 20
"""Below this, waking a thread beside BLAS's spinning ones costs more than it saves."""


def is_in_c_order(x: Any) -> bool:
    """Whether NumPy would lay a result of `x` out in C order."""
    if x.ndim < 2 or x.flags.c_contiguous:
        return True
    steps = [abs(step) for step, n in zip(x.strides, x.shape, strict=True) if step and n > 1]
    return steps == sorted(steps, reverse=True)


def _output_for(operands: tuple[Any, ...]) -> Any:
    """Give a pooled array just like the one that NumPy would make, or None if that is unsure."""
    shape: Any = None
    dtype: Any = None
    for x in operands:
        if type(x) is float or type(x) is int:
            continue
        if type(x) is bool or type(x) is complex or not (x.flags.c_contiguous or is_in_c_order(x)):
            return None
        if dtype is None:
            shape, dtype = x.shape, x.dtype
        elif x.dtype is not dtype:
            return None
        elif x.shape != shape:
            shape = np.broadcast(*operands).shape
    return pool.empty(shape, dtype) if dtype.kind == "f" else None


def run_large(function: Kernel, *operands: Any) -> Any:
    out = _output_for(operands)
    if out is None:
        return function(*operands)
    if out.nbytes < 2 * BYTES_PER_THREAD:
        return function(*operands, out=out)
    team = workers()
    count = max(min(team.count + 1, out.nbytes // BYTES_PER_THREAD, len(out)), 1)
    arrays = [np.broadcast_to(x, out.shape) if type(x) is ndarray else x for x in operands]

    def piece(i: int) -> Callable[[], Any]:
        rows = slice(len(out) * i // count, len(out) * (i + 1) // count)
        parts = [x[rows] if type(x) is ndarray else x for x in arrays]
        return functools.partial(function, *parts, out=out[rows])

    team.run([piece(i) for i in range(count)])
    return out


def unary(function: Kernel) -> Kernel:
    """Wrap `function(x, out=None)`, which keeps a floating dtype."""

    def kernel(x: Any) -> Any:
        return function(x) if x.nbytes < POOL_FROM else run_large(function, x)

    return kernel


def binary(function: Kernel) -> Kernel:
    """Wrap `function(a, b, out=None)`, which keeps a floating dtype."""

    def kernel(a: Any, b: Any) -> Any:
        if (type(a) is ndarray and a.nbytes >= POOL_FROM) or (
            type(b) is ndarray and b.nbytes >= POOL_FROM
        ):
            return run_large(function, a, b)
        return function(a, b)

    return kernel
