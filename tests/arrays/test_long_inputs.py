"""Long inputs: float16 neither stalls nor overflows, and work grows no faster than the input."""

import tracemalloc

import numpy as np
import pytest

import pullback as pb
from pullback._base.mode import switched
from pullback._graph.tracer import Tracer

HALF = np.random.default_rng(0).uniform(0.125, 0.25, 12_000).astype(np.float16)


def tied(x):
    return x - x.detach()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.reshape(-1, 2).sum(0),
        lambda x: x.cumsum() / 1024,
        lambda x: x @ x,
        lambda x: np.vecdot(x.reshape(-1, 2), x.reshape(-1, 2), axis=0),
        lambda x: np.einsum("ij,k->jk", x.reshape(-1, 2), x[:2]),
        lambda x: np.trapezoid(x.reshape(-1, 2), axis=0),
        lambda x: np.add.reduceat(x, [0, 5]),
        lambda x: np.linspace(x[0], x[1], 70_000) / 1024,
        lambda x: np.cov(np.tile(x, 6), dtype=x.dtype) * 1024,
        lambda x: np.fmax.reduce(tied(x)) * 1024,
        lambda x: np.maximum.reduceat(tied(x), [0]) * 1024,
    ],
)
def test_float16_agrees_with_float64(f):
    def results(x):
        value, tangent = pb.jvp(f, (x,), (x,))
        return value, tangent, pb.grad(lambda x: f(x).astype(float).sum())(x)

    for found, expected in zip(results(HALF), results(HALF.astype(float)), strict=True):
        assert found.dtype == np.float16
        np.testing.assert_allclose(found, expected, 0, 0.005 * abs(expected).max().item())


def test_the_terms_of_a_float16_inner_product_may_pass_its_range():
    a, b = np.float16([400, 400]), np.float16([400, -400])
    assert pb.vecdot(a, b) == np.vecdot(a, b) == 0


@pytest.mark.parametrize(
    ("f", "limit"),
    [
        (np.prod, [np.inf, 1.5, np.inf]),
        (lambda x: np.cumprod(x)[0], [1, 0, 0]),
        (lambda x: np.cumprod(x)[1], [np.inf, 0.5, 0]),
        (np.ptp, [-1, 1, 0]),
        (np.median, [0, 0, 1]),
        (lambda x: np.outer(x, x)[0, 2], [3, 0, 0.5]),
        (lambda x: np.maximum.accumulate(x).sum(), [1, 2, 0]),
        (lambda x: np.multiply.reduceat(x, [0, 2])[1], [0, 0, 1]),
    ],
)
def test_an_infinite_element_gives_the_limit(f, limit):
    with np.errstate(all="ignore"):
        assert pb.grad(f)(np.array([0.5, np.inf, 3])).tolist() == limit


@pytest.mark.parametrize("name", ["multiply", "maximum", "logaddexp", "subtract", "hypot"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_at_with_many_repeats(name, dtype):
    rng, ufunc = np.random.default_rng(0), getattr(np, name)
    x, values = rng.uniform(0.5, 1.5, (3, 4)).astype(dtype), rng.uniform(0.5, 1.5, (37, 2))
    index = (rng.choice([0, -1, 2], 37), slice(1, 3))

    def f(x, values):
        x = x.copy()
        ufunc.at(x, index, values)
        return x

    np.testing.assert_allclose(f(pb.tensor(x), values), f(x, values), 1e-6)
    if dtype is np.float64:
        pb.testing.check_grads(f, (x, values), order=1)


class Counting(Tracer):
    elements = 0

    def apply(self, *args):
        result = super().apply(*args)
        self.elements += result.size
        return result


@pytest.mark.parametrize(
    "f",
    [
        lambda x: pb.polydiv(x, [1, 0.5]),
        lambda x: pb.quantile(x, x, method="inverted_cdf", weights=x),
        lambda x: pb.multiply.reduceat(x, [0]),
    ],
)
def test_four_times_the_input_is_not_sixteen_times_the_work(f):
    def work(n):
        with switched(tracer=(counting := Counting(None))):
            f(pb.linspace(0.1, 1, n))
        return counting.elements

    assert work(400) < 6 * work(100)


@pytest.mark.parametrize(
    "touch",
    [
        lambda x: x.T.flat[5],
        lambda x: x.flat.__setitem__(5, 2),
        lambda x: x.T.flat.__setitem__(slice(3), 2),
        lambda x: np.multiply.at(x, ([0, 0], [1, 1]), 2),
    ],
)
def test_a_few_elements_do_not_cost_the_whole_tensor(touch):
    x = pb.ones((1000, 1000))
    touch(x)
    tracemalloc.start()
    try:
        touch(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    finally:
        tracemalloc.stop()
