import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps


def rosenbrock(p):
    return (1 - p["x"]) ** 2 + 10 * ((p["y"] - p["x"] ** 2) ** 2).sum()


START = {"x": 0.5, "y": np.zeros(2)}


@pytest.mark.parametrize("method", ["L-BFGS-B", "Newton-CG", "trust-exact", "Nelder-Mead"])
def test_minimize(method):
    x = ps.minimize(rosenbrock, START, method=method).x
    assert_allclose([x["x"], *x["y"]], 1, atol=1e-3)


def test_bounds_go_by_key():
    x = ps.minimize(rosenbrock, START, bounds=(-1, {"y": 9, "x": 0.5})).x
    assert_allclose([x["x"], *x["y"]], [0.5, 0.25, 0.25], atol=1e-4)


def test_least_squares():
    t = np.linspace(0, 1, 9)
    fit = ps.least_squares(lambda p, y: p[0] * pb.exp(p[1] * t) - y, (1.0, 0.0), (2 * np.exp(-t),))
    assert_allclose(fit.x, (2, -1), rtol=1e-6)
    assert_allclose(fit.jac, np.stack([np.exp(-t), 2 * t * np.exp(-t)], 1), atol=1e-6)


CUBE_ROOTS = {
    "root": lambda p: ps.root(lambda x, p, n: x**n - p, 1.0, (p, 3)),
    "fixed_point": lambda p: ps.fixed_point(lambda x, p: pb.sqrt(p / x), 1.0, (p,)),
    "argmin": lambda p: ps.argmin(lambda x, p: x**4 / 4 - p["p"] * x, 1.0, ({"p": p},)),
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_implicit_derivatives(name):
    f = CUBE_ROOTS[name]
    assert_allclose(pb.jvp(f, (8.0,), (1.0,)), (2, 1 / 12))
    assert_allclose(pb.grad(pb.grad(f))(8.0), -1 / 144)
    assert_allclose(pb.vmap(pb.grad(f))(np.array([1.0, 8.0])), [1 / 3, 1 / 12])
    assert_allclose(pb.jit(pb.grad(f))(8.0), 1 / 12)


def test_a_nested_root():
    def equations(x, a, b):
        return {"v": x["v"] ** 3 + x["v"] - a * x["u"], "u": x["u"] + x["v"].sum() / 9 - b}

    start = {"u": 1.0, "v": np.ones(2)}
    pb.testing.check_grads(
        lambda *args: ps.root(equations, start, args), (np.array([1.0, 2.0]), 2.0)
    )


def decay(k, y0, times):
    return ps.odeint(lambda t, y, k: -k * t * y, y0, times, (k,), "RK45", rtol=1e-6, atol=1e-6)


def exact_decay(k, y0, times):
    return y0 * pb.exp(-k * (times**2 - times[0] ** 2) / 2)


@pytest.mark.parametrize("times", [(0.3, 0.4, 0.6), (0.6, 0.4, 0.3)])
def test_ode_derivatives_in_parameters_state_and_times(times):
    point, direction = np.array([0.7, 2.0, *times]), np.array([1.0, -2.0, 0.5, 3.0, -1.0])

    def derivatives(solve):
        def loss(v):
            return (solve(v[0], v[1], v[2:]) ** 2).sum()

        reverse_twice = pb.grad(lambda v: pb.grad(loss)(v) @ direction)(point)
        both = pb.jvp(loss, (point,), (direction,))
        return np.hstack([*both, *pb.jvp(pb.grad(loss), (point,), (direction,)), reverse_twice])

    assert_allclose(derivatives(decay), derivatives(exact_decay), rtol=1e-4)


def test_a_gradient_through_strong_decay():
    def end(k):
        return 1e-20 * ps.odeint(lambda t, y, k: k - 60 * y, 5.0, [0, 1], (k,), "LSODA")[-1]

    assert_allclose(pb.grad(end)(1.0), 1e-20 / 60, rtol=1e-5)


def test_an_ode_with_nested_state_and_no_parameters():
    def position(y0):
        return ps.odeint(lambda t, y: (y[1], -y[0]), y0, [0, 1])[0][-1]

    assert_allclose(pb.grad(position)((1.0, 0.0)), (np.cos(1), np.sin(1)), rtol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ps.minimize(rosenbrock, START, options={"maxiter": 1}),
        lambda: ps.least_squares(lambda x: pb.exp(x) - 9, 0.0, max_nfev=1),
        lambda: ps.root(lambda x: x**2 + 1, 1.0),
        lambda: ps.root(lambda x: x**2 + 1, 1.0, method="lm"),  # which SciPy calls a success
        lambda: ps.fixed_point(lambda x: 1 - x, 0.0, maxiter=9),
        lambda: ps.argmin(lambda x: -(x**2), 0.0),
        lambda: ps.odeint(lambda t, y: y**2, 1.0, [0, 2], method="RK45", rtol=1e-2),
        lambda: ps.odeint(lambda t, y: y * np.nan, 1.0, [0, 1]),
    ],
)
def test_no_convergence_raises(call):
    with pytest.raises(ps.ConvergenceError):
        call()


@pytest.mark.parametrize(
    "f",
    [
        lambda p: ps.root(lambda x: x - p, 0.0),
        lambda p: ps.argmin(lambda x: (x - p) ** 2, 0.0),
        lambda p: ps.odeint(lambda t, y: p * y, 1.0, [0, 1])[-1],
    ],
)
def test_a_parameter_in_a_closure_is_an_error(f):
    with pytest.raises(pb.errors.RuleError, match="closure"):
        pb.grad(f)(1.0)


def test_bad_input():
    with pytest.raises(ValueError, match="strictly"):
        decay(1.0, 1.0, [0, 2, 1])
    with pytest.raises(ValueError, match="shapes"):
        ps.root(lambda x: x.sum(), np.ones(2))
    with pytest.raises(TypeError, match="real"):
        ps.root(lambda x: x, 1j)
    with pytest.raises(np.linalg.LinAlgError, match="no derivative"):
        pb.grad(lambda p: ps.root(lambda x, p: x**2 - p, 0.0, (p,)))(0.0)
