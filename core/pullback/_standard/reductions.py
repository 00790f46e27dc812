"""Sums, products, truths and their running forms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback._base.annotations import AxisLike, DTypeLike
from pullback._standard.array import Array
from pullback._standard.elementwise import promoted
from pullback._standard.shapes import concatenate, moveaxis

__all__ = [
    "all", "any", "count_nonzero", "cumprod", "cumsum", "mean", "packbits", "prod", "sum",
    "trace", "unpackbits",
]  # fmt: skip


def as_rows(x: Any, axis: Any, keepdims: bool) -> tuple[Any, tuple[int, ...]]:
    """Give a matrix with a row for each result of a reduction, and the results' shape."""
    (x,) = promoted(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = [i for i in range(x.ndim) if i not in axes]
    rows = x.transpose([*kept, *axes]).reshape(
        [math.prod(x.shape[i] for i in part) for part in (kept, axes)]
    )
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i in kept]
    return rows, tuple(shape)


def _reduced(name: str, x: Array, axis: AxisLike | None, keepdims: bool) -> Any:
    rows, shape = as_rows(x, axis, keepdims)
    return rows.place.call(name, rows, axis=1).astype(rows.dtype).reshape(shape)


def _widened(x: Array, dtype: DTypeLike | None) -> Any:
    """NumPy adds up small integers and truths as large integers."""
    (x,) = promoted(x)
    if dtype is None:
        dtype = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype)
    return x.astype(dtype)


def sum(
    x: Array,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
) -> Any:
    return _reduced("sum", _widened(x, dtype), axis, keepdims)


def prod(
    x: Array,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
) -> Any:
    return _reduced("prod", _widened(x, dtype), axis, keepdims)


def mean(x: Any, axis: AxisLike | None = None, *, keepdims: bool = False) -> Any:
    rows, shape = as_rows(x, axis, keepdims)
    return (sum(rows, 1) / rows.shape[1]).reshape(shape)


def all(x: Array, axis: AxisLike | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("all", _widened(x, bool), axis, keepdims)


def any(x: Array, axis: AxisLike | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("any", _widened(x, bool), axis, keepdims)


def count_nonzero(x: Any, axis: AxisLike | None = None, *, keepdims: bool = False) -> Any:
    return sum(_widened(x, bool), axis, keepdims=keepdims)


def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return sum(x.diagonal(offset, axis1, axis2), -1)


def _running(name: str, x: Array, axis: int | None) -> Any:
    if axis is None:
        x, axis = x.ravel(), 0
    return x.place.call(name, x, axis=normalize_axis_index(axis, x.ndim)).astype(x.dtype)


def cumsum(x: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
    return _running("cumulative_sum", _widened(x, dtype), axis)


def cumprod(x: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
    return _running("cumulative_prod", _widened(x, dtype), axis)


def _shifts(x: Array, bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError(f'bitorder must be "big" or "little", not {bitorder!r}')
    return x.place.arange(8)[:: -1 if bitorder == "big" else 1]


def _padded(x: Array, length: int) -> Any:
    return concatenate([x, x.place.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)], -1)


def packbits(x: Any, axis: int | None = None, bitorder: str = "big") -> Any:
    if x.dtype.kind not in "biu":
        raise TypeError(f"packbits takes integers or truth values, not {x.dtype}")
    lines = (x.ravel() if axis is None else moveaxis(x, axis, -1)) != 0
    count = -(-lines.shape[-1] // 8)
    bits = _padded(lines, 8 * count).reshape(*lines.shape[:-1], count, 8)
    return moveaxis(sum(bits << _shifts(x, bitorder), -1).astype(np.uint8), -1, axis or 0)


def unpackbits(x: Array, axis: int | None = None, count: Any = None, bitorder: str = "big") -> Any:
    if x.dtype != np.uint8:
        raise TypeError(f"unpackbits takes uint8, not {x.dtype}")
    lines = x.ravel() if axis is None else moveaxis(x, axis, -1)
    length = 8 * lines.shape[-1]
    bits = (lines[..., None] >> _shifts(x, bitorder) & 1).reshape(*lines.shape[:-1], length)
    bits = _padded(bits, max(length, count or 0))[..., :count]
    return moveaxis(bits.astype(np.uint8), -1, axis or 0)
