"""Compiled special functions keep the accuracy that the manual states, and SciPy's edge values."""

import itertools
import os
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

import pullback as pb
from jit.modes import assert_same, compiling_everything
from pullback._ops.approximations.lowering import SPECIAL

mp = mpmath.mp.clone()
mp.dps = 30
SAMPLES = int(os.environ.get("SAMPLES_PER_INTERVAL", "8"))
MANUAL = (Path(__file__).parents[2] / "docs" / "jit-coverage.md").read_text(encoding="utf-8")
STATED_EPSILONS = int(re.search(r"within (\d+) machine epsilons", MANUAL)[1])


def erfcinv(q):
    if q > 0.1:
        return mp.erfinv(1 - q)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / q), mp.sqrt(-mp.log(q)))


def scaled(function, n, sign):
    return lambda x: function(n, x) * mp.exp(sign * abs(x))


def wave_height(x):
    return 1 / mp.sqrt(1 + abs(x))


POSITIVE = 1e-30, 0.01, 0.9, 1.1, 1.46, 1.47, 1.9, 2.1, 5, 8, 16, 30
LEFT = -30, -8, -1, -0.01, -1e-30
# The reference, the ends of intervals to sample, and a size below which an error is absolute.
CASES = {
    "gammaln": (mp.loggamma, (*POSITIVE, 1e30), None),
    "gammaln-": (lambda x: mp.loggamma(x).real, LEFT, lambda x: 4),
    "loggamma": (mp.loggamma, (0.1, 20), None),
    "psi": (mp.digamma, (*POSITIVE, 1e30), None),
    "psi-": (mp.digamma, LEFT, lambda x: 4),
    "gamma": (mp.gamma, (*POSITIVE, 171), None),
    "gamma-": (mp.gamma, (-180, *LEFT), None),
    "rgamma": (mp.rgamma, (*POSITIVE, 175), None),
    "rgamma-": (mp.rgamma, LEFT, None),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), (-26, -9, -1, 0.01, 1, 5, 30, 1e6), None),
    "log_ndtr": (lambda x: mp.log1p(-mp.ncdf(-x)), (-5, -1, 0.01, 1, 5, 37), None),
    "log_ndtr-": (lambda x: mp.log(mp.ncdf(x)), (-1e6, -30, -5), None),
    "erfinv": (mp.erfinv, (-0.99999, -0.75, 1e-30, 0.01, 0.75, 0.99), None),
    "erfcinv": (erfcinv, (1e-300, 1e-37, 1e-5, 0.25, 1, 1.99), None),
    "ndtri": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), (1e-37, 1e-3, 0.4, 0.6, 0.999), None),
    "dawsn": (lambda x: mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2, (-4, 4, 7, 99), None),
    "erfi": (mp.erfi, (-4, 4, 9, 26), None),
    "exp1": (mp.e1, (1e-30, 0.1, 1, 5, 80), None),
    "exp10": (lambda x: 10**x, (-30, 30), None),
    "exprel": (lambda x: mp.expm1(x) / x, (-99, -1, 1e-9, 1, 80, 92), None),
    "entr": (lambda x: -x * mp.log(x), (1e-30, 0.5, 2, 1e30), None),
}
for n in range(2):
    CASES |= {
        f"i{n}": (scaled(mp.besseli, n, 0), (-16, -1e-9, 1, 16, 90), None),
        f"i{n}e": (scaled(mp.besseli, n, -1), (-16, -1e-9, 1, 16, 99, 1e9), None),
        f"k{n}": (scaled(mp.besselk, n, 0), (0.01, 3), None),
        f"k{n}e": (scaled(mp.besselk, n, 1), (0.1, 3, 1e5), None),
        f"j{n}": (scaled(mp.besselj, n, 0), (-9, 0.1, 5, 9, 1e3, 1e9), wave_height),
        f"y{n}": (scaled(mp.bessely, n, 0), (0.01, 5, 9, 1e9), wave_height),
    }


def sample(ends, dtype):
    rng, parts = np.random.default_rng(0), []
    for low, high in itertools.pairwise(ends):
        shares = rng.random(SAMPLES)
        parts.append(
            low * (high / low) ** shares if low * high > 0 else low + (high - low) * shares
        )
    x = np.concatenate(parts).astype(dtype)
    return x[x != 0]


