"""Kernels for the ops whose own would get another answer from CuPy than from NumPy."""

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


KERNELS: dict[str, Callable[..., Any]] = {
    "argmax": _first("max"),
    "argmin": _first("min"),
    "power": _power,
    "prod": _prod,
}
"""Each takes the namespace first."""
