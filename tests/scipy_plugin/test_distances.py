"""The corners of `spatial`. The table has a plain call of each function."""

import numpy as np
import pytest
import scipy.spatial.distance
from numpy.testing import assert_allclose

import pullback as pb
from pullback_scipy.spatial import _gaps, _metrics, distance

POINTS = np.random.default_rng(0).normal(size=(6, 3))
TWINS = POINTS[[0, 1, 0]]


@pytest.mark.parametrize("metric", sorted({f.__name__ for f in _metrics.METRICS.values()}))
def test_each_metric_in_blocks_and_at_distance_zero(metric, monkeypatch):
    def total(a):
        return distance.cdist(a, POINTS, metric).sum()

    whole = pb.grad(total)(TWINS)
    monkeypatch.setattr(_gaps, "_CACHED", 40)
    monkeypatch.setattr(_gaps, "_LARGE", 40)
    expected = scipy.spatial.distance.cdist(TWINS, POINTS, metric)
    assert_allclose(distance.cdist(TWINS, POINTS, metric), expected, atol=1e-14)
    assert_allclose(pb.grad(total)(TWINS), whole, atol=1e-14, equal_nan=False)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
def test_a_distance_of_zero_has_the_gradient_zero(p):
    slopes = pb.grad(lambda x: distance.pdist(x, "minkowski", p=p)[1])(TWINS)
    assert (slopes == 0).all()


@pytest.mark.parametrize("pairs", [lambda x: distance.cdist(x, x), distance.pdist])
def test_a_squared_distance_keeps_its_curvature_at_zero(pairs):
    pb.testing.check_grads(lambda x: pb.exp(-(pairs(x) ** 2)).sum(), (TWINS,))


def test_close_points_far_from_the_origin_keep_their_direction():
    a = np.array([[2.0**20, 2.0**21], [0, 0]])
    b = a - np.array([3, 4]) * 2.0**-30
    assert_allclose(pb.grad(lambda a: distance.cdist(a, b)[0, 0])(a)[0], [0.6, 0.8], 1e-14)


def test_a_weight_of_zero_has_a_gradient():
    slopes = pb.grad(lambda w: distance.sqeuclidean([1.0, 2], [4.0, 0], w))(np.array([0.0, 1]))
    assert_allclose(slopes, [9, 4])


def test_unedited_code():
    def stress(x):
        square = scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(x))
        own = scipy.spatial.distance.cdist(x, POINTS[:2], lambda u, v: np.sum(u * u * v))
        return (square @ own).sum() + scipy.spatial.distance_matrix(x, x + 1).sum()

    assert_allclose(pb.value_and_grad(pb.adopt(stress))(POINTS[:3])[0], stress(POINTS[:3]))
    pb.testing.check_grads(pb.adopt(stress), (POINTS[:3],))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": "hamming"}, NotImplementedError, "'hamming'.*euclidean"),
        ({"out": np.zeros(15)}, NotImplementedError, "out"),
        ({"p": 3}, TypeError, "'p'"),
        ({"w": [1, -1, 1]}, ValueError, "negative"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        distance.pdist(pb.tensor(POINTS), **options)
