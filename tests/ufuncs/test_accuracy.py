"""Derivatives to third order against mpmath, on both sides of each change of formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb

mp = pytest.importorskip("mpmath")
pytest.importorskip("scipy")
sp = pb.special

AROUND_ZERO = [0, 1e-9, -1e-3, 0.12, 0.13, -0.26, 0.39, 0.49, 0.51, 1.1, -1.6, 7.3]
TAILS = [0, -3, 2, 7.9, 8.1, 30, 1e4, 1e8]


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


CASES = {
    "sinc": (pb.sinc, mp.sincpi, AROUND_ZERO),
    "exprel": (sp.exprel, lambda x: mp.hyp1f1(1, 2, x), [*AROUND_ZERO, -800, 300]),
    "i0": (pb.i0, lambda x: mp.besseli(0, x), [0, 1e-9, -3, 19.9, 20.6, 22.1, -24.6, 700]),
    "i1": (sp.i1, lambda x: mp.besseli(1, x), [0, 1e-9, -3, 23, 100]),
    "i1e": (sp.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [1e-3, -3, 23]),
    "j1": (sp.j1, lambda x: mp.besselj(1, x), [0, 1e-9, 0.99, 1.01, -2.1, 2.9, 3.1, 23]),
    "erfcx": (sp.erfcx, erfcx, TAILS),
    "dawsn": (sp.dawsn, lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), TAILS),
    "log_ndtr": (sp.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [0, 1, 5, -3, -12, -40, -1e4]),
    "psi": (sp.psi, mp.digamma, [1e-6, 0.3, 1, 9, 1e6, -0.4, -20.3]),
    "rgamma": (sp.rgamma, mp.rgamma, [0, -1, -4, 1e-9, -1 - 1e-7, -2.021, -0.3, 2, 30]),
    "binom": (lambda n: sp.binom(n, 3), lambda n: n * (n - 1) * (n - 2) / 6, [0, 1, 2, 2.5, 7]),
    "poch": (lambda z: sp.poch(z, 3), lambda z: z * (z + 1) * (z + 2), [0, -1, -2, 0.5]),
    "ellipk": (sp.ellipk, mp.ellipk, [0, 1e-9, -3, 0.9]),
    "ellipe": (sp.ellipe, mp.ellipe, [0, 1e-9, -3, 0.9]),
    "boxcox": (
        lambda p: sp.boxcox(3.0, p),
        lambda p: mp.log(3) * mp.hyp1f1(1, 2, p * mp.log(3)),
        AROUND_ZERO,
    ),
    "gammainc": (lambda x: sp.gammainc(2.0, x), lambda x: 1 - (1 + x) * mp.exp(-x), [0, 0.3, 40]),
    "betainc": (lambda x: sp.betainc(2.0, 2.0, x), lambda x: x * x * (3 - 2 * x), [0, 0.3, 0.8, 1]),
}


@pytest.mark.parametrize("name", CASES)
def test_three_derivatives(name):
    f, exact, points = CASES[name]
    for order in (1, 2, 3):
        f = pb.grad(lambda x, f=f: f(x).sum())
        with mp.workdps(40):
            expected = [float(mp.diff(exact, mp.mpf(x), order)) for x in points]
        loose = order > 1 and name in ("erfcx", "dawsn", "log_ndtr", "i1e")
        assert_allclose(
            f(np.array(points, float)),
            expected,
            rtol=1e-7 if loose else 1e-11,
            atol=1e-13 if name in ("binom", "poch", "betainc") else 1e-36,
            err_msg=f"order {order}",
        )


def test_a_weight_of_zero_makes_a_logarithm_flat():
    for f, y, slope in [(sp.xlogy, 0.0, 0), (sp.xlog1py, -3.0, 0), (sp.kl_div, 0.0, 1)]:
        assert pb.grad(f, 1)(0.0, y) == slope
        assert pb.grad(pb.grad(f, 1), 1)(0.0, y) == 0
    assert pb.grad(lambda x: pb.grad(sp.xlogy, 1)(x, 4.0))(0.0) == 0.25


@pytest.mark.parametrize("f", [sp.jv, sp.zeta])
def test_an_order_with_no_derivative_is_an_error(f):
    with pytest.raises(pb.errors.RuleError, match="no backward rule"):
        pb.grad(f)(2.0, 1.5)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sp.boxcox(x, 1.0),
        lambda x: sp.boxcox1p(x, 1.0),
        lambda x: sp.gammainc(-1.5, -x),
        lambda x: sp.betainc(2.0, 2.0, x),
        lambda x: x % 0.0,
        lambda x: pb.fmod(x, 0.0),
        sp.loggamma,
        sp.logit,
        sp.entr,
        sp.exp1,
    ],
)
def test_outside_the_domain_the_derivative_is_nan(f):
    with np.errstate(all="ignore"):
        assert np.isnan(pb.grad(f)(-2.5).item())
