"""Rule 7: no gradient is dropped in silence."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import pullback as pb
from pullback.errors import RuleError, TrackingError

IMPLICIT = [
    float,
    complex,
    np.asarray,
    math.exp,
    lambda t: float(t) % 3,
    lambda t: np.array([t, t]),
]


@pytest.mark.parametrize("convert", IMPLICIT)
def test_an_implicit_conversion_is_an_error_only_while_recording(convert):
    x = pb.tensor(2.0, requires_grad=True)
    with pytest.raises(TrackingError, match="detach"):
        convert(x)
    with pb.no_grad():
        assert_allclose(convert(x), convert(2.0))


def test_a_tracked_value_cannot_vanish_into_an_ndarray_or_an_integer_tensor():
    x = pb.tensor([2.0], requires_grad=True)
    for target in (np.zeros(1), pb.zeros(1, int)):
        with pytest.raises(TrackingError, match="detach"):
            target[:] = x


def test_printing_and_branching_are_free():
    seen = []

    def f(x):
        seen.append(f"{x:.1f} {x} {x!r}")
        seen.append("%.2f %d" % (x, x))  # noqa: UP031
        return x * x if x > 0 else x

    assert pb.grad(f)(2.0).item() == 4
    assert seen == ["2.0 2.0 tensor(2., requires_grad=True)", "2.00 2"]


@pytest.mark.parametrize("way_out", ["item", "numpy", "tolist", "native"])
def test_under_a_transform_the_explicit_way_out_takes_detach(way_out):
    w = pb.tensor(3.0, requires_grad=True)
    with pytest.raises(TrackingError, match="detach"):
        pb.grad(lambda x: x * getattr(x * w, way_out)())(2.0)
    g = pb.grad(lambda x: x * getattr(x.detach(), way_out)() * getattr(w, way_out)())(2.0)
    assert g.item() == 6


def test_an_op_with_no_rule_names_itself_and_the_way_out():
    @pb.op
    def mystery(x):
        return x * 2

    with pytest.raises(RuleError, match=r"mystery.*pb\.op.*detach"):
        pb.grad(mystery)(1.0)


X = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: scipy.linalg.solve(t, X), r"^scipy.linalg.solve, .*pb.linalg"),
        (lambda t: scipy.sparse.diags_array(t[0]), r"^scipy.sparse.*pullback_scipy.sparse"),
        (lambda t: np.mean([t, t]), r"^numpy.mean, .*np.stack"),
        (lambda t: np.array([t, t]), r"^converting.*np.zeros_like"),
        (np.from_dlpack, r"^exporting by DLPack(?!.*np.stack).*detach"),
    ],
)
def test_an_implicit_conversion_names_the_function_and_its_way_out(call, message):
    with pytest.raises(TrackingError, match=message):
        call(pb.tensor(np.eye(3), requires_grad=True))
