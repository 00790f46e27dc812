"""Linear algebra on small matrices stays inside compiled code, with NumPy's answers and errors."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.linalg import LinAlgError

import pullback as pb
from jit.modes import assert_same, interpreter, jit, normal  # noqa: F401
from linalg.small_cases import FUNCTIONS, lapack_calls, matrix_for, warmed, without_lapack

pure = pb.jit(pure=True)
EPS = np.finfo(float).eps


@pytest.fixture(scope="module", autouse=True)
def compiler(interpreter):  # noqa: F811
    return interpreter


def outcome(f, *args):
    try:
        with np.errstate(all="ignore"):
            return f(*args)
    except LinAlgError:
        return "LinAlgError"


def assert_same_outcome(compiled, f, *args, atol=0.0):
    got, want = outcome(compiled, *args), outcome(f, *args)
    assert isinstance(got, str) == isinstance(want, str), args
    if not isinstance(want, str):
        for x, y in zip(*(pb.tree.flatten(z)[0] for z in (got, want)), strict=True):
            np.testing.assert_allclose(x.numpy(), y, 1e-9, atol, err_msg=repr(args))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    "n, left, right, dtype",
    [
        *((n, (), (), "f8") for n in (1, 2, 3, 4)),  # unrolled up to 3, or 6 in a stack
        (2, (), (5,), "f4"), (3, (5, 1), (4,), "f8"), (5, (5,), (), "f4"),
        (9, (), (5,), "f8"), (7, (3, 1), (2,), "f4"),
    ],
)  # fmt: skip
def test_it_fuses_and_agrees_with_numpy(name, n, left, right, dtype):
    f, b = FUNCTIONS[name], normal(*right, n, 2, seed=9).astype(dtype)
    compiled = warmed(f, matrix_for(name, *left, n).astype(dtype), b)
    for seed in (1, 2):
        a = matrix_for(name, *left, n, seed=seed).astype(dtype)
        assert_same(without_lapack(compiled, a, b), f(a, b), 1e-9 if dtype == "f8" else 1e-5)


@pytest.mark.parametrize("n", [3, 4])
def test_it_pivots_and_counts_the_exchanges(n):
    def f(a, b):
        return [FUNCTIONS[name](a, b) for name in ("solve", "det", "slogdet")]

    a, b = np.diag(np.arange(1.0, n + 1)) + 1e-20, normal(n)
    compiled = warmed(f, a, b)
    for rows in itertools.permutations(a):
        assert_same(without_lapack(compiled, np.array(rows), b), f(np.array(rows), b))


def with_condition(n, condition, seed, symmetric=False):
    u, v = (np.linalg.qr(normal(n, n, seed=2 * seed + i))[0] for i in (0, not symmetric))
    return u * np.geomspace(1, 1 / condition, n) @ v.T


@pytest.mark.parametrize("n", [2, 3, 8])
def test_it_is_backward_stable_when_ill_conditioned(n):
    b = normal(n, 1)
    solve, cholesky = (warmed(FUNCTIONS[name], np.eye(n), b) for name in ("solve", "cholesky"))
    for seed in range(3):
        a = with_condition(n, 1e12, seed)
        x = without_lapack(solve, a, a @ b).numpy()
        assert abs(a @ x - a @ b).max() < 4 * EPS * abs(x).max()
        a = with_condition(n, 1e6, seed, symmetric=True)
        factor = without_lapack(cholesky, a, b).numpy()
        assert abs(factor @ factor.T - a).max() < 4 * EPS


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("n", [2, 3, 4])
def test_small_integers_give_numpys_answer_or_error(name, n):
    """Many of these are singular or semidefinite, some only but for rounding."""
    f, b, rng = FUNCTIONS[name], normal(n, 1), np.random.default_rng(n)
    compiled = warmed(f, np.eye(n), b)
    for _ in range(25):
        rank = rng.choice([n - 1, n])
        left, right = rng.integers(-3, 4, (2, n, rank)).astype(float)
        a = left @ (left if name == "cholesky" else right).T
        assert_same_outcome(compiled, f, a, b, atol=1e-9)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("n", [2, 4])
def test_odd_entries_and_scales_give_numpys_answer(name, n):
    f, plain, b = FUNCTIONS[name], matrix_for(name, n), normal(n, 1)
    compiled = warmed(f, plain, b)
    for odd, position in itertools.product([np.nan, np.inf, 1e300, 0], [0, 1, n, -2, -1]):
        a = plain.copy()
        a.flat[position] = odd
        assert_same_outcome(compiled, f, a, b, atol=1e-15)
    for scale in 1e-200, 1e200, np.repeat([1e170, 1e-170], n // 2):
        assert_same_outcome(compiled, f, plain * scale, b)


@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "lower"])
@pytest.mark.parametrize("n", [2, 7])
def test_one_singular_matrix_in_a_stack_is_an_error(name, n):
    a, b = matrix_for(name, 5, n), normal(n, 1)
    compiled = warmed(FUNCTIONS[name], a, b)
    a[3, -1] = 0
    with lapack_calls() as calls, pytest.raises(LinAlgError):
        compiled(a, b)
    assert calls


@pytest.mark.parametrize("first", [True, False])
def test_a_singular_matrix_raises_where_it_can_be_caught(jit, first):  # noqa: F811
    def robust(a):
        try:
            return np.linalg.inv(a * 1) * 1
        except LinAlgError:
            return a * 0

    matrices = [np.array([[1.0, 2], [2, 4]]), normal(2, 2)]
    compiled = jit(robust)
    for a in (matrices if first else matrices[::-1]) * 2:
        assert_same(compiled(a), robust(a))


@pytest.mark.parametrize(
    "shape, reason", [((17, 17), "more than 16 rows"), ((100, 7, 7), "6 rows and 4096 entries")]
)
def test_more_work_goes_to_lapack(shape, reason):
    assert reason in pure(FUNCTIONS["inv"]).explain(normal(*shape), None)


# Derivatives


def directional_derivatives(name, order):
    """Alternate reverse and forward mode along fixed directions."""

    def f(a):
        a = a + a.mT if name == "cholesky" else a
        return pb.sin(pb.tree.flatten(FUNCTIONS[name](a, pb.cos(a[..., :2])))[0][-1] / 9).sum()

    def along(f, seed):
        if seed % 2:
            return lambda a: pb.jvp(f, (a,), (normal(*a.shape, seed=seed),))[1]
        return lambda a: (pb.grad(f)(a) * normal(*a.shape, seed=seed)).sum()

    for seed in range(order - 1):
        f = along(f, seed)
    return pb.value_and_grad(f)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape, order", [((2, 2), 3), ((3,), 3), ((4,), 2), ((2, 7), 1)])
def test_derivatives_stay_compiled_and_match_finite_differences(name, shape, order):
    f, a = directional_derivatives(name, order), matrix_for("cholesky", *shape) / shape[-1]
    compiled = warmed(f, a)
    assert "linalg" not in compiled.explain(a)
    direction, h = normal(*a.shape, seed=7), 1e-6
    slope = (f(a + h * direction)[0] - f(a - h * direction)[0]).item() / (2 * h)
    gradient = without_lapack(compiled, a)[1]
    assert (gradient * direction).sum().item() == pytest.approx(slope, 1e-5)
    assert_same(gradient, f(a)[1], 1e-8)


@pytest.mark.parametrize("n, order", [(2, 2), (3, 1), (3, 2), (3, 3), (4, 1), (4, 2), (4, 3)])
def test_the_derivatives_of_det_hold_down_to_singular_matrices(n, order):
    directions = [normal(n, n, seed=seed) for seed in range(order)]

    def derivative(f, direction):
        return lambda a: (pb.grad(f)(a) * direction).sum()

    def exact(a):
        """The determinant is linear in each row."""
        total = 0
        for rows in itertools.permutations(range(n), order):
            replaced = a.copy()
            replaced[list(rows)] = [x[i] for x, i in zip(directions, rows, strict=True)]
            with mpmath.workdps(40):
                total += float(mpmath.det(mpmath.matrix(replaced.tolist())))
        return total

    f = np.linalg.det
    for direction in directions:
        f = derivative(f, direction)
    compiled = warmed(f, np.eye(n))
    u, _, vh = np.linalg.svd(normal(n, n, seed=8))
    for least in 0.1, 1e-2, 1e-4, 1e-8, 1e-13, 0:
        a = u * [*[1] * (n - 1), least] @ vh
        got = without_lapack(compiled, a) if n <= 3 or least == 0.1 else compiled(a)
        assert got.item() == pytest.approx(exact(a), abs=1e-10)


# What surrounds them in a model


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (5, 2, 3)])
def test_diagonals_fuse(shape):
    def f(a):
        views = [np.diagonal(a * 2, k, *axes) for k in (-1, 0, 1) for axes in ((0, 1), (1, 0))]
        return [*views, *(np.diagflat(a[0] * 2, k) for k in (-2, 0, 1)), np.trace(a * 2)]

    a = normal(*shape)
    assert_same(pure(f)(a), f(a))
    assert "setitem" not in pure(f).explain(a)
    assert "diagonal" not in pure(lambda a: np.trace(a * 2)).explain(a)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_norm_fuses_and_keeps_its_range(jit, dtype):  # noqa: F811
    def f(x):
        length, pull = pb.vjp(lambda x: np.linalg.norm(x * 1, axis=1), x)
        return length, pull(pb.ones_like(length))[0]

    limits = np.finfo(dtype)
    scales = np.ldexp(1.0, np.arange(limits.minexp - limits.nmant, limits.maxexp - 3))
    x = np.array([*np.outer(scales, [3, -4]), [0, 0], [np.inf, 1], [np.nan, np.inf]], dtype)
    compiled = jit(f)
    for _ in range(2):
        length, slope = (y.numpy() for y in compiled(x))
        np.testing.assert_allclose(length, [*5 * scales, 0, np.inf, np.nan], 2 * limits.eps)
        want = [*[[0.6, -0.8]] * len(scales), [0, 0], [1, 0], [np.nan] * 2]
        np.testing.assert_allclose(slope, want, 2 * limits.eps)
    assert "norm" not in compiled.explain(x)
