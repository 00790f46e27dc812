"""The distributions of lifetimes and of extremes, one of whose tails is `exp(-hazard)`."""

from __future__ import annotations

import math
from typing import Any

import pullback as pb
from pullback import Tensor, special
from pullback_scipy.stats._formulas import (
    Density,
    Power,
    exp,
    log1p_over,
    log_complement,
    polynomial,
)
from pullback_scipy.stats._univariate import Continuous


class Hazard(Continuous):
    """A subclass gives the cumulative `_hazard`. It gives `_log_hazard` if that has more range."""

    _is_reversed = False
    """Whether `exp(-hazard)` is the lower tail."""

    def _hazard(self, z: Tensor, *shapes: Any) -> Tensor:
        return pb.exp(self._log_hazard(z, *shapes))

    def _log_hazard(self, z: Tensor, *shapes: Any) -> Tensor:
        return pb.log(self._hazard(z, *shapes))

    def _tail(self, z: Tensor, upper: bool, *shapes: Tensor) -> Tensor:
        hazard = self._hazard(z, *shapes)
        if upper != self._is_reversed:
            return exp(-hazard)
        return pb.where(hazard > 1, 1 - exp(-hazard), -pb.expm1(-hazard))

    def _log_tail(self, z: Tensor, upper: bool, *shapes: Tensor) -> Tensor:
        hazard = self._hazard(z, *shapes)
        if upper != self._is_reversed:
            return -hazard
        series = polynomial([0, 1 / 24, -1 / 2880, 1 / 181440], hazard * hazard) - hazard / 2
        small = self._log_hazard(z, *shapes) + series
        return pb.where(hazard < 0.02, small, log_complement(-hazard))


class Exponential(Hazard):
    """The exponential distribution, whose mean is `scale`."""

    _ends = (0, math.inf)

    def _density(self, z: Tensor) -> Density:
        return Density(-z)

    def _hazard(self, z: Tensor) -> Tensor:
        return z


class Weibull(Hazard):
    """The Weibull distribution of minima, of shape `c`."""

    shapes, _ends = "c", (0, math.inf)

    def _density(self, z: Tensor, c: Tensor) -> Density:
        return Density(pb.log(c) - z**c, Power(z, c - 1))

    def _hazard(self, z: Tensor, c: Tensor) -> Tensor:
        return z**c

    def _log_hazard(self, z: Tensor, c: Tensor) -> Tensor:
        return c * pb.log(z)


class Rayleigh(Hazard):
    """The distribution of the length of a standard normal vector in the plane."""

    _ends = (0, math.inf)

    def _density(self, z: Tensor) -> Density:
        return Density(-0.5 * (z * z), Power(z, 1))

    def _hazard(self, z: Tensor) -> Tensor:
        return z * z / 2

    def _log_hazard(self, z: Tensor) -> Tensor:
        return 2 * pb.log(z) - math.log(2)


class Pareto(Hazard):
    """The Pareto distribution, whose upper tail is `x**-b`."""

    shapes, _ends = "b", (1, math.inf)

    def _density(self, z: Tensor, b: Tensor) -> Density:
        return Density(pb.log(b) - (b + 1) * pb.log(z))

    def _hazard(self, z: Tensor, b: Tensor) -> Tensor:
        return b * pb.log(z)


class Lomax(Hazard):
    """The Lomax distribution, whose upper tail is `(1 + x)**-c`."""

    shapes, _ends = "c", (0, math.inf)

    def _density(self, z: Tensor, c: Tensor) -> Density:
        return Density(pb.log(c) - (c + 1) * pb.log1p(z))

    def _hazard(self, z: Tensor, c: Tensor) -> Tensor:
        return c * pb.log1p(z)


class GeneralisedPareto(Hazard):
    """The distribution of excesses over a threshold. It is exponential at `c = 0`."""

    shapes = "c"

    def _is_valid(self, c: Any) -> Any:
        return abs(c) < math.inf

    def _support(self, c: Tensor) -> tuple[int, Tensor]:
        return 0, pb.where(c < 0, -1 / c, math.inf)

    def _density(self, z: Tensor, c: Tensor) -> Density:
        at_end = special.xlog1py(-(1 + c) / c, c * z)
        return Density(pb.where(c * z == -1, at_end, -(1 + c) * log1p_over(c, z)))

    def _hazard(self, z: Tensor, c: Tensor) -> Tensor:
        return log1p_over(c, z)


class GumbelOfMinima(Hazard):
    """The Gumbel distribution that leans to the left."""

    def _density(self, z: Tensor) -> Density:
        log_hazard = self._log_hazard(z)
        return Density(pb.where(log_hazard == math.inf, -math.inf, log_hazard - pb.exp(log_hazard)))

    def _log_hazard(self, z: Tensor) -> Tensor:
        return z


class GumbelOfMaxima(GumbelOfMinima):
    """The Gumbel distribution that leans to the right."""

    _is_reversed = True

    def _log_hazard(self, z: Tensor) -> Tensor:
        return -z


class GeneralisedExtreme(Hazard):
    """The distribution of maxima. It is Gumbel's at `c = 0`, and bounded above for `c > 0`."""

    shapes, _is_reversed = "c", True

    def _is_valid(self, c: Any) -> Any:
        return abs(c) < math.inf

    def _support(self, c: Tensor) -> tuple[Tensor, Tensor]:
        return pb.where(c < 0, 1 / c, -math.inf), pb.where(c > 0, 1 / c, math.inf)

    def _density(self, z: Tensor, c: Tensor) -> Density:
        log_hazard = self._log_hazard(z, c)
        at_end = pb.where(c == 1, z - 1, -math.inf)
        return Density(pb.where(c * z == 1, at_end, (1 - c) * log_hazard - pb.exp(log_hazard)))

    def _log_hazard(self, z: Tensor, c: Tensor) -> Tensor:
        return log1p_over(c, -z)
