"""The imperative style inside a transform, and transforms inside the imperative style."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import autograd

X = np.array([1.0, 2.0, 3.0])


def cube_slope(x):
    return autograd.grad((x**3).sum(), x)[0]


def cube_slope_by_backward(x):
    x.retain_grad()
    (x**3).sum().backward()
    return x.grad


@pytest.mark.parametrize("slope", [cube_slope, cube_slope_by_backward])
def test_an_imperative_gradient_inside_a_transform_is_differentiated(slope, jit):
    assert_allclose(jit(pb.grad(lambda x: slope(x).sum()))(X), 6 * X)
    assert_allclose(jit(lambda x: pb.jvp(slope, (x,), (X,))[1])(X), 6 * X * X)


def residual(w, keep=lambda x: None):
    keep(x := pb.tensor(X, requires_grad=True))
    return (autograd.grad((w * x**2).sum(), x, create_graph=True)[0] ** 2).sum()


def test_a_variable_that_is_local_to_the_function_leaves_the_results_untracked(jit):
    value, gradient = jit(pb.value_and_grad(residual))(X)
    assert_allclose([float(value), *np.asarray(gradient)], [4 * (X**4).sum(), *(8 * X**3)])


def test_a_variable_that_the_function_makes_and_keeps_gets_its_gradient():
    kept = []
    pb.grad(residual)(X, kept.append).sum().backward()
    assert_allclose(kept[0].grad, 16 * X**2)


def test_a_transform_of_a_pullback_is_tracked_only_if_something_outside_is():
    pullback = pb.vjp(pb.sin, X)[1]
    assert_allclose(np.asarray(pb.jvp(pullback, (X,), (X,))[1][0]), X * np.cos(X))
    forward = pb.vjp(pullback, np.zeros(3))[1]
    gradient = pb.grad(lambda v: (forward((v,))[0] ** 2).sum())(X)
    assert_allclose(np.asarray(gradient), 2 * X * np.cos(X) ** 2)

    w = pb.tensor(X, requires_grad=True)
    pullback = pb.vjp(pb.sin, w)[1]
    pb.grad(lambda g: pullback(g)[0].sum())(X).sum().backward()
    assert_allclose(w.grad, -np.sin(X))


def test_a_transforms_argument_counts_as_a_head_gradient_too():
    w = pb.tensor(X, requires_grad=True)
    y = w * w
    assert_allclose(pb.grad(lambda v: autograd.grad(y, w, v)[0].sum())(X).detach(), 2 * X)


def test_detach_and_no_grad_make_an_inner_gradient_a_constant():
    def paused(x):
        y = (x**3).sum()
        with pb.no_grad():
            return autograd.grad(y, x)[0]

    for constant in (paused, lambda x: cube_slope(x).detach()):
        assert_allclose(pb.grad(lambda x, constant=constant: (constant(x) * x).sum())(X), 3 * X**2)


def test_a_grad_that_a_transform_differentiated_is_a_constant_afterwards():
    w = pb.tensor(2.0, requires_grad=True)

    def f(x):
        (w * w * x * x).backward(inputs=w)
        return w.grad

    assert pb.grad(f)(3.0) == 24
    assert w.grad == 36 and not w.grad.requires_grad


def test_a_transform_changes_no_grad_and_backward_goes_through_it():
    w = pb.tensor(3.0, requires_grad=True)
    slope = pb.grad(lambda x: w * w * x * x)(2.0)
    assert (w.grad, slope.item()) == (None, 36)
    slope.backward()
    assert w.grad.item() == 24


def test_the_imperative_style_works_inside_a_transform():
    def slope(x):
        return autograd.grad(x * x * x, x, create_graph=True)[0]

    assert pb.grad(slope)(2.0).item() == 12
