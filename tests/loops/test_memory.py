"""What a loop keeps: for its backward, and in its caches."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import pullback as pb
from loops.unrolled import XS, X, assert_derivatives
from support.comparing import assert_close


@pytest.mark.parametrize("reverse", [False, True])
def test_checkpoints_change_no_result(reverse):
    def f(loops, x):
        def step(c, row):
            return np.sin(c * x + row), c * row

        last, ys = loops.scan(step, x, np.resize(XS, (11, 3)), reverse=reverse, checkpoint=True)
        return last.sum() + (ys * np.arange(11)[:, None]).sum()

    assert_derivatives(f)


def peak(f, x):
    f(x)
    tracemalloc.start()
    try:
        f(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "derivative", [pb.grad, lambda f: lambda x: pb.hvp(f, (x,), (x,))], ids=["grad", "hvp"]
)
def test_checkpoints_keep_a_few_times_the_root_of_the_length(derivative):
    def f(x):
        return pb.fori_loop(0, 400, lambda i, c: np.sin(c * x), x, checkpoint=True).sum()

    x = np.linspace(0, 1, 1000)
    assert peak(derivative(f), x) < 400 * x.nbytes


def test_a_step_that_writes_one_row_stores_one_row():
    def body(i, u):
        u[i] = np.sin(u[i - 1])
        return u

    x = np.ones((100, 500))
    assert peak(pb.grad(lambda x: pb.fori_loop(1, 100, body, x).sum()), x) < 10 * x.nbytes


def test_no_cache_keeps_an_op_alive():
    def used():
        cube = pb.op(lambda x: x**3)
        cube.backward(lambda g, x: 3 * g * x**2)

        def f(x):
            return pb.while_loop(lambda c: c < 9, lambda c: pb.cond(c > 0, cube, abs, c), x)

        assert_close(pb.grad(f)(2.0), 9 * 2**8)
        return weakref.ref(cube)

    reference = used()
    gc.collect()
    assert reference() is None


def test_a_call_leaves_nothing_for_the_cycle_collector():
    def f(x):
        return pb.while_loop(
            lambda c: c[0] < 1, lambda c: pb.scan(lambda d, v: (d + v * x, v), c, x)[0] + 1, x
        ).sum()

    pb.grad(f)(X)
    gc.collect()
    pb.grad(f)(X)
    assert gc.collect() == 0
