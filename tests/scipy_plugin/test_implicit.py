import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps
from scipy_plugin.derivative_routes import ROUTES, assert_same_derivative

CUBE_ROOTS = {
    "root": lambda p: ps.root(lambda x, p, n: x**n - p, np.ones(p.shape), (p, 3)),
    "fixed_point": lambda p: ps.fixed_point(lambda x, p: pb.sqrt(p / x), np.ones(p.shape), (p,)),
    "argmin": lambda p: ps.argmin(
        lambda x, p: pb.sum(x**4 / 4 - p["p"] * x), np.ones(p.shape), ({"p": p},)
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_derivatives(name, route):
    assert_same_derivative(
        route, lambda p: CUBE_ROOTS[name](p).prod(), lambda p: pb.cbrt(p).prod(), np.array([8.0, 2])
    )


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_third_order(name):
    assert_allclose(pb.grad(pb.grad(pb.grad(CUBE_ROOTS[name])))(8.0), 10 / 27 / 256)


def test_the_start_has_no_effect():
    assert pb.grad(lambda x0: ps.root(lambda x: x**2 - 4, x0))(1.0) == 0


def test_a_nested_root():
    def equations(x, a, b):
        return {"v": x["v"] ** 3 + x["v"] - a * x["u"], "u": x["u"] + x["v"].sum() / 9 - b}

    start = {"u": 1.0, "v": np.ones(2)}
    pb.testing.check_grads(
        lambda *args: ps.root(equations, start, args), (np.array([1.0, 2.0]), 2.0)
    )


def test_a_solver_inside_a_solver():
    def eighth(p):  # the x whose cube root is p / 2
        return ps.root(lambda x, p: CUBE_ROOTS["root"](x) - p / 2, 1.5, (p,))

    assert_allclose(pb.grad(pb.grad(eighth))(3.0), 6 * 3 / 8)


def test_complex_and_single():
    def square_root(p):
        return ps.root(lambda z, p: z**2 - p, 1 + 1j, (p,))

    assert_allclose(pb.jvp(square_root, (-3 + 4j,), (1j,)), (1 + 2j, 1j / (2 + 4j)))
    pb.testing.check_grads(square_root, (-3 + 4j,))
    assert square_root(pb.tensor(4j, np.complex64)).dtype == np.complex64
    single = pb.value_and_grad(lambda p: ps.root(lambda x, p: x**3 - p, 1.0, (p,)))(np.float32(8))
    assert [x.dtype for x in single] == [np.float32] * 2
    assert_allclose(single, (2, 1 / 12), rtol=1e-6)


def test_integer_tensors_and_sparse_matrices_in_args():
    def chosen(p, i):
        return ps.root(lambda x, p, i: x - p[i], 0.0, (p, i))

    p = np.array([5.0, 6.0])
    assert_allclose(pb.vmap(pb.grad(chosen), (None, 0))(p, np.array([1, 0])), [[0, 1], [1, 0]])
    compiled = pb.jit(chosen, pure=True)
    assert [compiled(p, pb.tensor(i)).item() for i in (0, 1, 0)] == [5, 6, 5]

    def solved(values):
        a = ps.SparseMatrix(values, [0, 1], [0, 1], (2, 2))
        return ps.root(lambda x, a: a @ x - 1, np.zeros(2), (a,)).sum()

    assert_allclose(pb.grad(solved)(p), -1 / p**2)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e12])
def test_a_small_unknown_beside_a_large_one(scale):
    def small(p):
        def equations(x, p):
            return x[0] - 1e9, x[1] ** 2 - p * scale**2

        return ps.root(equations, (1e9, 3 * scale), (p,), options={"maxfev": 1})[1] / scale

    assert_allclose(pb.value_and_grad(small)(4.0), (2, 0.25), rtol=1e-8)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ps.root(lambda x: x**2 + 1, 1.0),
        lambda: ps.root(lambda x: x**2 + 1, 1.0, method="lm"),  # which SciPy calls a success
        lambda: ps.root(lambda x: x**2 + 1, 1.0, method="broyden1", options={"maxiter": 20}),
        lambda: ps.root(lambda x: (x[0] - 1e12, x[1] ** 2 + 1), (0.0, 0.3)),
        lambda: ps.root(lambda x: 1 / x, 1.0),
        lambda: ps.root(pb.log, -1.0),
        lambda: ps.fixed_point(lambda x: 1 - x, 0.0, maxiter=9),
        lambda: ps.fixed_point(lambda x: x**2, 2.0),
        lambda: ps.fixed_point(lambda x: x + 1e-12, 1.0),
        lambda: ps.argmin(lambda x: -(x**2), 0.0),
        lambda: ps.argmin(lambda x: x[0] ** 2 - x[1] ** 2, (1.0, 0.0)),
        lambda: ps.argmin(lambda x: pb.exp(x), 0.0),
        lambda: ps.argmin(lambda x: abs(x - 0.3), 1.0),
    ],
)
def test_no_convergence_raises(call):
    with pytest.raises(ps.ConvergenceError):
        call()


RANK_TWO = np.arange(1, 10).reshape(3, 3) / 10


@pytest.mark.parametrize(
    "f",
    [
        lambda p: ps.root(lambda x, p: x**2 - p, 0.0, (p,)),
        lambda p: ps.root(lambda x, p: x**2 - p, 1.0, (p,)),
        lambda p: ps.root(lambda x, p: x**3 - p**3, 1.0, (p,)),  # the formula gives 0 for 1
        lambda p: ps.root(lambda x, p: x * x - 2 * x + 1 - p, 3.0, (p,)),
        lambda p: ps.root(lambda x, p: RANK_TWO @ (x - 1) - p, np.ones(3), (p,))[0],
        lambda p: ps.argmin(lambda x, p: (x - p) ** 4, 1.0, (p,)),
        lambda p: ps.argmin(lambda x, p: (x.sum() - p) ** 2, np.ones(2), (p,))[0],
    ],
)
def test_a_singular_solution_has_no_derivative(f):
    with pytest.raises(ps.ConvergenceError, match="no isolated solution"):
        pb.grad(f)(0.0)


def test_an_objective_may_catch_an_error():
    def barrier(x, p):
        try:
            return p * x - 2 * pb.log(pb.linalg.cholesky(x * np.ones((1, 1)))).sum()
        except np.linalg.LinAlgError:
            return 1e3 - x

    assert_allclose(
        pb.value_and_grad(lambda p: ps.argmin(barrier, 0.5, (p,)))(4.0), (1 / 4, -1 / 16)
    )


def test_bad_input():
    with pytest.raises(ValueError, match="shapes"):
        ps.root(lambda x: x.sum(), np.ones(2))
    with pytest.raises(TypeError, match="complex numbers"):
        ps.root(lambda x: x - 1j, 1.0)
    with pytest.raises(ValueError, match="empty"):
        ps.fixed_point(pb.cos, np.ones(0))
