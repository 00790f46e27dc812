"""Holding an adopted function to the same function on plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from support.comparing import differences

X = np.array([0.8, 0.5])


def check(f, *modules, order=2):
    """`f` may return an array. Its elements are weighted, so that their order counts."""

    def scalar(x):
        y = np.ravel(f(x))
        return np.sum((y.real + 2 * y.imag) * np.cos(np.arange(len(y))))

    adopted = pb.adopt(f.__module__, *modules)(scalar)
    assert np.shape(pb.adopt(*modules)(f)(pb.tensor(X, requires_grad=True))) == np.shape(f(X))
    value, gradient = pb.value_and_grad(adopted)(X)
    assert_allclose(value, scalar(X), 1e-8)
    assert_allclose(gradient, differences(scalar, X), 1e-5, 1e-8)
    if order > 1:
        assert_allclose(pb.hessian(adopted)(X), differences(pb.grad(adopted), X), 1e-4, 1e-6)


def cases(**functions):
    return pytest.mark.parametrize("f", functions.values(), ids=functions)
