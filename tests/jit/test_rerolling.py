"""A long Python loop under `jit` becomes a scan, whose step is planned once."""

import contextlib

import numpy as np
import pytest

import pullback as pb
from jit import random_loops
from jit.modes import HAS_COMPILER, assert_same, compiling_everything, needs_compiler, normal
from pullback._compiler.native import NativeLoop
from pullback._compiler.piece import Piece
from pullback._compiler.rolling import compiling, costs, ops, search
from pullback._program.flow import flow_of
from pullback._registry.types import memory_order

pure = pb.jit(pure=True)


@contextlib.contextmanager
def rerolling(*, always=False, native=False):
    """Give the programs that are compiled. Unless `native`, they then run op by op."""
    programs, original = [], compiling.Executable.__init__

    def note(self, program, *arguments, **options):
        programs.append(program)
        original(self, program, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, compiling_everything(native=native):
        patch.setattr(compiling.Executable, "__init__", note)
        if not native:
            patch.setattr(NativeLoop, "run", lambda *arguments: None)
            patch.setattr(Piece, "_build", lambda *arguments: None)
        if always:
            patch.setattr(compiling, "MIN_OPS", 32)
            patch.setattr(compiling, "MIN_OPS_IF_SLOWER", 32)
            patch.setattr(search, "MIN_LENGTH", 32)
        yield programs


def scans(programs):
    return [x for program in programs for x in program.equations if x.op in ops.SCANS.values()]


def planned(programs):
    return sum(len(program.equations) for program in programs)


def order_of(x):
    return [axis for axis in memory_order(x.numpy().strides) if x.shape[axis] > 1]


def total(f):
    return lambda *args: sum(pb.sum(pb.sin(y)) for y in f(*args) if y.dtype.kind == "f")


def gradient(f):
    return pb.grad(total(f), (0, 1, 2))


WAYS = {
    "values": lambda f: (f, pure(f)),
    "gradient": lambda f: (gradient(f), pure(gradient(f))),
    "default mode": lambda f: (gradient(f), pb.jit(gradient(f))),
    "gradient outside": lambda f: (gradient(f), gradient(pure(f))),
}


def check_random_loop(seed, native=False):
    f, arguments = random_loops.program(seed)
    way = list(WAYS)[seed % len(WAYS)]
    with rerolling(always=True, native=native) as programs:
        eager, compiled = WAYS[way](f)
        for n in range(2):
            args, results = arguments(n), []
            for each in (eager, compiled):
                pb.random.seed(n)
                results.append(each(*args))
            for want, got in zip(*results, strict=True):
                scale = max(1, np.abs(want.numpy()).max())
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                assert_same(got / scale, want / scale, 1e-9 if args[0].itemsize == 8 else 1e-2)
                assert way != "values" or order_of(got) == order_of(want)
    return bool(scans(programs))


def test_random_loops_agree_with_eager():
    assert sum(map(check_random_loop, range(12))) >= 9


@needs_compiler
def test_a_random_loop_agrees_with_eager_as_native_code():
    assert check_random_loop(1, native=True)


def wave(steps):
    def loss(c, source, seen):
        u, before, heard = pb.zeros(20), pb.zeros(20), []
        for t in range(steps):
            new = pb.zeros(20)
            new[1:-1] = 2 * u[1:-1] - before[1:-1] + c**2 * (u[2:] - 2 * u[1:-1] + u[:-2])
            new[5] += source[t] * 0.99**t
            before, u = u, new
            heard.append(u[15])
        return pb.sum((pb.stack(heard) - seen) ** 2)

    return loss, (0.5 + 0.1 * normal(18), normal(steps, seed=1), normal(steps, seed=2))


@pytest.mark.parametrize(
    "compiled",
    [lambda f: pure(pb.grad(f)), lambda f: pb.jit(pb.grad(f)), lambda f: pb.grad(pure(f))],
    ids=["pure", "default", "gradient outside"],
)
def test_what_is_planned_does_not_grow_with_the_steps(compiled):
    sizes = []
    for steps in (80, 110):
        loss, args = wave(steps)
        with rerolling(always=True) as programs:
            assert_same(compiled(loss)(*args), pb.grad(loss)(*args), 1e-9)
        sizes.append(planned(programs))
    assert sizes[0] == sizes[1] < 1000  # all 80 steps would be 5,000


def test_a_short_loop_stays_unrolled():
    loss, args = wave(30)
    with rerolling() as programs:
        pure(pb.grad(loss))(*args)
    assert programs
    assert not scans(programs)


def test_a_loop_that_would_run_slower_as_a_scan_stays_unrolled_unless_it_is_very_long():
    def f(x, steps):
        for _ in range(steps):
            x = 0.5 * x + 1
        return x

    for steps, count in ((2100, 0), (6100, 1)):
        with rerolling() as programs:
            assert_same(pure(f)(np.ones(5000), steps), np.full(5000, 2.0))
        assert len(scans(programs)) == count


def test_a_scan_that_may_be_slower_gives_way_after_enough_calls(monkeypatch):
    def f(x):
        for _ in range(40):
            x = 0.5 * x + 1
        return x

    monkeypatch.setattr(costs, "_PLANNING_AN_OP", 5000)
    with rerolling(always=True):
        slower, as_fast = pure(f), pure(f)
        for compiled, size, calls_with_scan in (slower, 5000, range(2, 20)), (as_fast, 5, [20]):
            x = normal(size)
            assert sum("scan" in compiled.explain(x) for _ in range(20)) in calls_with_scan
            assert_same(compiled(x), f(x))


def stacked_elements(programs):
    return sum(like.size for x in scans(programs) for like in x.result_types[flow_of(x).carried :])


def test_snapshots_do_not_stack_every_step():
    def f(u):
        kept = []
        for t in range(400):
            u = pb.sin(u) + 0.1
            if t % 10 == 0:
                kept.append(u)
        return pb.stack(kept)

    with rerolling(always=True) as programs:
        assert_same(pure(f)(normal(100)), f(pb.asarray(normal(100))))
    assert 0 < stacked_elements(programs) <= 40 * 100


def test_a_backward_stacks_neither_views_nor_cheap_values_nor_a_filled_array():
    def f(x):
        rows = pb.zeros((50, 100))
        rows[0] = x
        for t in range(1, 50):
            x = rows[t - 1].copy()
            rows[t] = x - 0.01 * x * x * x + 0.01 * x[::-1] * x
        return pb.sum(rows)

    with rerolling(always=True) as programs:
        assert_same(pure(pb.grad(f))(normal(100)), pb.grad(f)(normal(100)))
    assert 0 < stacked_elements(programs) <= 50 * 100


def test_large_weights_of_equal_layers_are_not_copied():
    def f(x, weights):
        for w in weights:
            x = pb.tanh(x @ w)
        return x

    with rerolling(always=True) as programs:
        pure(f)(normal(2, 64), [normal(64, 64, seed=n) for n in range(40)])
    assert programs
    assert not scans(programs)


def test_rows_of_a_captured_array_are_stacked_once():
    data = normal(50, 3)

    def f(x):
        for row in data:
            x = pb.tanh(x * row + row[0])
        return x

    with rerolling(always=True) as programs:
        assert_same(pure(f)(normal(3)), f(pb.asarray(normal(3))))
    assert scans(programs)
    assert not any(x.op is ops.step_rows for program in programs for x in program.equations)


def test_an_op_with_effects_runs_once_for_each_step_and_in_order():
    seen = []
    noted = pb.op(lambda x: seen.append(float(x)) or x + 0)

    def f(x):
        for _ in range(40):
            noted(-x)
            x = noted(x * 1 + 1)
        return x

    with rerolling(always=True) as programs:
        compiled = pure(f)
        assert [compiled(pb.tensor(start)).item() for start in (0.0, 40.0)] == [40, 80]
    assert scans(programs)
    assert seen == [x for n in range(80) for x in (-n, n + 1)]


def test_an_error_in_a_step_is_the_one_that_eager_code_raises():
    def f(x, table, indices):
        for t in range(40):
            x = pb.sin(x) + table[indices[t : t + 1]]
        return x

    with rerolling(always=True, native=HAS_COMPILER) as programs:
        compiled, indices = pure(f), np.arange(40) % 5
        compiled(normal(1), normal(5), indices)
        indices[20] = 5
        with pytest.raises(IndexError, match="5"):
            compiled(normal(1), normal(5), indices)
    assert scans(programs)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32"])
def test_a_number_that_advances_keeps_its_neighbours_dtype(dtype):
    def f(x):
        count = pb.zeros(3, int)
        for t in range(60):
            x, count = x + t, count + (x < 5 * t)  # 5 * t outgrows an int8
        return x, count

    with rerolling(always=True):
        assert_same(pure(f)(np.arange(3, dtype=dtype)), f(pb.arange(3, dtype=dtype)), 0)


def test_results_that_were_rows_of_one_stack_are_written_apart():
    def f(x):
        return [x := pb.sin(x) + 1 for _ in range(40)]

    with rerolling(always=True) as programs:
        got, want = pure(f)(normal(3)), f(pb.asarray(normal(3)))
    assert scans(programs)
    for rows in (got, want):
        rows[7][...] = 0
        rows[-1] += 1
    assert_same(got, want)


def test_a_second_derivative_goes_through_a_compiled_loop():
    def f(x):
        for t in range(40):
            x = pb.sin(x) + x[::-1] * (t / 100)
        return pb.sum(x * x)

    def curvature(f):
        return pb.grad(lambda x: pb.sum(pb.grad(f)(x) ** 2))(normal(3))

    with rerolling(always=True) as programs:
        assert_same(curvature(pure(f)), curvature(f))
    assert len(scans(programs)) >= 5
