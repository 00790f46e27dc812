"""What the tests of compiled linear algebra share."""

import contextlib
import functools

import numpy as np
import pytest
import scipy.linalg

import pullback as pb
from jit.modes import normal


@contextlib.contextmanager
def lapack_calls():
    """A failed requirement hands over to LAPACK, whose right answer would hide a wrong rule."""
    calls = []

    def counted(f):
        return lambda *args, **options: (calls.append(f.__name__), f(*args, **options))[1]

    with pytest.MonkeyPatch.context() as patch:
        for name in "solve", "inv", "det", "slogdet", "cholesky", "svd":
            patch.setattr(np.linalg, name, counted(getattr(np.linalg, name)))
        yield calls


def without_lapack(compiled, *args):
    with lapack_calls() as calls:
        result = compiled(*args)
    assert not calls
    return result


def warmed(f, *args):
    """The first call traces, which runs the kernels."""
    compiled = pb.jit(f, pure=True)
    compiled(*args)
    return compiled


def substituted(a, b, lower):
    if isinstance(a, pb.Tensor):
        return pb.linalg.solve_triangular(a, b, lower=lower)
    one = functools.partial(scipy.linalg.solve_triangular, lower=lower, check_finite=False)
    return np.vectorize(one, signature="(n,n),(n,k)->(n,k)")(a, b)


# One op alone is never compiled, and hence the `* 1`.
FUNCTIONS = {
    "solve": lambda a, b: np.linalg.solve(a * 1, b),
    "inv": lambda a, b: np.linalg.inv(a * 1),
    "det": lambda a, b: np.linalg.det(a * 1),
    "slogdet": lambda a, b: tuple(np.linalg.slogdet(a * 1)),
    "cholesky": lambda a, b: np.linalg.cholesky(a * 1),
    "lower": lambda a, b: substituted(a * 1, b, lower=True),
    "upper": lambda a, b: substituted(a * 1, b, lower=False),
}


def matrix_for(name, *shape, seed=0):
    """What `cholesky` and a triangular solve do not read is unlike what they do."""
    a = normal(*shape, shape[-1], seed=seed)
    if name in ("cholesky", "lower", "upper"):
        return a @ a.mT + np.eye(shape[-1]) + np.triu(a, 1)
    return a
