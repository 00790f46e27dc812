"""Fourier transforms by SciPy, if it is installed. Unlike NumPy's, they use vectors and threads."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from pullback_numpy._forking import fork_guard
from pullback_numpy._pool import POOL_FROM, pool
from pullback_numpy._settings import thread_limit

_Array: TypeAlias = np.ndarray[Any, Any]

_BYTES_PER_THREAD = 1 << 19  # with less, waking them takes back what they save


@functools.cache
def _library() -> tuple[ModuleType, int]:
    try:
        return importlib.import_module("scipy.fft"), thread_limit()
    except ImportError:
        return np.fft, 1


def _transform(name: str, x: _Array, length: int | None, axes: tuple[int, ...], norm: str) -> Any:
    if x.ndim > 1 and not x.flags.c_contiguous:  # NumPy's result keeps the order in memory
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        if order != sorted(order):
            moved = _transform(name, x.transpose(order), length, (*map(order.index, axes),), norm)
            return moved.transpose(np.argsort(order))
    with fork_guard.lock:  # a fork would end the library's threads in mid-transform
        library, threads = _library()
        # For other dtypes, the two libraries promote differently.
        if library is np.fft or x.dtype.char not in "fdFD" or not x.size:
            library, options = np.fft, {}
        else:
            options = {"workers": max(1, min(threads, x.nbytes // _BYTES_PER_THREAD))}
            if x.nbytes >= POOL_FROM and x.dtype.kind == "c" and name != "irfft":
                x, given = pool.empty(x.shape, x.dtype), x  # a copy costs less than fresh pages
                x[...], options["overwrite_x"] = given, True
        if len(axes) > 1:
            return getattr(library, name + "n")(x, None, axes, norm, **options)
        return getattr(library, name)(x, length, axes[0], norm, **options)


def _fftn(x: _Array, *, axes: tuple[int, ...], norm: str, inverse: bool) -> Any:
    return _transform("ifft" if inverse else "fft", x, None, axes, norm)


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "fft.fft": lambda x, *, axis, norm, inverse: _fftn(x, axes=(axis,), norm=norm, inverse=inverse),
    "fft.fftn": _fftn,
    "fft.irfft": lambda x, *, n, axis, norm: _transform("irfft", x, n, (axis,), norm),
    "fft.rfft": lambda x, *, axis, norm: _transform("rfft", x, None, (axis,), norm),
}
