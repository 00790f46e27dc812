"""Generated CUDA gives NumPy's answers: on a GPU if there is one, and emulated on the CPU."""

import dataclasses
import os
import shutil
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
from devices import simulated_cuda
from devices.simulated_cuda import Device, Graph, Stream
from jit import test_cpu_products as products
from jit.cpu_plans import Builder, tanh_and_sum
from jit.cuda_cases import CASES, check_composed_functions, is_for_the_host
from jit.cuda_on_cpu import Array, Gpu
from jit.random_programs import LARGE, SMALL, check_random_program
from pullback_cupy import CupyBackend, _fused
from pullback_cupy._fused import _cublas

PROGRAM = "pullback_cupy._fused._program"


@pytest.fixture
def emulated(monkeypatch):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("emulating CUDA needs Linux and g++")
    gpu = Gpu()
    monkeypatch.setitem(sys.modules, "cupy", gpu)
    monkeypatch.setitem(sys.modules, "cupy.cuda.compiler", gpu.cuda.compiler)
    monkeypatch.delitem(sys.modules, PROGRAM, raising=False)
    monkeypatch.setattr(_cublas, "load", lambda: gpu.cublas)
    monkeypatch.setattr(_cublas, "handle", lambda device: _cublas.Handle())
    monkeypatch.setattr(_fused, "_reported", set())
    yield gpu
    sys.modules.pop(PROGRAM, None)


def upload(host):
    """A copy on the GPU with the same strides."""
    import cupy

    low, high = np.lib.array_utils.byte_bounds(host)
    memory = cupy.cuda.alloc(high - low)
    memory.copy_from_host(low, high - low)
    return cupy.ndarray(1, "u1", memory + (host.ctypes.data - low))


@pytest.fixture(params=["emulated", "gpu"] if "cuda:0" in pb.devices() else ["emulated"])
def compile(request, monkeypatch):
    """Compiles a plan to a function of host arrays, which `Builder` then uses too."""
    if request.param == "emulated":
        request.getfixturevalue("emulated")
        there, back = Array, lambda array: array.host.copy()
    else:
        there, back = upload, lambda array: array.get()
    calls = 1 if request.param == "emulated" else 6  # enough for addresses to recur

    def compile(plan, device=None):
        program = _fused.compile_plan(dataclasses.replace(plan, device="cuda:0"))
        if program is None and is_for_the_host(plan):
            return None

        def run(inputs, scalars):
            arrays = [there(np.asarray(x)) for x in inputs]
            return [[back(y) for y in program(arrays, scalars)] for _ in range(calls)][-1]

        return run

    monkeypatch.setattr(Builder, "compile", lambda builder, *_: compile(builder.plan()))
    return compile


@pytest.mark.parametrize("case", CASES)
def test_loops(compile, case):
    CASES[case]()


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(compile, seed):
    check_random_program(seed, compile, LARGE if seed % 2 else SMALL)


def test_composed_functions(compile):
    check_composed_functions(compile)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products(compile, dtype):
    rng = np.random.default_rng(0)
    batches = [*products.BATCHES, ((2, 3, 4), (2, 3, 4)), ((2, 1, 4), (3, 1))]
    products.check([(rng.choice([1, 2, 7, 30], 3).tolist(), b) for b in batches * 10], dtype)


def test_a_long_float32_sum_is_correctly_rounded(compile):
    x = np.full(500_000, 0.1, "f4")
    b = Builder().begin(x.shape)
    b.reduce("sum", b.load(x))
    assert b.end().run()[0] == np.float32(x.sum(dtype="f8"))


def scaled_product(device="cuda:0"):
    """A plan for `x @ x` and `rate * x`."""
    x = np.ones((3, 3))
    b = Builder().matmul(x, x).begin(x.shape)
    b.store(b.apply("multiply", b.load(x), b.scalar(0, "f8")))
    return _fused.compile_plan(dataclasses.replace(b.end().plan(), device=device))


