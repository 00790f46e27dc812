"""Pieces of densities and of tails, in forms whose values and derivatives keep their digits.

Both sides of each `where` are computed. The one that is not taken passes nothing back, so it may
be NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor, special

LOG_2, LOG_PI = math.log(2), math.log(math.pi)
LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
HUGE = 1e17
"""Adding 1 to it changes nothing, and its square still fits single precision."""


class Power(NamedTuple):
    """`base**exponent`, or with `of_complement`, `(1 - base)**exponent`."""

    base: Tensor
    exponent: Tensor | float
    of_complement: bool = False

    def log(self) -> Tensor:
        if self.of_complement:
            return special.xlog1py(self.exponent, -self.base)
        return special.xlogy(self.exponent, self.base)

    def split(self) -> tuple[Tensor, Tensor]:
        """Give a logarithm and a factor, such that the power is `exp(logarithm) * factor`.

        Near 0 a low power is taken as it is, since its derivatives cancel in logarithms.
        """
        base = 1 - self.base if self.of_complement else self.base
        is_direct = (base < 1e-3) & (self.exponent < 8)
        return pb.where(is_direct, 0, self.log()), pb.where(is_direct, base**self.exponent, 1)


class Density:
    """`exp(log_rest)`, times the powers that vanish or blow up at the ends of the support."""

    def __init__(self, log_rest: Tensor | float, *powers: Power) -> None:
        self._log_rest, self._powers = log_rest, powers

    def log(self) -> Tensor:
        return pb.asarray(sum((power.log() for power in self._powers), self._log_rest))

    def value(self) -> Tensor:
        parts = [power.split() for power in self._powers]
        rest = exp(pb.asarray(sum((logarithm for logarithm, _ in parts), self._log_rest)))
        return math.prod((factor for _, factor in parts), start=rest)


def exp(x: Tensor) -> Tensor:
    """It is flat once it has underflowed, even where the slope of `x` is infinite."""
    value = pb.exp(x)
    return pb.where(value == 0, 0, value)


def log_complement(log_p: Tensor) -> Tensor:
    """`log(1 - p)`."""
    return pb.where(log_p > -LOG_2, pb.log(-pb.expm1(log_p)), pb.log1p(-exp(log_p)))


def log_probability(p: Tensor, complement: Tensor) -> Tensor:
    return pb.where(p < 0.5, pb.log(p), pb.log1p(-complement))


def one_sided_abs(x: Tensor) -> Tensor:
    """`abs(x)` with the slope 1 at 0, for a formula that is smooth there although it is even."""
    return pb.where(x < 0, -x, x)


def log1p_square(x: Tensor) -> Tensor:
    """`log(1 + x**2)`, with no overflow."""
    is_huge = abs(x) > HUGE
    logarithm = pb.log1p(x * pb.where(is_huge, pb.sign(x), x))
    return pb.where(is_huge, 2 * logarithm, logarithm)


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The constant comes first."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def log1p_over(c: Tensor, x: Tensor) -> Tensor:
    """`log1p(c * x) / c`, which is smooth across `c = 0`."""
    series = polynomial([1 / k for k in range(1, 19)], -c * x)
    return pb.where(abs(c * x) < 0.1, x * series, pb.log1p(c * x) / c)


def log_rising(x: Tensor, step: Tensor | float) -> Tensor:
    """`gammaln(x + step) - gammaln(x)`, which cancels at a large `x`. `step` is not negative."""

    def stirling(x: Tensor) -> Tensor:
        inverse = 1 / x
        return inverse * polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], inverse * inverse)

    end = x + step
    far = (x - 0.5) * pb.log1p(step / x) + step * (pb.log(end) - 1) + (stirling(end) - stirling(x))
    return pb.where(x > 30, far, special.gammaln(end) - special.gammaln(x))


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """`betaln`, of ops that `jit` fuses."""
    low, high = pb.where(a < b, a, b), pb.where(a < b, b, a)
    return special.gammaln(low) - log_rising(high, low)


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    fewer = pb.minimum(k, n - k)
    return log_rising(n - fewer + 1, fewer) - special.gammaln(fewer + 1)


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def log_average(
    log_f: Callable[..., Tensor], start: Tensor, width: Tensor, *args: Tensor
) -> Tensor:
    """The logarithm of the mean of `f(t, *args)` over an interval, by Gauss-Legendre quadrature.

    It is right to rounding for a piece of a bell curve that falls by up to `exp(-70)`.
    """
    nodes, log_weights = (
        pb.asarray(x, width.dtype, device=width.device)
        for x in ((_NODES + 1) / 2, np.log(_WEIGHTS / 2))
    )
    terms = log_f(start[..., None] + width[..., None] * nodes, *(x[..., None] for x in args))
    return special.logsumexp(terms + log_weights, axis=-1)
