"""Derivatives to third order at poles, far out, in saturation and at infinity, in every mode."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback_nn import functional as F

mp = pytest.importorskip("mpmath")
pytest.importorskip("scipy")
sp, inf = pb.special, math.inf


def reverse(f, x):
    for _ in range(3):
        f = pb.grad(lambda x, f=f: f(x).sum())
        yield f(x)


def forward(f, x):
    for _ in range(3):
        f = lambda x, f=f: pb.jvp(f, (x,), (pb.ones_like(x),))[1]  # noqa: E731
        yield f(x)


def taylor(f, x):
    return pb.derivatives(f, x, 3)[1:]


def check(f, points, expected, single=2e-3):
    """`expected` has a row for each order. A 0 in it is met to rounding in the order below."""
    runs = [(mode, np.float64, 1e-8) for mode in (reverse, forward, taylor)]
    for mode, dtype, rtol in [*runs, (reverse, np.float32, single)]:
        with np.errstate(all="ignore"):
            found = [g.numpy() for g in mode(f, np.array(points, dtype))]
            wanted = np.array(expected, dtype)
        floor = limit = np.finfo(dtype).tiny * 1e6
        for order, (got, want) in enumerate(zip(found, wanted, strict=True), 1):
            assert got.dtype == dtype
            close = np.isclose(got, want, rtol, np.where(want == 0, floor, limit))
            assert close.all(), f"{mode.__name__}, order {order}: {got} and not {want}"
            floor = limit + 100 * np.finfo(dtype).eps * np.nan_to_num(abs(want))


def beside(x, *others):
    return pb.stack([x, *(pb.full_like(x, other) for other in others)], -1)


def expit(x):
    return 1 / (1 + mp.exp(-x))


def log_expit(x):
    return -mp.log1p(mp.exp(-x))


def poch(z, m):
    return mp.gamma(z + m) * mp.rgamma(z)


def beta(a, b):
    return mp.gamma(a) * mp.gamma(b) * mp.rgamma(a + b)


def binom(n, k):
    return mp.gamma(n + 1) * mp.rgamma(k + 1) * mp.rgamma(n - k + 1)


def fixed(function, exact, other, points, first=False):
    """A case with one of two arguments held, by default the second."""
    if first:
        return lambda x: function(other, x), lambda x: exact(mp.mpf(other), x), points
    return lambda x: function(x, other), lambda x: exact(x, mp.mpf(other)), points


def scaled_bessel(name, v, points):
    bessel, turn = (mp.besseli, -1) if name[0] == "i" else (mp.besselk, 1)
    function = getattr(sp, name)
    return (
        (lambda x: function(v, x)) if "v" in name else function,
        lambda x: bessel(v, x) * mp.exp(turn * abs(x)),
        points,
    )


SATURATED = [-40, -12, 1, 12, 20, 40]
LARGE = [2.0**10, 2.0**24, 2.0**50]
EDGES = {
    "expit": (sp.expit, expit, SATURATED),
    "log_expit": (sp.log_expit, log_expit, SATURATED),
    "softplus": (sp.softplus, lambda x: -log_expit(-x), SATURATED),
    "logaddexp": (lambda x: pb.logaddexp(x, 0), lambda x: -log_expit(-x), SATURATED),
    "softmax": (lambda x: sp.softmax(beside(x, 0), -1)[:, 0], expit, SATURATED),
    "log_softmax": (lambda x: sp.log_softmax(beside(x, 0, -inf), -1)[:, 0], log_expit, SATURATED),
    "logsumexp": (lambda x: sp.logsumexp(beside(x, 0), -1), lambda x: -log_expit(-x), SATURATED),
    "weighted logsumexp": (
        lambda x: sp.logsumexp(beside(x, 0), -1, b=beside(x * 0 + 2, 3)),
        lambda x: mp.log(2 * mp.exp(x) + 3),
        SATURATED,
    ),
    "cross_entropy": (
        lambda x: -F.cross_entropy(beside(x, 0), np.zeros(len(x), int), reduction="none"),
        log_expit,
        SATURATED,
    ),
    "silu": (F.silu, lambda x: x * expit(x), SATURATED),
    "gelu": (F.gelu, lambda x: x * mp.ncdf(x), [-10, -5, 1, 5]),
    "gelu tanh": (
        lambda x: F.gelu(x, "tanh"),
        lambda x: x * expit(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)),
        [-8, -5, 1, 5],
    ),
    "poch 3": fixed(sp.poch, poch, 3.0, [0, -2, -3, -3 + 2**-20, -30, -1e4, 2**10, 2**20]),
    "poch -2": fixed(sp.poch, poch, -2.0, [0, 2**-30, -1, -200, *LARGE]),
    "poch 1/2": fixed(sp.poch, poch, 0.5, [0, -3, -2 - 2**-10, -200, -0.25, *LARGE]),
    "poch in m": fixed(sp.poch, poch, 2.0**20, [0, 0.5, -1], first=True),
    "beta 1/2": fixed(sp.beta, beta, 0.5, [-0.5, -2.5, -200.5, -0.25, 0.25, *LARGE]),
    "beta -1/2": fixed(sp.beta, beta, -0.5, [0.5, -1.5, 2], first=True),
    "beta 2": fixed(sp.beta, beta, 2.0, [-2, -3, -3 + 2**-20, -30, *LARGE]),
    "betaln": fixed(sp.betaln, lambda a, b: mp.log(beta(a, b)), 2.0, [0.25, 511, 513, *LARGE]),
    "betaln tiny": fixed(sp.betaln, lambda a, b: mp.log(beta(a, b)), 2.0**-30, [0.25, 3, 40]),
    "binom 3": fixed(sp.binom, binom, 3.0, [0, 2, -2.5, 7, 2**10, 2**40]),
    "binom 1/2": fixed(sp.binom, binom, 0.5, [-0.5, -200.5, *LARGE]),
    "binom in k": fixed(sp.binom, binom, 5.0, [0, 2, 6, -1, 201, -1e4], first=True),
    "binom of many": fixed(sp.binom, binom, 2.0**24, [-1, -2, 0, 2], first=True),
    "gammainc": (lambda x: sp.gammainc(2.0, x), lambda x: 1 - (1 + x) * mp.exp(-x), [2**-30, 40]),
    "betainc": (
        lambda x: sp.betainc(2.0, 3.0, x),
        lambda x: x * x * (6 - 8 * x + 3 * x * x),
        [2**-100, 2**-30, 1 - 2**-20],
    ),
    "kl_div": fixed(sp.kl_div, lambda x, y: x * mp.log(x / y) - x, 2.0**20, [2**20 + 1, 1]),
    "log_ndtr": (sp.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-(2**14), -(2**24)]),
    "i0e": scaled_bessel("i0e", 0, [3, 26, -700, *LARGE]),
    "i1e": scaled_bessel("i1e", 1, [3, 26, -700, *LARGE]),
    "k0e": scaled_bessel("k0e", 0, LARGE),
    "k1e": scaled_bessel("k1e", 1, LARGE),
    "ive": scaled_bessel("ive", 2.5, [3, 28, 29, 2**24]),
    "kve": scaled_bessel("kve", 2.5, [3, 28, 29, 2**24]),
    "ellipk": (sp.ellipk, mp.ellipk, [-(2**50), -0.625, 0.5, 0.625, 1 - 2**-20]),
    "ellipe": (sp.ellipe, mp.ellipe, [-(2**50), -0.625, 0.5, 0.625, 1 - 2**-20]),
    "hyp1f1": (lambda x: sp.hyp1f1(-1.0, -2.0, x), lambda x: 1 + x / 2, [0, 3]),
}


def differences(exact, x):
    """Central differences, which step round a removable singularity at `x` itself."""
    with mp.workdps(160):
        h = mp.mpf(2) ** -80 * min(abs(x) or 1, 1)
        a, b, c, d = (exact(mp.mpf(x) + k * h) for k in (-3, -1, 1, 3))
        found = (c - b) / (2 * h), (a - b - c + d) / (8 * h**2), (d - a + 3 * (b - c)) / (8 * h**3)
        noise = abs(found[0]) / (1 + abs(x)) ** 2 * 1e-30
        return [float(value) if abs(value) > noise else 0 for value in found]


@pytest.mark.parametrize("name", EDGES)
def test_against_mpmath(name):
    f, exact, points = EDGES[name]
    check(f, points, np.transpose([differences(exact, x) for x in points]))


# The slopes at -inf and at inf, beyond which each function is straight.
LIMITS = {
    **{f.__name__: (f, 0, 0) for f in (pb.arctan, pb.arcsinh, pb.cbrt, pb.tanh, sp.expit)},
    **{f.__name__: (f, 0, 0) for f in (sp.erf, sp.erfc, sp.ndtr, sp.i0e, sp.i1e)},
    **{f.__name__: (f, None, 0) for f in (pb.arccosh, sp.rgamma, sp.k0e, sp.log_ndtr)},
    **{f.__name__: (f, 0, None) for f in (sp.ellipk, sp.ellipe)},
    **{f.__name__: (f, 0, 1) for f in (F.gelu, F.silu, F.mish, F.elu, F.softplus)},
    "gelu tanh": (lambda x: F.gelu(x, "tanh"), 0, 1),
    "hypot": (lambda x: pb.hypot(x, 2), -1, 1),
    "hypot of two": (lambda x: pb.hypot(x, inf), -(0.5**0.5), 0.5**0.5),
    "arctan2": (lambda x: pb.arctan2(x, 2) + pb.arctan2(2, x), 0, 0),
    "angle": (lambda x: pb.angle(x + 1j), 0, 0),
    "norm": (lambda x: pb.linalg.norm(beside(x, 2), axis=-1), -1, 1),
    "norm of two": (lambda x: pb.linalg.norm(beside(x, inf), axis=-1), -(0.5**0.5), 0.5**0.5),
    "norm 3": (lambda x: pb.linalg.norm(beside(x, 2), 3, -1), -1, 1),
    "pseudo_huber": (lambda x: sp.pseudo_huber(1.5, x), -1.5, 1.5),
    "logsumexp": (lambda x: sp.logsumexp(beside(x, 0), -1), 0, 1),
    "weighted logsumexp": (lambda x: sp.logsumexp(beside(x, 0), -1, np.float32([2, 3])), 0, 1),
    "softmax": (lambda x: sp.softmax(beside(x, 0), -1)[:, 0], 0, 0),
    "log_softmax": (lambda x: sp.log_softmax(beside(x, 0), -1)[:, 0], 1, 0),
    "betaln": (lambda x: sp.betaln(x, 2.0), None, 0),
    "gammainc": (lambda x: sp.gammainc(2.0, x), None, 0),
    "boxcox": (lambda x: sp.boxcox(3.0, x), 0, None),
}


@pytest.mark.parametrize("name", LIMITS)
def test_at_infinity(name):
    f, *slopes = LIMITS[name]
    limits = {x: slope for x, slope in zip((-inf, inf), slopes, strict=True) if slope is not None}
    check(f, list(limits), [list(limits.values()), [0] * len(limits), [0] * len(limits)])


@pytest.mark.parametrize("f", [sp.logsumexp, lambda v: pb.logaddexp(v[1], v[2])])
def test_infinite_terms_share_equally(f):
    assert pb.grad(f)(np.array([0.5, inf, inf])).tolist() == [0, 0.5, 0.5]


def test_compiled_slopes_are_the_eager_ones():
    names = ["expit", "softmax", "log_softmax", "logsumexp", "silu", "gelu", "gelu tanh"]
    functions = [EDGES[name][0] for name in names] + [LIMITS[n][0] for n in ("hypot", "norm 3")]

    def slopes(x):
        return [pb.value_and_grad(lambda x, f=f: f(x).sum())(x)[1] for f in functions]

    x = np.array([-inf, *SATURATED, inf])
    compiled = pb.jit(slopes, pure=True)
    with np.errstate(all="ignore"):
        compiled(x)
        assert_allclose(pb.stack(compiled(x)), pb.stack(slopes(x)), 1e-10, 1e-300, equal_nan=False)


def test_mixed_derivatives_of_gamma_ratios():
    for f, exact, x, y in [
        (sp.poch, poch, -3.0, 0.5),
        (sp.beta, beta, -0.5, 0.5),
        (sp.binom, binom, 2.0, 3.0),
        (sp.binom, binom, 1e9, 2.0),
    ]:
        with mp.workdps(60):
            expected = float(mp.diff(exact, (x, y), (1, 1)))
        assert_allclose([pb.grad(pb.grad(f, i), 1 - i)(x, y) for i in (0, 1)], expected, 1e-9)


def test_a_masked_row_of_a_softmax_passes_nothing_back(device):
    mask = np.array([[0, 0], [-inf, -inf]])
    for f in (sp.softmax, sp.log_softmax, lambda x, axis: sp.logsumexp(x * np.nan**-mask, axis)):
        with np.errstate(invalid="ignore"):
            g = pb.grad(lambda x, f=f: f(x + mask, 1)[0].ravel()[0])(np.ones((2, 2)))
        assert g[0].all()
        assert not g[1].any()


@pytest.mark.parametrize("f", [pb.maximum, pb.fmax, lambda z, low: pb.clip(z, low, None)])
def test_the_larger_of_two_complex_numbers(f):
    z, w = np.array([1 + 1j, -2 + 1j]), np.array([2 - 3j, 1j])
    assert_array_equal(pb.grad(lambda z: (f(z, -1) * w.conj()).real.sum())(z), [w[0], 0])
    assert_array_equal(pb.jvp(lambda z: f(z, -1), (z,), (w,))[1], [w[0], 0])


WEIGHTS = np.full((5000, 2), 300, np.float16)
HALF = {
    "mean": lambda x: x.mean(0),
    "var": lambda x: (x / 2).var(0),
    "std": lambda x: (x * 8).std(0),
    "average": lambda x: np.average(x, 0, WEIGHTS.astype(x.dtype)),
    "nanmean": lambda x: np.nanmean(x, 0),
    "nanstd": lambda x: np.nanstd(x * 8, 0),
    "norm": lambda x: np.linalg.norm(x, axis=0),
    "norm 1": lambda x: np.linalg.norm(x / 64, 1, 0),
    "norm 3": lambda x: np.linalg.norm(x, 3, 0),
    "matrix norm": lambda x: np.linalg.norm(x / 64, 1),
    "logsumexp": lambda x: sp.logsumexp(x / 1024, 0),
    "weighted logsumexp": lambda x: sp.logsumexp(x / 1024, 0, WEIGHTS.astype(x.dtype)),
    "softmax": lambda x: sp.softmax(x / 1024, 0)[0],
    "log_softmax": lambda x: sp.log_softmax(x / 1024, 0)[0],
    "hypot": lambda x: np.hypot(x, 300)[0],
    "arctan": lambda x: np.arctan(x)[0],
    "expit": lambda x: sp.expit(x / 32)[0],
    "gelu": lambda x: F.gelu(x, "tanh")[0],
}


@pytest.mark.parametrize("name", HALF)
def test_half_precision_does_not_overflow_inside(device, name):
    x = np.random.default_rng(0).integers(200, 400, (5000, 2)).astype(np.float16)

    def run(x):
        y, pull = pb.vjp(HALF[name], x)
        return y.numpy(), pull(pb.full_like(y, 1024))[0].numpy()

    for half, exact in zip(run(x), run(x.astype(float)), strict=True):
        assert half.dtype == np.float16
        assert_allclose(half, exact, 5e-3, 1e-3 * abs(exact).max())
