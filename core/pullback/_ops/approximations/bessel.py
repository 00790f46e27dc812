"""Bessel functions of orders 0 and 1: a fit in `x` near 0, and one in `1 / x` beyond."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from pullback._compiler.algebra.symbolic import Symbolic, copysign, cos, exp, log, sin, sqrt, where
from pullback._ops.approximations.rational import fitted

__all__ = ["i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "y0", "y1"]

_WAVES_FROM = 5


def _scaled_i(n: int, x: Symbolic) -> Symbolic:
    a = abs(x)
    value = where(a < 16, a**n * fitted(f"i{n}e_near", a), fitted(f"i{n}e_far", 1 / a) / sqrt(a))
    return copysign(value, x) if n else value


def _i(n: int, x: Symbolic) -> Symbolic:
    root = exp(abs(x) * 0.5)
    return _scaled_i(n, x) * root * root


def _k_near(n: int, x: Symbolic) -> Symbolic:
    logarithmic, rest = log(x) * fitted(f"i{n}_small", x * x), fitted(f"k{n}_rest", x * x)
    return where(x == 0, math.inf, 1 / x + x * (rest + logarithmic) if n else rest - logarithmic)


def _scaled_k_far(n: int, x: Symbolic) -> Symbolic:
    return fitted(f"k{n}e_far", 1 / x) / sqrt(x)


def _k(n: int, x: Symbolic) -> Symbolic:
    return where(x <= 1, _k_near(n, x), _scaled_k_far(n, x) * exp(-x))


def _scaled_k(n: int, x: Symbolic) -> Symbolic:
    return where(x <= 1, _k_near(n, x) * exp(x), _scaled_k_far(n, x))


def _waves(n: int, a: Symbolic) -> tuple[Symbolic, Symbolic]:
    """J and Y in Hankel's form. Subtracting the phase from `a` itself would round."""
    u, plus, minus = 1 / a, sin(a) + cos(a), sin(a) - cos(a)
    cosine, sine = (minus, -plus) if n else (plus, minus)
    p, q = fitted(f"hankel_p{n}", u * u), u * fitted(f"hankel_q{n}", u * u)
    size = (1 / math.sqrt(math.pi)) / sqrt(a)
    return size * (p * cosine - q * sine), size * (p * sine + q * cosine)


def _j_near(n: int, x: Symbolic) -> Symbolic:
    return x**n * fitted(f"j{n}_near", x * x)


def _j(n: int, x: Symbolic) -> Symbolic:
    far = _waves(n, abs(x))[0]
    return where(abs(x) < _WAVES_FROM, _j_near(n, x), where(x < 0, -far, far) if n else far)


def _y(n: int, x: Symbolic) -> Symbolic:
    near = log(x) * _j_near(n, x) * (2 / math.pi) + x**n * fitted(f"y{n}_rest", x * x)
    near = where(x == 0, -math.inf, near - (2 / math.pi) / x if n else near)
    return where(x < _WAVES_FROM, near, _waves(n, x)[1])


def _orders(function: Callable[[int, Symbolic], Symbolic]) -> list[Callable[[Symbolic], Symbolic]]:
    return [partial(function, n) for n in range(2)]


i0, i1 = _orders(_i)
i0e, i1e = _orders(_scaled_i)
j0, j1 = _orders(_j)
k0, k1 = _orders(_k)
k0e, k1e = _orders(_scaled_k)
y0, y1 = _orders(_y)
