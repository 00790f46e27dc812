"""Far tails and delicate points of each distribution, against mpmath.

The oracle is the textbook distribution function alone, at enough digits to take differences of.
"""

import mpmath as mp
import numpy as np
import pytest
from mpmath import atan, exp, log, ncdf, pi, sign, sqrt

import pullback as pb
from pullback_scipy import stats


def gammainc(a, x):
    return x**a * exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x)


def betainc(a, b, x):
    if x > 0.5:
        return 1 - betainc(b, a, 1 - x)
    return x**a * (1 - x) ** b / a / mp.beta(a, b) * mp.hyp2f1(a + b, 1, a + 1, x)


def student(x, df):
    half, total = mp.mpf(0.5), df + x * x
    if abs(x) < 1:  # where `df / total` would lose the digits of `x`
        return (1 + sign(x) * betainc(half, df / 2, x * x / total)) / 2
    return (1 + sign(x) * (1 - betainc(df / 2, half, df / total))) / 2


def inverse_gaussian(x, mu):
    return ncdf((x / mu - 1) / sqrt(x)) + exp(2 / mu) * ncdf(-(x / mu + 1) / sqrt(x))


def extreme(x, c):
    return exp(-((1 - c * x) ** (1 / c))) if c else exp(-exp(-x))


def beta_binomial(k, a, b, n=40):
    terms = (mp.binomial(n, j) * mp.rf(a, j) * mp.rf(b, n - j) for j in range(int(k) + 1))
    return mp.fsum(terms) / mp.rf(a + b, n)


