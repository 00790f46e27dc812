"""Plain NumPy and SciPy calls on tensors."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, overrides

import pullback as pb
from pullback.errors import TrackingError
from support.running import python

X = np.array([0.3, 1.2, 2.0])


def heat(conductivity, u):
    for _ in range(4):
        flow = np.zeros_like(u)
        flow[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2]
        np.multiply(flow, conductivity, out=flow)
        u = np.clip(u + np.tanh(flow), -5, 5)
    return np.sum(np.sin(u) ** 2)


def test_a_plain_numpy_solver_differentiates(device):
    u = np.linspace(0, 2, 6) ** 2
    assert_allclose(heat(0.2, pb.tensor(u)).item(), heat(0.2, u))
    pb.testing.check_grads(heat, (0.2, u), order=3)


def test_an_ndarray_on_the_left_of_an_operator(device):
    found = pb.grad(lambda x: (X * x + X / x - np.float64(2) ** x)[X > 1].sum())(X)
    assert_allclose(found.numpy(), (X > 1) * (X - 1 / X - np.log(2) * 2**X))


def test_like_makes_a_tensor_on_the_same_device(device):
    t = pb.tensor(X)
    with pb.device("cpu"):
        for made in (np.zeros(3, like=t), np.arange(3, like=t), np.array([t[0], t[1]], like=t)):
            assert isinstance(made, pb.Tensor)
            assert made.device == t.device


def test_scipy_ufuncs_differentiate():
    special = pytest.importorskip("scipy.special")
    found = pb.grad(lambda x: np.sum(special.gammaln(x) + special.expit(x) + special.zeta(2, x)))(X)
    expected = special.psi(X) + special.expit(X) * special.expit(-X) - 2 * special.zeta(3, X)
    assert_allclose(found, expected)


def test_an_unknown_ufunc_is_an_error_only_if_a_gradient_would_be_lost():
    special = pytest.importorskip("scipy.special")
    x = pb.tensor(X, requires_grad=True)
    with pytest.raises(TrackingError, match=r"scipy.special.struve has no.*detach.*pb.op"):
        special.struve(1, x)
    assert_array_equal(special.struve(1, x.detach()), special.struve(1, X))
    with pb.no_grad():
        assert_array_equal(special.struve(1, x), special.struve(1, X))
    with pytest.raises(TrackingError, match="vmap"):
        pb.vmap(lambda x: special.struve(1, x))(X)


def test_a_ufunc_that_only_shares_a_name_is_not_taken_for_numpys():
    def sin(x):
        return 5.0

    impostor = np.frompyfunc(sin, 1, 1)
    assert_array_equal(impostor(pb.tensor(X)), [5, 5, 5])


def add_in_place(array, t):
    array += t


def assign(array, t):
    array[:] = t


@pytest.mark.parametrize(
    "write",
    [
        add_in_place,
        assign,
        np.copyto,
        lambda array, t: np.sin(t, out=array),
        lambda array, t: np.cumsum(t, out=array),
        lambda array, t: np.add.at(array, [0, 1, 1], t),
        lambda array, t: np.putmask(array, X > 1, t),
    ],
)
def test_an_ndarray_takes_an_untracked_tensor_and_refuses_a_tracked_one(write):
    found, expected = np.ones(3), np.ones(3)
    with pytest.raises(TrackingError, match="zeros_like"):
        write(found, pb.tensor(X, requires_grad=True))
    assert_array_equal(found, expected)
    write(found, pb.tensor(X))
    write(expected, X)
    assert_array_equal(found, expected)


def test_questions_about_a_tracked_tensor_are_free(device):
    x = pb.tensor(X, np.float32, requires_grad=True)
    assert (np.shape(x), np.ndim(x), np.size(x)) == ((3,), 1, 3)
    assert np.result_type(x, 1.0) == np.common_type(x) == np.float32
    assert np.can_cast(x, float)
    assert np.isrealobj(x)
    assert np.array2string(x) == np.array2string(X.astype(np.float32))


def test_shared_memory_means_that_a_write_shows_in_both(device):
    x = pb.tensor(X)
    assert np.shares_memory(x, x[1:])
    assert np.may_share_memory(x[:2], x[1:])
    assert not np.shares_memory(x[:1], x[1:])
    assert not np.shares_memory(x, x.detach())
    assert not np.may_share_memory(x, X)


def test_an_untracked_tensor_serves_where_numpy_goes_beyond_numbers():
    x = pb.tensor(X)
    assert np.where(x > 1, "high", "low").tolist() == ["low", "high", "high"]
    assert np.add(x, np.ma.masked_greater(X, 1)).tolist() == [0.6, None, None]
    assert np.broadcast_arrays(x, None)[1].tolist() == [None] * 3
    file = io.BytesIO()
    np.save(file, x)
    file.seek(0)
    assert_array_equal(np.load(file), X)


def test_another_librarys_array_gets_its_turn():
    class Labelled:
        def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
            return "ufunc"

        def __array_function__(self, func, types, args, kwargs):
            return "function"

    assert np.add(pb.tensor(X), Labelled()) == "ufunc"
    assert np.concatenate([pb.tensor(X), Labelled()]) == "function"


@pytest.mark.parametrize(
    "f",
    [
        *(getattr(np.emath, name) for name in ("sqrt", "log", "log2", "log10")),
        *(getattr(np.emath, name) for name in ("arcsin", "arccos", "arctanh")),
        lambda x: np.emath.logn(3, x),
        lambda x: np.emath.power(x, 1.5),
    ],
)
@pytest.mark.parametrize("x", [X / 3, 0.5 - X])
def test_emath_turns_complex_as_numpys_does(f, x):
    found = f(pb.tensor(x))
    assert found.dtype == f(x).dtype
    assert_allclose(found, f(x))
    pb.testing.check_grads(f, (x,))


@pytest.mark.parametrize("name", ["polyval2d", "polygrid2d"])
def test_polynomials_in_two_variables(name):
    function = getattr(np.polynomial.polynomial, name)
    if function not in overrides.get_overridable_numpy_array_functions():
        pytest.skip("this version of NumPy does not dispatch it")
    args = X, 1 - X, np.outer(X, X[:2])
    assert_allclose(function(*map(pb.tensor, args)), function(*args))
    pb.testing.check_grads(function, args)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "SLSQP", "TNC"])
def test_scipy_minimises_with_our_gradient(method):
    optimize = pytest.importorskip("scipy.optimize")
    loss = pb.value_and_grad(lambda x: np.sum(np.cosh(x - X)))
    assert_allclose(optimize.minimize(loss, np.zeros(3), jac=True, method=method).x, X, atol=1e-2)


@pytest.mark.parametrize("options", [{}, {"method": "lm"}, {"loss": "soft_l1"}])
def test_scipy_fits_with_our_jacobian(options):
    if "loss" in options:
        pytest.importorskip("scipy", "1.17")  # older ones scale the Jacobian in place
    optimize = pytest.importorskip("scipy.optimize")

    def residual(x):
        return np.exp(x) - X

    fit = optimize.least_squares(residual, np.zeros(3), pb.jacobian(residual), **options)
    assert_allclose(fit.x, np.log(X), atol=1e-6)


def test_atleast_1d_gives_an_ndarray_only_for_a_finished_result():
    constant, variable = pb.tensor(X), pb.tensor(X, requires_grad=True)
    assert not np.atleast_1d(constant).flags.writeable
    assert np.atleast_2d(variable).requires_grad

    def fill(x):
        row = np.atleast_2d(constant.copy())
        row[0, 0] = x
        return row.sum()

    assert pb.grad(fill)(2.0) == 1


def test_without_scipy_the_logistic_family_works_and_the_rest_says_what_to_install():
    script = """
import sys
sys.modules["scipy"] = None
import pullback as pb
print(pb.grad(pb.special.expit)(0.0).item(), pb.grad(pb.grad(pb.i0))(0.0).item())
pb.special.erf(1.0)
"""
    done = python("-c", script, check=False)
    assert done.stdout.split() == ["0.25", "0.5"]
    assert "pip install scipy" in done.stderr
