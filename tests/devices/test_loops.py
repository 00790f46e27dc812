"""Loops on a GPU: the CPU's answers, with no wait, and with the body replayed as a graph."""

import importlib

import numpy as np
import pytest

import pullback as pb
from jit.cuda_on_cpu import Array, Gpu
from programs.test_programs import check
from pullback._compiler import flow

STEPS = 12
ROWS = np.sin(np.arange(STEPS * 4.0)).reshape(STEPS, 4)


def scanned(x):
    last, ys = pb.scan(lambda c, row: (np.tanh(c * row + c.sum()), (c * c).sum()), x[0], x)
    return last.sum() + ys.sum()


def indexed(x, **options):
    def body(i, u):
        u[i] += np.sin(u[i - 1]) * x[(3 * i) % STEPS, i % 2 + np.arange(2)].sum()
        return u

    return pb.fori_loop(1, STEPS, body, x, **options).sum()


def checkpointed(x):
    return indexed(x, checkpoint=True)


def branching_on_the_index(x):
    def body(i, c):
        return pb.cond(i % 3 == 1, lambda: c * x[i - 1], lambda: np.cos(c))

    return pb.fori_loop(0, STEPS, body, x[0]).sum()


def branching_on_values(x):
    def step(c, row):
        return pb.cond(c.sum() > 1, lambda: np.sqrt(c.sum() - 1) * row, lambda: c + row**2), None

    return pb.scan(step, x[0], x)[0].sum()


def scanning_tokens(x):
    return pb.scan(lambda c, n: (c / 2 + x[n + 1], None), x[0], np.arange(9)[::-1])[0].sum()


def nested(x):
    def outer(i, c):
        return pb.fori_loop(0, 3, lambda j, d: np.sin(d + x[i + j]), c)

    return pb.fori_loop(0, 4, outer, x[0]).sum()


def until_done(x):
    return pb.while_loop(lambda c: c.sum() < 50, lambda c: c + x[1] ** 2 + 1, x[0]).prod()


OF_KNOWN_LENGTH = [
    scanned, indexed, checkpointed, branching_on_the_index, branching_on_values, scanning_tokens,
    nested,
]  # fmt: skip


@pytest.mark.parametrize("f", [*OF_KNOWN_LENGTH, until_done])
def test_gradients_are_those_of_the_cpu(f, as_on_the_cpu, monkeypatch):
    monkeypatch.setattr(flow, "PATIENCE", 100)  # so that a real GPU compiles the bodies
    as_on_the_cpu(lambda t: pb.grad(f)(t(ROWS)), 1e-9, 1e-12)


@pytest.mark.parametrize("jit", [lambda f: f, pb.jit(pure=True)], ids=["eager", "pure"])
@pytest.mark.parametrize("f", OF_KNOWN_LENGTH)
def test_a_loop_of_known_length_never_waits(f, jit, waits):
    x, slope = pb.tensor(ROWS, device="cuda:1"), jit(pb.value_and_grad(f))
    slope(x)
    waits.clear()
    slope(x)
    assert waits == []


@pytest.mark.parametrize("shift", [1, "on the device"])
def test_an_index_out_of_range_is_an_error(gpu, shift):
    x = pb.tensor(ROWS, device=gpu)
    shift = pb.argmax(x[0, :2]) if isinstance(shift, str) else shift
    with pytest.raises(IndexError):
        pb.fori_loop(0, STEPS, lambda i, c: c + x[i + shift], x[0])


def test_the_host_forgets_values_that_are_overwritten(gpu):
    x, order = pb.tensor(ROWS, device=gpu), pb.tensor([0, 1, 2], device=gpu)
    order[1] = 5
    rows = pb.scan(lambda c, n: (c, x[n]), None, order)[1]
    np.testing.assert_array_equal(rows.numpy(), ROWS[[0, 5, 2]])


class Fusing:
    """Runs the generated CUDA of the simulated GPUs on the CPU."""

    @pb.hookimpl
    def pullback_compile(self, plan, backend):
        from devices.simulated_cupy import ndarray
        from pullback_cupy._fused._program import Program

        def simulated(result):
            array = ndarray(result.host)
            array.data.block = result.data  # which goes back to the pool when it is let go
            return array

        program = Program(plan)
        return lambda xs, floats: [*map(simulated, program([Array(x._values) for x in xs], floats))]


@pytest.fixture
def replays(gpu, request, monkeypatch):
    """Gives a list with an entry for each launch of a graph."""
    _program = importlib.import_module("pullback_cupy._fused._program")
    launched, find = [], _program.Program._graph

    def counting(program, addresses):
        if (graph := find(program, addresses)) is not None:
            launched.append(graph)
        return graph

    monkeypatch.setattr(flow, "PATIENCE", 0)
    monkeypatch.setattr(_program.Program, "_graph", counting)
    if request.node.callspec.params["gpu"] == "simulated":
        monkeypatch.setattr(_program, "cupy", Gpu())
        pb.register_plugin(plugin := Fusing(), "fusing")
        request.addfinalizer(lambda: pb.unregister_plugin(plugin))
    return launched


@pytest.mark.parametrize("f", [scanned, branching_on_values])
def test_the_steps_replay_graphs_forwards_and_backwards(f, gpu, replays):
    rows = np.tile(ROWS, (8, 1))
    slope = pb.grad(f)(pb.tensor(rows, device=gpu)).numpy()
    assert len(replays) > 1.5 * len(rows)
    assert len({*map(id, replays)}) < len(rows) / 4
    np.testing.assert_allclose(slope, pb.grad(f)(pb.tensor(rows, device="cpu")), 1e-9, 1e-12)


@pytest.mark.parametrize("family", ["loops", "compiled loops"])
def test_generated_programs(gpu, family):
    with pb.device(gpu):
        check(family, range(24, 27))
