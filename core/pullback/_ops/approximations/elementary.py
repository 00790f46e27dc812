"""The special functions that are a few elementary ones, with care at the edges."""

from __future__ import annotations

import math

import numpy as np

from pullback._compiler.algebra.symbolic import (
    Symbolic,
    copysign,
    exp,
    expm1,
    hypot,
    isinf,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    sin,
    trunc,
    where,
)

__all__ = [
    "boxcox", "boxcox1p", "entr", "exp10", "exprel", "huber", "kl_div", "pseudo_huber", "rel_entr",
]  # fmt: skip


def entr(x: Symbolic) -> Symbolic:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * log(x)))


def _divergence(x: Symbolic, y: Symbolic, inside: Symbolic, at_zero: Symbolic) -> Symbolic:
    edge = where((x == 0) & (y >= 0), at_zero, math.inf)
    return where((x > 0) & (y > 0), inside, where(isnan(x) | isnan(y), math.nan, edge))


def rel_entr(x: Symbolic, y: Symbolic) -> Symbolic:
    ratio = x / y
    is_normal = (ratio > float(np.finfo(x.dtype).tiny)) & (ratio < math.inf)
    far = where(is_normal, log(ratio), log(x) - log(y))
    logarithm = where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far)
    return _divergence(x, y, x * logarithm, x.constant(0))


def kl_div(x: Symbolic, y: Symbolic) -> Symbolic:
    return _divergence(x, y, rel_entr(x, y) + (y - x), y)


def huber(delta: Symbolic, r: Symbolic) -> Symbolic:
    loss = where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return where(delta < 0, math.inf, loss)


def pseudo_huber(delta: Symbolic, r: Symbolic) -> Symbolic:
    share = where(isinf(r) & ~isinf(delta), 1, abs(r) / (hypot(delta, r) + delta))
    return where(delta < 0, math.inf, where((delta == 0) | (r == 0), 0, delta * share * abs(r)))


def exprel(x: Symbolic) -> Symbolic:
    root = exp(x * 0.5)
    large = where(isinf(x), x, root / x * root)
    return where(x == 0, 1, where(x > 80, large, expm1(x) / x))


def exp10(x: Symbolic) -> Symbolic:
    return x.constant(10) ** x


def _boxcox(logarithm: Symbolic, lmbda: Symbolic) -> Symbolic:
    exponent = lmbda * logarithm
    power = where(isinf(exponent), expm1(exponent) / lmbda, logarithm * exprel(exponent))
    return where(lmbda == 0, logarithm, power)


def boxcox(x: Symbolic, lmbda: Symbolic) -> Symbolic:
    return _boxcox(log(x), lmbda)


def boxcox1p(x: Symbolic, lmbda: Symbolic) -> Symbolic:
    return _boxcox(log1p(x), lmbda)


def sinc(x: Symbolic) -> Symbolic:
    return where(x == 0, 1, sin(x * math.pi) / (x * math.pi))


def fractional_part(x: Symbolic) -> Symbolic:
    return copysign(where(isinf(x), 0, x - trunc(x)), x)


def ldexp(x: Symbolic, n: Symbolic) -> Symbolic:
    """By three powers of two that are each in range.

    The last is the largest, so an earlier product rounds only where the result will be 0.
    """
    limit = np.finfo(x.dtype).maxexp - 2
    parts = []
    for _ in range(3):
        parts.append(maximum(minimum(n, limit), -limit))
        n = n - parts[-1]
    for part in reversed(parts):
        x = x * part.ufunc("exp2")
    return x
