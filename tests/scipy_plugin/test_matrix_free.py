"""The compiled loops behind `root`, `fixed_point` and `argmin`: batches, and many unknowns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps
from pullback_scipy._implicit import _solution
from scipy_plugin.derivative_routes import ROUTES, assert_same_derivative

N = 24  # too many for a dense Jacobian in a loop
ONES, RAMP, FIRST = np.ones(N), np.linspace(1, 2, N), np.arange(N) == 0
MIXING = np.eye(N) + np.random.default_rng(0).normal(size=(N, N)) / 15


@pytest.fixture
def no_dense_help(monkeypatch):
    """Treat every system as too large for SciPy, which would hide a failure of the loops."""
    monkeypatch.setattr(_solution, "MOST_DENSE_UNKNOWNS", 0)


def test_a_fixed_point_of_20000_unknowns_that_closes_over_its_parameter():
    def total(a):
        return ps.fixed_point(lambda z: a * z + 1, np.zeros(20_000)).sum()

    assert_allclose(pb.grad(pb.grad(total))(0.5), 20_000 * 16, 1e-6)


def coupled(p):
    """The cube roots of `MIXING @ x` are known, and the Jacobian is not symmetric."""
    return ps.root(lambda x: (MIXING @ x) ** 3 - p[0] * RAMP - p[1], START, method="newton")


def coupled_exactly(p):
    return pb.linalg.solve(MIXING, pb.cbrt(p[0] * RAMP + p[1]))


START = np.linalg.solve(MIXING, ONES)


@pytest.mark.usefixtures("no_dense_help")
@pytest.mark.parametrize("route", [x for x in ROUTES if x not in ("jit", "grad of pure jit")])
def test_derivatives(route):
    def loss(solve):
        return lambda p: pb.sin(solve(p)) @ RAMP

    assert_same_derivative(route, loss(coupled), loss(coupled_exactly), np.array([1.0, 2]), 1e-6)


CUBE_ROOTS = {
    "root": lambda p, x0, **how: ps.root(lambda x: x**3 - p, x0, **how),
    "fixed_point": lambda p, x0, **how: ps.fixed_point(lambda x: pb.sqrt(p / x), x0, **how),
    "argmin": lambda p, x0, **how: ps.argmin(lambda x: pb.sum(x**4 / 4 - p * x), x0, **how),
}


@pytest.mark.usefixtures("no_dense_help")
@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_third_order(name):
    def first(p):
        return CUBE_ROOTS[name](p * RAMP, ONES, method="newton")[0]

    assert_allclose(pb.jvp(pb.grad(pb.grad(first)), (8.0,), (1.0,))[1], 10 / 27 / 256, 1e-6)


@pytest.mark.usefixtures("no_dense_help")
@pytest.mark.parametrize("size", [1, 3, N])
@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_a_batch_is_solved_at_once(name, size):
    def first(p):
        return CUBE_ROOTS[name](p * RAMP[:size], ONES[:size])[0]

    p = np.array([1.0, 0.01, 8, 300])
    found = pb.vmap(pb.value_and_grad(first))(p)
    assert_allclose(found, (np.cbrt(p), np.cbrt(p) / p / 3), 1e-7)


@pytest.mark.usefixtures("no_dense_help")
def test_keplers_equation_over_a_grid():
    def anomaly(mean, e):
        return ps.root(lambda x: x - e * pb.sin(x) - mean, mean)

    def grid(f):
        return pb.vmap(pb.vmap(f, (0, None)), (None, 0))(means, e[:, 0])

    means, e = np.linspace(0.01, 6, 40), np.array([[0.0], [0.5], [0.99]])
    x = grid(anomaly).numpy()
    assert_allclose(x - e * np.sin(x), np.tile(means, (3, 1)), 1e-12)
    assert_allclose(grid(pb.grad(anomaly, 1)), np.sin(x) / (1 - e * np.cos(x)), 1e-9)


def test_scipy_takes_over_an_example_that_the_loops_fail_on():
    def solved(start, scale):  # Newton's method can do nothing where the Jacobian is singular
        return ps.root(lambda x: pb.stack([x[0] * x[1] - scale, x[0] - 1]), start)[1]

    starts, scales = np.array([[1.0, 1], [0, 1]]), np.array([2.0, 3, 4])
    each = pb.vmap(pb.vmap(pb.value_and_grad(solved, 1), (0, None)), (None, 0))
    assert_allclose(each(starts, scales), [np.tile(scales, (2, 1)).T, np.ones((3, 2))])


@pytest.mark.parametrize("options", [{}, {"pure": True}])
def test_an_example_with_no_solution_is_named_also_in_compiled_code(options):
    roots = pb.jit(pb.vmap(lambda p: ps.root(lambda x: x * x - p, 1.0)), **options)
    for _ in range(3):
        assert_allclose(roots(np.array([4.0, 9, 1])), [2, 3, 1])
    with pytest.raises(ps.ConvergenceError, match="example 1 of"):
        roots(np.array([4.0, -9, 1]))


def test_a_layer_beside_a_dense_solve():
    rng = np.random.default_rng(1)
    w, x, head = rng.normal(size=(8, 8)) / 4, rng.normal(size=(70, 8)), rng.normal(size=(70, 8))

    def layer(w, x):
        return ps.fixed_point(lambda z: pb.tanh(z @ w + x), pb.zeros_like(x))

    z = layer(w, x).numpy()
    slopes = 1 - z**2
    inner = slopes * np.linalg.solve(np.eye(8) - w * slopes[:, None], head[..., None])[..., 0]
    for f in layer, pb.vmap(layer, (None, 0)):
        for_w, for_x = pb.vjp(f, w, x)[1](head)
        assert_allclose(for_w, z.T @ inner, atol=1e-6)
        assert_allclose(for_x, inner, atol=1e-7)


@pytest.mark.usefixtures("no_dense_help")
def test_a_differential_operator_beside_finite_differences():
    def mean(heat):
        def bratu(u):
            padded = pb.pad(u, 1)
            return pb.diff(padded, 2) + 1.5 * (padded[2:] - padded[:-2]) + heat * pb.exp(u) / N**2

        return ps.root(bratu, 0 * ONES, method="newton").mean()

    assert_allclose(pb.grad(mean)(2.0), (mean(2.001) - mean(1.999)) / 0.002, 1e-5)


@pytest.mark.usefixtures("no_dense_help")
@pytest.mark.parametrize(
    ("solve", "method"),
    [
        (lambda p, **how: ps.root(lambda x: x**3 - p * RAMP if x[0] else x, ONES, **how), "hybr"),
        (lambda p, **how: CUBE_ROOTS["root"](p * RAMP, ONES, **how), "krylov"),
        (lambda p, **how: CUBE_ROOTS["argmin"](p * RAMP, ONES, **how), "L-BFGS-B"),
    ],
)
def test_a_branch_or_a_search_of_scipys_needs_no_dense_matrix(solve, method):
    assert_allclose(pb.grad(pb.grad(lambda p: solve(p, method=method)[0]))(8.0), -1 / 144, 1e-6)


FAULTS = {
    "double root": (ps.root, lambda x, p: pb.where(FIRST, x**2 - p, x**3 - RAMP), ONES),
    "expanded double root": (ps.root, lambda x, p: x * x - 2 * x + 1 - p, 3 * ONES),
    "singular but consistent": (ps.root, lambda x, p: x - x.mean() - p * (RAMP - 1.5), RAMP),
    "no root": (ps.root, lambda x, p: x**2 + 1 + p, ONES),
    "not finite": (ps.root, lambda x, p: pb.log(x) - p, -ONES),
    "a free unknown": (ps.fixed_point, lambda x, p: pb.where(FIRST, x, x / 2 + p + 1), RAMP),
    "creeping": (ps.fixed_point, lambda x, p: x + 1e-12 + p, RAMP),
    "saddle": (ps.argmin, lambda x, p: pb.sum(pb.where(FIRST, -1, 1) * (x - p) ** 2), 1.0 * ~FIRST),
    "flat minimum": (ps.argmin, lambda x, p: pb.sum((x - p) ** 4), ONES),
    "corner": (ps.argmin, lambda x, p: pb.sum((x - p) ** 2 / 2 + 3 * abs(x)), 0 * ONES),
}


@pytest.mark.usefixtures("no_dense_help")
@pytest.mark.parametrize("fault", FAULTS)
def test_where_the_theorem_fails_it_is_an_error(fault):
    solver, fun, start = FAULTS[fault]
    with pytest.raises(ps.ConvergenceError):
        pb.grad(lambda p: solver(fun, start, (p,), method="newton").sum())(0.0)


@pytest.mark.usefixtures("no_dense_help")
def test_an_equation_in_tiny_units_is_solved_or_refused():
    def first(p):
        return ps.root(lambda x: np.where(FIRST, 1e-12, 1) * (x**3 - p), ONES, method="newton")[0]

    try:
        found = pb.jvp(first, (8.0,), (1.0,))
    except ps.ConvergenceError:
        return
    assert_allclose(found, (2, 1 / 12), 1e-6)


def test_a_derivative_whose_solve_does_not_converge(monkeypatch):
    def first(p):  # a dense Jacobian confirms the value, and leaves the derivative to the loops
        return ps.root(lambda x: MIXING @ x - p, ONES, method="newton", options=limit)[0]

    limit = {"inner_maxiter": 4}
    pull = pb.vjp(first, 1.0)[1]
    assert_allclose(pull(1.0)[0], START[0])
    monkeypatch.setattr(_solution, "MOST_DENSE_UNKNOWNS", 0)
    with pytest.raises(ps.ConvergenceError, match="linear solve for its derivative"):
        pull(1.0)


@pytest.mark.usefixtures("no_dense_help")
def test_a_head_that_is_zero_huge_or_not_finite():
    pull = pb.vjp(coupled, np.array([1.0, 2]))[1]
    assert pull(0 * ONES)[0].tolist() == [0, 0]
    for scale in 1e-200, 1e200:
        assert_allclose(pull(scale * ONES)[0] / scale, pull(ONES)[0], 1e-7)
    assert np.isnan(pull(np.where(FIRST, np.nan, 1))[0]).all()


def test_newton_speeds_up_a_slow_contraction():
    def limit(rate, **how):
        return ps.fixed_point(lambda x: rate * x + RAMP, ONES, **how)[0]

    assert_allclose(pb.value_and_grad(limit)(0.9999, method="newton"), (1e4, 1e8), 1e-7)
    with pytest.raises(ps.ConvergenceError, match='method="newton"'):
        limit(0.9999, maxiter=50)


def test_bad_input():
    with pytest.raises(ValueError, match="dense matrix"):
        ps.root(pb.sin, np.ones(10_001), method="lm")
    with pytest.raises(ValueError, match="inner_maxiter"):
        ps.root(pb.sin, 1.0, method="newton", options={"xtol": 1})
    with pytest.raises(ValueError, match="iteration"):
        ps.fixed_point(pb.cos, 1.0, method="anderson")
