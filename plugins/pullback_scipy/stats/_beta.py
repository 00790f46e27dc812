"""The distributions whose tails are incomplete beta functions, and their kin."""

from __future__ import annotations

import math
from typing import Any

import pullback as pb
from pullback import Tensor, special
from pullback_scipy._reals import is_whole
from pullback_scipy.stats._formulas import (
    HUGE,
    LOG_2,
    LOG_PI,
    Density,
    Power,
    log1p_square,
    log_beta,
    log_choose,
    log_complement,
    log_rising,
)
from pullback_scipy.stats._normal import log_bell
from pullback_scipy.stats._univariate import Continuous, Discrete, Formula, Univariate


class BetaTails(Univariate):
    """`_beta(z, *shapes)` gives the arguments of the `betainc` that is one of the tails."""

    _beta: Formula
    _is_reversed = False
    """Whether that is the upper one."""

    def _tail(self, z: Tensor, upper: bool, *shapes: Tensor) -> Tensor:
        function = special.betainc if upper == self._is_reversed else special.betaincc
        return function(*self._beta(z, *shapes))

    def _log_tail(self, z: Tensor, upper: bool, *shapes: Tensor) -> Tensor:
        a, b, x = self._beta(z, *shapes)
        if upper == self._is_reversed:
            return special.log_betainc(a, b, x)
        return special.log_betainc(b, a, 1 - x, x)


def _log_odds_tail(a: Tensor, b: Tensor | float, odds: Tensor, upper: bool) -> Tensor:
    """The logarithm of a tail of the beta distribution, at the `x` with these odds."""
    is_low = odds < 1  # each quotient below has a slope that cancels when it is near 1
    x, y = odds / (1 + odds), 1 / (1 + odds)
    x, y = pb.where(is_low, x, 1 - y), pb.where(is_low, 1 - x, y)
    return special.log_betainc(b, a, y, x) if upper else special.log_betainc(a, b, x, y)


