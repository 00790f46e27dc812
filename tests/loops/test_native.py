"""Whole loops in generated C."""

import functools
import os
import signal
import threading

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, needs_compiler, normal
from loops.random_bodies import Unrolled, program
from pullback._compiler import flow
from pullback.compiler import Loop
from pullback_numpy._native._toolchain import Toolchain

pytestmark = needs_compiler


class Witness:
    def __init__(self):
        self.scans, self.python_loops = [], 0

    @pb.hookimpl(wrapper=True)
    def pullback_compile_scan(self, scan):
        self.scans.append(scan)
        return (yield)


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """Compiles every loop at once, and counts those that Python runs after all."""
    witness, run_steps = Witness(), flow.run_steps

    def counted(*args, **kwargs):
        witness.python_loops += 1
        return run_steps(*args, **kwargs)

    monkeypatch.setattr(flow, "PATIENCE", 0)
    monkeypatch.setattr(flow, "run_steps", counted)
    pb.register_plugin(witness, "witness")
    yield witness
    pb.unregister_plugin(witness)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PULLBACK_TEST_BODIES", "10"))))
def test_a_random_body_and_its_gradient_agree_with_the_python_loop(seed, seen):
    loss, arguments = program(seed)
    got, want = (
        pb.value_and_grad(functools.partial(loss, each), argnums=(0, 1, 2))(*arguments)
        for each in (pb, Unrolled)
    )
    assert_same(got, want, 1e-9)
    assert seen.scans
    assert not seen.python_loops


def test_one_compilation_serves_every_length(seen):
    for length in 1, 2, 50:
        xs = normal(length, 3)
        _, sums = pb.scan(lambda total, x: (total + x,) * 2, np.zeros(3), xs)
        assert_same(sums, np.cumsum(xs, 0))
    assert (len(seen.scans), seen.python_loops) == (1, 0)


@pytest.mark.parametrize("reverse", [False, True])
def test_rows_come_in_any_layout(reverse, seen):
    xs, order = normal(6, 4, 5), slice(None, None, -1 if reverse else 1)
    for view in lambda x: x.T, lambda x: x[::-2, 1:], lambda x: np.broadcast_to(x[0, 0], (3, 2, 5)):
        _, sums = pb.scan(lambda t, x: (t + x,) * 2, view(xs)[0], view(xs), reverse=reverse)
        assert_same(sums, np.cumsum(view(xs)[order], 0)[order] + view(xs)[0])
    assert not seen.python_loops


def largest_loop(body):
    inner = [x.scan.body for x in body.steps if hasattr(x, "scan")]
    inner += [each for x in body.steps if hasattr(x, "if_true") for each in (x.if_true, x.if_false)]
    own = [np.prod(x.shape) for x in body.steps if isinstance(x, Loop)]
    return max([*own, *map(largest_loop, inner)], default=0)


def sweep(u):
    def row(i, u):
        u[i] += 0.5 * np.sin(u[i - 1])
        return u

    return pb.fori_loop(1, len(u), row, u)


def gauss_seidel(u):
    def row(i, u):
        def point(j, u):
            u[i, j] = 0.3 * np.sin(u[i - 1, j] + u[i, j - 1])
            return u

        return pb.fori_loop(1, len(u), point, u)

    return pb.fori_loop(1, len(u), row, u)


def some_rows(u):
    def row(i, u):
        def write(u):
            u[i] = np.sin(u[i - 1])
            return u

        return pb.cond(u[i, 0] > 0, write, lambda u: u, u)

    return pb.fori_loop(1, len(u), row, u)


@pytest.mark.parametrize("f", [sweep, gauss_seidel, some_rows])
def test_a_step_that_writes_a_row_touches_no_more_forward_or_backward(f, seen):
    u, v = normal(30, 30), normal(30, 30, seed=1)

    def loss(u):
        return (f(u) ** 2).sum()

    slope = (loss(pb.tensor(u + 1e-6 * v)) - loss(pb.tensor(u - 1e-6 * v))) / 2e-6
    assert_same((pb.grad(loss)(u) * v).sum(), slope, 1e-6)
    assert not seen.python_loops
    assert max(largest_loop(scan.body) for scan in seen.scans) <= 2 * len(u)


