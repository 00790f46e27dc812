"""Running sums and products, sorts, searches and small FFTs stay compiled, and right."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, fused, normal

pytestmark = pytest.mark.usefixtures("interpreted")

EDGES = np.array([np.nan, 1, -0.0, np.inf, 0.0, 1, -np.inf, np.nan])


def with_gradient(f):
    return pb.value_and_grad(lambda x: pb.sin(f(x).real).sum())


@pytest.mark.parametrize("length", [1, 32, 33, 40, 300])
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_running_totals(name, length):
    x = 1 + 0.1 * normal(2, length, 3)
    for y in x, x + 0.1j, (3 * x).astype("i1"):
        assert_same(fused(lambda y: getattr(pb, name)(y, 1), y), getattr(np, name)(y, 1))


@pytest.mark.parametrize(("f", "length"), [(pb.prod, 32), (pb.cumprod, 40)])
def test_a_products_gradient_needs_no_division_by_zero(f, length):
    x = 1 + 0.1 * normal(3, length)
    x[1, 20] = x[2, [3, 30]] = 0
    step = with_gradient(lambda x: f(x, 1))
    assert_same(fused(step, x), step(x))


@pytest.mark.parametrize(("first", "next_two"), [(1e-300, 1e200), (1e300, 1e-200), (0, 1e200)])
def test_a_long_product_stays_in_range_where_numpys_does(first, next_two):
    x = np.array([first, next_two, next_two, *np.ones(50)])
    np.testing.assert_allclose(fused(pb.cumprod, x).numpy(), np.cumprod(x), rtol=1e-14)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["f4", "i1", "u8", "?"])
def test_sorts_are_stable_and_put_nan_last(dtype, axis):
    x = np.random.default_rng(0).choice(EDGES if dtype == "f4" else [-1, 0, 2], (20, 7))
    x = x.astype(dtype)
    values, order = fused(lambda x: (pb.sort(x, axis), pb.argsort(x, axis)), x)
    assert_same(order, np.argsort(x, axis, kind="stable"))
    assert values.numpy().tobytes() == np.sort(x, axis, kind="stable").tobytes()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 2, 7, 8])
def test_searches(length, side):
    table = np.sort(EDGES)[-length:]
    got = fused(lambda *xs: pb.searchsorted(*xs, side), table, EDGES)
    assert_same(got, np.searchsorted(table, EDGES, side))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("name", ["argmax", "argmin", "nanmax", "nanmin"])
def test_extremes(name):
    x = np.stack(np.meshgrid(EDGES, EDGES), -1)
    assert_same(fused(lambda x: getattr(pb, name)(x, -1), x), getattr(np, name)(x, -1))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: pb.round(x, 1) * x,
        lambda x: pb.linalg.norm(x, axis=1) + pb.linalg.norm(x, 1, axis=1) + pb.linalg.norm(x),
        lambda x: pb.roll(x, (1, -2), (0, 1)) * x,
        lambda x: pb.take_along_axis(x, pb.argmax(x, 1, keepdims=True), 1),
        lambda x: pb.sort(x) * x,
        lambda x: pb.interp(x, pb.arange(5.0), x[0]),
        *(lambda x, m=m: pb.pad(x, 2, m) for m in ("constant", "edge", "reflect", "wrap")),
    ],
)
def test_common_functions_and_their_gradients(f):
    step, x = with_gradient(f), normal(4, 5)
    assert_same(fused(step, x), step(x))


@pytest.mark.parametrize("n", [1, 2, 7, 32, 45, 64, 67])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_small_transforms(name, n):
    x = normal(40, 3) + (0 if name == "rfft" else 1j * normal(40, 3, seed=1))
    norm = ["backward", "ortho", "forward"][n % 3]
    got = fused(lambda x: getattr(pb.fft, name)(x, n, 0, norm), x)
    assert_same(got, getattr(np.fft, name)(x, n, 0, norm))


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_small_transforms_over_axes(name):
    x = normal(4, 3, 36) + (0j if name == "irfftn" else 0)
    assert_same(fused(getattr(pb.fft, name), x), getattr(np.fft, name)(x))


def test_a_transform_leaves_an_infinity_to_the_library():
    x = np.array([np.inf, 0, 0, 0])
    assert_same(fused(pb.fft.fft, x), pb.fft.fft(x))