def fused_together(functions, arguments):
    """Each function's value at its own arguments, from one compiled call."""

    @pb.jit(pure=True)
    def values(arguments):
        return [f(*(x.copy() for x in xs)) for f, xs in zip(functions, arguments, strict=True)]

    assert "not fused" not in values.explain(arguments)
    return [y.numpy() for y in values(arguments)]


def assert_accurate(got, exact, floors=0):
    limits, exact = np.finfo(got.dtype), np.array(exact)
    scales = np.maximum(np.maximum(abs(exact), floors), float(limits.tiny))
    errors = (abs(got.astype(float) - exact) / scales)[abs(exact) < float(limits.max)]
    assert errors.size and errors.astype(float).max() <= STATED_EPSILONS * limits.eps


@pytest.fixture(scope="module", params=["f4", "f8"])
def results(request):
    functions = [getattr(pb.special, name.rstrip("-")) for name in CASES]
    arguments = [[sample(ends, request.param)] for _, ends, _ in CASES.values()]
    with compiling_everything(native=True):
        values = fused_together(functions, arguments)
    return {name: (x, y) for name, (x,), y in zip(CASES, arguments, values, strict=True)}


@pytest.mark.parametrize("name", CASES)
def test_accuracy(results, name):
    (x, got), (reference, _, floor) = results[name], CASES[name]
    points = [*map(mp.mpf, x.tolist())]
    assert_accurate(got, [*map(reference, points)], [*map(floor, points)] if floor else 0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_betaln_and_its_slope_do_not_cancel(interpreted, dtype):
    sizes = np.array([1e-9, 0.3, 1.7, 6.5, 9.1, 70, 3e4, 1e12], dtype)
    a, b = (x.ravel() for x in np.meshgrid(sizes, sizes))
    slope = pb.grad(lambda a, b: pb.special.betaln(a, b).sum())
    values, slopes = fused_together([pb.special.betaln, slope], [[a, b]] * 2)
    with mp.workdps(50):
        pairs = [(mp.mpf(x), mp.mpf(y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        terms = [4 + abs(mp.loggamma(min(pair))) for pair in pairs]
        assert_accurate(values, [mp.log(mp.beta(x, y)) for x, y in pairs], terms)
        assert_accurate(slopes, [mp.digamma(x) - mp.digamma(x + y) for x, y in pairs])


EDGES = np.array([0.0, -0.0, 0.5, 1, 2, 5, -0.5, -1, -2, -2.5, -7, 900, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", [*SPECIAL, "logit"])
def test_poles_infinities_and_nan_are_scipys(interpreted, name):
    theirs = getattr(scipy.special, name)
    arguments = [EDGES, EDGES[:, None]][: theirs.nin]
    (got,) = fused_together([getattr(pb.special, name)], [arguments])
    assert_same(got, theirs(*arguments))


@pytest.mark.parametrize("name", ["sinc", "signbit", "logaddexp2", "i0"])
def test_the_edges_of_numpys_functions(interpreted, name):
    function = getattr(pb, name)
    arguments = [EDGES, EDGES[:, None]][: getattr(getattr(np, name), "nin", 1)]
    with np.errstate(all="ignore"):
        assert_same(fused_together([function], [arguments])[0], function(*arguments))


def test_what_is_exact_stays_so(interpreted):
    x = np.array([*EDGES, 5e-324, 1.5e-323, 1.7e308, 1 / 3, -1234.5678])
    n = np.array([0, 1, -1, -2, 1023, 1024, -1022, -1073, -1075, 2097, -2097, 9999, -9999])[:, None]

    def functions(xp):
        rounders = [lambda x, n, d=d: xp.round(x, d) for d in (0, 3, -2)]
        return [xp.ldexp, lambda x, n: xp.modf(x)[0], *rounders]

    with np.errstate(all="ignore"):
        for got, f in zip(fused_together(functions(pb), [[x, n]] * 5), functions(np), strict=True):
            np.testing.assert_array_equal(got, f(x, n))


@pytest.mark.parametrize(
    "name", ["gammaln", "log_ndtr", "ndtri", "erfcx", "i0e", "i1", "j1", "k1e", "exprel", "logit"]
)
def test_higher_derivatives_stay_compiled(interpreted, name):
    def derivative(f):
        return pb.grad(lambda x: f(x).sum())

    x = sample((0.01, 0.99) if name in ("ndtri", "logit") else (0.01, 3, 90), "f8")
    third = derivative(derivative(derivative(getattr(pb.special, name))))
    assert_same(fused_together([third], [[x]])[0], third(x), 1e-8)
