"""Rule 7, no gradient is dropped in silence, and rule 8, kinks have one answer."""

import math

import numpy as np
import pytest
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


KINKS = {
    "max": (lambda x: pb.max(x), [2, 2, 1], [0.5, 0.5, 0]),
    "min": (lambda x: pb.min(x), [1, 1, 1, 1], [0.25] * 4),
    "maximum": (lambda x: pb.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "minimum": (lambda x: pb.minimum(x, x), [1], [1]),
    "clip": (lambda x: pb.clip(x, 0, 2), [0, 1, 2, 3], [0.5, 1, 0.5, 0]),
    "sort": (lambda x: pb.sort(x) * [1, 2, 3], [5, 5, 0], [2, 3, 1]),
    "steps": (lambda x: pb.floor(x) + pb.sign(x) + pb.round(x), [0, 0.5], [0, 0]),
    "abs": (lambda x: abs(x), [0, -1], [0, -1]),
    "norm": (lambda x: pb.linalg.norm(x), [0, 0], [0, 0]),
    "angle": (lambda x: pb.angle(x[0] + 1j * x[1]) + pb.arctan2(x[0], x[1]), [0, 0], [0, 0]),
    "not selected": (lambda x: pb.sqrt(x)[1:], [-1, 4], [0, 0.25]),
    "not gathered": (lambda x: pb.sqrt(x).reshape(2, 1).sum(1)[[1, 1]], [0, 4], [0, 0.5]),
    "not taken": (lambda x: pb.where(x > 0, (pb.log(x) * x).T, 0), [0, 1], [0, 1]),
    "skipped": (lambda x: pb.nansum(pb.sqrt(x)), [-1, 4], [0, 0.25]),
}


@pytest.mark.parametrize("name", KINKS)
def test_kinks_have_one_answer(name):
    f, point, expected = KINKS[name]
    with np.errstate(all="ignore"):
        g = pb.grad(lambda x: f(x).sum())(np.array(point, float))
    assert_allclose(g, expected, equal_nan=False)


def test_an_overwritten_nan_passes_nothing_back_at_any_order():
    def f(x):
        y = pb.sqrt(x)
        y[0] = 0
        return y.sum()

    with np.errstate(all="ignore"):
        assert pb.grad(f)(np.array([-1.0, 4.0])).tolist() == [0, 0.25]
        second = pb.grad(lambda x: pb.grad(f)(x).sum())(np.array([-1.0, 4.0]))
    assert second.tolist() == [0, -1 / 32]


def test_a_nan_that_is_used_comes_back():
    with np.errstate(all="ignore"):
        assert np.isnan(pb.grad(lambda x: pb.sqrt(x) * 0)(-1.0).item())


def test_complex_gradients_follow_pytorch():
    assert pb.grad(lambda z: (z * z.conj()).real)(1 + 2j).item() == 2 + 4j
    assert pb.grad(lambda z: (z * (3 + 4j)).real)(1 + 2j).item() == 3 - 4j
