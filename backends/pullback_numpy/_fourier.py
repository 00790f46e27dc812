"""Fourier transforms by the fastest library that is installed: DUCC, SciPy or NumPy."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback_numpy._forking import fork_guard
from pullback_numpy._pool import POOL_FROM, pool
from pullback_numpy._settings import thread_limit

_Array: TypeAlias = np.ndarray[Any, Any]

_BYTES_PER_THREAD = 1 << 18  # with less, waking them takes back what they save


class _Transform(NamedTuple):
    name: str
    """That of NumPy's function of one axis."""
    axes: tuple[int, ...]
    norm: str
    length: int | None = None


def _by_numpy(library: Any, how: _Transform, x: _Array, **options: Any) -> Any:
    if len(how.axes) > 1:
        return getattr(library, how.name + "n")(x, None, how.axes, how.norm, **options)
    return getattr(library, how.name)(x, how.length, how.axes[0], how.norm, **options)


def _by_scipy(library: Any, how: _Transform, x: _Array, threads: int) -> Any:
    in_place = x.nbytes >= POOL_FROM and x.dtype.kind == "c" and how.name != "irfft"
    if in_place:
        x, given = pool.empty(x.shape, x.dtype), x  # a copy costs less than fresh pages
        x[...] = given
    return _by_numpy(library, how, x, workers=threads, overwrite_x=in_place)


def _by_ducc(library: Any, how: _Transform, x: _Array, threads: int) -> Any:
    shape, dtype, axis = list(x.shape), np.promote_types(x.dtype, "F"), how.axes[0]
    function, forward = library.fft.c2c, how.name in ("fft", "rfft")
    if how.name == "rfft":
        function, shape[axis] = library.fft.r2c, shape[axis] // 2 + 1
    elif how.length is not None:
        function = functools.partial(library.fft.c2r, lastsize=how.length)
        shape[axis], x, dtype = how.length, x.astype(dtype, copy=False), np.finfo(dtype).dtype
    square_roots = 1 if how.norm == "ortho" else 2 * ((how.norm == "forward") == forward)
    out = pool.empty(tuple(shape), dtype)
    function(x, how.axes, forward=forward, inorm=square_roots, out=out, nthreads=threads)
    return out


_LIBRARIES = {"ducc0": _by_ducc, "scipy.fft": _by_scipy}


@functools.cache
def _fastest() -> tuple[Callable[..., Any] | None, int]:
    """Give what transforms in place of NumPy, and the most threads that it may use."""
    for name, transform in _LIBRARIES.items():
        with suppress(ImportError):
            return functools.partial(transform, importlib.import_module(name)), thread_limit()
    return None, 1


def _run(how: _Transform, x: _Array) -> Any:
    if x.ndim > 1 and not x.flags.c_contiguous:  # NumPy's result keeps the order in memory
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        if order != sorted(order):
            moved = how._replace(axes=(*map(order.index, how.axes),))
            return _run(moved, x.transpose(order)).transpose(np.argsort(order))
    with fork_guard.lock:  # a fork would end the library's threads in mid-transform
        transform, threads = _fastest()
        # For other dtypes, the libraries promote differently.
        is_plain = x.dtype.char in "fdFD" and x.dtype.isnative and x.flags.aligned and x.size
        if transform is None or not is_plain or (how.name, x.dtype.kind) == ("rfft", "c"):
            return _by_numpy(np.fft, how, x)
        return transform(how, x, max(1, min(threads, x.nbytes // _BYTES_PER_THREAD)))


def _fftn(x: _Array, *, axes: tuple[int, ...], norm: str, inverse: bool) -> Any:
    return _run(_Transform("ifft" if inverse else "fft", axes, norm), x)


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "fft.fft": lambda x, *, axis, norm, inverse: _fftn(x, axes=(axis,), norm=norm, inverse=inverse),
    "fft.fftn": _fftn,
    "fft.irfft": lambda x, *, n, axis, norm: _run(_Transform("irfft", (axis,), norm, n), x),
    "fft.rfft": lambda x, *, axis, norm: _run(_Transform("rfft", (axis,), norm), x),
}
