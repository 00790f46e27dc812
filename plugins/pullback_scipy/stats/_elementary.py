"""The other distributions whose tails are elementary functions."""

from __future__ import annotations

import math
from typing import Any

import pullback as pb
from pullback import Tensor, special
from pullback_scipy.stats._formulas import (
    LOG_2,
    LOG_PI,
    Density,
    Power,
    exp,
    log1p_square,
    one_sided_abs,
)
from pullback_scipy.stats._univariate import Continuous


class Uniform(Continuous):
    """The uniform distribution, from `loc` to `loc + scale`."""

    _ends = (0, 1)

    def _density(self, z: Tensor) -> Density:
        return Density(0 * z)  # which may be NaN

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        return 1 - z if upper else z


class LogUniform(Continuous):
    """The distribution from `a` to `b` whose logarithm is uniform."""

    shapes = "a, b"

    def _is_valid(self, a: Any, b: Any) -> Any:
        return (a > 0) & (b > a)

    def _support(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a, b

    def _density(self, z: Tensor, a: Tensor, b: Tensor) -> Density:
        return Density(-pb.log(z) - pb.log(_log_ratio(b, a)))

    def _tail(self, z: Tensor, upper: bool, a: Tensor, b: Tensor) -> Tensor:
        return (_log_ratio(b, z) if upper else _log_ratio(z, a)) / _log_ratio(b, a)


def _log_ratio(high: Tensor, low: Tensor) -> Tensor:
    return pb.where(high < 2 * low, pb.log1p((high - low) / low), pb.log(high) - pb.log(low))


class Triangular(Continuous):
    """The triangular distribution, whose peak is a share `c` of the way along."""

    shapes, _ends = "c", (0, 1)

    def _is_valid(self, c: Any) -> Any:
        return (c >= 0) & (c <= 1)

    def _density(self, z: Tensor, c: Tensor) -> Density:
        return Density(LOG_2, Power(pb.where((z < c) | (c == 1), z / c, (1 - z) / (1 - c)), 1))

    def _tail(self, z: Tensor, upper: bool, c: Tensor) -> Tensor:
        if upper:
            return pb.where(z < c, ((c - z) + z * (1 - z)) / c, (1 - z) ** 2 / (1 - c))
        return pb.where(z < c, z * z / c, ((z - c) + z * (1 - z)) / (1 - c))


class Cauchy(Continuous):
    """The Cauchy distribution."""

    def _density(self, z: Tensor) -> Density:
        return Density(-LOG_PI - log1p_square(z))

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        return pb.arctan2(1, z if upper else -z) / math.pi


class HalfCauchy(Continuous):
    """The distribution of the magnitude of a Cauchy variable."""

    _ends = (0, math.inf)

    def _density(self, z: Tensor) -> Density:
        return Density(LOG_2 - LOG_PI - log1p_square(z))

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        return (pb.arctan2(1, z) if upper else pb.arctan(z)) * (2 / math.pi)


class Laplace(Continuous):
    """The Laplace distribution."""

    def _density(self, z: Tensor) -> Density:
        return Density(-LOG_2 - abs(z))

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        z = -z if upper else z
        outer = exp(-one_sided_abs(z)) / 2
        return pb.where(z < 0, outer, 1 - outer)

    def _log_tail(self, z: Tensor, upper: bool) -> Tensor:
        z = -z if upper else z
        return pb.where(z < 0, z - LOG_2, pb.log1p(-exp(-z) / 2))


class Logistic(Continuous):
    """The logistic distribution."""

    def _density(self, z: Tensor) -> Density:
        distance = one_sided_abs(z)
        return Density(-distance - 2 * pb.log1p(pb.exp(-distance)))

    def _tail(self, z: Tensor, upper: bool) -> Tensor:
        return special.expit(-z if upper else z)

    def _log_tail(self, z: Tensor, upper: bool) -> Tensor:
        return special.log_expit(-z if upper else z)


class LogLogistic(Continuous):
    """The log-logistic distribution, of shape `c`."""

    shapes, _ends = "c", (0, math.inf)

    def _density(self, z: Tensor, c: Tensor) -> Density:
        return Density(pb.log(c) + 2 * self._log_tail(z, True, c), Power(z, c - 1))

    def _log_tail(self, z: Tensor, upper: bool, c: Tensor) -> Tensor:
        if upper:  # a power has its slope at 0
            return pb.where(z < 1, -pb.log1p(z**c), special.log_expit(-c * pb.log(z)))
        return special.log_expit(c * pb.log(z))
