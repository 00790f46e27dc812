"""Rule 8: kinks have one answer, and what is not used passes nothing back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from support.comparing import assert_close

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


def test_logsumexp_with_a_fully_masked_row_keeps_gradients_finite():
    mask = np.array([[0.0, -np.inf, 0.0], [-np.inf, -np.inf, -np.inf]])
    scores = np.log([[1.0, 7.0, 3.0], [2.0, 4.0, 6.0]])

    def loss(s):  # log(exp(s[0, 0]) + exp(s[0, 2]))
        return pb.special.logsumexp(pb.special.logsumexp(s + mask, axis=1))

    value, gradient = pb.value_and_grad(loss)(scores)
    assert_close(value, np.log(4.0))
    assert_close(gradient, [[0.25, 0, 0.75], [0, 0, 0]])


@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")  # as NumPy warns
def test_where_ignores_an_untaken_square_root_of_zero_or_less():
    def loss(x):
        return pb.sum(pb.where(x > 1.0, pb.sqrt(x), 3.0 * x))

    assert_close(pb.grad(loss)(np.array([-4.0, 0.0, 16.0])), [3, 3, 0.125])
