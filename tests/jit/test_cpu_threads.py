"""Threads, forks, and the memory that results live in."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jit.cpu_plans import Builder, tanh_and_sum
from jit.modes import needs_compiler
from pullback_numpy._blas import Blas, find_blas
from support.running import python

pytestmark = needs_compiler

BLASES = {"found": find_blas(), "other": find_blas()._replace(thread_count=0), "none": Blas()}


def mixed_program(blas):
    """Shared loops around a large product and a thin one."""
    x = np.random.default_rng(0).normal(size=(400, 400)).astype("f4")
    b = tanh_and_sum(x).matmul(x, x).matmul(x[:8], x)
    b.begin(x.shape).reduce("sum", b.apply("exp", b.load(x)), columns=True)
    return b.end().compile(blas=blas), b.arrays


def assert_all_equal(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("blas", BLASES)
def test_results_do_not_depend_on_the_number_of_threads(blas, monkeypatch):
    results = []
    for count in (1, 2, 7):
        monkeypatch.setenv("PULLBACK_NUM_THREADS", str(count))
        program, arrays = mixed_program(BLASES[blas])
        results.append(program(arrays, ()))
    assert_all_equal(results[1], results[0])
    assert_all_equal(results[2], results[0])


def share_among_threads(program, arrays):
    inputs = [[a * np.float32(n / 4) for a in arrays] for n in range(4)]
    expected = [program(each, ()) for each in inputs]

    def work(n):
        for _ in range(4):
            assert_all_equal(program(inputs[n], ()), expected[n])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(work, range(4)))


SCRIPT = """
import os, signal, warnings
from jit.test_cpu_threads import *

warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
signal.alarm(100)
before = len(os.listdir("/proc/self/task"))
program, arrays = mixed_program(BLASES[sys.argv[1]])
expected = program(arrays, ())
started = len(os.listdir("/proc/self/task")) - before
limited = BLASES[sys.argv[1]].thread_count
assert started == (min(2, len(os.sched_getaffinity(0))) - 1 if limited else 2), started
share_among_threads(program, arrays)
if os.fork() == 0:
    signal.alarm(100)
    share_among_threads(program, arrays)
    assert_all_equal(program(arrays, ()), expected)
    os._exit(0)
assert os.wait()[1] == 0
assert_all_equal(program(arrays, ()), expected)
import builtins; builtins.results_that_outlive_the_modules = expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("blas", BLASES)
def test_threads_share_a_program_before_and_after_a_fork(blas, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    monkeypatch.setenv("PULLBACK_NUM_THREADS", "3")
    assert not python("-c", SCRIPT, blas, cwd=Path(__file__).parents[1]).stderr


def test_python_runs_during_a_native_call():
    # The loop waits for a flag that only another Python thread can set, once it has seen ours.
    flags = np.zeros(2, "i8")
    wait = (
        "({{ volatile i64 *flags = (i64 *){0}; flags[0] = 1;"
        " for (i64 n = 0; !flags[1] && n < 20000000000; n++); flags[1]; }})"
    )
    b = Builder().begin((1,))
    b.store(b.apply("custom", b.load(np.array([flags.ctypes.data])), expression=wait))
    program = b.end().compile()

    def answer():
        while not flags[0]:
            pass
        flags[1] = 5

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    assert program(b.arrays, ())[0] == 5
    thread.join()


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_result_is_not_overwritten_while_any_view_of_it_lives(size):
    x = np.zeros(size)
    program = tanh_and_sum(x).compile()
    views = [lambda y: y, lambda y: y[3:][::2], memoryview, np.from_dlpack]
    kept = [view(program([x + n], ())[0]) for n, view in enumerate(views)]
    for _ in range(5):
        program([x - 9], ())
    for n, view in enumerate(kept):
        np.testing.assert_allclose(view, np.tanh(n))


def test_a_large_result_that_was_dropped_gives_its_memory_to_the_next():
    x = np.zeros(100_001)
    program = tanh_and_sum(x).compile()
    address = program([x], ())[0].ctypes.data
    squatter = np.empty(x.size + 8)  # would get the block, had it gone back to malloc
    assert program([x], ())[0].ctypes.data == address
    assert not squatter.ctypes.data <= address < squatter.ctypes.data + squatter.nbytes


def test_inputs_that_are_not_plain_arrays():
    program = tanh_and_sum(np.ones(1)).compile()
    assert program([np.float64(0.5)], ())[1] == pytest.approx(np.tanh(0.5))
    with pytest.raises(ValueError, match="takes 1 inputs, not 0"):
        program([], ())
