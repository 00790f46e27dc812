"""Threads, `fork` and the end of the interpreter."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import autograd
from pullback.errors import TrackingError
from support.running import in_a_thread, python


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_that_fill_different_rows_lose_none(pool):
    def f(x):
        rows = pb.zeros((200, 3))

        def fill(i):
            rows[i] = x * i
            rows[i] += x

        list(pool.map(fill, range(len(rows))))
        return rows.sum()

    value, gradient = pb.value_and_grad(f)(np.ones(3))
    assert (value, gradient.tolist()) == (3 * 20100, [20100] * 3)


def test_a_view_that_another_thread_reads_does_not_go_stale(pool):
    base = pb.zeros(64)
    view = base[:2][:1]

    def write():
        for n in range(1, 500):
            base[0] = n
            assert view[0] == n

    writer = pool.submit(write)
    while not writer.done():
        view.numpy()
    writer.result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_child_is_forked_while_another_thread_is_inside_pullback():
    code = """
import os, signal, threading, numpy as np, pullback as pb
inside, go_on = threading.Event(), threading.Event()

class Slow(np.ndarray):
    def __setitem__(self, index, value):
        inside.set()
        go_on.wait()

w = pb.tensor(1.0)
pb.autograd.mark_variables(w, np.zeros(()).view(Slow))
threading.Thread(target=(w * 2).backward).start()
inside.wait()
if not (pid := os.fork()):
    signal.alarm(20)
    x = pb.tensor([1.0], requires_grad=True)
    (x[:1] * pb.random.normal()).backward()
    os._exit(0)
go_on.set()
print(os.waitpid(pid, 0)[1])"""
    assert python("-c", code).stdout.strip() == "0"


def test_gradients_at_exit_and_after_the_main_thread():
    code = """
import atexit, threading, numpy as np, pullback as pb

def work():
    f = pb.jit(pb.grad(lambda x: np.linalg.det(np.diag(x))), pure=True)
    print(f(np.array([2.0, 3.0])).round(6).tolist())

atexit.register(work)
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
"""
    assert python("-c", code).stdout.splitlines() == ["[3.0, 2.0]"] * 2


X = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize("way_out", ["item", "numpy", "native", "tolist"])
@pytest.mark.parametrize("derive", [lambda f: pb.grad(f)(2.0), lambda f: pb.jvp(f, (2.0,), (1.0,))])
def test_another_thread_cannot_unwrap_what_a_transform_differentiates(way_out, derive):
    with pytest.raises(TrackingError, match="is differentiating"):
        derive(lambda x: x * in_a_thread(lambda: getattr(x * 3, way_out)()))


def test_another_thread_computes_and_reads_what_is_its_own():
    w = pb.tensor(5.0, requires_grad=True)
    assert (
        pb.grad(lambda x: in_a_thread(pb.square, x) * in_a_thread(lambda: (w * 2).item()))(2.0)
        == 40
    )


def test_a_captured_tensor_that_another_thread_writes_is_released_too():
    w, mean, other = pb.tensor(5.0, requires_grad=True), pb.zeros(3), pb.zeros(3)

    def f(x):
        in_a_thread(mean.__iadd__, x)
        in_a_thread(other.__setitem__, 0, w)
        return (mean * x).sum()

    for calls in (1, 2):
        with pb.no_grad():
            assert_allclose(pb.grad(f)(X), (calls + 1) * X)
        assert not mean.requires_grad and other.requires_grad


def test_eight_threads_keep_their_modes_and_lose_no_gradient():
    shared, barrier = pb.tensor([1.0, 2.0], requires_grad=True), threading.Barrier(8)
    common = shared * shared

    def work(number):
        with pb.no_grad() if number % 2 else autograd.record():
            barrier.wait(60)
            for _ in range(100):
                y = common * shared
                assert y.requires_grad == (number % 2 == 0)
                with autograd.record():
                    (common * shared).backward()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert shared.grad.tolist() == [2400, 9600]
