"""The contract's "Arrays"."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb


@pytest.mark.parametrize("make", ["tensor", "asarray"])
@pytest.mark.parametrize("size", [3, 20_000])
def test_a_tensor_shares_no_memory_with_its_source(make, size):
    source = np.ones(size)
    first, second = getattr(pb, make)(source), getattr(pb, make)(source)
    source[-1] = 5
    first[0] = 7
    assert (first[-1].item(), source[0], second[0].item()) == (1, 1, 1)
    assert getattr(pb, make)(source)[-1].item() == 5


def test_asarray_hands_a_tensor_back_and_tensor_makes_a_new_one():
    t = pb.tensor([1.0, 2.0])
    assert pb.asarray(t) is t
    new = pb.tensor(t)
    new[0] = 9
    assert t.tolist() == [1, 2]


def test_types_are_promoted_as_in_numpy():
    single = pb.tensor([1.0], np.float32)
    assert pb.tensor([1.0]).dtype == np.float64
    assert (single * 2.5).dtype == (2 - single).dtype == np.float32
    assert (single * np.float64(2)).dtype == (single * [2.0]).dtype == np.float64
    assert (pb.tensor([1]) / 2).dtype == np.float64


def test_plain_numpy_calls_differentiate():
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    matrix = np.array([[1.0, 2.0], [3.0, 4.0]])
    np.sum(matrix @ np.sin(x)).backward()
    np.testing.assert_allclose(x.grad, matrix.sum(0) * np.cos([1, 2]))


def test_a_gradient_serves_as_an_ndarray():
    weights = np.array([1.0, 2.0])
    alias = weights
    weights -= pb.grad(lambda w: (w * w).sum())(weights)
    assert weights is alias
    assert_array_equal(weights, [-1, -2])


def test_what_numpy_returns_as_a_scalar_acts_as_one():
    x = pb.tensor([1.0, 2.0])
    for scalar in (x[0], x.sum()):
        alias, before = scalar, scalar.item()
        scalar += 10
        assert (alias.item(), scalar.item()) == (before, before + 10)
    first = x[0]
    x[0] = 5
    assert first.item() == 1


def test_an_array_with_no_axes_is_updated_in_place():
    x = alias = pb.tensor(1.0)
    x += 1
    assert alias.item() == 2


def test_a_python_float_stays_weak_under_a_transform():
    data = np.ones(2, np.float32)
    value, gradient = pb.value_and_grad(lambda s: ((s * 2 + 1) * data).sum())(0.5)
    assert (value.dtype, gradient.dtype, gradient.item()) == (np.float32, np.float64, 4)


def test_numpy_gives_a_read_only_snapshot(device):
    t = pb.tensor([1.0, 2.0], device=device)
    snapshot = t.numpy()
    t[0] = 7
    t += 1
    assert_array_equal(snapshot, [1, 2])
    with pytest.raises(ValueError, match="read-only"):
        snapshot[0] = 3


def test_a_write_to_a_detached_tensor_leaves_the_original():
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    detached = x.detach()
    detached[0] = 9
    assert (x.tolist(), detached.requires_grad) == ([1, 2], False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_cloned_variable_is_a_variable_of_its_own(clone):
    x = pb.tensor([1.0, 2.0], np.float32, requires_grad=True)
    y = clone(x)
    (y * y).backward()
    assert (x.grad, y.grad.tolist(), y.dtype) == (None, [2, 4], np.float32)


@pytest.mark.parametrize("data", ["text", None, [1.0, "a"], {"a": 1}, np.ma.array([1.0], mask=[1])])
def test_what_is_no_array_of_numbers_is_refused(data):
    with pytest.raises(TypeError, match=r"numbers|mask"):
        pb.tensor(data)
