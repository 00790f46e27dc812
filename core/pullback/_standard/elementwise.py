"""NumPy's ufuncs. NumPy says what dtype each computes in, so the library never has to promote."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback._standard.array import Array
from pullback._standard.place import place_of

__all__ = ["clip", "imag", "isclose", "real", "round", "sinc", "where"]

_SAME_NAME = """
    add bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp expm1 floor
    floor_divide hypot isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp maximum
    minimum multiply negative nextafter not_equal remainder sign signbit sin sinh sqrt subtract tan
    tanh trunc
"""
STANDARD = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "absolute": "abs", "conjugate": "conj", "invert": "bitwise_invert", "power": "pow",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "rint": "round",
}  # fmt: skip
"""The standard's name for each ufunc that it has."""

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")


def promoted(*operands: Any) -> list[Any]:
    """Give arrays of the operands' common dtype, on one device."""
    place, dtype = place_of(*operands), np.result_type(*operands)
    return [place.asarray(x, dtype) for x in operands]


def _weak_type(x: Any) -> Any:
    if type(x) in (int, float, complex):
        return type(x)
    return x.dtype if hasattr(x, "dtype") else np.result_type(x)


def _check_broadcast(arrays: Sequence[Any]) -> None:
    if len(shapes := {x.shape for x in arrays if x.shape}) > 1:
        np.broadcast_shapes(*shapes)  # for NumPy's error


