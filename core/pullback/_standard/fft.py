"""The transforms of `numpy.fft` along one axis, from the standard's extension of that name."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pullback._standard.array import Array

__all__ = ["fft", "ifft", "irfft", "rfft"]


def _transform(name: str, x: Array, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    if name == "rfft" and x.dtype.kind == "c":
        raise TypeError(f"rfft takes real values, not {x.dtype}")
    dtype = np.result_type(x, 1j)
    real = np.finfo(dtype).dtype
    if n is None:
        n = 2 * x.shape[axis] - 2 if name == "irfft" else x.shape[axis]
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if not x.size:  # some libraries refuse an empty stack
        shape = list(x.shape)
        shape[axis] = n // 2 + 1 if name == "rfft" else n
        return x.place.zeros(shape, real if name == "irfft" else dtype)
    x = x.astype(real if name == "rfft" else dtype)
    return x.place.call(f"fft.{name}", x, n=n, axis=axis, norm=norm or "backward")


fft, ifft, irfft, rfft = (functools.partial(_transform, name) for name in __all__)
