"""Products of many tiny matrices. NumPy calls BLAS for each, which costs far more than its sums."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback_numpy._large.layouts import is_in_c_order
from pullback_numpy._large.native import ByLayout, NativeCall
from pullback_numpy._pool import pool

MAX_VOLUME = 64
"""Multiplications in one product. With more, BLAS beats NumPy's elementwise loops."""
MIN_COUNT = 512
_BLOCK = 2048  # matrices that stay in the cache

_calls: ByLayout[NativeCall] = ByLayout()


def matmul(a: Any, b: Any) -> Any:
    """`np.matmul` for floats that it would accept, or None if NumPy must do it."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n, count = a.shape[-2:], b.shape[-1], math.prod(stack)
    if count < MIN_COUNT or not (is_in_c_order(a[..., 0, 0]) and is_in_c_order(b[..., 0, 0])):
        return None
    a, b = (np.broadcast_to(x, stack + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
    dtype, sides, strides = key = a.dtype, (count, m, k, n), a.strides + b.strides
    native = _calls.get(key) or _calls.keep(
        key, NativeCall(8 * (a.nbytes + b.nbytes), lambda lib: lib.stack(dtype, sides, strides))
    )
    out = pool.empty((*stack, m, n), dtype)
    call = native.find() or _run_on_numpy
    return out if call(a, b, out.reshape(count, m, n)) else None


def _run_on_numpy(a: Any, b: Any, out: Any) -> bool:
    """Add the terms in order, as native code does. Give False if NumPy would have warned."""
    heeded = [name for name, action in np.geterr().items() if action != "ignore"]
    try:
        with np.errstate(**dict.fromkeys(heeded, "raise")):  # type: ignore[arg-type]
            for start in range(0, len(out), _BLOCK):
                block = slice(start, start + _BLOCK)
                x, y = a[block].T.copy(), b[block].T.copy()  # so that the loops run along the stack
                out[block] = np.transpose(sum(x[i] * y[:, i, None] for i in range(len(x))))
    except FloatingPointError:
        return False
    return True
