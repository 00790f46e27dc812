"""Streams, threads and a second GPU.

A simulated GPU raises where one stream has not waited for another. A real one is kept busy, so
that the reader comes too early.
"""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
from devices import simulated_cuda

SPIN = """extern "C" __global__ void spin(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}"""


@pytest.fixture
def cupy(gpu):
    """The real CuPy or the simulated one, with `gpu` current."""
    cupy = pb.devices()[1].backend.cupy
    with cupy.cuda.Device(int(gpu[5:])):
        yield cupy
        cupy.cuda.Device().synchronize()
        cupy.cuda.Stream.null.use()


@pytest.fixture
def real_gpu(gpu, request):
    if "waits" in request.fixturenames:
        pytest.skip("tests/jit/test_cuda_programs.py has compiled code without a GPU")
    return gpu


@pytest.fixture
def two_gpus(gpu):
    if gpu == "cuda:0":
        pytest.skip("there is one GPU")
    return "cuda:0", gpu


def keep_busy(cupy):
    """Occupy the current stream for about a tenth of a second."""
    if cupy.cuda.Stream is not simulated_cuda.Stream:
        cupy.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(2e8),))


def step(x, w, rate):
    return pb.tanh(x @ w).sum(axis=0) * rate


VIEWS = {
    "strided": lambda x: x[:, ::2],
    "permuted": lambda x: x.transpose(1, 0, 2),
    "transposed": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_layout_moves_to_another_gpu(two_gpus, view):
    x = np.arange(24.0).reshape(2, 4, 3)
    moved = view(pb.tensor(x, device=two_gpus[0])).to(two_gpus[1])
    np.testing.assert_array_equal(moved.numpy(), view(x))


def test_a_move_comes_after_the_kernels_before_it_and_before_those_after(two_gpus, cupy):
    other, own = two_gpus
    x = pb.ones(1 << 20, device=own)
    keep_busy(cupy)
    x = x * 7
    moved = x.to(other)
    x[...] = 0
    assert moved.numpy().min() == 7


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_reading_keeps_the_stream_that_was_chosen_by_use(gpu, cupy, view):
    stream = cupy.cuda.Stream(non_blocking=True).use()
    x = view(pb.ones((2, 4, 3), device=gpu))
    for read in (pb.Tensor.numpy, lambda x: np.from_dlpack(x, device="cpu")):
        assert (read(x) == 1).all()
        assert cupy.cuda.get_current_stream().ptr == stream.ptr


def use_the_last_gpu():
    device = pb.devices()[-1]
    x = pb.tensor([1.0, 2.0], device=device)
    gradient = pb.jit(pb.grad(lambda x: (x[::-1] ** 2).sum()))(x)
    assert pb.from_dlpack(gradient.native()).tolist() == [2, 4]
    assert np.from_dlpack(gradient, device="cpu").tolist() == [2, 4]


def test_a_process_on_the_second_gpu_makes_no_context_on_the_first(waits):
    use_the_last_gpu()
    assert simulated_cuda.contexts == {1}


def test_no_context_is_made_on_the_first_of_two_real_gpus(real_gpu, two_gpus):
    script = """
import ctypes
from devices.test_streams import use_the_last_gpu
use_the_last_gpu()
flags, active = ctypes.c_uint(), ctypes.c_int()
state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
assert state(0, ctypes.byref(flags), ctypes.byref(active)) == active.value == 0
"""
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}{script}"], check=True
    )


def test_a_thread_that_has_a_gpu_keeps_it(two_gpus, cupy):
    with cupy.cuda.Device(0):
        cupy.zeros(1)
        (pb.ones(2, device=two_gpus[1]) * 2).numpy()
        assert cupy.cuda.runtime.getDevice() == 0


# DLPack


class OnStream:
    """Another library's array, which it uses on a stream of its own."""

    def __init__(self, cupy, size):
        self.stream = cupy.cuda.Stream(non_blocking=True)
        with self.stream:
            self.array = cupy.ones(size)

    def fill(self, value):
        with self.stream:
            self.array[...] = value

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


def test_an_import_has_copied_before_the_producer_writes_again(cupy):
    theirs = OnStream(cupy, 1 << 20)
    keep_busy(cupy)
    ours = pb.from_dlpack(theirs)
    theirs.fill(0)
    assert ours.numpy().min() == 1