def test_a_loop_settles_into_graphs_that_see_new_values(emulated):
    program, x = scaled_product(), Array(np.empty((3, 3)))
    for step in range(20):
        x.host[:], launches = step, emulated.launches
        product, scaled = program([x] * 3, [step / 2])
        assert (product.host == 3 * step**2).all() and (scaled.host == step**2 / 2).all()
    assert Graph.replays >= 12
    assert emulated.launches == launches + 1  # the scalars' own


def test_results_that_are_kept_are_not_overwritten(emulated):
    program, x = scaled_product(), Array(np.ones((3, 3)))
    for _ in range(4):
        program([x] * 3, [0.0])
    kept = [program([x] * 3, [float(n)])[1] for n in range(50)]
    assert [y.host[0, 0] for y in kept] == list(range(50))
    assert len(program._graphs) == sys.modules[PROGRAM].MAX_ADDRESS_SETS


def test_a_capture_keeps_the_stream_that_was_chosen_by_use(emulated):
    program, x = scaled_product(), Array(np.ones((3, 3)))
    stream = Stream(non_blocking=True).use()
    for _ in range(6):
        program([x] * 3, [2.0])
        assert simulated_cuda.get_current_stream() is stream
    assert Graph.replays


def test_a_program_on_the_second_gpu_makes_no_context_on_the_first(emulated):
    scaled_product("cuda:1")([Array(np.ones((3, 3)))] * 3, [2.0])
    assert simulated_cuda.contexts == {1}


@pytest.fixture
def paused_capture(emulated, monkeypatch):
    """A program whose capture another thread has begun, and the event that lets it go on."""
    program, x = scaled_product(), Array(np.ones((3, 3)))
    begun, resume, begin = threading.Event(), threading.Event(), Stream.begin_capture

    def pause(stream):
        begin(stream)
        if not begun.is_set():
            begun.set()
            resume.wait()

    monkeypatch.setattr(Stream, "begin_capture", pause)
    with ThreadPoolExecutor() as pool:
        calls = pool.submit(lambda: [program([x] * 3, [2.0])[1].host[0, 0] for _ in range(6)])
        assert begun.wait(60)
        try:
            yield lambda: program([x] * 3, [3.0])[1].host[0, 0], resume
        finally:
            resume.set()
        assert calls.result() == [2] * 6


def test_waiting_for_the_device_waits_for_another_threads_capture(paused_capture):
    with pytest.raises(RuntimeError, match="capturing"):
        Device().synchronize()
    threading.Timer(0.05, paused_capture[1].set).start()
    CupyBackend().synchronize()
    assert simulated_cuda.waits == ["synchronize"]


def test_a_forked_child_is_not_left_with_a_lock_that_nobody_will_release(paused_capture):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(int(paused_capture[0]()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def test_a_capture_that_fails_warns_and_carries_on(emulated, monkeypatch):
    def refuse(stream):
        raise RuntimeError("not permitted")

    monkeypatch.setattr(Stream, "begin_capture", refuse)
    program, x = scaled_product(), Array(np.ones((3, 3)))
    with pytest.warns(RuntimeWarning, match="could not record a CUDA graph") as warned:
        assert [program([x] * 3, [2.0])[1].host[0, 0] for _ in range(6)] == [2] * 6
    assert len(warned) == 1


def test_source_that_does_not_compile_warns_once(emulated):
    b = Builder().begin((3,))
    b.store(b.apply("custom", b.load(np.ones(3)), expression="no_such_function({0})"))
    plan = b.end().plan()
    with pytest.warns(RuntimeWarning, match="no_such_function"):
        assert _fused.compile_plan(plan) is None
    assert _fused.compile_plan(plan) is None
    assert _fused.compile_plan(tanh_and_sum(np.ones(3)).plan()) is not None


def test_a_plan_that_would_run_badly_is_declined(emulated):
    b = Builder().matmul(np.ones((300, 1, 2, 2)), np.ones((300, 2, 2)))
    assert _fused.compile_plan(b.plan()) is None
