"""The CPU backend's threads at exit, across forks, under limits and after Ctrl-C."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import pullback as pb
from jit.modes import needs_compiler
from pullback_numpy._blas import find_blas
from pullback_numpy._native._toolchain import find_toolchain
from pullback_numpy._pool import Pool
from pullback_numpy._workers import Workers
from support.running import python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and counts threads in /proc")

PRELUDE = """
import atexit, os, signal, sys, threading, time, warnings
import numpy as np
import pullback as pb

warnings.simplefilter("error", RuntimeWarning)  # of running without fusion
warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
signal.alarm(100)
x, m = pb.ones(600_000), pb.ones((256, 256))
fused = pb.jit(lambda x, m: np.sqrt(x * 3 + 1).sum() + (m @ m * 2).sum(), pure=True)

def eager():
    assert (x + x).sum().item() == 1_200_000

def compiled():
    assert fused(x, m).item() == 1_200_000 + 2 * 256**3

def both():
    eager()
    compiled()
    print("done", flush=True)

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""


def output_of(script, **variables):
    threads = {"PULLBACK_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    done = python("-c", PRELUDE + script, **threads | variables)
    assert not done.stderr
    return done.stdout.split()


@on_linux
@needs_compiler
@pytest.mark.parametrize("before", ["", "eager(), compiled()"], ids=["first use", "used before"])
def test_ops_work_after_the_main_thread_and_at_exit(before):
    script = f"""
atexit.register(both)
{before}
threading.Thread(target=lambda: (threading.main_thread().join(), both())).start()
"""
    assert output_of(script) == ["done", "done"]


@on_linux
@needs_compiler
def test_the_first_op_can_be_in_an_exit_handler():
    assert output_of("atexit.register(both)") == ["done"]


@on_linux
def test_a_large_op_in_a_finaliser_at_exit():
    script = """
class Last:
    def __del__(self, x=x, write=os.write):
        write(1, str((x + x).shape[0]).encode())
last = Last()
pb.ones(2) + 1
"""
    assert output_of(script) == ["600000"]


@on_linux
@needs_compiler
def test_forks_and_the_exit_while_other_threads_work():
    script = """
import multiprocessing
def keep_at(work):
    while True:
        work()
def product():
    assert (m @ m)[0, 0].item() == 256
def everything(_=None):
    eager(), compiled(), product()
everything()
for work in (eager, compiled, product):
    threading.Thread(target=keep_at, args=(work,), daemon=True).start()
for _ in range(3):
    time.sleep(0.007)
    in_child(everything)
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(everything, range(4))
both()
"""
    assert output_of(script) == ["done"]


@on_linux
@needs_compiler
def test_a_child_leaves_its_parents_compiler_alone(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(f"""#!/bin/sh
touch {tmp_path}/started
while [ -z "$IS_CHILD" ] && [ ! -e {tmp_path}/go ]; do sleep 0.02; done
exec {find_toolchain().command[0]} "$@"
""")
    compiler.chmod(0o700)
    script = f"""
def make():
    assert pb.jit(lambda x: x * 2 + 1, pure=True)(pb.ones(5000))[0].item() == 3
    print("done", flush=True)
(thread := threading.Thread(target=make)).start()
while not os.path.exists("{tmp_path}/started"):
    time.sleep(0.001)
try:
    in_child(lambda: (os.environ.update(IS_CHILD="1"), make()))
finally:
    open("{tmp_path}/go", "w").close()
"""
    variables = {"PULLBACK_CC": str(compiler), "PULLBACK_CACHE_DIR": str(tmp_path / "cache")}
    assert output_of(script, **variables) == ["done", "done"]


@on_linux
@needs_compiler
@pytest.mark.parametrize("limit", ["PULLBACK", "OMP", "OPENBLAS", "threadpoolctl"])
def test_a_limit_of_one_thread_holds_for_compiled_code(limit):
    if limit in ("OPENBLAS", "threadpoolctl") and not find_blas().thread_count:
        pytest.skip("this NumPy has no OpenBLAS")
    script = """
def started():
    before = len(os.listdir("/proc/self/task"))
    compiled()
    print(len(os.listdir("/proc/self/task")) - before)
"""
    if limit == "threadpoolctl":
        pytest.importorskip(limit)
        script += "import threadpoolctl\nwith threadpoolctl.threadpool_limits(1): started()\n"
        helpers = min(2, len(os.sched_getaffinity(0))) - 1
        assert output_of(script + "started()") == ["0", str(helpers)]
    else:
        variables = {"PULLBACK_NUM_THREADS": "", f"{limit}_NUM_THREADS": "1"}
        assert output_of(script + "started()", **variables) == ["0"]


def test_large_ops_from_many_threads_at_once():
    x = pb.tensor(np.arange(600_000.0))

    def work(n):
        return all(np.array_equal((x + n).numpy(), x.numpy() + n) for _ in range(5))

    with ThreadPoolExecutor(6) as executor:
        assert all(executor.map(work, range(6)))


def test_an_interrupted_op_keeps_its_memory_until_its_workers_let_go():
    pool, workers = Pool(limit=1 << 20), Workers(1)
    started, resume, ended = (threading.Event() for _ in range(3))

    def piece(out):
        if threading.current_thread() is caller:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        resume.wait()
        out[...] = 7
        ended.set()

    caller = threading.current_thread()
    with pytest.raises(KeyboardInterrupt):
        workers.run([partial(piece, row) for row in pool.empty((2, 10_000), np.dtype(float))])
    following = pool.empty((2, 10_000), np.dtype(float))
    following[...] = 1
    resume.set()
    ended.wait()
    assert (following == 1).all()


@on_linux
def test_ctrl_c_leaves_a_large_tensor_all_old_or_all_new():
    script = """
signal.signal(signal.SIGPROF, signal.default_int_handler)
sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finaliser
for n in range(1, 40):
    try:
        signal.setitimer(signal.ITIMER_PROF, 1e-4 * n)
        while signal.getitimer(signal.ITIMER_PROF)[0]:
            x += x * 0 + 1
    except KeyboardInterrupt:
        pass
    assert np.ptp(x.numpy()) == 0
print("done", flush=True)
os._exit(0)  # Python ends by SIGINT if an interrupt, even a caught one, has left an `exec`
"""
    assert output_of(script) == ["done"]
