"""`grad`, `value_and_grad` and `vjp`."""

import collections

import numpy as np
import pytest

import pullback as pb
from pullback import autograd
from support.comparing import assert_close

Pair = collections.namedtuple("Pair", "a b")


def test_containers_keep_their_structure_and_unused_inputs_get_zeros():
    tree = {"pair": Pair(2.0, np.array([1.0, 3.0])), "unused": [pb.ones((2, 1))], "none": None}
    g = pb.grad(lambda t: (t["pair"].a * t["pair"].b).sum())(tree)
    assert (g["pair"].a.item(), g["pair"].b.tolist()) == (4, [2, 2])
    assert (g["unused"][0].tolist(), g["none"]) == ([[0], [0]], None)


def test_argnums_aux_and_keywords():
    def f(a, b, *, scale):
        return scale * a * b, {"sum": a + b}

    (value, aux), (db, da) = pb.value_and_grad(f, (1, 0), has_aux=True)(2.0, 3.0, scale=10)
    assert [x.item() for x in (value, aux["sum"], da, db)] == [60, 5, 30, 20]
    assert not value.requires_grad and not aux["sum"].requires_grad


def test_one_tensor_passed_twice_is_two_arguments():
    x = pb.tensor(3.0)
    assert [g.item() for g in pb.grad(lambda a, b: a * b * b * x, (0, 1))(x, x)] == [27, 54]


def test_a_pullback_can_be_called_again_and_differentiated():
    out, pullback = pb.vjp(lambda x: {"square": x * x}, np.array([1.0, 2.0]))
    assert out["square"].tolist() == [1, 4]
    assert pullback({"square": np.ones(2)})[0].tolist() == [2, 4]
    by_head = pb.grad(lambda g: pullback({"square": g})[0].sum())(np.zeros(2))
    assert by_head.tolist() == [2, 4]


def test_grad_works_under_no_grad_and_returns_a_constant():
    w = pb.tensor(3.0, requires_grad=True)
    with pb.no_grad():
        g = pb.grad(lambda x: x * x)(w)
    assert (g.item(), g.requires_grad) == (6, False)


def test_a_captured_tensor_is_written_once_for_each_call():
    mean = pb.zeros(2)

    def f(x):
        mean[...] = mean + x
        return (x * x).sum()

    for _ in range(2):
        pb.grad(f)(np.array([1.0, 2.0]))
    assert (mean.tolist(), mean.requires_grad) == ([2, 4], False)


@pytest.mark.parametrize("make", [np.array, pb.tensor])
def test_a_write_to_an_argument_differentiates_and_leaves_the_callers_array(make):
    def f(x):
        x[0] = x[1] * x[1]
        x *= 2
        return x.sum()

    x = make([1.0, 3.0])
    assert pb.grad(f)(x).tolist() == [0, 14]
    assert x.tolist() == [1, 3]


def test_an_exception_leaves_the_mode_as_it_was():
    with pb.no_grad():
        with pytest.raises(ZeroDivisionError):
            pb.grad(lambda x: 1 / 0)(1.0)
        assert not autograd.is_recording()
    assert pb.grad(lambda x: x * x)(1.0).item() == 2


def test_a_function_that_is_not_scalar_points_to_jacobian():
    with pytest.raises(TypeError, match="jacobian"):
        pb.grad(lambda x: x * 2)(np.ones(2))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: pb.grad(lambda x: x * 2.0)(2),
        lambda: pb.tensor([1, 2], requires_grad=True),
        lambda: pb.tensor([1, 2]).attach_grad(),
    ],
)
def test_an_integer_variable_is_refused(attempt):
    with pytest.raises(TypeError, match="int64"):
        attempt()


def test_scipys_optimisers_return_arrays(jit):
    from scipy.optimize import minimize

    found = minimize(jit(pb.value_and_grad(lambda x: ((x - 2) ** 2).sum())), np.zeros(2), jac=True)
    assert type(found.x) is np.ndarray and type(found.fun) in (float, np.float64)
    assert np.allclose(found.x, 2)


def test_broadcast_operands_get_their_own_shape_back_even_if_empty_or_0d():
    gradient = pb.grad(lambda s, c, r: pb.sum(s * c * r + c), argnums=(0, 1, 2))
    scale, column = np.array(0.5), np.array([[1.0], [2.0], [3.0]])

    d_scale, d_column, d_row = gradient(scale, column, np.array([4.0, 5.0]))
    assert_close(d_scale, 54.0)
    assert_close(d_column, np.full((3, 1), 6.5))
    assert_close(d_row, [3, 3])

    d_scale, d_column, d_row = gradient(scale, column, np.zeros(0))
    assert_close(d_scale, 0.0)
    assert_close(d_column, np.zeros((3, 1)))
    assert_close(d_row, np.zeros(0))


def test_float32_input_gets_a_float32_gradient():
    x = np.array([1.0, -2.0, 0.5, 4.0], dtype=np.float32)

    value, gradient = pb.value_and_grad(lambda a: pb.mean(0.5 * a**2 + 1))(x)
    assert np.asarray(value).dtype == np.float32
    assert np.asarray(gradient).dtype == np.float32
    assert_close(gradient, x / 4, rtol=1e-6)

    doubles = np.array([0.1, 0.2, 0.3, 0.4])
    value, gradient = pb.value_and_grad(lambda a: pb.sum(a * doubles))(x)
    assert np.asarray(value).dtype == np.float64
    assert np.asarray(gradient).dtype == np.float32
    assert_close(gradient, doubles, rtol=1e-6)


def test_vanishing_derivatives_are_zeros_of_the_right_shape():
    assert_close(pb.grad(lambda x: 7.0)(np.ones((2, 3))), np.zeros((2, 3)))
    assert_close(pb.hessian(lambda x: pb.sum(3.0 * x))(np.ones(2)), np.zeros((2, 2)))

    for point in (0.0, 3.0):
        derivative = lambda x: x**2  # noqa: E731
        for expected in (2 * point, 2.0, 0.0, 0.0):
            derivative = pb.grad(derivative)
            assert_close(derivative(point), expected)
