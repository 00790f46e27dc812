"""The attributes of a tensor that no function stands for."""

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
