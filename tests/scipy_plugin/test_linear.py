import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps
from scipy_plugin.derivative_routes import ROUTES, assert_same_derivative
from support.running import python

ROWS, COLUMNS = [0, 1, 2, 0, 2, 0], [0, 1, 2, 1, 0, 0]  # one position comes twice
VALUES = np.array([3.0, 4.0, 5.0, 1.0, -1.0, 0.5])
DENSE = scipy.sparse.coo_array((VALUES, (ROWS, COLUMNS))).toarray()


def draw(*shape, dtype=float):
    real, imaginary = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def sparse(values):
    return ps.SparseMatrix(values, ROWS, COLUMNS, (3, 3))


@pytest.mark.parametrize("dtype", [float, complex])
def test_expm(dtype):
    a = draw(2, 2, 2, dtype=dtype)
    assert_allclose(ps.expm(a), scipy.linalg.expm(a))
    pb.testing.check_grads(ps.expm, (a,))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_expm_along_a_direction_of_any_length(scale):
    a, e = draw(3, 3), DENSE
    assert_allclose(
        pb.jvp(ps.expm, (a,), (scale * e,))[1], scale * scipy.linalg.expm_frechet(a, e)[1]
    )


@pytest.mark.parametrize(
    ("trans", "lower", "unit", "shape"),
    [(0, True, False, ()), ("T", True, True, (2,)), (2, False, False, ())],
)
@pytest.mark.parametrize("size", [3, 17])  # compiled, and SciPy's
def test_solve_triangular(trans, lower, unit, shape, size):
    a, b = draw(size, size, dtype=complex) / size + 2 * np.eye(size), draw(size, *shape)
    expected = scipy.linalg.solve_triangular(a, b, trans, lower, unit)
    assert_allclose(ps.solve_triangular(a, b, trans, lower, unit), expected)
    pb.testing.check_grads(lambda a, b: ps.solve_triangular(a, b, trans, lower, unit), (a, b))


@pytest.mark.parametrize("lower", [True, False])
def test_cho_solve(lower):
    a, b = DENSE @ DENSE.T, draw(3)
    factor = scipy.linalg.cholesky(a, lower)
    assert_allclose(ps.cho_solve((factor, lower), b), np.linalg.solve(a, b))
    pb.testing.check_grads(lambda c, b: ps.cho_solve((c, lower), b), (factor, b))


@pytest.mark.parametrize(("shape", "dtype"), [((3,), float), ((3, 2), complex)])
def test_sparse_products_and_solves(shape, dtype):
    a, b = sparse(VALUES), draw(*shape, dtype=dtype)
    assert_allclose(a.toarray(), DENSE)
    assert_allclose(a @ b, DENSE @ b)
    assert_allclose(a.T @ b, DENSE.T @ b)
    assert_allclose(ps.spsolve(a.to_scipy(), b), np.linalg.solve(DENSE, b))
    values = VALUES + draw(6, dtype=dtype) / 10
    pb.testing.check_grads(lambda v, b: sparse(v) @ b, (values, b))
    pb.testing.check_grads(lambda v, b: ps.spsolve(sparse(v), b), (values, b))


def test_a_hessian_factorises_once(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a, **k: calls.append(a) or splu(a, **k))
    found = pb.hessian(lambda v: ps.spsolve(sparse(v), np.ones(3)).sum())(VALUES)
    expected = pb.hessian(lambda v: pb.linalg.solve(sparse(v).toarray(), np.ones(3)).sum())(VALUES)
    assert_allclose(found, expected, atol=1e-14)
    assert len(calls) == 1
    a = sparse(VALUES)
    for matrix, dense in (a, DENSE), (a.T, DENSE.T), (a.T.T, DENSE):
        assert_allclose(dense @ ps.spsolve(matrix, [1, 2j, 3]), [1, 2j, 3])
    assert len(calls) == 2


