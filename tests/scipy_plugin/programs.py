"""Holding a program of three numbers to SciPy's values, and to finite differences."""

import numpy as np
from numpy.testing import assert_allclose

import pullback as pb
from support.comparing import differences

X = np.array([0.8, 0.0, 0.3])
"""Its zero is one that SciPy would not store, and whose gradient counts."""


def flat(found):
    if isinstance(found, tuple):
        return np.concatenate([*map(flat, found)])
    found = found.toarray() if hasattr(found, "toarray") else found
    return (pb.asarray if type(found).__module__ != "numpy" else np.asarray)(found).ravel()


def check(program, adopt=True):
    """Compare the values, the gradient of a mixture of them, and its derivative along a line."""
    ours = pb.adopt(program) if adopt else program
    expected = flat(program(X))
    weights = np.cos(np.arange(len(expected)))
    assert_allclose(pb.vjp(lambda x: flat(ours(x)), X)[0], expected, 1e-8, 1e-10)
    gradient = pb.grad(lambda x: np.real(flat(ours(x)) @ weights))
    slopes = differences(lambda x: np.real(flat(program(x))), X) @ weights
    assert_allclose(gradient(X), slopes, 1e-5, 1e-7)
    line = np.array([0.3, -0.5, 0.4])
    bend = (gradient(X + 1e-5 * line) - gradient(X - 1e-5 * line)) / 2e-5
    assert_allclose(pb.grad(lambda x: gradient(x) @ line)(X), bend, 1e-4, 1e-6)
