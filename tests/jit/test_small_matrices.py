"""Linear algebra on small matrices stays inside compiled code, with NumPy's answers and errors."""

import itertools

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import pullback as pb
from jit.modes import assert_same, normal

pure = pb.jit(pure=True)


@pytest.fixture(scope="module")
def compiler(interpreter):
    return interpreter


pytestmark = pytest.mark.usefixtures("compiler")


def solve(a, b):
    return np.linalg.solve(a * 1, b) * 1


def inverse(a):
    return np.linalg.inv(a * 1) * 1


@pytest.mark.parametrize("n", [1, 2, 3, 6])
@pytest.mark.parametrize("dtype, rtol", [(np.float64, 1e-9), (np.float32, 1e-6)])
@pytest.mark.parametrize("left, right", [((), ()), ((5,), ()), ((5, 1), (4,))])
def test_it_fuses_and_agrees_with_numpy(n, dtype, rtol, left, right):
    a, b = normal(*left, n, n).astype(dtype), normal(*right, n, 2, seed=1).astype(dtype)
    for f, args in (solve, (a, b)), (inverse, (a,)):
        compiled = pure(f)
        assert "linalg" not in compiled.explain(*args)
        assert_same(compiled(*args), f(*args), rtol)


def test_it_pivots():
    compiled, b = pure(solve), np.arange(1.0, 4)
    for rows in itertools.permutations([[1e-20, 1, 0], [1, 1, 1e-20], [0, 1e-20, 2]]):
        assert_same(compiled(np.array(rows), b), solve(np.array(rows), b))


def test_a_larger_matrix_goes_to_lapack():
    assert "more than 6 rows" in pure(inverse).explain(normal(7, 7))


@pytest.mark.parametrize("first", [True, False])
def test_a_singular_matrix_raises_where_it_can_be_caught(jit, first):
    def robust(a):
        try:
            return inverse(a)
        except LinAlgError:
            return a * 0

    matrices = [np.array([[1.0, 2], [2, 4]]), normal(2, 2)]
    compiled, bare = jit(robust), jit(inverse)
    for a in (matrices if first else matrices[::-1]) * 2:
        assert_same(compiled(a), robust(a))
    bare(matrices[1])
    with pytest.raises(LinAlgError):
        bare(matrices[0])


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e300, 1e-300])
def test_an_odd_entry_gives_numpys_answer(odd):
    compiled = pure(inverse)
    for position in range(4):
        a = normal(2, 2)
        a.flat[position] = odd
        assert_same(compiled(a), inverse(a))


def test_its_gradient_matches_finite_differences():
    args = normal(3, 3) + 3 * np.eye(3), normal(3, seed=1)
    pb.testing.check_grads(pure(solve), args, order=2)
