"""Kernels that are quicker on NumPy than the ones written against any array namespace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _sum(x: Any, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    return np.add.reduce(x, axis, None, None, keepdims)


def _broadcast_to(x: Any, *, shape: tuple[int, ...]) -> Any:
    """np.broadcast_to builds an iterator, which takes longer than a small op."""
    if x.shape == shape:
        return x
    x, extra = np.asarray(x), len(shape) - x.ndim
    sizes = list(zip(x.shape, shape[extra:], x.strides, strict=False))
    if extra < 0 or not x.size or not x.flags.c_contiguous or any(n not in (1, m) for n, m, _ in sizes):
        return np.broadcast_to(x, shape)
    strides = (0,) * extra + tuple([stride if n == m else 0 for n, m, stride in sizes])
    view = np.ndarray(shape, x.dtype, x, 0, strides)
    view.flags.writeable = False
    return view


def _where(condition: Any, a: Any, b: Any) -> Any:
    if type(b) is int and b == 0 and type(a) is type(condition) is np.ndarray:
        if a.size > 2048 and a.dtype.kind == "f" and a.itemsize <= 8 and condition.dtype == bool:
            # Multiplying the bits selects exactly, with no branch to mispredict.
            return np.multiply(a.view(f"u{a.itemsize}"), condition).view(a.dtype)
    return np.where(condition, a, b)


KERNELS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "broadcast_to": _broadcast_to,
    "where": _where,
}
