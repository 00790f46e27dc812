"""An error names the user's own call, and says whether `pb.adopt` would serve."""

import cmath
import math

import numpy as np
import pytest

import pullback as pb
from adopt.checking import X, cases
from pullback.errors import TrackingError

SOURCE = """
import math
import numpy as np
import scipy.spatial
from scipy import linalg

WORK = np.zeros(2)

class Model:
    matrix = np.eye(2)
    def f(self, x):
        {}
"""
WOULD = "pb.adopt('unedited.inner'), or pb.adopt('unedited') for the whole package, would"


def error_of(line, written, *adopted):
    module = written("from . import inner", inner=SOURCE.format(line)).inner
    with pytest.raises((TrackingError, ValueError)) as caught, pb.adopt(*adopted):
        module.Model().f(pb.tensor(X, requires_grad=True))
    error = caught.value
    return str(error if type(error) is TrackingError else error.__cause__)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("np.r_[x, 1.0]", "numpy.r_, "),
        ("np.mean([x, x])", "numpy.mean, "),
        ("np.polynomial.Polynomial(x)", "numpy.polynomial.Polynomial, "),
        ("linalg.toeplitz(x)", "scipy.linalg.toeplitz, "),
        ("np.asarray(x)", "converting"),
        ("math.exp(x[0])", "float()"),
        ("float(x[0])", "float()"),
    ],
)
def test_a_call_that_adopting_would_serve(line, start, written):
    message = error_of(f"return 1 + {line}", written)
    assert message.startswith(start)
    assert f"in unedited.inner.Model.f, at `{line}`" in message
    assert WOULD in message


@pytest.mark.parametrize("adopted", [(), ("unedited",)])
def test_a_call_that_nothing_stands_in_for(adopted, written):
    message = error_of("scipy.spatial.Delaunay(np.outer([1, 2, 4], x))", written, *adopted)
    assert "does not serve, since nothing stands in for scipy.spatial.Delaunay." in message


@pytest.mark.parametrize(
    ("line", "array"),
    [
        ("WORK[0] = x[0]", "WORK"),
        ("WORK[:] = x", "WORK"),
        ("row = WORK[:]; row += x", "row"),
        ("np.exp(x, out=WORK)", "WORK"),
        ("self.matrix.dot(x)", "self.matrix"),
    ],
)
def test_an_array_from_before_the_block_is_named(line, array, written):
    message = error_of(line, written, "unedited")
    assert f"`{array}` is a NumPy array. It was made before the block" in message


def test_an_array_of_integers_is_named(written):
    message = error_of("a = np.array([0, 0]); a[0] = x[0]", written, "unedited")
    assert "`a` is a NumPy array. It holds no fractions" in message


def test_a_reference_from_before_the_block():
    exp = math.exp
    with pb.adopt(__name__), pytest.raises(TrackingError, match=r"reference to math\.exp was"):
        exp(pb.tensor(1.0, requires_grad=True))


def test_code_without_source():
    with pytest.raises(TrackingError, match=r"in prompt\. pb\.adopt\('prompt'\) may serve"):
        exec("float(t)", {"__name__": "prompt", "t": pb.tensor(1.0, requires_grad=True)})


@cases(
    int=lambda t: int(t),
    floor=lambda t: math.floor(t),
    ceil=lambda t: math.ceil(t),
    trunc=lambda t: math.trunc(t),
    isnan=lambda t: 3 - math.isnan(t),
    isfinite=lambda t: math.isfinite(t) + cmath.isinf(t * 1j),
    isclose=lambda t: 1 + math.isclose(t, 2.5),
)
def test_steps_and_tests_need_no_adoption(f):
    assert pb.grad(lambda t: t * f(t))(2.5) == f(2.5)


def test_a_conversion_within_a_test_is_still_an_error():
    with pytest.raises(TrackingError):
        pb.grad(lambda t: t * math.isnan(math.exp(t)))(1.0)


def test_a_tracked_value_does_not_vanish_into_an_array_of_integers():
    with pytest.raises((TrackingError, ValueError)):
        np.zeros(1, int)[0] = pb.tensor(1.5, requires_grad=True)
