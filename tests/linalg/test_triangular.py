"""`pb.linalg.solve_triangular` against SciPy's, on either side of its block size."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import pullback as pb

pytestmark = pytest.mark.parametrize("lower", [False, True])


def system(n, dtype="f8"):
    rng = np.random.default_rng(n)
    a = rng.normal(size=(n, n)) + 1j * rng.normal(size=(n, n))
    a = (a if np.dtype(dtype).kind == "c" else a.real) / max(n, 1) + 2 * np.eye(n)
    return a.astype(dtype), rng.normal(size=(n, 3)).astype(dtype)


@pytest.mark.parametrize("unit_diagonal", [False, True])
@pytest.mark.parametrize("n, dtype", [(0, "f8"), (1, "f8"), (32, "f4"), (33, "c16"), (131, "f8")])
def test_it_reads_only_its_triangle(device, n, dtype, lower, unit_diagonal):
    a, b = system(n, dtype)
    want = scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)
    is_read = np.tri(n, k=-unit_diagonal, dtype=bool)
    a = np.where(is_read if lower else is_read.T, a, np.nan)
    got = pb.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)
    np.testing.assert_allclose(got.numpy(), want, atol=20 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("in_matrix", [False, True])
def test_an_odd_entry_spoils_only_the_rows_that_depend_on_it(lower, odd, in_matrix):
    a, b = system(40)
    (a if in_matrix else b)[10, 2 if lower or not in_matrix else 30] = odd
    want = scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)
    assert np.isfinite(want[0 if lower else -1]).all()
    np.testing.assert_allclose(pb.linalg.solve_triangular(a, b, lower=lower).numpy(), want, 1e-10)


def test_a_zero_on_the_diagonal_is_an_error(device, lower):
    a, b = system(70)
    a[50, 50] = 0
    with pytest.raises(LinAlgError, match="Singular"):
        pb.linalg.solve_triangular(a, b, lower=lower)
    with pytest.raises(ValueError, match="solve_triangular: b of shape"):
        pb.linalg.solve_triangular(a, b.T, lower=lower)


def test_a_nan_in_the_other_triangle_reaches_no_derivative(lower):
    a, b = system(3)
    spoiled = a.copy()
    spoiled[(0, 2) if lower else (2, 0)] = np.nan
    hessian = pb.hessian(lambda a: (pb.linalg.solve_triangular(a, b, lower=lower) ** 2).sum())
    triangle = np.tril if lower else np.triu
    want = pb.hessian(lambda a: (np.linalg.solve(triangle(a), b) ** 2).sum())(a)
    np.testing.assert_allclose(hessian(spoiled).numpy(), want.numpy(), atol=1e-12)