def _ufunc(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    ufunc = getattr(np, name)

    def run(*operands: Any) -> Any:
        place = place_of(*operands)
        if name in _COMPARISONS:
            operands = _comparable(*operands)
        dtypes = ufunc.resolve_dtypes((*map(_weak_type, operands), *[None] * ufunc.nout))
        arrays = [place.asarray(x, dtype) for x, dtype in zip(operands, dtypes, strict=False)]
        _check_broadcast(arrays)
        if dtypes[0].kind == "b" and name not in _BITWISE:  # the standard has no sums of truths
            arrays = [x.astype(np.int8) for x in arrays]
        found = compute(*arrays)
        if ufunc.nout == 1:
            return found.astype(dtypes[-1])
        return tuple(x.astype(t) for x, t in zip(found, dtypes[ufunc.nin :], strict=True))

    return run


def _comparable(a: Any, b: Any) -> tuple[Any, Any]:
    """NumPy compares integers exactly, even where no dtype holds both."""
    if type(a) is int and type(b) is not int:
        return _comparable(b, a)[::-1]
    if np.result_type(a).kind in "iu" and type(a) is not int:
        if type(b) is int and not np.iinfo(a.dtype).min <= b <= np.iinfo(a.dtype).max:
            return a.astype(float), -math.inf if b < 0 else math.inf
        if np.result_type(b).kind in "iu" and np.result_type(a, b).kind == "f":
            left, right = (
                where(y < 0, 1, where(x < 0, 0, x).astype(np.uint64)) for x, y in ((a, b), (b, a))
            )
            return left, right
    return a, b


def _standard(name: str, *arrays: Any) -> Any:
    return arrays[0].place.call(STANDARD[name], *arrays)


def where(condition: Any, a: Any, b: Any) -> Any:
    place, dtype = place_of(condition, a, b), np.result_type(a, b)
    arrays = place.asarray(condition, bool), place.asarray(a, dtype), place.asarray(b, dtype)
    _check_broadcast(arrays)
    return place.call("where", *arrays)


def _complex(re: Any, im: Any) -> Any:
    """`re + 1j * im` would lose the sign of a zero, and make a NaN of an infinity."""
    dtype = np.result_type(re, 1j)
    size = abs(im)
    unbounded = where(isnan(im), dtype.type(complex(0, math.nan)), dtype.type(complex(0, math.inf)))
    z = abs(re) + where(isfinite(im), where(isfinite(im), size, 0) * 1j, unbounded)
    z = where(signbit(re) ^ signbit(im), z.conj(), z)
    return where(signbit(re), -z, z)


def real(x: Array) -> Array:
    if x.dtype.kind != "c":
        return x
    return x.linked(lambda z: z.place.call("real", z), lambda new: _complex(new, imag(x)))


def imag(x: Array) -> Any:
    if x.dtype.kind != "c":
        return x.place.zeros(x.shape, x.dtype)
    return x.linked(lambda z: z.place.call("imag", z), lambda new: _complex(real(x), new))


def clip(x: Array, low: Any = None, high: Any = None) -> Array:
    x = x if low is None else UFUNCS["maximum"](x, low)
    return x if high is None else UFUNCS["minimum"](x, high)


def isclose(a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, _ = promoted(a, b, 1.0)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def round(x: Any, decimals: int = 0) -> Any:
    if x.dtype.kind in "iu" and decimals >= 0:
        return x.copy()
    if not decimals:
        return rint(x)
    scale = 10.0 ** abs(decimals)
    return (rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale).astype(x.dtype)


def sinc(x: Any) -> Any:
    angle = where(x == 0, 1, x) * math.pi
    return where(x == 0, 1, UFUNCS["sin"](angle) / angle)


def _whole(name: str, x: Array) -> Any:
    if x.dtype.kind == "c":
        return _complex(_whole(name, x.real), _whole(name, x.imag))
    return _standard(name, x) if x.dtype.kind == "f" else x


def _divided(name: str, a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return _standard(name, a, b)
    return where(b == 0, 0, _standard(name, a, where(b == 0, 1, b)))


def _ordered(name: str, a: Any, b: Any) -> Any:
    if a.dtype.kind != "c":
        return _standard(name, a, b)
    by_parts = (a.real < b.real) | ((a.real == b.real) & _standard(name, a.imag, b.imag))
    return by_parts & ~isnan(a) & ~isnan(b)


def _extreme(name: str, a: Any, b: Any) -> Any:
    if a.dtype.kind != "c":
        return _standard(name, a, b)
    return where(isnan(a) | (a >= b if name == "maximum" else a <= b), a, b)


def _skipping_nans(name: str, a: Array, b: Array) -> Any:
    return where(isnan(a), b, where(isnan(b), a, UFUNCS[name](a, b)))


def _power(a: Any, b: Any) -> Any:
    if a.dtype.kind == "i" and (b < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    found = _standard("power", a, b)
    return where(b == 0, 1, found) if a.dtype.kind == "c" else found


def _fmod(a: Any, b: Array) -> Any:
    size = abs(a) % abs(b)
    return copysign(size, a) if a.dtype.kind == "f" else where(a < 0, -size, size)


def _cbrt(x: Array) -> Any:
    root = copysign(abs(x) ** (1 / 3), x)
    return where(isfinite(x) & (x != 0), root - (root - x / (root * root)) / 3, x)


def _ldexp(x: Any, n: Any) -> Any:
    """Scale in three steps, since 2**n alone may be out of range."""
    n = clip(n.astype(np.int64), -3000, 3000)
    third = 2.0 ** (n // 3).astype(float)
    return x.astype(float) * third * third * 2.0 ** (n - n // 3 * 2).astype(float)


def _frexp(x: Any) -> tuple[Any, Any]:
    size = where(isfinite(x) & (x != 0), abs(x), 0.5).astype(float)
    exponent = UFUNCS["floor"](UFUNCS["log2"](size)).astype(np.int64) + 1
    fraction = _ldexp(size, -exponent)  # next to a power of 2, the logarithm may be rounded to it
    exponent = exponent + (fraction >= 1) - (fraction < 0.5)
    return _ldexp(x, -exponent), exponent


def _modf(x: Array) -> tuple[Any, Any]:
    whole = UFUNCS["trunc"](x)
    return copysign(where(UFUNCS["isinf"](x), 0, x - whole), x), whole


def _gcd(a: Any, b: Any) -> Any:
    a, b = abs(a) + 0 * b, abs(b) + 0 * a
    while b.any():
        a, b = where(b == 0, a, b), a % b
    return a


def _logaddexp2(a: Any, b: Any) -> Any:
    gap = where(a == b, 0, abs(a - b))
    return UFUNCS["maximum"](a, b) + UFUNCS["log1p"](2**-gap) / math.log(2)


def _each(compose: Callable[..., Any], *names: str) -> dict[str, Callable[..., Any]]:
    return {name: functools.partial(compose, name) for name in names}


_COMPOSED: dict[str, Callable[..., Any]] = {
    **_each(_standard, *STANDARD),
    **_each(_whole, "ceil", "floor", "rint", "trunc"),
    **_each(_divided, "floor_divide", "remainder"),
    **_each(_ordered, "less", "less_equal"),
    **_each(_extreme, "maximum", "minimum"),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "bitwise_count": lambda x: sum((abs(x) >> bit) & 1 for bit in range(8 * x.itemsize)),
    "cbrt": _cbrt,
    "conjugate": lambda x: _standard("conjugate", x) if x.dtype.kind == "c" else x,
    "exp2": lambda x: 2**x,
    "fabs": abs,
    "fmax": functools.partial(_skipping_nans, "maximum"),
    "fmin": functools.partial(_skipping_nans, "minimum"),
    "fmod": _fmod,
    "frexp": _frexp,
    "gcd": _gcd,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "heaviside": lambda x, at_zero: where(isnan(x), x, where(x == 0, at_zero, x > 0)),
    "lcm": lambda a, b: abs(a) // _gcd(a, b) * abs(b),
    "ldexp": _ldexp,
    "logaddexp2": _logaddexp2,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "modf": _modf,
    "positive": lambda x: x,
    "power": _power,
    "reciprocal": lambda x: 1 / x,
    "spacing": lambda x: (
        UFUNCS["nextafter"](x, where(x < 0, -math.inf, math.inf).astype(x.dtype)) - x
    ),
    "square": lambda x: x * x,
}
UFUNCS: dict[str, Any] = {name: _ufunc(name, compute) for name, compute in _COMPOSED.items()}
UFUNCS |= {"abs": UFUNCS["absolute"], "conj": UFUNCS["conjugate"]}
copysign: Any = UFUNCS["copysign"]
isfinite: Any = UFUNCS["isfinite"]
isnan: Any = UFUNCS["isnan"]
rint: Any = UFUNCS["rint"]
signbit: Any = UFUNCS["signbit"]
