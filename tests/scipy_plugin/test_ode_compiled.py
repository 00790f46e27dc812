"""The explicit methods as compiled loops, against SciPy's own and against closed forms."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import pullback as pb
import pullback_scipy as ps
from pullback_scipy._ode import _compiled


def forced_pendulum(t, y, k):
    return np.stack([y[1], -k * np.sin(y[0]) + np.cos(3 * t)])


def spring(k, y0, times, **options):
    return ps.odeint(lambda t, y: pb.stack([y[1], -k * y[0]]), y0, times, **options)[:, 0]


def exact_spring(k, y0, times):
    angle = pb.sqrt(k) * (times - times[0])
    return y0[0] * pb.cos(angle) + y0[1] * pb.sin(angle) / pb.sqrt(k)


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
@pytest.mark.parametrize("seed", range(3))
def test_it_takes_the_steps_of_scipy(method, seed):
    """At such a tolerance, any other step or interpolant would show."""
    rng = np.random.default_rng(seed)
    k, y0 = rng.uniform(1, 9), rng.normal(size=2)
    times = (-1) ** seed * np.sort(rng.uniform(-3, 3, 12))
    options = {
        "rtol": 1e-3,
        "atol": rng.uniform(1e-6, 1e-3, 2),
        "max_step": (np.inf, 0.3)[seed // 2],
    }
    expected = solve_ivp(forced_pendulum, times[[0, -1]], y0, method, times, args=(k,), **options)
    found = ps.odeint(forced_pendulum, y0, times, (k,), method, **options)
    assert_allclose(found, expected.y.T, rtol=0, atol=1e-10)


def test_new_values_and_a_few_more_times_need_no_new_loop():
    calls = []

    def end(k, mixing, count):
        def rate(t, y):
            calls.append(None)
            return -k * (mixing @ y)

        return ps.odeint(rate, np.ones(2), np.linspace(0, k, count))[-1]

    assert_allclose(end(0.7, np.eye(2), 2), np.exp(-0.49))
    traced = _compiled._staged.cache_info().misses
    assert_allclose(end(0.3, 2 * np.eye(2), 16), np.exp(-0.18))
    assert (len(calls), _compiled._staged.cache_info().misses) == (4, traced)


def test_a_kept_loop_holds_no_tensor_and_no_old_rule():
    slope = [1.0]
    bend = pb.op(lambda x: x + 0, name="bend", pure=True, kind="elementwise")
    bend.backward(lambda g: g * slope[0])
    for slope[0] in 1.0, 2.0:
        end = pb.grad(lambda k: ps.odeint(lambda t, y: bend(k), 0.0, [0, 1])[-1])
        assert_allclose(end(3.0), slope[0])
    k = pb.tensor(2.0, requires_grad=True)
    ps.odeint(lambda t, y, k=k: k * t, 0.0, [0, 1])[-1].backward()
    reference = weakref.ref(k)
    del k
    gc.collect()
    assert reference() is None


def test_a_gradient_follows_its_own_solve_and_not_the_latest():
    k, y0, times = pb.tensor([2.0, 3.0], requires_grad=True), np.array([1.0, 0.5]), np.arange(2.0)
    found, expected = (
        pb.autograd.grad(sum(solve(each, y0, times)[1] for each in k), k)
        for solve in (spring, exact_spring)
    )
    assert_allclose(found, expected, rtol=1e-6)


def test_a_solve_of_several_stretches():
    def loss(solve):
        return lambda k: solve(k, np.array([1.0, 0.5]), np.linspace(0, 2.8, 17)).sum()

    many_steps = loss(lambda *args: spring(*args, method="RK45", max_step=0.002))
    assert_allclose(pb.value_and_grad(many_steps)(2.0), pb.value_and_grad(loss(exact_spring))(2.0))


def test_each_example_of_a_batch_has_its_own_steps_and_direction():
    k, y0 = np.array([0.1, 4.0, 60.0]), np.array([1.0, 0.5])
    times = np.array([[0, 0.1, 0.2], [1, 0.5, -2], [3, 4, 4.5]])

    def solve(k, times):
        return spring(k, y0, times, rtol=1e-3)

    alone = [solve(*example) for example in zip(k, times, strict=True)]
    assert_allclose(pb.vmap(solve)(k, times), alone, rtol=1e-11)
    assert pb.vmap(solve, (0, None))(k[:0], times[0]).shape == (0, 3)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_nested_batches_with_shared_and_own_parameters(mode):
    def table(solve):
        def one(k, y0, end):
            return solve(k, y0, pb.stack([0.0, end]))[-1]

        return pb.vmap(pb.vmap(one, (0, None, None)), (None, 0, None))

    point = np.array([1.0, 5.0, 2.0]), np.array([[1.0, 0], [0, 0]]), 0.8  # the second is at rest
    found, expected = table(spring), table(exact_spring)
    if mode == "forward":
        found, expected = (
            pb.jvp(f, point, (point[0], np.ones((2, 2)), 1.0)) for f in (found, expected)
        )
    else:
        heads = np.arange(6.0).reshape(2, 3) - 2
        found, expected = (pb.vjp(f, *point)[1](heads) for f in (found, expected))
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-6, atol=1e-9)


def test_a_third_derivative_at_rest():
    def end(y0):  # y0 / (1 - y0 * t)
        return ps.odeint(lambda t, y: y * y, y0, [0, 2])[-1]

    assert_allclose(pb.grad(pb.grad(pb.grad(end)))(0.0), 24, rtol=1e-6)


def test_in_the_body_of_a_loop():
    def doses(k):
        def dose(y, amount):
            return ps.odeint(lambda t, y: -k * y, y + amount, [0, 1])[-1], None

        return pb.scan(dose, 0.0, np.array([1.0, 2.0]))[0]

    assert_allclose(pb.grad(doses)(0.5), -2 * np.exp(-1) - 2 * np.exp(-0.5), rtol=1e-6)


def test_a_tree_of_single_and_complex_states():
    def end(k):
        def rate(t, y):
            return {"wave": 1j * k * y["wave"], "power": abs(y["wave"]).sum() * k}

        y0 = {"wave": np.ones(2, np.complex64), "power": np.float32(0)}
        return pb.tree.map(lambda x: x[-1], ps.odeint(rate, y0, [0, 1]))

    values, slopes = pb.jvp(end, (np.float32(2),), (np.float32(1),))
    assert (values["wave"].dtype, values["power"].dtype) == (np.complex64, np.float32)
    assert_allclose([*slopes["wave"], slopes["power"]], [1j * np.exp(2j)] * 2 + [2], rtol=1e-5)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y: np.array([y[1].item(), -y[0].item()]),
        lambda t, y: np.asarray(y)[::-1] * [1, -1],
        lambda t, y: y[::-1] * [1, -1] if t < 9 else y,
    ],
)
def test_a_rate_that_cannot_be_traced_goes_to_scipy(rate):
    assert_allclose(ps.odeint(rate, np.eye(2)[1], [0, 1])[-1], [np.sin(1), np.cos(1)], rtol=1e-7)


@pytest.mark.parametrize(
    ("rate", "reason"),
    [
        (lambda t, y, k: k * y**2, r"at t=(1|0\.99).*blow up"),
        (lambda t, y, k: pb.sqrt(1.5 - k * t), r"the rate is not finite at t=1\.5.*terminal event"),
        (lambda t, y, k: 1e7 * k * (pb.cos(t) - y), r"after 2,000 calls.*stiff.*LSODA"),
    ],
)
def test_a_failure_names_its_cause_and_its_example(rate, reason):
    def solve(k):
        return ps.odeint(rate, 1.0, [0, 1e-9, 2], (k,), "RK45", rtol=1e-3, max_nfev=2000)

    with pytest.raises(ps.ConvergenceError, match=reason) as caught:
        pb.vmap(solve)(np.array([0.0, 1.0]))
    assert "example 1 of the batch" in caught.value.__notes__[0]
    assert caught.value.result.t.tolist() == [0, 1e-9]


def test_a_batch_looks_up_a_table_only_at_times_of_the_solve():
    table = pb.tensor([1.0, 3.0])

    def end(k):
        return ps.odeint(lambda t, y: k * table[t.astype(int)], 0.0, [0, 0.5], rtol=1e-3)[-1]

    assert_allclose(pb.vmap(pb.grad(end))(np.array([0.0, 1e3])), 0.5)


def test_a_head_that_is_not_finite_spoils_only_its_own_example():
    _, pull = pb.vjp(pb.vmap(lambda k: spring(k, np.eye(2)[0], np.arange(2.0))[1]), np.ones(3))
    assert_allclose(pull(np.array([np.nan, 0, 1]))[0], [np.nan, 0, -np.sin(1) / 2], rtol=1e-6)


def test_a_switch_that_moves_in_one_example_is_refused():
    def end(level):  # Coulomb's friction, with no comparison in it
        return ps.odeint(lambda t, y: 2 + (y - level) / abs(y - level), 0.0, [0, 1], rtol=1e-4)[-1]

    with pytest.raises(pb.errors.RuleError, match=r"jumps at t=0\.4"):
        pb.vmap(pb.grad(end))(np.array([5.0, 0.45]))