LINEAR = {  # of nine numbers, each beside the same in dense NumPy functions
    "spsolve": (
        lambda v: ps.spsolve(sparse(v[:6]).T, v[6:]),
        lambda v: pb.linalg.solve(sparse(v[:6]).toarray().T, v[6:]),
    ),
    "cho_solve": (
        lambda v: ps.cho_solve((sparse(v[:6]).toarray(), True), v[6:]),
        lambda v: pb.linalg.solve((c := pb.tril(sparse(v[:6]).toarray())) @ c.T, v[6:]),
    ),
    "expm": (
        lambda v: ps.expm(v.reshape(3, 3) / 9),
        lambda v: sum(
            pb.linalg.matrix_power(v.reshape(3, 3) / 9, n) / float(math.factorial(n))
            for n in range(13)
        ),
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", LINEAR)
def test_derivatives(name, route):
    ours, dense = (lambda v, f=f: pb.sin(f(v)).sum() for f in LINEAR[name])
    assert_same_derivative(route, ours, dense, np.append(VALUES, [1, -2, 3]))


@pytest.mark.parametrize("seed", range(5))
def test_sparse_algebra_with_repeated_and_unsorted_entries(seed):
    random = np.random.default_rng(seed)
    positions = random.integers(0, [[3], [4]], (2, 2, 15)).astype(np.uint8)

    def results(u, v, make):
        a, b = (make(x, *where) for x, where in zip((u, v), positions, strict=True))
        return [(u[0] * a - b * 2) @ b.T, draw(3) @ a, pb.tensor(draw(2, 3)) @ (a + b)]

    def ours(u, v):
        found = results(u, v, lambda *entries: ps.SparseMatrix(*entries, (3, 4)))
        return [found[0].toarray(), *found[1:]]

    def densely(values, rows, columns):
        return scipy.sparse.coo_array((values, (rows, columns)), shape=(3, 4)).toarray()

    u, v = random.normal(size=(2, 15))
    for found, expected in zip(ours(u, v), results(u, v, densely), strict=True):
        assert_allclose(found, expected, atol=1e-12)
    pb.testing.check_grads(ours, (u, v))


def test_single_precision_stays():
    a, b = DENSE.astype(np.float32), np.ones(3, np.float32)
    matrix = sparse(VALUES.astype(np.float32))
    found = ps.expm(a), ps.cho_solve((a, True), b), matrix @ b, ps.spsolve(matrix, b)
    assert {x.dtype for x in found} == {np.dtype(np.float32)}


def test_a_pivot_that_rounding_leaves_is_still_singular():
    weights = np.random.default_rng(0).uniform(1, 2, 49)
    difference = scipy.sparse.eye_array(49, 50) - scipy.sparse.eye_array(49, 50, k=1)
    floating = difference.T @ scipy.sparse.diags_array(weights) @ difference
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        ps.spsolve(floating, np.ones(50))
    units = scipy.sparse.diags_array(10.0 ** np.linspace(-20, 20, 50))
    fixed = floating + scipy.sparse.eye_array(50)
    assert_allclose(ps.spsolve(units @ fixed, units @ np.ones(50)), 1)


def test_factors_are_never_stale():
    a, b = sparse(VALUES), np.ones(3)
    first = ps.spsolve(a, b)
    a.values *= 2
    assert_allclose(ps.spsolve(a, b), first / 2)
    gradient = pb.grad(lambda v: ps.spsolve(sparse(v), b).sum())
    batch = np.stack([VALUES, VALUES + 1])
    assert_allclose(pb.vmap(gradient)(batch), [gradient(v).numpy() for v in batch])
    compiled = pb.jit(gradient, pure=True)
    for v in batch:
        assert_allclose(compiled(v), gradient(v))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ps.spsolve(sparse(0 * VALUES), np.ones(3)), np.linalg.LinAlgError, "singular"),
        (lambda: ps.spsolve(sparse(VALUES), np.ones(4)), ValueError, "as many rows"),
        (lambda: ps.spsolve(DENSE, np.ones(3)), TypeError, "pb.linalg.solve"),
        (lambda: ps.SparseMatrix([1.0], [-1], [0], (2, 2)), ValueError, "at least 0"),
        (lambda: sparse(VALUES[1:]), ValueError, "one length"),
        (lambda: ps.expm(np.ones((2, 3))), ValueError, "square"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_plugin_loads_without_scipy():
    code = "import sys, pullback_scipy._plugin as p; p.pullback_ops(); exit('scipy' in sys.modules)"
    python("-c", code)