INDICES = [
    lambda i: (i, ..., -1),
    lambda i: (slice(None), i + np.array([[0], [1]]), np.array([2, 0, -1])),
    lambda i: (np.array([0, 2]), slice(None, None, -2), i),
    lambda i: (None, 1, slice(1, 3), i + np.array([0, 0, 1], np.int8)),
    lambda i: (slice(None), i, None, 2),
    lambda i: (slice(None), i + np.arange(2), ..., 1),
]


def test_integer_arrays_index_as_in_numpy(seen):
    x = normal(3, 4, 5)

    def step(i, x):
        for index in INDICES:
            x[index(i)] = np.cos(x[index(i + 1)])
            np.add.at(x, index(i), x[index(1 - i)] / 2)
        return x

    assert_same(pb.fori_loop(0, 2, step, x), step(1, step(0, x.copy())))
    assert not seen.python_loops


def test_what_the_native_loop_gives_up_on_is_left_to_the_kernels(seen):
    x = pb.tensor(normal(4))
    with pytest.raises(IndexError, match="4 is out of bounds"):
        pb.fori_loop(0, 5, lambda i, total: total + x[i], 0.0)
    matrices = np.stack([np.eye(2), [[1, 1], [1, 1 + 1e-15]], np.ones((2, 2))])

    def solve(matrices):
        return pb.scan(lambda b, a: (np.linalg.solve(a, b), None), np.ones(2), matrices)[0]

    assert_same(solve(matrices[:2]), np.linalg.solve(matrices[1], np.ones(2)))
    with pytest.raises(np.linalg.LinAlgError):
        solve(matrices)
    assert len(seen.scans) == 2


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f4", "f8"])
def test_single_numbers_keep_numpys_arithmetic(dtype, seen):
    xs = (100 * abs(normal(20, 3))).astype(int).astype(dtype) * (normal(20, 3, seed=1) > -1)

    def step(carry, x):
        new = np.where(x > x[::-1], carry * x, carry + x) if dtype[0] != "f" else np.sqrt(carry + x)
        return new, (new.max(), new.sum(), np.minimum(new, x), new.astype("f4"))

    carry, want = xs[0], []
    for x in xs:
        carry, y = step(carry, x)
        want.append(y)
    want = tuple(map(np.stack, zip(*want, strict=True)))
    assert_same(pb.scan(step, xs[0], xs), (carry, want), 1e-6)
    assert not seen.python_loops


def test_large_steps_are_shared_among_threads_from_turn_to_turn(seen):
    def step(i, u):
        return np.tanh(np.roll(u, 1, 0) + u.mean(0))

    u = want = normal(300, 300)
    for i in range(40):
        want = step(i, want)
    assert_same(pb.fori_loop(0, 40, step, u), want)
    assert not seen.python_loops


def forever(x):
    return pb.while_loop(lambda x: x < 2, np.cos, x)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_signal_stops_an_endless_loop(is_nested, seen):
    f = (lambda x: pb.fori_loop(0, 2, lambda i, x: forever(x), x)) if is_nested else forever
    ticks = []

    def tick(*_):
        ticks.append(len(seen.scans))
        if sum(ticks) > 20:
            raise KeyboardInterrupt

    assert threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGVTALRM, tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            f(pb.tensor(0.5))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert any(entry.path.name == "_scans.py" for entry in raised.traceback)


def test_a_while_loop_goes_native_part_of_the_way_through(seen, monkeypatch):
    monkeypatch.setattr(flow, "PATIENCE", 100)
    count, x = pb.while_loop(lambda s: s[1] < 1e3, lambda s: (s[0] + 1, s[1] * 1.01), (0, 1.0))
    assert (int(count), len(seen.scans), seen.python_loops) == (695, 1, 1)
    assert_same(x, np.float64(1.01**695))


def in_python(f, xs):
    return tuple(map(np.stack, zip(*map(f, xs), strict=True)))


