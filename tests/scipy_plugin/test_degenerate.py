"""Singular, stalled and non-finite problems give the right answer or say what is wrong."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import structural_rank

import pullback as pb
import pullback_scipy as ps


def random_sparse(rng):
    n = int(rng.integers(5, 60))
    return scipy.sparse.random_array((n, n), density=rng.uniform(1.5, 5) / n, rng=rng).toarray()


def test_a_structurally_singular_matrix_never_reaches_superlu(monkeypatch):
    factorised, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda a, **k: factorised.append(a) or splu(a, **k)
    )
    rng, regular = np.random.default_rng(0), 0
    for _ in range(60):
        a = scipy.sparse.csr_array(random_sparse(rng))
        b = np.ones(a.shape[0])
        if structural_rank(a) == len(b):
            regular += 1
            assert_allclose(a @ ps.spsolve(a, b).numpy(), b, atol=1e-6)
        else:
            stored_zeros = 0 * ps.SparseMatrix.from_scipy(scipy.sparse.eye_array(len(b)))
            for given in (a, ps.SparseMatrix.from_scipy(a) + stored_zeros):
                with pytest.raises(np.linalg.LinAlgError, match="structurally singular"):
                    ps.spsolve(given, b)
    assert 0 < len(factorised) == regular < 60


@pytest.mark.parametrize("factor", [0.3, 0.3 + 0.7j])
def test_a_singular_matrix_is_refused_though_the_equations_have_solutions(factor):
    rng = np.random.default_rng(1)
    for _ in range(30):
        a = random_sparse(rng)
        a = (a + np.eye(len(a))[rng.permutation(len(a))]).astype(type(factor))
        a[0] = a[1] + factor * a[2]
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            ps.spsolve(scipy.sparse.csr_array(a), a @ np.ones(len(a)))


def test_matrices_that_only_look_singular():
    bending = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(5000, 5000))
    beam, x = bending @ bending, np.sin(np.linspace(0, np.pi, 5000))
    assert_allclose(ps.spsolve(beam, beam @ x), x, atol=1e-3)
    for a, x in [([[1, 1e-200], [1, -1e-200]], [1, 1e200]), ([[1e-320, 1e-321], [0, 1]], [1, 0])]:
        assert_allclose(ps.spsolve(scipy.sparse.csr_array(a), np.dot(a, x)), x)


@pytest.mark.parametrize("values", [[np.nan, 1], [np.inf, 1], [1e308, 1e308]])
def test_a_matrix_that_is_not_finite(values):
    with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
        ps.spsolve(ps.SparseMatrix(values, [0, 0], [0, 0], (1, 1)), np.ones(1))


def test_empty_systems():
    assert ps.spsolve(scipy.sparse.csr_array((0, 0)), np.zeros(0)).shape == (0,)
    assert ps.solve_triangular(np.zeros((0, 0)), np.zeros(0)).shape == (0,)
    with pytest.raises(ValueError, match="empty"):
        ps.minimize(pb.sum, np.zeros(0), method="BFGS")


def test_a_matrix_can_be_pickled_after_a_solve():
    a = ps.SparseMatrix([1.0, 1, 2], [0, 0, 1], [0, 1, 1], (2, 2))
    ps.spsolve(a, np.ones(2))
    assert_allclose(ps.spsolve(pickle.loads(pickle.dumps(a.T)), np.ones(2)), [1, 0])


@pytest.mark.parametrize("corner", [0.0, 1.0])
def test_a_minimum_in_a_corner_has_no_implicit_derivative(corner):
    def shrunk(p):  # constant near the corner, where the formula gives a slope of 1
        return ps.argmin(lambda x, p: (x - p) ** 2 / 2 + 3 * abs(x - corner), corner, (p,))

    assert shrunk(corner) == corner
    with pytest.raises(ps.ConvergenceError, match="jumps"):
        pb.grad(shrunk)(corner)


def barrier(x):
    return pb.where(x > 0, 100 * x - pb.log(abs(x)), np.inf)


@pytest.mark.parametrize(
    ("fit", "answer"),
    [
        (lambda: ps.minimize(barrier, 0.5).x, 0.01),
        (lambda: ps.minimize(lambda x: x, 1.0, method="Newton-CG").x, -np.inf),
        (lambda: ps.least_squares(lambda x: x.sum() - 1, np.ones(2)).x.sum(), 1),
        (lambda: ps.least_squares(lambda x: pb.sqrt(x) - 1, 0.0, method="lm").x, 1),
        (lambda: ps.argmin(lambda x: x * x / 2 - pb.log(x), -1.0), 1),
        (lambda: ps.argmin(pb.sqrt, -1.0, method="trust-exact"), 0),
        (lambda: ps.root(pb.log, -1.0, method="broyden2"), 1),
    ],
)
def test_a_search_that_stalls_or_meets_nan_is_no_success(fit, answer):
    try:
        with np.errstate(all="ignore"):
            found = fit()
    except ps.ConvergenceError:
        return  # whether it stalls is up to the version of SciPy
    assert_allclose(found, answer, atol=1e-4)


def test_a_gradient_that_bounds_hold_back_is_no_failure():
    assert ps.minimize(lambda x: 1e3 * x, 1.0, bounds=(0, 2)).x == 0
    bounds = np.array([1, 0]), np.array([1, 2])
    assert_allclose(ps.minimize(lambda x: x @ x, np.ones(2), method="TNC", bounds=bounds).x, [1, 0])
    with pytest.raises(ValueError, match="NaN"):
        ps.minimize(pb.square, 1.0, bounds=(np.nan, 2))


@pytest.mark.parametrize(
    ("method", "times", "slope"),
    [("DOP853", [0, 30], 1), ("RK45", [9, 3, 0], -1), ("LSODA", [0, 9], 1)],
)
def test_the_gradient_sees_a_pulse_that_the_states_saw(method, times, slope):
    def rate(t, y, dose):
        return dose * (t > 1) * (t < 2) + pb.cos(3 * t)

    def end(dose):
        return ps.odeint(rate, 0.0, times, (dose,), method, rtol=1e-6, atol=1e-6)[-1]

    assert_allclose(pb.grad(end)(1.0), slope, rtol=1e-3)


@pytest.mark.parametrize("cap", [np.inf, np.nan])
def test_a_parameter_that_is_not_finite_and_has_no_effect(cap):
    def end(p):
        return ps.odeint(lambda t, y, p: -p[0] * pb.fmin(y, p[1]), 1.0, [0, 1], (p,))[-1]

    assert_allclose(pb.grad(end)(np.array([1.0, cap])), [-1 / np.e, 0], atol=1e-7)


@pytest.mark.parametrize("x", [np.array([np.nan, 4, 9, 16]), np.array([1, 4, 9, 16], np.float16)])
def test_a_wrong_pattern_shows_beside_nan_and_in_half_precision(x):
    with pytest.raises(ValueError, match="misses an entry"):
        ps.sparse_jacobian(lambda x: x[1:] * x[:-1], x, np.eye(3, 4))
