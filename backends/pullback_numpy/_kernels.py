"""Kernels that are quicker on NumPy than the ones written against any array namespace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view

from pullback_numpy._forking import fork_guard
from pullback_numpy._large import binary, is_in_c_order, run_large, unary
from pullback_numpy._pool import POOL_FROM, pool

_add_up: Any = np.add.reduce
_times = np.multiply


def _sum(x: Any, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    return _add_up(x, axis, None, None, keepdims)


def _broadcast_to(x: Any, *, shape: tuple[int, ...]) -> Any:
    """np.broadcast_to builds an iterator, which takes longer than a small op."""
    if x.shape == shape:
        return x
    x, extra = np.asarray(x), len(shape) - x.ndim
    if not x.shape:
        return _read_only(ndarray(shape, x.dtype, x, 0, (0,) * extra))
    sizes = list(zip(x.shape, shape[extra:], x.strides, strict=False))
    if (
        extra < 0
        or not x.size
        or not x.flags.c_contiguous
        or any(n not in (1, m) for n, m, _ in sizes)
    ):
        return np.broadcast_to(x, shape)
    strides = (0,) * extra + tuple([stride if n == m else 0 for n, m, stride in sizes])
    return _read_only(ndarray(shape, x.dtype, x, 0, strides))


def _read_only(view: Any) -> Any:
    view.setflags(write=False)
    return view


def _where(condition: Any, a: Any, b: Any) -> Any:
    masks = type(b) is int and b == 0 and type(a) is type(condition) is ndarray
    if masks and a.size > 2048 and a.dtype.char in "efd" and condition.dtype == bool:
        # Multiplying the bits selects exactly, with no branch to mispredict.
        return np.multiply(a.view(f"u{a.itemsize}"), condition).view(a.dtype)
    return np.where(condition, a, b)


def _take(x: Any, positions: Any, *, axis: int) -> Any:
    if x.flags.c_contiguous:  # or `take` would first copy all of `x`
        return x.take(positions, axis)
    return x[(*(slice(None),) * axis, positions)]


def _diagonal(x: Any, *, offset: int) -> Any:
    view = x.diagonal(offset)
    view.flags.writeable = x.flags.writeable  # `einsum("ii->i", x)` takes writes
    return view


def _sliding_window(x: Any, *, width: int, axis: int) -> Any:
    return sliding_window_view(x, width, axis)


def _tanh_slope(head: Any, y: Any, out: Any = None) -> Any:
    if out is None:
        return (1 - y * y) * head
    np.subtract(1, np.multiply(y, y, out), out)
    return np.multiply(out, head, out)


def _multiply(a: Any, b: Any) -> Any:
    if type(a) is ndarray and a.nbytes >= POOL_FROM:
        # The gradient of a sum is one number, broadcast, and that number is often 1.
        is_one = not any(a.strides) and a.dtype.kind == "f" and a.flat[0] == 1
        if is_one and type(b) is ndarray and (a.shape, a.dtype) == (b.shape, b.dtype):
            return b if b.flags.c_contiguous else run_large(np.multiply, a, b)
    elif type(b) is not ndarray or b.nbytes < POOL_FROM:
        return _times(a, b)
    return run_large(_times, a, b)


def _matmul(a: Any, b: Any) -> Any:
    if a.nbytes + b.nbytes < 4096:  # BLAS does not share so small a product among its threads
        return np.matmul(a, b)
    with fork_guard.lock:  # a fork during one of OpenBLAS's products hangs the child
        return _pooled_matmul(a, b)


def _pooled_matmul(a: Any, b: Any) -> Any:
    if a.nbytes + b.nbytes < POOL_FROM // 4 or a.dtype is not b.dtype:
        return np.matmul(a, b)
    batch = a.shape[:-2]
    if batch != b.shape[:-2] or (batch and not (is_in_c_order(a) and is_in_c_order(b))):
        return np.matmul(a, b)
    return np.matmul(a, b, pool.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype))


_UNARY = ("absolute", "cos", "exp", "log", "log1p", "negative", "sin", "sqrt", "square", "tanh")
_BINARY = ("add", "divide", "maximum", "minimum", "power", "subtract")

KERNELS: dict[str, Callable[..., Any]] = {
    **{name: unary(getattr(np, name)) for name in _UNARY},
    **{name: binary(getattr(np, name)) for name in _BINARY},
    "broadcast_to": _broadcast_to,
    "diagonal": _diagonal,
    "matmul": _matmul,
    "multiply": _multiply,
    "sliding_window": _sliding_window,
    "sum": _sum,
    "take": _take,
    "tanh_slope": binary(_tanh_slope),
    "where": _where,
}
