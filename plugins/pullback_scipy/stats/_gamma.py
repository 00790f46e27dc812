"""The distributions whose tails are incomplete gamma functions."""

from __future__ import annotations

import math

import pullback as pb
from pullback import Tensor, special
from pullback_scipy.stats._formulas import LOG_2, LOG_ROOT_2_PI, Density, Power
from pullback_scipy.stats._univariate import Continuous, Discrete, Formula, Univariate


class GammaTails(Univariate):
    """`_gamma(z, *shapes)` gives the arguments of the `gammainc` that is one of the tails."""

    _gamma: Formula
    _is_reversed = False
    """Whether that is the upper one."""

    def _tail(self, z: Tensor, upper: bool, *shapes: Tensor) -> Tensor:
        function = special.gammainc if upper == self._is_reversed else special.gammaincc
        return function(*self._gamma(z, *shapes))

    def _log_tail(self, z: Tensor, upper: bool, *shapes: Tensor) -> Tensor:
        function = special.log_gammainc if upper == self._is_reversed else special.log_gammaincc
        return function(*self._gamma(z, *shapes))


class Gamma(GammaTails, Continuous):
    """The gamma distribution, of shape `a`."""

    shapes, _ends = "a", (0, math.inf)

    def _density(self, z: Tensor, a: Tensor) -> Density:
        return Density(-special.gammaln(a) - z, Power(z, a - 1))

    def _gamma(self, z: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
        return a, z


class InverseGamma(GammaTails, Continuous):
    """The distribution of the reciprocal of a gamma variable of shape `a`."""

    shapes, _ends, _is_open, _is_reversed = "a", (0, math.inf), True, True

    def _density(self, z: Tensor, a: Tensor) -> Density:
        return Density(-(a + 1) * pb.log(z) - special.gammaln(a) - 1 / z)

    def _gamma(self, z: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
        return a, 1 / z


class ChiSquare(GammaTails, Continuous):
    """The chi-square distribution, with `df` degrees of freedom."""

    shapes, _ends = "df", (0, math.inf)

    def _density(self, z: Tensor, df: Tensor) -> Density:
        a = df / 2
        return Density(-(special.gammaln(a) + LOG_2 * a) - z / 2, Power(z, a - 1))

    def _gamma(self, z: Tensor, df: Tensor) -> tuple[Tensor, Tensor]:
        return df / 2, z / 2


class Chi(GammaTails, Continuous):
    """The distribution of the length of a standard normal vector of `df` elements."""

    shapes, _ends = "df", (0, math.inf)

    def _density(self, z: Tensor, df: Tensor) -> Density:
        a = df / 2
        return Density(LOG_2 * (1 - a) - special.gammaln(a) - z * z / 2, Power(z, df - 1))

    def _gamma(self, z: Tensor, df: Tensor) -> tuple[Tensor, Tensor]:
        return df / 2, z * z / 2


class Maxwell(GammaTails, Continuous):
    """The Maxwell distribution of speeds."""

    _ends = (0, math.inf)

    def _density(self, z: Tensor) -> Density:
        return Density(LOG_2 - LOG_ROOT_2_PI - z * z / 2, Power(z, 2))

    def _gamma(self, z: Tensor) -> tuple[float, Tensor]:
        return 1.5, z * z / 2


class Nakagami(GammaTails, Continuous):
    """The Nakagami distribution, of shape `nu`."""

    shapes, _ends = "nu", (0, math.inf)

    def _density(self, z: Tensor, nu: Tensor) -> Density:
        constant = LOG_2 + nu * pb.log(nu) - special.gammaln(nu)
        return Density(constant - nu * (z * z), Power(z, 2 * nu - 1))

    def _gamma(self, z: Tensor, nu: Tensor) -> tuple[Tensor, Tensor]:
        return nu, nu * (z * z)


class GeneralisedNormal(Continuous):
    """The distribution whose density falls as `exp(-abs(x)**beta)`."""

    shapes = "beta"

    def _density(self, z: Tensor, beta: Tensor) -> Density:
        return Density(-LOG_2 - special.gammaln(1 + 1 / beta) - abs(z) ** beta)

    def _log_tail(self, z: Tensor, upper: bool, beta: Tensor) -> Tensor:
        z, x = -z if upper else z, abs(z) ** beta
        outer = special.log_gammaincc(1 / beta, x) - LOG_2
        # That has no derivative at 0, where `x` may underflow too. Integrate the density's series.
        series = sum((-x) ** k / (math.factorial(k) * (k * beta + 1)) for k in range(1, 6))
        central = pb.log1p(z * (1 + series) * special.rgamma(1 + 1 / beta)) - LOG_2
        return pb.where(x < 1e-3, central, pb.where(z < 0, outer, pb.log1p(-pb.exp(outer))))


class Poisson(GammaTails, Discrete):
    """The Poisson distribution, of mean `mu`."""

    shapes, _is_reversed = "mu", True

    def _is_valid(self, mu: Tensor) -> Tensor:
        return mu >= 0

    def _density(self, k: Tensor, mu: Tensor) -> Density:
        return Density(-special.gammaln(k + 1) - mu, Power(mu, k))

    def _gamma(self, k: Tensor, mu: Tensor) -> tuple[Tensor, Tensor]:
        return k + 1, mu