def test_the_draws_of_a_step_are_those_of_the_python_loop(seen):
    def draws(x):
        batch = pb.vmap(lambda _: pb.random.uniform(size=2))(x)
        singles = pb.random.standard_normal(20, dtype="f4")
        return pb.random.normal(), batch, singles, pb.random.integers(-3, 9, size=(2, 3))

    xs = pb.zeros((4, 3))
    pb.random.seed(1)
    got = pb.scan(lambda _, x: (None, draws(x)), None, xs)[1], pb.random.uniform()
    pb.random.seed(1)
    assert_same(got, (in_python(draws, xs), pb.random.uniform()), 1e-5)
    assert not seen.python_loops


def test_positions_and_counts_stay_in_the_loop(seen):
    def f(x):
        cell = (abs(np.nan_to_num(x[0])) * 7).astype(int)
        counts = cell % 3, (cell - 5) // 2, 1 << cell, np.round(x) % 1.5, x // 0.3
        orders = x.argmax(0), x.argmin(-1), x.argmax(), x.cumsum(1), np.take(x, cell % 2, axis=1)
        return *counts, *orders, np.isclose(x, x[::-1], 0.5), x * pb.arange(4) @ pb.eye(4)

    xs = normal(5, 3, 4).round(1)
    xs[1, 1, 2] = np.nan
    assert_same(pb.scan(lambda _, x: (None, f(x)), None, xs)[1], in_python(f, pb.tensor(xs)))
    assert not seen.python_loops


def test_explain_says_what_keeps_a_loop_in_python():
    def explained(g):
        f = pb.jit(lambda x: pb.fori_loop(0, 3, lambda i, x: g(x) * x[i], x), pure=True)
        f(pb.ones(3))
        return str(f.explain(pb.ones(3)))

    assert "scan: one native loop" in explained(np.sin)
    assert "from Python, because spacing is in it" in explained(np.spacing)


def test_under_jit_a_while_and_a_branch_are_one_call_with_what_is_round_them(seen, monkeypatch):
    def f(a, scale):
        root = pb.while_loop(
            lambda x: (abs(x * x - a) > 1e-9).any(), lambda x: (x + a / x) / 2, a + 1
        )
        signed = pb.cond(root.sum() > 3, np.negative, np.square, root * scale)
        return (signed + scale)[::-1], root

    monkeypatch.setattr(flow, "PATIENCE", 10**9)
    compiled = pb.jit(f, pure=True)
    for a, scale in (np.array([1.0, 4, 9]), 1.5), (np.array([0.25, 1, 0.04]), 2.5):
        root = np.sqrt(a)
        signed = -root * scale if root.sum() > 3 else (root * scale) ** 2
        assert_same(compiled(a, scale), ((signed + scale)[::-1], root), 1e-8)
    assert (len(seen.scans), seen.python_loops) == (1, 0)


def test_a_slice_is_updated_in_one_pass_unless_its_neighbours_are_read(seen):
    def scaled(i, u):
        u[1:-1] = 0.5 * u[1:-1] + np.sin(u[1:-1])
        return u

    def shifted(i, u):
        u[1:-1] = 0.5 * u[1:-1] + np.sin(u[:-2])
        return u

    u = normal(100)
    for step, passes in (scaled, 1), (shifted, 2):
        assert_same(pb.fori_loop(0, 2, step, u), step(1, step(0, u.copy())))
        assert [x.shape for x in seen.scans[-1].body.steps].count((98,)) == passes


def test_the_loops_and_pieces_of_a_program_are_built_side_by_side(monkeypatch):
    def loss(w, xs):
        last, _ = pb.scan(lambda h, x: (np.tanh(h * w + 0.37 * x), None), np.sin(w) + 1, xs.T)
        return (np.cos(last) * w).sum()

    builds, build = [], Toolchain._compile
    monkeypatch.setenv("PULLBACK_CACHE_MB", "0")
    monkeypatch.setattr(Toolchain, "_compile", lambda *args: builds.append(args[1]) or build(*args))
    w, xs = normal(21), normal(21, 4)
    got = pb.jit(pb.grad(loss), pure=True)(w, pb.tensor(xs))
    assert len(builds) == 1
    assert len(builds[0]) >= 4
    assert_same(got, pb.grad(loss)(w, xs))
