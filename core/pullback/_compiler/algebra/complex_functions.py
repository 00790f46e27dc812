"""NumPy's ufuncs on complex numbers, as formulas for the real and imaginary parts.

Each has NumPy's results at infinities, NaN and signed zeros, within its domain in `DOMAINS`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from pullback._compiler.algebra import symbolic as real
from pullback._compiler.algebra.symbolic import Symbolic, copysign, isfinite, isinf, isnan, where

Parts: TypeAlias = tuple[Symbolic, Symbolic]

MAX_WHOLE_POWER = 99
"""Up to this, NumPy multiplies."""


def multiply(a: Symbolic, b: Symbolic, c: Symbolic, d: Symbolic) -> Parts:
    return a * c - b * d, a * d + b * c


def divide(a: Symbolic, b: Symbolic, c: Symbolic, d: Symbolic) -> Parts:
    """Smith's algorithm, which squares nothing."""
    is_flat = abs(c) >= abs(d)
    long, short = where(is_flat, c, d), where(is_flat, d, c)
    is_zero = (c == 0) & (d == 0)
    ratio = short / long
    scale = 1 / where(is_zero, 0, long + short * ratio)
    re = where(is_flat, a + b * ratio, a * ratio + b)
    im = where(is_flat, b - a * ratio, b * ratio - a)
    return where(is_zero, a, re) * scale, where(is_zero, b, im) * scale


def reciprocal(x: Symbolic, y: Symbolic) -> Parts:
    is_flat = abs(x) >= abs(y)
    long, short = where(is_flat, x, y), where(is_flat, y, x)
    ratio = short / long
    size = long + short * ratio
    return where(is_flat, 1, ratio) / size, -where(is_flat, ratio, 1) / size


def sign(x: Symbolic, y: Symbolic) -> Parts:
    size = real.hypot(x, y)
    is_wide, is_edge = isinf(x), isinf(size) | (size == 0)
    re = where(is_wide, copysign(x.constant(1), x), 0)
    im = where(is_wide | (size == 0), 0, copysign(x.constant(1), y))
    re, im = (where(is_wide & isinf(y), math.nan, limit) for limit in (re, im))
    return where(is_edge, re, x / size), where(is_edge, im, y / size)


def _largest_exponent(x: Symbolic) -> int:
    return int(math.log(np.finfo(x.dtype).max))


def exp(x: Symbolic, y: Symbolic) -> Parts:
    overflows = x > _largest_exponent(x)  # though its product with a sine may not
    size = real.exp(where(overflows, x * 0.5, x))
    rest = where(overflows, size, 1)
    has_no_angle = isinf(x) & ~isfinite(y)
    re = where(has_no_angle, size, size * real.cos(y) * rest)
    im = where(has_no_angle & (x < 0), 0, size * real.sin(y) * rest)
    return re, where(y == 0, y, im)


def expm1(x: Symbolic, y: Symbolic) -> Parts:
    half = real.sin(y * 0.5)
    return real.expm1(x) * real.cos(y) - 2 * half * half, real.exp(x) * real.sin(y)


def _rescaling(x: Symbolic, y: Symbolic) -> Symbolic:
    """A power of two whose square brings the modulus among the normal numbers."""
    limits, size = np.finfo(x.dtype), abs(x) + abs(y)
    factor = where(size < float(limits.tiny), x.constant(2.0**limits.nmant), 1)
    return where(size > float(limits.max) / 4, 0.5, factor)


def log(x: Symbolic, y: Symbolic) -> Parts:
    factor = _rescaling(x, y) ** 2
    size = real.hypot(x * factor, y * factor)
    long, short = real.maximum(abs(x), abs(y)), real.minimum(abs(x), abs(y))
    near_one = real.log1p((long - 1) * (long + 1) + short * short) * 0.5
    far = where(factor == 1, real.log(size), real.log(size) - real.log(factor))
    return where(abs(size - 1) < 0.3, near_one, far), real.arctan2(y, x)


def _log_to_base(base: float) -> Callable[[Symbolic, Symbolic], tuple[Symbolic, ...]]:
    return lambda x, y: tuple(part * (1 / math.log(base)) for part in log(x, y))


def sqrt(x: Symbolic, y: Symbolic) -> Parts:
    factor = _rescaling(x, y)
    a, b = abs(x) * factor**2, y * factor**2
    long = real.sqrt((a + real.hypot(a, b)) * 0.5) / factor
    short = where(long == 0, 0, abs(y) / (long + long))
    long, short = where(isinf(y), math.inf, long), where(isinf(y), math.inf, short)
    return where(x < 0, short, long), copysign(where(x < 0, long, short), y)


