"""The normal distribution, and those that are made of it."""

from __future__ import annotations

import math
from typing import Any

import pullback as pb
from pullback import Tensor, special
from pullback_scipy.stats._formulas import (
    LOG_2,
    LOG_ROOT_2_PI,
    Density,
    exp,
    log_average,
    log_complement,
    log_probability,
    one_sided_abs,
)
from pullback_scipy.stats._univariate import Continuous

ROOT_HALF = math.sqrt(0.5)


def log_bell(z: Tensor) -> Tensor:
    return -0.5 * (z * z) - LOG_ROOT_2_PI


class Normal(Continuous):
    """The normal distribution."""

    def _density(self, z: Tensor) -> Density:
        return Density(log_bell(z))

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        return special.ndtr(-z if upper else z)

    def _log_tail(self, z: Tensor, upper: bool) -> Tensor:
        return special.log_ndtr(-z if upper else z)

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return -special.ndtri(q) if upper else special.ndtri(q)


class LogNormal(Continuous):
    """The log-normal distribution, whose logarithm has the standard deviation `s`."""

    shapes, _ends, _is_open = "s", (0, math.inf), True

    def _density(self, z: Tensor, s: Tensor) -> Density:
        log_z = pb.log(z)
        return Density(log_bell(log_z / s) - log_z - pb.log(s))

    def _tail(self, z: Tensor, upper: bool, s: Tensor) -> Tensor:
        return special.ndtr(pb.log(z) / (-s if upper else s))

    def _log_tail(self, z: Tensor, upper: bool, s: Tensor) -> Tensor:
        return special.log_ndtr(pb.log(z) / (-s if upper else s))

    def _quantile(self, q: Tensor, upper: bool, s: Tensor) -> Tensor:
        return pb.exp(special.ndtri(q) * (-s if upper else s))


class HalfNormal(Continuous):
    """The distribution of the magnitude of a normal variable."""

    _ends = (0, math.inf)

    def _density(self, z: Tensor) -> Density:
        return Density(-0.5 * (z * z) + (LOG_2 - LOG_ROOT_2_PI))

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        return (special.erfc if upper else special.erf)(z * ROOT_HALF)

    def _log_tail(self, z: Tensor, upper: bool) -> Tensor:
        below = self._tail(z, False)
        if upper:
            return pb.where(z < 1, pb.log1p(-below), LOG_2 + special.log_ndtr(-z))
        return log_probability(below, self._tail(z, True))


