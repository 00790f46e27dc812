"""Stencils, and other writes to slices, in compiled code."""

import re
import tracemalloc

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal
from pullback._compiler.rolling import compiling
from pullback.compiler import Apply


def diffuse(u, rate):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    u = u.copy()
    u[1:-1, 1:-1] += rate * (around - 4 * u[1:-1, 1:-1])
    return u


def periodic(u, rate):
    return u + rate[0, 0] * sum(np.roll(u, s, axis) - u for s in (1, -1) for axis in (0, 1))


@pytest.mark.parametrize("step", [diffuse, periodic])
@pytest.mark.parametrize(("shape", "dtype"), [((21, 35), "f8"), ((70, 64), "f4")])
def test_a_stencil_and_its_adjoint_are_one_pass_each(compiler, step, shape, dtype):
    u, g = (normal(*shape, seed=n).astype(dtype) for n in (0, 1))
    rate, rtol = normal(*shape).astype(dtype)[1:-1, 1:-1], 1e-12 if dtype == "f8" else 1e-4

    def adjoint(g, rate):
        return pb.vjp(lambda u: step(u, rate), g)[1](g)[0]

    assert_same(pb.jit(step, pure=True)(u, rate), step(u, rate), rtol=0)
    assert len(compiler.plans[-1].steps) == 1
    pulled = pb.jit(adjoint, pure=True)(g, rate).numpy()
    assert len(compiler.plans[-1].steps) == 1
    np.testing.assert_allclose(np.vdot(pulled, u), np.vdot(g, step(u, rate)), rtol=rtol)
    assert_same(pulled, adjoint(g, rate), rtol)


def test_the_edges_keep_their_bits_whatever_the_arithmetic_makes_there(compiler):
    def f(u):
        u = u.copy()
        u[1:-1] += np.log(u[2:]) / u[:-2]
        return u

    u = np.abs(normal(301))
    u[0], u[-1] = -0.0, np.inf
    with np.errstate(all="ignore"):
        want = f(u)
    got = pb.jit(f, pure=True)(u).numpy()
    assert_same(got, want)
    assert np.signbit(got[0])


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_a_loop_takes_turns_between_two_grids(compiler, steps):
    def loop(u, rate):
        return pb.fori_loop(0, steps, lambda _, u: diffuse(u, rate), u)

    u, rate = normal(20, 24), 0.1 * normal(18, 22)
    compiled, want = pb.jit(loop, pure=True), u
    for _ in range(steps):
        want = diffuse(want, rate)
    assert_same(compiled(u, rate), want, rtol=0)
    assert re.findall(r"loop \[(.*?)\]", compiled.explain(u, rate)) == ["20, 24"]


def test_masks_that_cover_everything_are_not_computed(compiler):
    gradient = pb.grad(lambda u, rate: (diffuse(diffuse(u, rate), rate) ** 2).sum(), (0, 1))
    args = normal(20, 24), normal(18, 22)
    assert_same(pb.jit(gradient, pure=True)(*args), gradient(*args))
    applied = [x for step in compiler.plans[-1].steps for x in step.body if isinstance(x, Apply)]
    assert all(x.dtype != bool for x in applied)


@pytest.mark.parametrize("rerolls", [False, True])
def test_a_sweep_down_the_rows_needs_a_few_arrays(compiler, monkeypatch, rerolls):
    def loss(u):
        u = u.copy()
        for i in range(1, len(u)):
            u[i] += 0.5 * np.sin(u[i - 1])
        return (u * u).sum()

    monkeypatch.setattr(compiling, "MIN_OPS", 100 if rerolls else 10**6)
    monkeypatch.setattr(
        "pullback_numpy._pool.pool.allocator", lambda *like: lambda: np.empty(*like)
    )
    compiled, u = pb.jit(pb.grad(loss), pure=True), pb.tensor(normal(60, 2000))
    assert_same(compiled(u), pb.grad(loss)(u))
    tracemalloc.start()
    result = compiled(u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak <= (1 + 4) * result.nbytes
