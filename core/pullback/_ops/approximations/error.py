"""The scaled error function, the inverses and their kin."""

from __future__ import annotations

import math

from pullback._compiler.algebra.symbolic import (
    Symbolic,
    copysign,
    exp,
    isinf,
    log,
    log1p,
    minimum,
    rint,
    sqrt,
    where,
)
from pullback._ops.approximations.rational import fitted

__all__ = ["dawsn", "erfcinv", "erfcx", "erfi", "erfinv", "exp1", "log_ndtr", "ndtri"]

_ROOT_2 = math.sqrt(2)


def _exp_of_square(a: Symbolic, scale: float) -> Symbolic:
    """`exp(scale * a**2)`. It would magnify a rounded square, so that of `high` is exact."""
    a = minimum(a, 60)
    high = rint(a * 64) * (1 / 64)
    return exp(high * high * scale) * exp((a - high) * (a + high) * scale)


def _erfcx_of_positive(a: Symbolic) -> Symbolic:
    u = 1 / (a + 1)
    return u * fitted("erfcx", u)


def erfcx(x: Symbolic) -> Symbolic:
    right = _erfcx_of_positive(abs(x))
    return where(x < 0, 2 * _exp_of_square(-x, 1) - right, right)


def log_ndtr(x: Symbolic) -> Symbolic:
    scaled = _erfcx_of_positive(abs(x) * (1 / _ROOT_2)) * 0.5
    return where(x < 0, log(scaled) - x * 0.5 * x, log1p(-scaled * _exp_of_square(x, -0.5)))


def _inverse(y: Symbolic, tail: Symbolic) -> Symbolic:
    """`erfinv(y)`, given `1 - abs(y)` with all its digits."""
    root = sqrt(-log(tail))
    far = where(tail == 0, math.inf, root * fitted("erfcinv", 1 / root))
    return where(abs(y) <= 0.75, y * fitted("erfinv", y * y), copysign(far, y))


def erfinv(y: Symbolic) -> Symbolic:
    return _inverse(y, 1 - abs(y))


def erfcinv(q: Symbolic) -> Symbolic:
    return _inverse(1 - q, minimum(q, 2 - q))


def ndtri(p: Symbolic) -> Symbolic:
    return _inverse(2 * p - 1, 2 * minimum(p, 1 - p)) * _ROOT_2


def dawsn(x: Symbolic) -> Symbolic:
    a, u = abs(x), 1 / x
    beyond = where(a < 7, fitted("dawsn_middle", a), fitted("dawsn_far", u * u))
    return where(a < 4, x * fitted("dawsn_near", x * x), u * beyond)


def erfi(x: Symbolic) -> Symbolic:
    root = _exp_of_square(abs(x), 0.5)
    return where(isinf(x), x, dawsn(x) * (2 / math.sqrt(math.pi)) * root * root)


def exp1(x: Symbolic) -> Symbolic:
    u = 1 / x
    return where(x <= 1, fitted("exp1_rest", x) - log(x), u * fitted("exp1_far", u) * exp(-x))
