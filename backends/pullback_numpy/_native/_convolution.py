"""Convolutions in native code, planned once for each layout of their operands."""

from __future__ import annotations

import platform
import warnings
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from pullback_numpy._blas import find_blas
from pullback_numpy._native._contraction import ARENA, Target, plan_contraction
from pullback_numpy._native._products import widest_prelude
from pullback_numpy._native._steps import Stage, Table
from pullback_numpy._native._toolchain import BuildError, Toolchain, find_toolchain
from pullback_numpy._native._windows import Layout, Shape, Sliding, describe
from pullback_numpy._pool import pool

Array: TypeAlias = np.ndarray[Any, Any]

_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")


def convolve(
    roles: str, a: Array, b: Array, dtype: np.dtype[Any], settings: dict[str, Any]
) -> Array | None:
    """Give the third of "x", "w" and "y" in float32 or float64, or None with no compiler."""
    try:
        toolchain = find_toolchain()
    except BuildError:
        return None
    a, b = _readable(a, dtype), _readable(b, dtype)
    operands = (a.shape, a.strides), (b.shape, b.strides)
    program = _planned(roles, operands, dtype, Sliding(**settings), toolchain)
    return program(a, b) if program else None


def _readable(x: Array, dtype: np.dtype[Any]) -> Array:
    is_ready = type(x) is np.ndarray and x.dtype == dtype and x.flags.aligned
    return x if is_ready else np.array(x, dtype)


@lru_cache(maxsize=1024)
def _planned(
    roles: str,
    operands: tuple[tuple[Shape, Shape], ...],
    dtype: np.dtype[Any],
    sliding: Sliding,
    toolchain: Toolchain,
) -> Convolution | None:
    layouts = {
        role: Layout(shape, tuple(step // dtype.itemsize for step in strides))
        for role, (shape, strides) in zip(roles, operands, strict=True)
    }
    (a, _), (b, _) = operands
    result, leading = {
        "xw": ("y", (a[0], b[0])),
        "yw": ("x", (a[0], b[1] * sliding.groups)),
        "xy": ("w", (b[1], a[1] // sliding.groups)),
    }[roles]
    shape = *leading, *sliding.size
    if 0 in shape:
        return None
    try:
        return Convolution(layouts, result, shape, dtype, sliding, toolchain)
    except BuildError as error:
        _warn_once(f"Convolution is running on NumPy, more slowly, because {error}.")
        return None


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@cache
def _has_widest_vectors(toolchain: Toolchain) -> bool:
    """Only the compiler knows, since its flags may rule them out."""
    source = f"{widest_prelude(4, toolchain.vector_bytes)}\nint lanes(void) {{ return LANES; }}"
    (library,) = toolchain.load([source])
    return bool(4 * library.symbols["lanes"]() > toolchain.vector_bytes)


class Convolution:
    def __init__(
        self,
        operands: dict[str, Layout],
        result: str,
        shape: Shape,
        dtype: np.dtype[Any],
        sliding: Sliding,
        toolchain: Toolchain,
    ) -> None:
        order = [*range(len(shape))] if result == "w" else [0, *range(2, len(shape)), 1]
        strides, size = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], size = size, size * shape[axis]
        axes = describe({**operands, result: Layout(shape, tuple(strides))}, sliding)
        has_widest = _has_widest_vectors(toolchain)
        target = Target(dtype.itemsize, toolchain.vector_bytes, has_widest, _IS_ARM)
        steps = plan_contraction(axes, target, may_split_sums=result == "w")

        table = self._table = Table(toolchain, find_blas())
        table.entries += steps.entries
        table.build(steps.arguments)
        stages = [Stage(range(len(steps.entries)))]
        self._program, self._new_arena = table.program(stages, ARENA + 1, steps.temp_bytes)
        self._new_result = pool.allocator(tuple(shape[axis] for axis in order), dtype)
        self._axes = tuple(map(order.index, range(len(shape))))

    def __call__(self, a: Array, b: Array) -> Array:
        result: Array = self._new_result()
        self._table.run(self._program, (a, b, result, self._new_arena()), None)
        return result.transpose(self._axes)