def _log_mass(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of the normal probability from `a` to `b`."""
    flips = a + b > 0  # into the left tail, where the distribution function has its digits
    a, b = pb.where(flips, -b, a), pb.where(flips, -a, b)
    up_to_b = pb.where(b == math.inf, 0, special.log_ndtr(b))
    up_to_a = pb.where(a == -math.inf, a, special.log_ndtr(a))
    width, middle = b - a, (a + b) / 2
    narrow = pb.log(width) + log_bell(middle) + width * width * (middle * middle - 1) / 24
    wide = up_to_b + log_complement(up_to_a - up_to_b)
    return pb.where(width * (1 - middle) < 1e-3, narrow, wide)


class TruncatedNormal(Continuous):
    """The normal distribution, cut off `a` and `b` standard deviations from its mean."""

    shapes = "a, b"

    def _is_valid(self, a: Any, b: Any) -> Any:
        return a < b

    def _support(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a, b

    def _density(self, z: Tensor, a: Tensor, b: Tensor) -> Density:
        return Density(log_bell(z) - _log_mass(a, b))

    def _log_tail(self, z: Tensor, upper: bool, a: Tensor, b: Tensor) -> Tensor:
        whole = _log_mass(a, b)
        below, above = _log_mass(a, z) - whole, _log_mass(z, b) - whole
        own, other = (above, below) if upper else (below, above)
        return pb.where(own < -LOG_2, own, log_complement(other))


class SkewNormal(Continuous):
    """The skew-normal distribution, which leans to the side of the sign of `a`."""

    shapes = "a"

    def _is_valid(self, a: Any) -> Any:
        return abs(a) < math.inf

    def _density(self, z: Tensor, a: Tensor) -> Density:
        return Density(pb.where(abs(z) == math.inf, -math.inf, self._log_density(z, a)))

    def _log_density(self, z: Tensor, a: Tensor) -> Tensor:
        return LOG_2 + log_bell(z) + special.log_ndtr(a * z)

    def _log_tail(self, z: Tensor, upper: bool, a: Tensor) -> Tensor:
        # On its light side the density is nearly a bell. The two sides add up to a half-normal.
        distance, lean = one_sided_abs(z), one_sided_abs(a)
        slope, curvature = distance * (1 + a * a), 1 + 0.6 * a * a
        width = (80 / (slope + pb.hypot(slope, pb.sqrt(80 * curvature)))).detach()
        light = pb.log(width) + log_average(self._log_density, distance, width, -lean)
        both = LOG_2 + special.log_ndtr(-distance)
        is_heavy = (z < 0) == (a < 0)
        outer = pb.where(is_heavy, both + log_complement(light - both), light)
        inner = pb.log(special.erf(distance * ROOT_HALF) + exp(light))
        is_most = is_heavy & (outer > -LOG_2)
        return pb.where(
            (z < 0) != upper,
            pb.where(is_most, log_complement(inner), outer),
            pb.where(is_most, inner, log_complement(outer)),
        )


class InverseGaussian(Continuous):
    """The inverse Gaussian distribution, of mean `mu`."""

    shapes, _ends, _is_open = "mu", (0, math.inf), True

    def _density(self, z: Tensor, mu: Tensor) -> Density:
        return Density(log_bell((z / mu - 1) / pb.sqrt(z)) - 1.5 * pb.log(z))

    def _log_tail(self, z: Tensor, upper: bool, mu: Tensor) -> Tensor:
        # Both terms of the tail that faces away from the mean have the factor exp(-near**2).
        is_above, root = z > mu, pb.sqrt(2 * z)
        near, far = (z / mu - 1) / root, special.erfcx((z / mu + 1) / root)
        terms = special.erfcx(pb.where(is_above, near, -near)) + pb.where(is_above, -far, far)
        outer = pb.log(terms / 2) - near * near
        return pb.where(is_above == upper, outer, log_complement(outer))


class VonMises(Continuous):
    """The von Mises distribution of an angle. Each whole turn adds 1 to its `cdf`."""

    shapes = "kappa"

    def rvs(self, *args: Any, **kwds: Any) -> Tensor:
        """SciPy's draws, which it turns to lie from `-pi` to `pi` whatever `loc` is."""
        return pb.remainder(super().rvs(*args, **kwds) + math.pi, 2 * math.pi) - math.pi

    def _is_valid(self, kappa: Any) -> Any:
        return kappa >= 0

    def _density(self, z: Tensor, kappa: Tensor) -> Density:
        return Density(self._log_density(z, kappa))

    def _log_density(self, z: Tensor, kappa: Tensor) -> Tensor:
        # `i0e` has a kink at 0.
        scaled = pb.where(kappa < 1, special.i0(kappa) * pb.exp(-kappa), special.i0e(kappa))
        return -2 * kappa * pb.sin(z / 2) ** 2 - pb.log(2 * math.pi * scaled)

    def _outer(self, z: Tensor, kappa: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the whole turns in `z` and the rest; and the width and the mean log-density of what
        lies beyond that, as far as pi or until the density has fallen by `exp(-44)`."""
        turns = pb.rint(z / (2 * math.pi))
        rest = z - 2 * math.pi * turns
        start = one_sided_abs(rest)
        height = pb.sin(start / 2) ** 2 + 22 / kappa
        width = pb.where(height < 1, 2 * pb.arcsin(pb.sqrt(height)).detach(), math.pi) - start
        return turns, rest, width, log_average(self._log_density, start, width, kappa)

    def _tail(self, z: Tensor, upper: bool, kappa: Tensor) -> Tensor:
        turns, rest, width, log_mean = self._outer(-z if upper else z, kappa)
        outer = width * exp(log_mean)
        return turns + pb.where(rest < 0, outer, 1 - outer)

    def _log_tail(self, z: Tensor, upper: bool, kappa: Tensor) -> Tensor:
        turns, rest, width, log_mean = self._outer(-z if upper else z, kappa)
        outer = width * exp(log_mean)
        larger = pb.log1p(turns - pb.where(rest < 0, 1 - outer, outer))
        return pb.where((turns == 0) & (rest < 0), pb.log(width) + log_mean, larger)
