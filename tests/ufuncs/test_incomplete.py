"""The incomplete gamma and beta functions, against mpmath's series at 60 digits."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback import special as sp


def log_gamma_tail(a, x, lower=True):
    if is_lower := x < a + 1:
        tail = x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x)
    else:
        tail = mp.gammainc(a, x, mp.inf, regularized=True)
    return mp.log(tail) if is_lower == lower else mp.log1p(-tail)


def log_beta_tail(a, b, x):
    if not (is_lower := x * (b + 1) < (1 - x) * (a + 1)):
        a, b, x = b, a, 1 - x
    tail = x**a * (1 - x) ** b / a / mp.beta(a, b) * mp.hyp2f1(a + b, 1, a + 1, x)
    return mp.log(tail) if is_lower else mp.log1p(-tail)


GAMMA = [(2.5, 1), (2.5, 7), (1e-3, 1e-30), (2, 1e-100), (3.3, 1e10), (1000.5, 990), (300, 2)]
BETA = [(2.5, 1.5, 0.9), (2, 3, 1e-20), (500.5, 3000.2, 1e-3), (0.5, 1e7, 1e-6), (3, 0.2, 1 - 1e-9)]


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (sp.log_gammainc, log_gamma_tail, GAMMA),
        (sp.log_gammaincc, lambda a, x: log_gamma_tail(a, x, lower=False), GAMMA),
        (sp.gammainc, lambda a, x: mp.exp(log_gamma_tail(a, x)), GAMMA[:6]),
        (sp.log_betainc, log_beta_tail, BETA),
        (sp.betaincc, lambda a, b, x: mp.exp(log_beta_tail(b, a, 1 - x)), BETA[::3]),
    ],
)
def test_two_orders_keep_their_digits(ours, exact, points):
    columns = np.array(points, float).T
    count = len(columns)
    for order in range(3):
        for by in itertools.combinations_with_replacement(range(count), order):
            f = ours
            for i in by:
                f = pb.grad(lambda *args, f=f: f(*args).sum(), i)

            def derivative(point, by=by):
                def moved(*steps):
                    return exact(*(x * (1 + h) for x, h in zip(point, steps, strict=True)))

                found = mp.diff(moved, [0] * count, list(map(by.count, range(count))), h=1e-18)
                return float(found / mp.fprod(point[i] for i in by))

            with mp.workdps(30):
                expected = [derivative([*map(mp.mpf, point)]) for point in points]
            assert_allclose(f(*columns), expected, 1e-10, 1e-300, err_msg=f"by {by}")


def test_a_tiny_shape_leaves_a_tiny_upper_tail():
    assert_allclose(sp.log_gammaincc(1e-20, 0.5), np.log(1e-20 * scipy.special.exp1(0.5)), 1e-14)
    assert_allclose(pb.grad(sp.gammaincc)(1e-20, 0.5), scipy.special.exp1(0.5), 1e-13)


def test_the_complement_has_the_digits_that_x_lacks():
    def upper_tail(x):  # of a density 3 (1 - x)**2
        return sp.log_betainc(3.0, 1.0, 1 - x, x)

    assert_allclose(pb.value_and_grad(upper_tail)(1e-30), (-3e-30, -3), 1e-13)


@pytest.mark.parametrize(
    ("f", "point", "value", "slopes"),
    [
        (sp.gammainc, (1, 0), 0, (0, 1)),
        (sp.gammaincc, (2, np.inf), 0, (0, 0)),
        (sp.log_gammainc, (2, np.inf), 0, (0, 0)),
        (sp.log_gammaincc, (1, 0), 0, (0, -1)),
        (sp.log_gammainc, (2, 0), -np.inf, (0, np.inf)),
        (sp.log_gammaincc, (-1, 1), np.nan, (np.nan, np.nan)),
        (sp.betaincc, (1, 1, 0), 1, (0, 0, -1)),
        (sp.log_betainc, (1, 1, 1), 0, (0, 0, 1)),
        (sp.log_betainc, (1, 1, 2), np.nan, (np.nan,) * 3),
    ],
)
def test_edges(f, point, value, slopes):
    found = pb.value_and_grad(f, tuple(range(len(point))))(*map(float, point))
    assert_array_equal(found[0], value)
    assert_allclose(found[1], slopes)


def test_a_long_array_is_integrated_in_blocks():
    a, x = np.random.default_rng(0).uniform(0.1, 30, (2, 3, 500))
    assert_allclose(sp.log_gammainc(a, x), np.log(scipy.special.gammainc(a, x)), 1e-12, 1e-14)


@pytest.mark.parametrize(("f", "points"), [(sp.log_gammaincc, GAMMA), (sp.log_betainc, BETA)])
def test_compiled_integrals_give_the_same_slopes(f, points):
    columns = np.array(points, float).T
    slopes = pb.grad(lambda *args: f(*args).sum(), tuple(range(len(columns))))
    assert_allclose(pb.jit(slopes, pure=True)(*columns), slopes(*columns), 1e-12)
