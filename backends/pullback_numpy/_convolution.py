"""The kernels of `conv`, `conv_transpose` and `conv_weight`, which are native where that pays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback_numpy._forking import fork_guard

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]

CONVOLUTIONS = {"conv": "xw", "conv_transpose": "yw", "conv_weight": "xy"}
"""Each takes two of the input, the weight and the output, and gives the third."""

_SHORT_SEQUENCES = 1 << 17
"""Up to so many products NumPy's own function is quick, and spares a first call the compiler."""


def convolution_kernel(op: pb.Op, backend: pb.Backend) -> Callable[..., Array]:
    roles, composed = CONVOLUTIONS[op.name], pb.extend.declared_kernel(op, backend)
    assert composed is not None

    def kernel(a: Array, b: Array, **settings: Any) -> Array:
        ends = _ends_of_sequences(roles, a, b, **settings)
        if not (ends and a.size * b.size <= _SHORT_SEQUENCES):
            found = _natively(roles, a, b, settings)
            if found is not None:
                return found
        with fork_guard.lock:  # a fork during one of OpenBLAS's products hangs the child
            if ends:
                return _of_sequences(a[0, 0], b[0, 0, :: 1 if roles == "yw" else -1], *ends)
            result: Array = composed(a, b, **settings)
            return result

    return kernel


def _ends_of_sequences(
    roles: str,
    a: Array,
    b: Array,
    *,
    size: Shape,
    offset: Shape,
    stride: Shape,
    dilation: Shape,
    groups: int,
) -> tuple[int, int] | None:
    """What to crop from `np.convolve`, if that serves and does not do much more than is needed."""
    if not (stride == dilation == (1,) and a.shape[:2] == b.shape[:2] == (1, 1)):
        return None
    m, n = a.size, b.size
    before = offset[0] if roles == "yw" else n - 1 - offset[0]
    after = m + n - 1 - before - size[0]
    if min(before, after, m - 1, n - 1) < 0:
        return None
    is_valid, is_most = min(before, after) >= min(m, n) - 1, before + after <= max(m, n)
    return (before, after) if is_valid or is_most or m * n <= _SHORT_SEQUENCES else None


def _of_sequences(a: Array, v: Array, before: int, after: int) -> Array:
    margin = min(len(a), len(v)) - 1
    skipped = margin if min(before, after) >= margin else 0
    whole = np.convolve(a, v, "valid" if skipped else "full")
    return whole[None, None, before - skipped : len(whole) - after + skipped]


def _natively(roles: str, a: Array, b: Array, settings: dict[str, Any]) -> Array | None:
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.char not in "efdFD" or not (a.size and b.size):
        return None
    with fork_guard.lock:  # a child would wait for ever for an import that was under way
        from pullback_numpy._native._convolution import convolve

    if dtype.char in "fd":
        return convolve(roles, a, b, dtype, settings)
    real = np.dtype("d" if dtype.char == "D" else "f")
    total = None
    with np.errstate(all="ignore"):
        for i, left in enumerate(_parts(a, real)):
            for j, right in enumerate(_parts(b, real)):
                product = convolve(roles, left, right, real, settings)
                if product is None:
                    return None
                if total is None:
                    total = product.astype(dtype)
                elif i != j:
                    total.imag += product
                else:
                    total.real -= product
    return total


def _parts(x: Array, dtype: np.dtype[Any]) -> list[Array]:
    return [part.astype(dtype) for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
