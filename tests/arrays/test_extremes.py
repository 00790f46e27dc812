"""Descending sorts, `top_k` and `minmax`, which only newer versions of NumPy can be asked for."""

import numpy as np
import pytest

import pullback as pb

nan, inf = np.nan, np.inf
GRID = np.array([[3.0, 1, 4, 0], [5, 9, 2, 6], [7, -3, 10, 8]])
FALLING = [
    (np.array([1, nan, 3, 3, -inf, inf]), [5, 2, 3, 0, 4, 1]),
    (np.array([0, -128, 127, -128], np.int8), [2, 0, 1, 3]),
    (np.array([0, 255, 1], np.uint8), [1, 2, 0]),
    (np.array([False, True, False, True]), [1, 3, 0, 2]),
    (np.array([1j, 2, complex(nan, 1), complex(5, nan), complex(6, nan)]), [1, 0, 4, 3, 2]),
]


@pytest.mark.parametrize(("values", "order"), FALLING)
def test_a_descending_order_is_stable_and_ends_in_nan(device, values, order):
    x = pb.tensor(values)
    assert pb.argsort(x, descending=True).tolist() == order
    assert pb.jit(lambda x: pb.argsort(x, descending=True), pure=True)(x).tolist() == order
    assert pb.argpartition(x, 1, descending=True)[1].item() == order[1]
    assert pb.top_k(x, 2)[1].tolist() == order[:2]
    np.testing.assert_array_equal(pb.sort(x, descending=True).numpy(), values[order])
    x.partition(1, descending=True)
    assert x[1].item() == values[order[1]]


@pytest.mark.parametrize("mode", ["largest", "smallest"])
@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("k", [0, 2, 3])
def test_top_k_takes_the_start_of_a_sort(device, k, axis, mode):
    order = np.argsort(-GRID if mode == "largest" else GRID, axis).take(range(k), axis)
    values, positions = pb.top_k(pb.tensor(GRID), k, axis=axis, mode=mode)
    np.testing.assert_array_equal(positions.numpy(), order)
    np.testing.assert_array_equal(values.numpy(), np.take_along_axis(GRID, order, axis))


@pytest.mark.parametrize("wrap", [lambda f: f, pb.jit, lambda f: pb.jit(f, pure=True)])
def test_gradients_reach_the_chosen_elements(device, wrap):
    def loss(row):
        least, most = pb.minmax(row)
        return pb.top_k(row, 2)[0] @ pb.tensor([10.0, 20]) + least + 2 * most

    expected = [[20, 0, 12, 1], [0, 12, 1, 20], [0, 1, 12, 20]]
    assert wrap(pb.vmap(pb.grad(loss)))(pb.tensor(GRID)).tolist() == expected


def test_minmax_takes_pairs(device):
    x = pb.tensor(GRID)
    least, most = pb.minmax(x, 1, keepdims=True, initial=(1, 9), where=x != 10)
    assert (least.tolist(), most.tolist()) == ([[0], [1], [-3]], [[9], [9], [9]])
    pb.minmax(x, 0, out=(x[2], x[0]))
    assert (x[2].tolist(), x[0].tolist()) == ([3, -3, 2, 0], [7, 9, 10, 8])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: pb.top_k(GRID, 5), ValueError, "length of the axis, 4"),
        (lambda: pb.top_k(GRID, -1), ValueError, "from 0"),
        (lambda: pb.top_k(GRID, 1.5), TypeError, "integer"),
        (lambda: pb.top_k(GRID, 1, mode="max"), ValueError, "largest"),
        (lambda: pb.minmax(GRID, 0, out=pb.zeros((2, 4))), TypeError, "tuple of two"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.top_k(x, 2, axis=0),
        lambda x: np.top_k(x, 4, mode="smallest"),
        lambda x: np.minmax(x, 1, keepdims=True, initial=(1, 9)),
        lambda x: [np.sort(x, descending=True), np.partition(x, 1, descending=True)[:, 1]],
    ],
)
def test_numpy_gives_a_tensor_what_it_gives_an_array(call):
    pytest.importorskip("numpy", "2.6")
    values = np.where(GRID == 9, nan, GRID)
    for found, expected in zip(call(pb.tensor(values)), call(values), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
