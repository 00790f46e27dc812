"""`pullback_scipy.stats`, against SciPy. One row takes all the functions of a distribution."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback_scipy._table import Case, integers, reals, row

TAILS = ("cdf", "logcdf", "sf", "logsf")
UNIT, ANY, POSITIVE = reals(3, low=0.25, high=0.85), reals(3), reals(3, low=0.5, high=3)


def _near(*values: float) -> Any:
    return reals(len(values), low=0.95, high=1.05, then=lambda factors: factors * values)


def _continuous(names: str, x: Any, *shapes: float) -> list[Case]:
    def functions(sp: Any, x: Any, parameters: Any, name: str) -> Any:
        distribution = getattr(sp.stats, name)
        methods = (getattr(distribution, method) for method in ("pdf", "logpdf", *TAILS))
        return np.stack([method(x, *parameters) for method in methods])

    parameters = _near(*shapes, -0.1, 1.1)
    return [row(functions, x, parameters, name=n).but(name=f"stats.{n}") for n in names.split()]


def _discrete(name: str, *shapes: float, trials: tuple[int, ...] = ()) -> Case:
    def functions(sp: Any, k: Any, parameters: Any) -> Any:
        distribution = getattr(sp.stats, name)(*trials, *parameters, loc=-1)
        return np.stack([getattr(distribution, f)(k) for f in ("pmf", "logpmf", *TAILS)])

    k = integers(3, low=-1, high=0) if name == "bernoulli" else integers(3, low=0, high=5)
    return row(functions, k, _near(*shapes)).but(name=f"stats.{name}")


def _summaries(name: str, *shapes: float) -> Case:
    def functions(sp: Any, loc: Any, scale: Any) -> Any:
        frozen = getattr(sp.stats, name)(*shapes, loc, scale)
        values = frozen.mean(), frozen.var(), frozen.std(), frozen.entropy(), frozen.median()
        return np.stack([*values, *frozen.interval(0.9), frozen.support()[0]])

    return row(functions, ANY, POSITIVE).but(name=f"stats.{name}.mean")


def _quantiles(name: str, *shapes: float) -> Case:
    def functions(sp: Any, q: Any, parameters: Any) -> Any:
        distribution = getattr(sp.stats, name)
        return np.stack([distribution.ppf(q, *parameters), distribution.isf(q, *parameters)])

    return row(functions, UNIT, _near(*shapes, -0.1, 1.1)).but(name=f"stats.{name}.ppf")


def _on_a_plane(sp: Any, x: Any, mean: Any, factor: Any) -> Any:
    """The density of a singular normal distribution, at points of its support."""
    frozen = sp.stats.multivariate_normal(mean, factor @ factor.T, allow_singular=True)
    return frozen.logpdf(mean + x @ factor.T), frozen.entropy()


def _shares(x: Any, axis: int) -> Any:
    return x / x.sum(axis, keepdims=True)


FACTOR = reals(3, 3, low=-0.5, high=0.5, then=lambda a: a + 2 * np.eye(*a.shape))
WEIGHTS = reals(3, 2, low=0.5)

CASES = [
    *_continuous("norm cauchy laplace logistic gumbel_l gumbel_r", ANY),
    *_continuous("expon halfnorm halfcauchy rayleigh maxwell", POSITIVE),
    *_continuous("uniform", UNIT),
    *_continuous("t skewnorm vonmises gennorm", ANY, 1.7),
    *_continuous("lognorm gamma invgamma chi chi2 nakagami invgauss", POSITIVE, 1.7),
    *_continuous("weibull_min lomax fisk", POSITIVE, 1.7),
    *_continuous("genpareto genextreme", POSITIVE, 0.08),
    *_continuous("pareto", reals(3, low=1.2, high=5), 1.7),
    *_continuous("triang", UNIT, 0.6),
    *_continuous("beta", UNIT, 1.7, 2.5),
    *_continuous("betaprime f", POSITIVE, 1.7, 2.5),
    *_continuous("truncnorm loguniform", POSITIVE, 0.4, 3.5),
    _discrete("poisson", 2.5),
    _discrete("bernoulli", 0.3),
    _discrete("geom", 0.3),
    _discrete("nbinom", 2.5, 0.3),
    _discrete("binom", 0.3, trials=(7,)),
    _discrete("betabinom", 1.7, 2.5, trials=(7,)),
    _summaries("gamma", 2.5),
    _quantiles("norm"),
    _quantiles("lognorm", 0.7),
    _quantiles("gamma", 2.5),
    _quantiles("logistic"),
    # SciPy draws this one by inversion, so differences at a fixed seed are its derivatives.
    row("stats.weibull_min.rvs", POSITIVE, ANY, POSITIVE, random_state=0),
    *(
        case.but(without=["empty"])
        for case in (
            row(
                lambda sp, x, mean, a: sp.stats.multivariate_normal.pdf(x, mean, a @ a.T),
                reals(2, 3), ANY, FACTOR,
            ),
            row("stats.multivariate_normal.logpdf", reals(4, 1, 3), ANY, POSITIVE),
            row(_on_a_plane, reals(4, 2), ANY, reals(3, 2, then=lambda a: a / 4 + np.eye(3, 2))),
            row(
                lambda sp, x, loc, a, df: sp.stats.multivariate_t(loc, a @ a.T, df).logpdf(x),
                reals(2, 3), ANY, FACTOR, reals(low=2, high=5),
            ),
            row(lambda sp, x, a: sp.stats.dirichlet.logpdf(_shares(x, 0), a), WEIGHTS, POSITIVE),
            row(lambda sp, x, a: sp.stats.dirichlet(a).pdf(x[:2] / 5), WEIGHTS, POSITIVE),
            row(lambda sp, p: sp.stats.multinomial.pmf([1, 0, 4], 5, _shares(p.T, 1)), WEIGHTS),
            row(lambda sp, p: sp.stats.multinomial(3, _shares(p, 0)).logpmf([2, 1, 0]), POSITIVE),
        )
    ),
]  # fmt: skip