# A name, its distribution function, and points `(x, *shapes)`.
CONTINUOUS = {
    "norm": (ncdf, [(-39,), (0,), (9,)]),
    "lognorm": (lambda x, s: ncdf(log(x) / s), [(1e-4, 0.6), (1e4, 0.7)]),
    "halfnorm": (lambda x: 2 * ncdf(x) - 1, [(1e-30,), (39,)]),
    "truncnorm": (
        lambda x, a, b: (ncdf(x) - ncdf(a)) / (ncdf(b) - ncdf(a)),
        [(-39.5, -41, -39), (9, 8, 12), (1e-5, 0, 2), (2.0001, 2, 2.0003), (9, -1, 11)],
    ),
    "invgauss": (inverse_gaussian, [(0.01, 0.7), (0.7, 0.7), (60, 0.7)]),
    "gamma": (lambda x, a: gammainc(a, x), [(1e-20, 4), (200, 2.5), (1e-9, 2), (3, 1e-3)]),
    "invgamma": (lambda x, a: 1 - gammainc(a, 1 / x), [(0.01, 2.5), (1e20, 2.5)]),
    "chi2": (lambda x, df: gammainc(df / 2, x / 2), [(1, 400), (400, 3)]),
    "chi": (lambda x, df: gammainc(df / 2, x * x / 2), [(1e-30, 3), (20, 3)]),
    "maxwell": (lambda x: gammainc(1.5, x * x / 2), [(1e-30,), (20,)]),
    "nakagami": (lambda x, nu: gammainc(nu, nu * x * x), [(1e-9, 0.7), (9, 2.5)]),
    "gennorm": (
        lambda x, beta: (1 + sign(x) * gammainc(1 / beta, abs(x) ** beta)) / 2,
        [(-9, 2.5), (0.01, 2.5), (0.1, 2.5), (300, 0.8)],
    ),
    "beta": (
        lambda x, a, b: betainc(a, b, x),
        [(1e-30, 2, 3), (1 - 1e-9, 2.5, 40), (1e-9, 2, 1e9)],
    ),
    "betaprime": (lambda x, a, b: betainc(a, b, x / (1 + x)), [(1e-20, 2, 3), (1e20, 2.5, 3)]),
    "f": (lambda x, m, n: betainc(m / 2, n / 2, m * x / (m * x + n)), [(1e9, 3, 7), (9, 3, 1e4)]),
    "t": (student, [(0, 3), (0.01, 3), (-0.03, 3), (1e7, 3), (-1e100, 0.5), (-20, 1e4)]),
    "expon": (lambda x: 1 - exp(-x), [(1e-30,), (0.019,), (800,)]),
    "weibull_min": (lambda x, c: 1 - exp(-(x**c)), [(1e-100, 4), (30, 1.5), (1e-9, 2)]),
    "rayleigh": (lambda x: 1 - exp(-x * x / 2), [(1e-30,), (39,)]),
    "pareto": (lambda x, b: 1 - x**-b, [(1 + 1e-9, 2.5), (1e30, 2.5)]),
    "lomax": (lambda x, c: 1 - (1 + x) ** -c, [(1e-30, 2.5), (1e30, 2.5)]),
    "genpareto": (
        lambda x, c: 1 - ((1 + c * x) ** (-1 / c) if c else exp(-x)),
        [(3, 0), (3, 1e-9), (3, 0.034), (1e30, 0.5), (1.999, -0.5), (1e-9, 0.5)],
    ),
    "genextreme": (extreme, [(3, 0), (-3, -1e-9), (1e30, -0.5), (1.999, 0.4), (-30, 0.5)]),
    "gumbel_r": (lambda x: exp(-exp(-x)), [(-7,), (4,), (800,)]),
    "gumbel_l": (lambda x: 1 - exp(-exp(x)), [(-800,), (-30,), (5,)]),
    "uniform": (lambda x: x, [(1e-30,), (1 - 1e-9,)]),
    "loguniform": (lambda x, a, b: log(x / a) / log(b / a), [(2 + 1e-9, 2, 5), (1, 1e-30, 1e30)]),
    "triang": (
        lambda x, c: x * x / c if x < c else 1 - (1 - x) ** 2 / (1 - c),
        [(1e-30, 0.3), (1 - 1e-9, 0.3)],
    ),
    "cauchy": (lambda x: 0.5 + atan(x) / pi, [(-1e30,), (0,), (1e9,)]),
    "halfcauchy": (lambda x: 2 * atan(x) / pi, [(1e-30,), (1e30,)]),
    "laplace": (lambda x: exp(x) / 2 if x < 0 else 1 - exp(-x) / 2, [(-800,), (40,)]),
    "logistic": (lambda x: 1 / (1 + exp(-x)), [(-800,), (0,), (40,)]),
    "fisk": (lambda x, c: 1 / (1 + x**-c), [(1e-30, 2.5), (1, 2.5), (1e30, 2.5)]),
}
# A name, its distribution function, the number of trials, and points `(k, *other shapes)`.
DISCRETE = {
    "poisson": (lambda k, mu: 1 - gammainc(k + 1, mu), (), [(2, 200), (50, 1.5), (1, 1e-30)]),
    "binom": (lambda k, p: betainc(999 - k, k + 1, 1 - p), (999,), [(2, 0.6), (2, 1e-30)]),
    "nbinom": (lambda k, n, p: betainc(n, k + 1, p), (), [(900, 2.5, 0.6), (3, 1e9, 1 - 1e-9)]),
    "geom": (lambda k, p: 1 - (1 - p) ** k, (), [(3, 1e-30), (900, 0.6)]),
    "betabinom": (beta_binomial, (40,), [(1, 500, 2), (30, 2, 500)]),
}
STEP = mp.mpf(10) ** -15


def derivatives(values, step):
    before, here, after = values
    return [here, (after - before) / (2 * step), (after - 2 * here + before) / step**2]


