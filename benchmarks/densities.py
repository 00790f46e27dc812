"""Race log-densities and their gradients, written with `scipy.stats`, on the harness of `race.py`.

    python densities.py                  # all models
    python densities.py schools counts   # some of them

pullback adopts each model as it stands. JAX runs the same code with `jax.scipy.stats`.
"""

import sys

import numpy as np
from race import Race, main
from scipy import stats

ROWS = 100_000


def differentiated(xp, log_density):
    if xp.name == "jax":  # each contender has a process of its own
        from jax.scipy import stats as theirs

        globals()["stats"] = theirs
        return xp.value_and_grad(log_density)
    import pullback as pb

    return xp.value_and_grad(pb.adopt(log_density))


def regression(xp, log_density, draw, rows=ROWS):
    """Five coefficients and the logarithm of one more parameter. `draw` makes the responses."""
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(rows, 5)), 0.3 * rng.normal(size=5)
    return differentiated(xp, log_density), [weights, np.array(1.2)], [x, draw(rng, x @ weights)]


def schools(xp):
    """The eight schools: a model so small that the call is all of its cost."""

    def log_density(params, effects, errors):
        mean, log_spread, offsets = params
        spread = xp.exp(log_spread)
        prior = stats.norm.logpdf(mean, 0, 5) + stats.cauchy.logpdf(spread, 0, 5) + log_spread
        fit = stats.norm.logpdf(effects, mean + spread * offsets, errors)
        return prior + stats.norm.logpdf(offsets).sum() + fit.sum()

    data = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    params = [np.array(4.0), np.array(1.0), np.linspace(-1, 1, 8)]
    return differentiated(xp, log_density), params, list(data)


def normal(xp):
    """Linear regression with an unknown scale."""

    def log_density(params, x, y):
        weights, scale = params[0], xp.exp(params[1])
        prior = stats.laplace.logpdf(weights).sum() + stats.expon.logpdf(scale)
        return prior + stats.norm.logpdf(y, x @ weights, scale).sum()

    return regression(xp, log_density, lambda rng, mean: rng.normal(mean))


def robust(xp):
    """Regression with Student's t, and unknown degrees of freedom."""

    def log_density(params, x, y):
        weights, df = params[0], xp.exp(params[1])
        prior = stats.norm.logpdf(weights).sum() + stats.gamma.logpdf(df, 2, 0, 10)
        return prior + stats.t.logpdf(y, df, x @ weights, 1.5).sum()

    return regression(xp, log_density, lambda rng, mean: mean + rng.standard_t(4, mean.shape))


def poisson(xp):
    """Poisson regression."""

    def log_density(params, x, y):
        weights, intercept = params
        return stats.poisson.logpmf(y, xp.exp(x @ weights + intercept)).sum()

    return regression(xp, log_density, lambda rng, mean: rng.poisson(3 * np.exp(mean)))


def counts(xp):
    """Negative binomial regression, with an unknown dispersion."""

    def log_density(params, x, y):
        weights, n = params[0], xp.exp(params[1])
        return stats.nbinom.logpmf(y, n, n / (n + xp.exp(x @ weights))).sum()

    return regression(xp, log_density, lambda rng, mean: rng.poisson(3 * np.exp(mean)))


def shares(xp):
    """Beta regression, in which every row has shapes of its own."""

    def log_density(params, x, y):
        mean, precision = 1 / (1 + xp.exp(-(x @ params[0]))), xp.exp(params[1])
        return stats.beta.logpdf(y, mean * precision, (1 - mean) * precision).sum()

    return regression(xp, log_density, lambda rng, mean: rng.beta(2, 3, mean.shape))


def censored(xp):
    """Gamma lifetimes of an unknown shape, half of which are known only to be longer."""

    def log_density(params, x, y):
        scale, shape, half = xp.exp(x @ params[0]), xp.exp(params[1]), len(y) // 2
        ended = stats.gamma.logpdf(y[:half], shape, 0, scale[:half])
        return ended.sum() + stats.gamma.logsf(y[half:], shape, 0, scale[half:]).sum()

    return regression(xp, log_density, lambda rng, mean: rng.gamma(3, np.exp(mean)), ROWS // 10)


def multivariate(xp):
    """10,000 points of a normal distribution in 16 dimensions."""

    def log_density(params, x):
        mean, factor = params
        return stats.multivariate_normal.logpdf(x, mean, factor @ factor.T).sum()

    rng = np.random.default_rng(0)
    params = [rng.normal(size=16), np.eye(16) + 0.1 * rng.normal(size=(16, 16))]
    return differentiated(xp, log_density), params, [rng.normal(size=(ROWS // 10, 16))]


if __name__ == "__main__":
    models = schools, normal, robust, poisson, counts, shares, censored, multivariate
    sys.exit(main({f.__name__: Race(f, ("jax", "pullback-pure"), "jax") for f in models}, __doc__))
