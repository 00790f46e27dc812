"""Code written for `scipy.linalg`: SciPy gives the values, and differences the slopes."""

import numpy as np
import pytest
import scipy.linalg as la
from numpy.testing import assert_allclose

import pullback as pb
from scipy_plugin.programs import X, check

T = np.linspace(0, 1, 5)
A = np.array([[4.0, 0.2, 1], [0.5, 3, 0], [0, -1, 5]])


def regulator(x):
    """The gains of a spring's regulator in continuous and in sampled time, and their costs."""
    a, b = np.array([[0, 1], [-x[0], -x[1]]]), np.array([[0], [1 + x[2]]])
    q, r = np.diag([1, 1 + x[1]]), np.array([[x[0]]])
    gain = la.solve(r, b.T @ la.solve_continuous_are(a, b, q, r))
    cost = la.solve_continuous_lyapunov((a - b @ gain).T, -q)
    held = la.expm(0.1 * np.block([[a, b], [np.zeros((1, 3))]]))
    p = la.solve_discrete_are(held[:2, :2], held[:2, 2:], q, r)
    spread = la.solve_discrete_lyapunov(la.expm(a - b @ gain), q)
    return gain, cost, p, spread, np.sort(la.eigvals(a - b @ gain).real)[0]


def gaussian_process(x):
    k = np.exp(x[1] - (T[:, None] - T) ** 2 / x[0])
    k[np.diag_indices_from(k)] += x[2]
    y = np.sin(3 * T)
    factor = la.cholesky(k, lower=True, overwrite_a=True)
    weights = la.cho_solve((factor, True), y)
    whitened = la.solve_triangular(factor, y, lower=True, check_finite=False)
    return y @ weights / 2 + np.log(np.diag(factor)).sum(), whitened


def vibrations(x):
    """Neither matrix is symmetric, and one triangle of each is read."""
    k, m = A + np.outer(x, x + 1), np.eye(3) + 0.1 * np.outer(x, [1, 2, 3])
    w, v = la.eigh(k, m, subset_by_index=[0, 1])
    return w, v, *la.eigh(k + 1j * np.outer(x, T[:3]), m, lower=False)


def at_ties(x):
    """All the eigenvalues are equal, where these functions are smooth all the same."""
    a = 2 * np.eye(3) + np.outer(x - X, [1, 2, 3]) + np.outer([1, -1, 2], (x - X) ** 2)
    return (
        la.expm(a), la.sqrtm(a), la.logm(a), la.fractional_matrix_power(a, 0.4), la.pinv(a),
        la.polar(a)[0], la.pinvh(a), la.solve_sylvester(a, a.T, A), la.lstsq(a, x)[0],
        la.orthogonal_procrustes(a, np.eye(3))[0], la.cosm(a),
    )  # fmt: skip


def without_an_inverse(x):
    """The matrix is nilpotent."""
    a = np.diag([1.0, 1], 1) + np.outer(x - X, [1, 2, 3])
    return la.det(a), la.expm(a), la.solve_discrete_lyapunov(a, A), la.sinm(a)


def overwriting(x):
    a, b = A + np.diag(x), x + 1
    bands = np.array([x, 4 + x, x**2])
    return (
        la.lu_solve(la.lu_factor(a.copy(), overwrite_a=True), b.copy(), overwrite_b=True),
        la.cho_solve(la.cho_factor(a.copy(), overwrite_a=True), b.copy(), overwrite_b=True),
        la.solve_banded((1, 1), bands, b, overwrite_ab=True, overwrite_b=True),
    )


def constant_factors(x):
    """SciPy factorises, and the right side is a tensor."""
    return la.lu_solve(la.lu_factor(A[::-1]), x), la.cho_solve(la.cho_factor(A), [x[0], 1, x[1]])


PROGRAMS = [
    regulator, gaussian_process, vibrations, at_ties, without_an_inverse, overwriting,
    constant_factors,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda f: f.__name__)
def test_adopted_program(program):
    check(program)


def test_an_argument_that_may_be_overwritten_is_not():
    def solved(x):
        la.solve(a := np.diag(x + 1), x, overwrite_a=True, overwrite_b=True)
        return a @ x

    assert_allclose(pb.jacobian(pb.adopt(solved))(X), np.diag(2 * X + 1))


@pytest.mark.parametrize("seed", range(3))
def test_high_derivatives_of_a_logarithm_on_its_branch_cut(seed):
    """The trace of the logarithm is the logarithm of the determinant."""
    rng = np.random.default_rng(seed)
    a, direction = np.diag([-3, 3, -1]) + rng.uniform(0, 0.3, (3, 3)), rng.normal(size=(3, 3))
    rates = np.linalg.eigvals(np.linalg.solve(a, direction))
    derivative = pb.adopt(lambda t: np.trace(la.logm(a + t * direction)).real)
    for order, factor in enumerate([1, -1, 2, -6], 1):
        derivative = pb.grad(derivative)
        assert_allclose(derivative(0.0).item(), factor * np.sum(rates**order).real, rtol=1e-9)