def expectations(cdf, point, direction, gap):
    """Give two orders of each function along a line. A density is a difference over `gap`."""
    for digits in (30, 120, 400):  # until the smaller tail stands clear of rounding
        with mp.workdps(digits):
            tail = min(cdf(*point), 1 - cdf(*point))
            if tail > 1e9 * mp.eps:
                break
    with mp.workdps(80 - int(mp.log10(tail if tail > 0 else mp.mpf(10) ** -400))):
        points = [
            [x + t * d for x, d in zip(point, direction, strict=True)] for t in (-STEP, 0, STEP)
        ]
        below = [cdf(*at) for at in points]
        density = [
            (p - cdf(x - gap, *rest)) / gap for p, (x, *rest) in zip(below, points, strict=True)
        ]
        return [
            [float(d) for d in derivatives([g(p) for p in values], STEP)]
            for values in (density, below, [1 - p for p in below])
            for g in (lambda p: p, log)
        ]


def check(distribution, cdf, points, fixed=(), *, is_discrete=False):
    methods = ["pmf", "logpmf"] if is_discrete else ["pdf", "logpdf"]
    methods += ["cdf", "logcdf", "sf", "logsf"]
    points = np.array(points, float)
    sizes = np.where(points == 0, 1, abs(points))
    is_x = np.arange(points.shape[1]) == 0
    directions = [] if is_discrete else [sizes * is_x]
    if len(is_x) > 1:
        directions.append(sizes * ~is_x * [1, 1, -0.3][: len(is_x)])
    for direction in directions:

        def along(t, direction=direction):
            x, *shapes = (column + t * d for column, d in zip(points.T, direction.T, strict=True))
            return pb.stack([getattr(distribution, f)(x, *fixed, *shapes) for f in methods], 1)

        found = np.stack([d.numpy() for d in pb.derivatives(along, 0.0, 2)], -1)
        for point, d, size, ours in zip(points, direction, sizes[:, 0], found, strict=True):
            gap = 1 if is_discrete else size * STEP**1.6
            with mp.workdps(40):
                exact = expectations(cdf, [*map(mp.mpf, point)], [*map(mp.mpf, d)], gap)
            for method, got, expected in zip(methods, ours, np.array(exact), strict=True):
                # A derivative that vanishes is held to the size of its neighbours.
                floor = 1e-13 * abs(expected).max() + (1e-14 if method == methods[1] else 1e-300)
                message = f"{method} at {point} along {d}"
                np.testing.assert_allclose(got, expected, 1e-9, floor, err_msg=message)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    check(getattr(stats, name), *CONTINUOUS[name])


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    cdf, trials, points = DISCRETE[name]
    check(getattr(stats, name), cdf, points, trials, is_discrete=True)


@pytest.mark.parametrize(
    ("name", "log_density", "x", "shape", "end"),
    [
        ("skewnorm", lambda t, a: log(2 * mp.npdf(t) * ncdf(a * t)), -9, 4, -9.5),
        ("skewnorm", lambda t, a: log(2 * mp.npdf(t) * ncdf(a * t)), 0.001, 300, -0.04),
        ("skewnorm", lambda t, a: log(2 * mp.npdf(t) * ncdf(a * t)), 0, 0, -10),
        ("vonmises", lambda t, k: k * mp.cos(t) - log(2 * pi * mp.besseli(0, k)), -2, 900, -2.06),
        ("vonmises", lambda t, k: k * mp.cos(t) - log(2 * pi * mp.besseli(0, k)), 1, 0, -pi),
    ],
)
def test_tails_with_no_closed_form(name, log_density, x, shape, end):
    """Against a quadrature from `end`, below which there is nothing to speak of."""

    def exact(shape):
        def scaled(t):
            return exp(log_density(t, shape) - log_density(x, shape))

        return log_density(x, shape) + log(mp.quad(scaled, [end, x], method="gauss-legendre"))

    step = mp.mpf(10) ** -6 * (shape or 1)
    with mp.workdps(26):
        expected = derivatives([exact(shape + t) for t in (-step, 0, step)], step)
    found = pb.derivatives(lambda shape: getattr(stats, name).logcdf(x, shape), float(shape), 2)
    np.testing.assert_allclose(found, [float(d) for d in expected], 1e-8, 1e-14)
