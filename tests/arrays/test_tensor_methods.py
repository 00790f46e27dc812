import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb


@pytest.mark.parametrize("index", [4, slice(None, None, 2), [5, 0]])
def test_flat_reads_and_writes_a_transposed_tensor(index):
    want = np.arange(6.0).reshape(2, 3)
    got = pb.tensor(want)
    want.T.flat[index] = got.T.flat[index] = -1
    assert_array_equal(got, want)
    assert_array_equal(got.T.flat[1:], want.T.flat[1:])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(("request_", "want"), [("write", 2), ("add", 4)])
def test_a_copied_variable_keeps_its_request(clone, request_, want):
    original = pb.tensor([1.0])
    original.attach_grad(request_)
    x = clone(original)
    for _ in range(2):
        (2 * x).backward()
    assert (x.grad.item(), original.grad.item()) == (want, 0)


def test_a_reduction_with_a_gradient_of_too_many_axes_is_an_error():
    row_sums = pb.op(lambda x: x.sum(axis=1), name="row_sums")
    row_sums.backward(lambda g: g * pb.ones((3, 3, 3)))
    with pytest.raises(pb.errors.RuleError, match=r"row_sums.*\(3, 3, 3\)"):
        pb.grad(lambda x: row_sums(x).sum())(np.ones((3, 3)))


@pytest.mark.parametrize("steps", [1, 3, 70])  # 70 outgrow their sum, and are added in two goes
def test_the_gradient_of_a_weight_that_many_steps_share(steps):
    rng = np.random.default_rng(0)
    w, xs, heads = (
        rng.normal(size=(128, 130)),
        rng.normal(size=(steps, 2, 128)),
        rng.normal(size=130),
    )

    def loss(w):
        return sum(pb.sum((x @ w) ** 2 * heads) for x in xs) + pb.sum(w)

    rows = xs.reshape(-1, 128)
    np.testing.assert_allclose(pb.grad(loss)(w), 2 * rows.T @ (rows @ w * heads) + 1, atol=1e-9)
    second = pb.grad(lambda w: pb.sum(pb.grad(loss)(w)))(w)
    np.testing.assert_allclose(second, 2 * rows.T @ (rows @ np.ones_like(w) * heads), atol=1e-9)


def test_real_imag_and_flat_can_be_assigned_to():
    def f(x):
        z = np.zeros_like(x, dtype=complex)
        z.flat = [1, 2]
        z.real, z.imag = z.real * x, x**2
        return z

    x = np.array([1.0, 2.0, 3.0])
    assert_array_equal(f(pb.tensor(x)), f(x))
    assert_array_equal(pb.grad(lambda x: (f(x).real + f(x).imag).sum())(x), [3, 6, 7])
    with pytest.raises(TypeError, match="no imaginary part"):
        pb.tensor(x).imag = 1


def test_a_name_from_another_framework_says_what_to_use():
    x = pb.tensor([1.0])
    with pytest.raises(AttributeError, match="no_grad"):
        x.data = x
    with pytest.raises(AttributeError, match=r"\.copy\(\)"):
        x.clone()


def test_a_rounded_python_float_stays_weak():
    assert pb.vjp(lambda s: round(s, 1) * np.ones(2, np.float32), 1.26)[0].dtype == np.float32
