"""Linear algebra on matrices that are large enough to wake OpenBLAS's threads, but not to use them.

Once woken they spin for 0.1 s, on the cores that the following ops need.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from pullback_numpy._large.products import on_one_blas_thread
from pullback_numpy._pool import pool

_MIN_ENTRIES, _MAX_ENTRIES = 64**2, 256**2
_MAX_CHOLESKY_ENTRIES = 640**2  # it takes far less arithmetic than the others
_CROWDED_STRIDE = 1024  # rows this far apart compete for a few lines of the cache


def factorisation_kernel(name: str, usual: Callable[..., Any]) -> Callable[..., Any]:
    most = _MAX_CHOLESKY_ENTRIES if "cholesky" in name else _MAX_ENTRIES
    large = _cholesky if name == "linalg.cholesky" else usual

    def kernel(*arrays: Any, **settings: Any) -> Any:
        if getattr(arrays[0], "size", 0) < _MIN_ENTRIES or arrays[0].ndim < 2:
            return usual(*arrays, **settings)
        if any(x.shape[-2] * x.shape[-1] > most for x in arrays if np.ndim(x) > 1):
            return large(*arrays, **settings)
        return on_one_blas_thread(lambda spared: large(*arrays, **settings))

    return kernel


def _cholesky(a: Any) -> Any:
    """NumPy's spends most of its time in transposing a matrix whose side is a power of two."""
    if a.ndim == 2 and a.dtype.char in "fdFD" and not a.strides[0] % _CROWDED_STRIDE:
        out, wide = pool.empty(a.shape, a.dtype), np.promote_types(a.dtype, float)
        # To LAPACK, rows are columns, and so the lower triangle is the upper one.
        with suppress(FloatingPointError), np.errstate(all="ignore", invalid="raise"):
            _umath_linalg.cholesky_up(a.T.astype(wide, copy=False), out=out.T)
            return out
    return np.linalg.cholesky(a)
