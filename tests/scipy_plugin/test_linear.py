import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps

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
    [(0, True, False, (3,)), ("T", True, True, (3, 2)), (2, False, False, (3,))],
)
def test_solve_triangular(trans, lower, unit, shape):
    a, b = draw(3, 3, dtype=complex) + 4 * np.eye(3), draw(*shape)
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
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: calls.append(a) or splu(a))
    found = pb.hessian(lambda v: ps.spsolve(sparse(v), np.ones(3)).sum())(VALUES)
    expected = pb.hessian(lambda v: pb.linalg.solve(sparse(v).toarray(), np.ones(3)).sum())(VALUES)
    assert_allclose(found, expected, atol=1e-14)
    assert len(calls) == 1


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
    code = "import sys, pullback_scipy as p; p.pullback_ops(); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