class Beta(BetaTails, Continuous):
    """The beta distribution, of shapes `a` and `b`."""

    shapes, _ends = "a, b", (0, 1)

    def _density(self, z: Tensor, a: Tensor, b: Tensor) -> Density:
        return Density(-log_beta(a, b), Power(z, a - 1), Power(z, b - 1, of_complement=True))

    def _beta(self, z: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        return a, b, z


class BetaPrime(Continuous):
    """The distribution of the odds of a beta variable of shapes `a` and `b`."""

    shapes, _ends, _is_open = "a, b", (0, math.inf), True

    def _density(self, z: Tensor, a: Tensor, b: Tensor) -> Density:
        return Density(-log_beta(a, b) - (a + b) * pb.log1p(z), Power(z, a - 1))

    def _log_tail(self, z: Tensor, upper: bool, a: Tensor, b: Tensor) -> Tensor:
        return _log_odds_tail(a, b, z, upper)


class FisherSnedecor(Continuous):
    """The F distribution, with `dfn` and `dfd` degrees of freedom."""

    shapes, _ends = "dfn, dfd", (0, math.inf)

    def _density(self, z: Tensor, dfn: Tensor, dfd: Tensor) -> Density:
        a, b, ratio = dfn / 2, dfd / 2, dfn / dfd
        constant = a * pb.log(ratio) - log_beta(a, b)
        return Density(constant - (a + b) * pb.log1p(ratio * z), Power(z, a - 1))

    def _log_tail(self, z: Tensor, upper: bool, dfn: Tensor, dfd: Tensor) -> Tensor:
        return _log_odds_tail(dfn / 2, dfd / 2, z * (dfn / dfd), upper)


class Student(Continuous):
    """Student's t distribution, with `df` degrees of freedom. They may be infinite."""

    shapes = "df"

    def _log_peak(self, df: Tensor) -> Tensor:
        return log_rising(df / 2, 0.5) - (pb.log(df) + LOG_PI) / 2

    def _density(self, z: Tensor, df: Tensor) -> Density:
        finite = self._log_peak(df) - (df + 1) / 2 * log1p_square(z * (1 / pb.sqrt(df)))
        return Density(pb.where(df == math.inf, log_bell(z), finite))

    def _log_tail(self, z: Tensor, upper: bool, df: Tensor) -> Tensor:
        z, odds = -z if upper else z, z * z / df
        by_beta = _log_odds_tail(pb.full_like(df, 0.5), df / 2, odds, upper=True) - LOG_2
        power_law = self._density(z, df).log() + pb.log(abs(z)) - pb.log(df)
        outer = pb.where(odds > HUGE, power_law, by_beta)
        # The odds lose the slope at 0. There, integrate the binomial series of the density.
        term = total = z * pb.exp(self._log_peak(df))
        for k in range(1, 7):
            term = term * odds * ((1 - df) / (2 * k) - 1)
            total = total + term / (2 * k + 1)
        result = pb.where(z < 0, outer, log_complement(outer))
        result = pb.where(odds * (df + 2) < 1e-3, pb.log(0.5 + total), result)
        return pb.where(df == math.inf, special.log_ndtr(z), result)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


class Bernoulli(Discrete):
    """One trial, which gives 1 with probability `p`."""

    shapes, _ends = "p", (0, 1)

    def _is_valid(self, p: Any) -> Any:
        return _is_probability(p)

    def _density(self, k: Tensor, p: Tensor) -> Density:
        return Density(0, Power(p, k), Power(p, 1 - k, of_complement=True))

    def _tail(self, k: Tensor, upper: bool, p: Tensor) -> Tensor:
        return k + (p if upper else 1 - p)  # `k` is 0 or NaN


class Binomial(BetaTails, Discrete):
    """The number of successes in `n` trials of probability `p`."""

    shapes, _is_reversed = "n, p", True

    def _is_valid(self, n: Any, p: Any) -> Any:
        return (n >= 0) & is_whole(n) & _is_probability(p)

    def _support(self, n: Tensor, p: Tensor) -> tuple[int, Tensor]:
        return 0, pb.floor(n)

    def _density(self, k: Tensor, n: Tensor, p: Tensor) -> Density:
        n = pb.floor(n)
        return Density(log_choose(n, k), Power(p, k), Power(p, n - k, of_complement=True))

    def _beta(self, k: Tensor, n: Tensor, p: Tensor) -> tuple[Tensor, ...]:
        return k + 1, pb.floor(n) - k, p


class NegativeBinomial(BetaTails, Discrete):
    """The number of failures before success number `n`, in trials of probability `p`."""

    shapes = "n, p"

    def _is_valid(self, n: Any, p: Any) -> Any:
        return (n > 0) & (p > 0) & (p <= 1)

    def _density(self, k: Tensor, n: Tensor, p: Tensor) -> Density:
        ways = log_rising(n, k) - special.gammaln(k + 1)
        return Density(ways + n * pb.log(p), Power(p, k, of_complement=True))

    def _beta(self, k: Tensor, n: Tensor, p: Tensor) -> tuple[Tensor, ...]:
        return n, k + 1, p


class Geometric(Discrete):
    """The number of trials of probability `p`, up to and including the first success."""

    shapes, _ends = "p", (1, math.inf)

    def _is_valid(self, p: Any) -> Any:
        return (p > 0) & (p <= 1)

    def _density(self, k: Tensor, p: Tensor) -> Density:
        return Density(pb.log(p), Power(p, k - 1, of_complement=True))

    def _tail(self, k: Tensor, upper: bool, p: Tensor) -> Tensor:
        failures = Power(p, k, of_complement=True)
        above = Density(0, failures).value()
        return above if upper else pb.where(above < 0.5, 1 - above, -pb.expm1(failures.log()))

    def _log_tail(self, k: Tensor, upper: bool, p: Tensor) -> Tensor:
        return k * pb.log1p(-p) if upper else super()._log_tail(k, upper, p)


class BetaBinomial(Discrete):
    """The number of successes in `n` trials, whose probability has a beta distribution."""

    shapes = "n, a, b"

    def _is_valid(self, n: Any, a: Any, b: Any) -> Any:
        return (n >= 0) & is_whole(n) & (a > 0) & (b > 0)

    def _support(self, n: Tensor, a: Tensor, b: Tensor) -> tuple[int, Tensor]:
        return 0, pb.floor(n)

    def _density(self, k: Tensor, n: Tensor, a: Tensor, b: Tensor) -> Density:
        n = pb.floor(n)
        rising = log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n)
        return Density(log_choose(n, k) + rising)

    def _log_tail(self, k: Tensor, upper: bool, n: Tensor, a: Tensor, b: Tensor) -> Tensor:
        most = pb.max(pb.where(n < math.inf, n, 0), initial=0).detach().item()
        counts = pb.arange(most + 1, dtype=k.dtype, device=k.device)
        n, a, b = (x[..., None] for x in (n, a, b))
        terms = pb.where(counts <= n, self._density(counts, n, a, b).log(), -math.inf)
        is_own = (counts > k[..., None]) == upper
        own, other = (
            special.logsumexp(pb.where(x, terms, -math.inf), -1) for x in (is_own, ~is_own)
        )
        return pb.where(own < -LOG_2, own, log_complement(other)) + 0 * k  # which may be NaN
