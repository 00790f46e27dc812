"""Kinks, zeros, overflow and narrow dtypes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.testing._table import Sample, all_cases
from support.comparing import assert_close

pytestmark = pytest.mark.usefixtures("device")
inf, nan = math.inf, math.nan


def derivatives(f, x, count=3):
    found = []
    for _ in range(count):
        f = pb.grad(f)
        with np.errstate(all="ignore"):
            found.append(f(x).item())
    return found


def gradients(f, *args):
    with np.errstate(all="ignore"):
        found = pb.grad(lambda *a: pb.sum(f(*a)), argnums=tuple(range(len(args))))(*args)
    return [g.numpy() for g in found]


@pytest.mark.parametrize(
    "f",
    [
        pb.abs,
        pb.fabs,
        pb.relu,
        pb.sign,
        pb.floor,
        pb.round,
        pb.angle,
        lambda x: pb.hypot(x, 0.0),
        lambda x: pb.hypot(x, x),
        lambda x: pb.arctan2(x, x),
        lambda x: pb.abs(x * (1 + 2j)),
        lambda x: pb.angle(x * (1 + 2j)),
        lambda x: pb.sign(x * 1j).imag,
        lambda x: pb.copysign(x, 1.0),
        lambda x: x**0,
        lambda x: pb.logaddexp(x - inf, x - inf),
        lambda x: pb.logaddexp2(x - inf, -inf),
        lambda x: pb.special.logsumexp(x + np.full(3, -inf)),
    ],
)
def test_flat_at_zero_to_third_order(f):
    assert derivatives(f, 0.0) == [0, 0, 0]


@pytest.mark.parametrize("f", [pb.floor, pb.sign, pb.round, lambda x: x // 2, lambda x: x**0])
def test_a_step_function_gives_a_variable_zeros(f):
    x = pb.tensor([0.3, -1.7], requires_grad=True)
    f(x).sum().backward()
    assert_array_equal(x.grad.numpy(), [0, 0])


@pytest.mark.parametrize("f", [pb.maximum, pb.minimum, pb.fmax, pb.fmin])
@pytest.mark.parametrize("tie", [0.0, 2.0, inf, -inf])
def test_ties_share_equally(f, tie):
    assert gradients(f, tie, tie) == [0.5, 0.5]


def test_clip_shares_with_the_bound_that_it_touches():
    found = gradients(pb.clip, np.array([-2.0, -1, 0, 1, 2]), -1.0, 1.0)
    assert_array_equal(found[0], [0, 0.5, 1, 0.5, 0])
    assert found[1:] == [1.5, 1.5]


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: pb.maximum(pb.sqrt(x), 1.0), [0, 0.25]),
        (lambda x: pb.clip(pb.log(x), -5, 5), [0, 0.25]),
        (lambda x: pb.relu(pb.log(x)), [0, 0.25]),
        (lambda x: pb.fmax(pb.sqrt(x - 3), 0.0), [0, 0.5]),
        (lambda x: pb.nan_to_num(pb.sqrt(x - 3)), [0, 0.5]),
        (lambda x: pb.nan_to_num(1 / x, posinf=0), [0, -1 / 16]),
        (lambda x: pb.divide(1, x, out=pb.zeros_like(x), where=x != 0), [0, -1 / 16]),
        (lambda x: pb.floor(pb.sqrt(x)) + x, [1, 1]),
    ],
)
def test_what_is_not_taken_passes_nothing_back(f, expected):
    assert_array_equal(gradients(f, np.array([0.0, 4.0]))[0], expected)


def test_polynomial_written_with_an_array_of_exponents_at_zero():
    for dtype in (np.uint8, np.float64):
        exponents = np.arange(4, dtype=dtype)
        assert derivatives(lambda x, e=exponents: pb.sum(x**e), 0.0, 4) == [1, 2, 6, 0]


def test_mixed_derivative_of_a_power_at_a_base_of_zero():
    def mixed(b):  # a**(b - 1) * (b * log(a) + 1)
        return derivatives(lambda a: pb.grad(lambda b: a**b)(b), 0.0, 1)[0]

    assert mixed(2.0) == 0
    assert mixed(1.0) == -inf


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (pb.tanh, 1e3, [0, 0, 0]),
        (pb.arctan, 1e200, [0, 0, 0]),
        (pb.arcsinh, 1e200, [1e-200, 0, 0]),
        (pb.arccosh, 1e200, [1e-200, 0, 0]),
        (pb.expm1, -100.0, [math.exp(-100)] * 3),
        (lambda x: pb.hypot(x, 1.0), 1e200, [1, 0, 0]),
        (lambda x: pb.arctan2(1e200, x), 1e200, [-5e-201, 0, 0]),
        (lambda x: pb.logaddexp(x, 1e20), 1e20, [0.5, 0.25, 0]),
        (lambda x: pb.logaddexp(x, -inf), 3.0, [1, 0, 0]),
        (lambda x: pb.logaddexp(x, 0.0), 1e4, [1, 0, 0]),
        (pb.special.expit, -1e4, [0, 0, 0]),
        (pb.special.softplus, 0.0, [0.5, 0.25, 0]),
        (pb.special.softplus, 1e4, [1, 0, 0]),
        (pb.special.log_expit, -1e4, [1, 0, 0]),
        (lambda x: pb.special.logsumexp(pb.stack([x, 1e20])), 1e20, [0.5, 0.25, 0]),
        (lambda x: pb.special.logsumexp(pb.stack([x, 1e4]), b=[1, 0]), 0.0, [1, 0, 0]),
        (lambda x: pb.special.log_softmax(pb.stack([x, 1e4, -inf]))[0], 0.0, [1, 0, 0]),
    ],
)
def test_no_overflow_in_a_rule(f, x, expected):
    assert_allclose(derivatives(f, x), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        *((name, -2.0) for name in ("log", "log2", "log10", "log1p", "sqrt", "arccosh")),
        *((name, 2.0) for name in ("arcsin", "arccos", "arctanh")),
    ],
)
def test_outside_the_domain_no_derivative_is_a_number(name, x):
    f = getattr(pb, name)
    assert np.isnan(derivatives(f, x)).all()
    with np.errstate(all="ignore"):
        assert np.isnan(pb.jit(pb.grad(lambda x: f(x).sum()))(np.full(40, x)).numpy()).all()


ELEMENTWISE = {
    name: case
    for name, case in all_cases().items()
    if name.startswith(("ufuncs-", "special-"))
    and isinstance(case.function, str)
    and all(arg.dtype is np.float64 for arg in case.args if isinstance(arg, Sample))
    and not any(isinstance(arg, np.generic) for arg in case.args)
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_half_precision_is_not_widened(name):
    case, rng = ELEMENTWISE[name], np.random.default_rng(0)
    halves = [a.draw(rng).astype(np.float16) if isinstance(a, Sample) else a for a in case.args]

    def run(dtype):
        args = [
            pb.tensor(a, dtype, requires_grad=case._order != 0)
            if np.ndim(a) > 0 and not isinstance(a, list)
            else a
            for a in halves
        ]
        result = case.call(*args)
        result = result[0] if isinstance(result, tuple) else result
        if not result.requires_grad:
            return result, []
        tracked = [a for a in args if isinstance(a, pb.Tensor)]
        found = pb.autograd.grad(result.sum(), tracked, allow_unused=True)
        return result, [g.numpy() for g in found if g is not None]

    (half, found), (_, expected) = run(np.float16), run(np.float64)
    assert half.dtype in (np.float16, np.bool_) or case.name == "float_power"
    for own, exact in zip(found, expected, strict=True):
        assert own.dtype == np.float16
        assert_allclose(own, exact, rtol=0.03, atol=0.02)


def test_real_and_imaginary_parts_are_views():
    def f(x):
        z = x * (1 + 2j)
        z.imag[0] = 5 * x[1]
        pb.real(z)[1] *= 10
        return pb.sum(z.real + z.imag)

    assert_array_equal(gradients(f, np.ones(2))[0], [1, 5 + 10 + 2])


def test_power_of_zero_base_is_flat_in_a_positive_exponent():
    base = np.array([0.0, 0.0, 3.0])
    exponent = np.array([2.5, 0.5, 2.0])

    def loss(p):
        return pb.sum(pb.power(base, p))

    assert_close(pb.grad(loss)(exponent), [0, 0, 9 * np.log(3)])
    assert_close(pb.hessian(loss)(exponent), np.diag([0, 0, 9 * np.log(3) ** 2]))


def test_sinc_derivatives_at_and_next_to_zero():
    first = pb.grad(pb.sinc)
    second = pb.grad(first)
    curvature = -(np.pi**2) / 3  # sinc(x) = 1 - (pi x)^2 / 6 + O(x^4)
    assert_close(first(0.0), 0.0)
    assert_close(second(0.0), curvature)
    assert_close(first(1e-7), curvature * 1e-7, rtol=1e-6)
    assert_close(second(1e-7), curvature, rtol=1e-6)


@pytest.mark.parametrize("number", [np.uint8(0), np.uint8(2), np.int8(127), np.True_], ids=repr)
@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: pb.special.boxcox(x, n),
        lambda x, n: pb.special.boxcox1p(x, n),
        lambda x, n: pb.special.huber(n, x),
        lambda x, n: pb.special.zeta(n + (n < 2) * np.uint8(2), x),
        lambda x, n: pb.power(x, n),
    ],
    ids=["boxcox", "boxcox1p", "huber", "zeta", "power"],
)
def test_a_narrow_integer_parameter_does_not_wrap_in_a_rule(f, number):
    n, step = pb.tensor(number), 1e-7
    above, below = (f(pb.tensor(1.3 + h), n).item() for h in (step, -step))
    (slope,) = gradients(lambda x: f(x, n), pb.tensor(1.3))
    assert_allclose(slope, (above - below) / (2 * step), rtol=1e-6)