def _at_zero(x: Symbolic, y: Symbolic, limit: Any, power: Parts) -> Parts:
    is_zero = (x == 0) & (y == 0)
    return where(is_zero, limit, power[0]), where(is_zero, limit, power[1])


def power(x: Symbolic, y: Symbolic, p: Symbolic, q: Symbolic) -> Parts:
    limit = where(p > 0, x.constant(0), math.nan)
    re, im = _at_zero(x, y, limit, exp(*multiply(p, q, *log(x, y))))
    is_constant = (p == 0) & (q == 0)
    return where(is_constant, 1, re), where(is_constant, 0, im)


def whole_power(x: Symbolic, y: Symbolic, n: int) -> Parts:
    """By repeated squaring, in NumPy's order."""
    one, square = (x.constant(1), x.constant(0)), (x, y)
    if n == 0:
        return one
    product = None if 0 < n <= 3 else one
    for digit in reversed(f"{abs(n):b}"):
        if digit == "1":
            product = multiply(*product, *square) if product else square
        square = multiply(*square, *square)
    assert product is not None
    return _at_zero(x, y, 0, product) if n > 0 else _at_zero(x, y, math.nan, divide(*one, *product))


def sinh(x: Symbolic, y: Symbolic) -> Parts:
    return real.sinh(x) * real.cos(y), real.cosh(x) * real.sin(y)


def cosh(x: Symbolic, y: Symbolic) -> Parts:
    return real.cosh(x) * real.cos(y), real.sinh(x) * real.sin(y)


def tanh(x: Symbolic, y: Symbolic) -> Parts:
    """Kahan's form, which does not cancel. Far out, `sinh(x) ** 2` would overflow."""
    t, s = real.tan(y), real.sinh(x)
    secant_squared, is_far = 1 + t * t, abs(x) > 20
    below = 1 + secant_squared * s * s
    re = where(is_far, copysign(x.constant(1), x), secant_squared * s * real.cosh(x) / below)
    return re, where(is_far, 4 * t / secant_squared * real.exp(-2 * abs(x)), t / below)


def _circular(hyperbolic: Callable[..., Parts]) -> Callable[[Symbolic, Symbolic], Parts]:
    """Give `-i f(i z)`, for an odd `f`."""
    return lambda x, y: hyperbolic(y, x)[::-1]


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": multiply,
    "square": lambda x, y: multiply(x, y, x, y),
    "negative": lambda x, y: (-x, -y),
    "conjugate": lambda x, y: (x, -y),
    "absolute": real.hypot,
    "rint": lambda x, y: (real.rint(x), real.rint(y)),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "isnan": lambda x, y: isnan(x) | isnan(y),
    "isinf": lambda x, y: isinf(x) | isinf(y),
    "isfinite": lambda x, y: isfinite(x) & isfinite(y),
}
"""Short formulas, which the optimiser sees into."""

ROUTINES: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (divide, reciprocal, sign, exp, expm1, log, sqrt, power)},
    **{f.__name__: f for f in (sinh, cosh, tanh)},
    "log2": _log_to_base(2),
    "log10": _log_to_base(10),
    "log1p": lambda x, y: (real.log(real.hypot(x + 1, y)), real.arctan2(y, x + 1)),
    "sin": _circular(sinh),
    "tan": _circular(tanh),
    "cos": lambda x, y: cosh(-y, x),
}


def _is_moderate(x: Symbolic, y: Symbolic) -> Symbolic:
    return (abs(x) < _largest_exponent(x)) & isfinite(y)


def _power_is_moderate(x: Symbolic, y: Symbolic, p: Symbolic, q: Symbolic) -> Symbolic:
    """NumPy multiplies for a whole exponent, and what overflows on the way then gives NaN."""
    size = real.maximum(abs(x), abs(y))
    exponent = (abs(p) + abs(q)) * (abs(real.log(where(size == 0, 1, size))) + 0.35)
    return exponent < _largest_exponent(x)


DOMAINS: dict[str, Callable[..., Symbolic]] = {
    "sinh": _is_moderate,
    "cosh": _is_moderate,
    "sin": lambda x, y: _is_moderate(y, x),
    "cos": lambda x, y: _is_moderate(y, x),
    **dict.fromkeys(("tan", "tanh"), ARITHMETIC["isfinite"]),
    "power": _power_is_moderate,
    "reciprocal": lambda x, y: (x != 0) | (y != 0),  # versions of NumPy differ at the pole
}
"""Where the formulas hold that do not hold everywhere. Beyond, the kernels give the answer."""
