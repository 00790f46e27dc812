"""Boolean indices with no axes, against NumPy."""

import itertools

import numpy as np

import pullback as pb

X = np.array([[1.5, 1.6], [2.7, 3.8]])
ITEMS = [True, False, np.True_, 1, slice(1, None), None, ..., [1, 0], np.array([False, True])]


def test_a_boolean_with_no_axes_indexes_beside_anything(device):
    values, compared = np.arange(8.0).reshape(2, 2, 2), 0
    for index in itertools.product(ITEMS, repeat=3):
        if not any(isinstance(item, bool | np.bool_) for item in index):
            continue
        try:
            expected = values[index]
        except IndexError:
            continue
        x, written = pb.tensor(values), values.copy()
        np.testing.assert_array_equal(x[index].numpy(), expected, strict=True)
        x[index][...] = 99  # a copy
        x[index] = written[index] = -expected
        np.testing.assert_array_equal(x.numpy(), written)
        compared += 1
    assert compared > 400


def test_gradients_pass_a_boolean_with_no_axes(device):
    assert pb.grad(lambda x: x[1, x.sum() > 0].sum())(X).tolist() == [[0, 0], [1, 1]]
    assert pb.grad(lambda x: x[1, False].sum())(X).tolist() == [[0, 0], [0, 0]]


def test_a_scalar_can_be_patched_through_a_mask_and_stays_a_scalar(jit, device):
    def capped(x):
        total = kept = x.sum()
        total[total > 5] = 5
        total += 1
        return total + kept

    both = jit(pb.value_and_grad(capped))
    for x, value, slope in ([1.0, 2.0], 7, 2), ([4.0, 4.0], 11, 0):
        found = both(pb.tensor(x))
        assert (found[0].item(), found[1].tolist()) == (value, [slope, slope])
