"""The gamma function and its kin: a rational function up to 8, and Stirling's series beyond."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pullback._compiler.algebra.symbolic import (
    Symbolic,
    copysign,
    exp,
    floor,
    isinf,
    log,
    log1p,
    maximum,
    minimum,
    rint,
    sin,
    tan,
    where,
)
from pullback._ops.approximations.rational import fitted

__all__ = ["betaln", "gamma", "gammaln", "gammasgn", "loggamma", "psi", "rgamma"]

_FAR = 8
_PSI_ZERO = 1.4616321325302124, 1.2438149938918909e-08  # the first part is a float32


def _sin_pi(x: Symbolic) -> Symbolic:
    """The whole turns are taken off before they can round."""
    rest = x - 2 * rint(x * 0.5)
    return sin(copysign(minimum(abs(rest), 1 - abs(rest)), rest) * math.pi)


def _is_pole(x: Symbolic) -> Symbolic:
    return (x <= 0) & (x == rint(x))


def _stirling_rest(x: Symbolic) -> Symbolic:
    u = 1 / x
    return u * fitted("stirling_rest", u * u)


def _gammaln_of_positive(x: Symbolic) -> Symbolic:
    # The zeros at 1 and 2 are factors, so they cost no digits. Below 1, it starts from x + 1.
    is_low = x < 1
    near = (x - 1) * where(is_low, x, x - 2) * fitted("gammaln", where(is_low, x + 1, x))
    far = (x - 0.5) * (log(x) - 1) + (_stirling_rest(x) + (math.log(2 * math.pi) - 1) / 2)
    return where(x < _FAR, near - where(is_low, log(x), 0), far)


def gammaln(x: Symbolic) -> Symbolic:
    a = abs(x)
    mirrored = _gammaln_of_positive(a)
    reflected = -log(abs(_sin_pi(a)) * (a / math.pi)) - mirrored
    return where(x < -1e-17, where(isinf(x), x, reflected), mirrored)


def loggamma(x: Symbolic) -> Symbolic:
    return where(x < 0, math.nan, _gammaln_of_positive(x))


def gammasgn(x: Symbolic) -> Symbolic:
    below = floor(x) * 0.5
    left = where(_is_pole(x), math.nan, where(below == floor(below), x.constant(1), -1))
    return where(x < 0, left, where(x == x, copysign(x.constant(1), x), x))


def _gamma_factors(a: Symbolic) -> tuple[Symbolic, Symbolic]:
    """Two factors of `gamma(a)`, or below 1 of `gamma(a + 1)`. They are in range for longer."""
    b = where(a < 1, a + 1, minimum(a, 200 if a.dtype.itemsize == 8 else 45))
    root = b ** ((b - 0.5) * 0.5)
    return root, root * exp(-b) * fitted("gamma", 1 / b)


def _gamma_of_positive(a: Symbolic) -> Symbolic:
    first, second = _gamma_factors(a)
    value = first * second
    return where(a < 1, value / a, where(a == rint(a), rint(value), value))


def gamma(x: Symbolic) -> Symbolic:
    a = abs(x)
    first, second = _gamma_factors(a)
    reflected = -math.pi / (_sin_pi(a) * maximum(a, 1) * second) / first
    reflected = where(_is_pole(x), math.nan, reflected)
    return where(x < 0, reflected, copysign(_gamma_of_positive(a), x))


def rgamma(x: Symbolic) -> Symbolic:
    a = abs(x)
    first, second = _gamma_factors(a)
    reflected = _sin_pi(a) * (maximum(a, 1) / -math.pi) * second * first
    return where(x < 0, where(_is_pole(x), 0, reflected), minimum(x, 1) / second / first)


def psi(x: Symbolic) -> Symbolic:
    a = abs(x)
    u, is_low = 1 / a, a < 1
    # The zero is a factor, so it costs no digits.
    from_zero = (a - where(is_low, x.constant(_PSI_ZERO[0] - 1), _PSI_ZERO[0])) - _PSI_ZERO[1]
    near = from_zero * fitted("psi", where(is_low, a + 1, a))
    far = log(a) - u * (0.5 + u * fitted("psi_rest", u * u))
    above = where(a < _FAR, near, far)  # below 1, this is psi(a + 1)
    reflected = above + where(is_low, 0, u) + math.pi / tan((a - rint(a)) * math.pi)
    return where(x < 0, where(_is_pole(x), math.nan, reflected), above - where(is_low, 1 / x, 0))


def betaln(a: Symbolic, b: Symbolic) -> Symbolic:
    low, high = minimum(a, b), maximum(a, b)
    # Where two poles cancel, the mirror image has none.
    cancel = _is_pole(low) & (high == rint(high)) & (low + high < 1) & ~isinf(low)
    mirror = where(cancel, 1 - low - high, low)
    low, high = minimum(mirror, high), maximum(mirror, high)
    total = low + high
    # By Stirling's series, in a form whose large terms do not cancel.
    far = low * (1 - log(total)) - (high - 0.5) * log1p(low / high)
    far = far + (_stirling_rest(high) - _stirling_rest(total))
    far = where(isinf(high), -low * high, far)
    ratio = where(minimum(high, total) < _FAR, gammaln(high) - gammaln(total), far)
    return where((_is_pole(a) | _is_pole(b)) & ~cancel, math.inf, gammaln(low) + ratio)


def _divided_difference(coefficients: Sequence[float], u: Symbolic, v: Symbolic) -> Symbolic:
    """`(p(u) - p(v)) / (u - v)` for a polynomial, with no subtraction."""
    at_u = slope = u.constant(coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        at_u = at_u * u + coefficient if coefficient else at_u * u
        slope = slope * v + at_u
    return slope


def psi_gap(z: Symbolic, step: Symbolic, order: int, series: tuple[float, ...]) -> Symbolic:
    """`psi(z + step) - psi(z)`, or a derivative in `z`, where both are positive and finite.

    `series` is the asymptotic one in `1 / z`, less its logarithm and the sign of `order + 1`.
    """

    def fall(coefficients: Sequence[float], shift: int) -> Symbolic:
        u, v = 1 / (z + shift), 1 / (z + step + shift)
        return step * minimum(u, v) * maximum(u, v) * _divided_difference(coefficients, u, v)

    steps, power = _FAR + order, [*[0] * (order + 1), math.factorial(order)]
    total = sum((fall(power, shift) for shift in reversed(range(steps))), fall(series, steps))
    if order:
        return -total if order % 2 else total
    start, end = minimum(z, z + step) + steps, abs(step)
    return total + copysign(log1p(end / start), step)
