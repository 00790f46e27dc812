"""Real jobs of several processes."""

import functools
import re
import subprocess
import sys

import pytest

import pullback as pb
from mpi.launching import HERE, launch, needs_mpi
from mpi.on_each_rank import CHECKS

PRELUDE = "import os, sys, pullback as pb, pullback_mpi as mpi\n"


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "kind"), [(1, "cpu"), (2, "cpu"), (4, "cpu"), (1, "cuda"), (2, "cuda")]
)
def test_ranks_agree_with_one_process(ranks, kind):
    if kind == "cuda" and sum(name.startswith("cuda") for name in pb.devices()) < ranks:
        pytest.skip(f"NCCL needs a GPU for each of {ranks} ranks")
    result = launch(ranks, HERE / "on_each_rank.py", kind)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("passed") == len(CHECKS)


@needs_mpi
@pytest.mark.slow
def test_the_convnet_example_on_two_ranks():
    pytest.importorskip("sklearn")
    program = (
        "import runpy\n"
        "model = runpy.run_path(sys.argv[1])['train'](epochs=2, seed=0)\n"
        "for p in model.parameters():\n"
        "    assert pb.array_equal(p.detach(), mpi.broadcast(p.detach()))"
    )
    result = launch(2, "-c", PRELUDE + program, HERE.parents[1] / "examples" / "convnet_digits.py")
    assert result.returncode == 0, result.stderr
    (score,) = re.findall(r"held-out accuracy: ([\d.]+)%", result.stdout)
    assert float(score) > 90


@needs_mpi
def test_the_calls_of_nccl_against_a_stand_in():
    result = launch(2, HERE / "nccl_on_mpi.py")
    assert result.returncode == 0, result.stderr


FAILURES = {
    "an exception": (
        "if mpi.rank() == 1: raise KeyError('no such shard')\nmpi.all_reduce(1.0)",
        ["KeyError: 'no such shard'", "rank 1 of 2"],
    ),
    "an early exit": (
        "if mpi.rank() == 1: sys.exit('out of data')\nmpi.all_reduce(1.0)",
        ["out of data", "rank 0: all_reduce", "rank 1: exit"],
    ),
    "one step too many": ("for _ in range(1 + mpi.rank()): mpi.barrier()", ["rank 0: exit"]),
    "a crash": ("if mpi.rank() == 1: os._exit(7)\nmpi.all_reduce(1.0)", []),
    "different shapes": ("mpi.all_reduce(pb.ones(2 + mpi.rank()))", ["float64[2]", "float64[3]"]),
    "different roots": ("mpi.broadcast(1.0, mpi.rank())", ["root 0", "root 1"]),
    "tracked on one rank": (
        "mpi.broadcast(pb.tensor(1.0, requires_grad=mpi.rank() == 0))",
        ["rank 0: broadcast of a tracked", "rank 1: broadcast of an untracked"],
    ),
    "backward on one rank": (
        "x = pb.tensor(1.0, requires_grad=True)\ny = mpi.all_reduce(x)\n"
        "y.backward() if mpi.rank() else mpi.all_reduce(x)",
        ["rank 1: the backward of all_reduce"],
    ),
    "an uneven scatter": ("mpi.reduce_scatter(pb.ones(3))", ["does not divide among 2 ranks"]),
    "an interrupted wait": (
        "import signal, time\nmpi.barrier()\n"
        "if mpi.rank() == 1: time.sleep(200)\n"
        "signal.signal(signal.SIGALRM, signal.default_int_handler)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.3)\n"
        "try: mpi.barrier()\n"
        "except KeyboardInterrupt:\n"
        "    try: mpi.barrier()\n"
        "    except RuntimeError as error: print(error, file=sys.stderr)",
        ["out of step", "Rank 0 left a collective call"],
    ),
    "before MPI starts": (
        "if os.environ.get('PMI_RANK', os.environ.get('OMPI_COMM_WORLD_RANK')) == '1':\n"
        "    raise KeyError('no such file')\nmpi.all_reduce(1.0)",
        ["no such file"],
    ),
}


@needs_mpi
@pytest.mark.parametrize(("program", "messages"), FAILURES.values(), ids=list(FAILURES))
def test_a_failing_rank_ends_the_job(program, messages):
    result = launch(2, "-c", PRELUDE + program)
    assert result.returncode != 0
    assert "timed out" not in result.stdout + result.stderr
    for message in messages:
        assert message in result.stderr


@needs_mpi
def test_a_forked_child_is_refused_and_the_job_goes_on():
    program = (
        "mpi.barrier()\n"
        "if not os.fork():\n"
        "    try: mpi.barrier()\n"
        "    except RuntimeError as error: print(error, flush=True)\n"
        "    os._exit(0)\n"
        "os.wait()\n"
        "assert mpi.all_reduce(1.0) == 2"
    )
    result = launch(2, "-c", PRELUDE + program)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("forked process is no rank") == 2


def alone(program):
    run = functools.partial(subprocess.run, capture_output=True, text=True, timeout=120)
    return run([sys.executable, "-c", PRELUDE + program])


def test_registering_the_ops_does_not_start_mpi():
    result = alone(
        "pb.grad(pb.sin)(1.0)\nassert pb.get_op('mpi.all_reduce')\n"
        "assert 'mpi4py' not in sys.modules"
    )
    assert result.returncode == 0, result.stderr


def test_a_missing_mpi4py_says_what_to_install():
    assert "pullback[mpi]" in alone("sys.modules['mpi4py'] = None\nmpi.rank()").stderr


@needs_mpi
def test_bad_arguments_are_named():
    result = launch(
        1,
        "-c",
        PRELUDE + "import pytest\n"
        "with pytest.raises(ValueError, match='ranks are 0 to 0'): mpi.broadcast(1.0, 1)\n"
        "with pytest.raises(ValueError, match='max'): mpi.all_reduce(1.0, 'max')\n"
        "with pytest.raises(ValueError, match='axis 2'): mpi.all_gather([1.0], 2)\n"
        "with pytest.raises(TypeError, match='copies'): mpi.broadcast_parameters({})\n"
        "with pytest.raises(ValueError, match='weight'): mpi.average([1.0], -1)\n"
        "with pytest.raises(ValueError, match='anew'): mpi.average_gradients(iter([]))\n",
    )
    assert result.returncode == 0, result.stderr


@needs_mpi
def test_the_manuals_first_program_trains():
    page = (HERE.parents[1] / "docs" / "mpi.md").read_text("utf-8")
    result = launch(2, "-c", re.search(r"^```py\n(.*?)^```", page, re.M | re.S)[1])
    assert result.returncode == 0, result.stderr


@needs_mpi
def test_the_plugin_passes_its_checks_on_one_rank():
    done = launch(1, "-m", "pullback", "check", "mpi", "--device", "cpu")
    assert done.returncode == 0 and "mpi: 5 ok" in done.stdout, done.stdout + done.stderr