def test_shared_memory_is_used_in_turn(cupy):
    theirs = OnStream(cupy, 1 << 20)
    ours = pb.from_dlpack(theirs, copy=False)
    theirs.fill(2)
    keep_busy(cupy)
    tripled = ours * 3
    theirs.fill(0)
    keep_busy(cupy)
    ours[...] = tripled
    with theirs.stream:
        assert theirs.array.min().get() == 6


@pytest.mark.parametrize("copy", [None, False])
def test_an_export_waits_for_the_stream_of_the_tensors_own_device(gpu, cupy, copy):
    consumer = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Stream(non_blocking=True).use()
    x = pb.ones(1 << 20, device=gpu)
    keep_busy(cupy)
    x = x * 7
    with cupy.cuda.Device(0):
        capsule = x.__dlpack__(stream=consumer.ptr, max_version=(1, 0), copy=copy)
    with consumer:
        assert cupy.from_dlpack(capsule).min().get() == 7


def test_pytorch_reads_an_export_from_a_busy_stream(real_gpu, cupy):
    torch = pytest.importorskip("torch")
    with cupy.cuda.Stream(non_blocking=True):
        x = pb.ones(1 << 20, device=real_gpu)
        keep_busy(cupy)
        assert torch.from_dlpack(x * 7).min().item() == 7


def test_pytorchs_bfloat16_is_refused(real_gpu):
    torch = pytest.importorskip("torch")
    with pytest.raises((TypeError, NotImplementedError), match="bfloat16"):
        pb.from_dlpack(torch.ones(3, dtype=torch.bfloat16, device=str(real_gpu)))


def test_a_dtype_that_is_not_numpys_is_refused(waits):
    """CuPy takes bfloat16 if ml_dtypes is installed, and to NumPy that is two raw bytes."""
    array = pb.devices()[1].backend.cupy.ndarray(np.zeros(2, "V2"))
    for copy in (None, False):
        with pytest.raises(TypeError, match="convert the array to float32"):
            pb.from_dlpack(array, copy=copy)


# Compiled code


def test_a_compiled_step_stays_on_the_stream_that_was_chosen_by_use(real_gpu, cupy):
    compiled, stream = pb.jit(step, pure=True), cupy.cuda.Stream(non_blocking=True).use()
    ones, w = pb.ones((64, 64), device=real_gpu), pb.eye(64, device=real_gpu)
    for n in range(1, 13):
        keep_busy(cupy)
        np.testing.assert_allclose(compiled(ones * (n / 16), w, 1.0).numpy(), 64 * np.tanh(n / 16))
        assert cupy.cuda.get_current_stream().ptr == stream.ptr


@pytest.mark.parametrize("own_stream", [False, True])
def test_threads_share_a_compiled_step(gpu, cupy, own_stream):
    compiled, w = pb.jit(step, pure=True), pb.eye(8, device=gpu)
    cupy.cuda.Device().synchronize()

    def work(k):
        cupy.cuda.Device(int(gpu[5:])).use()
        if own_stream:
            cupy.cuda.Stream(non_blocking=True).use()
        for n in range(1, 30):
            y = compiled(pb.full((8, 8), k / 8, device=gpu), w, float(n))
            np.testing.assert_allclose(y.numpy(), 8 * np.tanh(k / 8) * n)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_a_capture_does_not_meet_our_own_wait_in_another_thread(real_gpu):
    def long_step(x, w):
        for _ in range(100):
            x = pb.tanh(x @ w)
        return x

    def wait():
        backend = x.device.backend
        while not stop.wait(0.001):
            backend.bind(backend.synchronize, x.device)()

    compiled, stop = pb.jit(long_step, pure=True), threading.Event()
    x, w = pb.ones((8, 8), device=real_gpu), pb.eye(8, device=real_gpu)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait)
        try:
            for _ in range(10):
                np.testing.assert_allclose(compiled(x, w).numpy(), long_step(x, w).numpy())
        finally:
            stop.set()
        waiting.result()


def test_graphs_outlast_the_pools_free_blocks(real_gpu, cupy):
    compiled, w = pb.jit(step, pure=True), pb.eye(64, device=real_gpu)
    for n in range(1, 20):
        y = compiled(pb.full((64, 64), n / 20, device=real_gpu), w, 1.0)
        np.testing.assert_allclose(y.numpy(), 64 * np.tanh(n / 20))
        if n % 4 == 0:
            cupy.get_default_memory_pool().free_all_blocks()
