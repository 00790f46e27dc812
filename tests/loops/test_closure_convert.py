"""`extend.closure_convert`, for functions that can be traced and those that cannot."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.extend import closure_convert

TRACE = pytest.mark.parametrize("trace", [True, False])


@TRACE
def test_a_captured_tensor_is_an_argument(trace):
    k = pb.tensor([2.0, 3.0], requires_grad=True)
    closed, captured = closure_convert(lambda x: {"y": x * k[1] ** 2}, np.ones(2), trace=trace)
    assert (closed.program is not None) == trace
    assert_allclose(closed(np.ones(2), *captured)["y"].detach(), 9)
    gradient = pb.grad(lambda k: closed(np.ones(2), k)["y"].sum())(np.array([0.0, 5.0]))
    assert_allclose(gradient, [0, 20])


@TRACE
def test_views_as_examples_and_writes_to_arguments(trace):
    def f(a, b):
        a *= 2.5
        return a + b

    x = pb.arange(4.0)
    closed, captured = closure_convert(f, x[:2], x[2:], trace=trace)
    assert_allclose(closed(x[2:], x[:2], *captured), [5, 8.5])
    assert_allclose(x, [0, 1, 2, 3])


def test_one_structure_gives_equal_functions():
    def converted(scale, wave=pb.sin):
        return closure_convert(lambda x: scale * wave(x + np.full(2, scale)), np.ones(2))[0]

    assert len({converted(1.5), converted(2.5), converted(1.5, pb.cos)}) == 2


def catching(look):
    def f(x):
        try:
            return x * look(x[0])
        except TypeError:
            return x

    return f


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: x[x > 0],
        lambda x: pb.unique(x),
        lambda x: np.array([x[1], x[0]]),
        lambda x: x + pb.random.normal(),
        *map(catching, [pb.Tensor.item, float, np.asarray]),
    ],
)
def test_what_no_program_can_stand_for(f):
    assert closure_convert(f, np.ones(2))[0].program is None


def test_a_tensor_that_the_function_keeps_has_its_value():
    log = []
    closure_convert(lambda x: log.append([x, x + 1]) or x, np.ones(2))
    assert np.array(log).tolist() == [[[1, 1], [2, 2]]] * len(log)


def test_a_value_that_the_function_caches():
    def doubled(k, trace=True):
        cached = functools.cache(lambda: 2 * k)
        closed, captured = closure_convert(lambda x: x * cached(), 1.0, trace=trace)
        return closed(1.0, *captured)

    assert pb.grad(doubled)(3.0) == 2
    assert pb.vmap(doubled)(np.array([1.0, 2.0])).tolist() == [2, 4]
    compiled = pb.jit(doubled, pure=True)
    assert [compiled(pb.tensor(k)).item() for k in (1.0, 2.0, 3.0)] == [2, 4, 6]
    with pytest.raises(pb.errors.TrackingError, match="cache"):
        pb.grad(doubled)(3.0, trace=False)


def test_bad_calls():
    closed, _ = closure_convert(pb.sin, np.ones(2))
    with pytest.raises(TypeError, match="shapes and dtypes"):
        closed(np.ones(3))
    with pytest.raises(ZeroDivisionError):
        closure_convert(lambda x: 1 / 0, 1.0)
