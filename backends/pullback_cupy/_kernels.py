"""Kernels for the ops whose own would be slow on CuPy, or get another answer than NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _first(extreme: str) -> Callable[..., Any]:
    def position(xp: Any, x: Any, *, axis: int, keepdims: bool) -> Any:
        """Of several NaNs, CuPy gives the position of any."""
        if x.dtype.kind not in "fc":
            return getattr(x, f"arg{extreme}")(axis=axis, keepdims=keepdims)
        wins = (x == getattr(x, extreme)(axis=axis, keepdims=True)) | xp.isnan(x)
        return wins.argmax(axis=axis, keepdims=keepdims)

    return position


def _prod(xp: Any, x: Any, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    return xp.prod(x, axis=axis, keepdims=keepdims)


def _power(xp: Any, a: Any, b: Any) -> Any:
    """CuPy gives 0 for an integer to a negative power. Only an array of exponents is waited for."""
    kind = b.dtype.kind if hasattr(b, "dtype") else "i" * (type(b) is int and b < 0)
    if kind == "i" and xp.result_type(a, b).kind == "i" and (type(b) is int or (b < 0).any()):
        raise ValueError("Integers to negative integer powers are not allowed.")
    return xp.power(a, b)


def _fftn(xp: Any, x: Any, *, axes: tuple[int, ...], norm: str, inverse: bool) -> Any:
    """cuFFT takes all the axes in one plan."""
    return (xp.fft.ifftn if inverse else xp.fft.fftn)(x, None, axes, norm)


KERNELS: dict[str, Callable[..., Any]] = {
    "argmax": _first("max"),
    "argmin": _first("min"),
    "fft.fftn": _fftn,
    "power": _power,
    "prod": _prod,
}
"""Each takes the namespace first."""
