"""A body's Python: its closure, its writes and its draws, and what it may not do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
from loops.unrolled import XS, X, assert_as_unrolled, assert_derivatives
from pullback.errors import TrackingError
from support.comparing import assert_close


def test_the_body_runs_a_few_times_whatever_the_length():
    calls = []

    def body(i, x):
        calls.append(i)
        return x * 1.00001

    assert_close(pb.grad(lambda x: pb.fori_loop(0, 10_000, body, x))(1.0), 1.00001**10_000)
    assert len(calls) <= 5


def test_a_loop_sees_a_changed_closure():
    def run():
        return pb.fori_loop(0, 3, lambda i, x: x * rate + offsets.sum(), 1.0)

    rate, offsets = 2.0, np.zeros(2)
    assert_close(run(), 8)
    rate, offsets[0] = 3.0, 1
    assert_close(run(), 40)


def test_a_body_writes_at_the_loops_index_and_leaves_the_start_alone(jit):
    def body(i, u):
        u[i] += 2 * u[i - 1]
        return u

    x = pb.ones(4)
    assert_close(jit(pb.grad(lambda x: pb.fori_loop(1, 4, body, x)[-1]))(x), [8, 4, 2, 1])
    assert_close(pb.fori_loop(1, 4, body, x), [1, 3, 7, 15])
    assert_close(x, [1, 1, 1, 1])


def test_an_index_out_of_range_in_a_compiled_loop(jit):
    with pytest.raises(IndexError):
        jit(lambda x: pb.fori_loop(0, 5, lambda i, total: total + x[i], 0.0))(np.ones(4))


def test_each_step_draws_anew_and_backward_sees_the_same_draws(jit):
    def f(w):
        draws = pb.scan(lambda carry, _: (carry, w * pb.random.normal()), 0.0, length=4)[1]
        return draws.sum(), draws

    g, draws = jit(pb.grad(f, has_aux=True))(1.0)
    assert len(set(draws.tolist())) == 4
    assert_close(g, draws.sum())


def test_a_body_writes_to_a_captured_tensor_through_a_view(jit):
    def f(loops, x):
        whole = x * pb.ones((4, 3))
        later, columns = whole[1:], whole.T

        def body(i, c):
            later[i] = c * columns[:, i]
            return np.sin(c)

        return loops.fori_loop(0, 3, body, x).sum() + (whole**2).sum()

    assert_derivatives(f, jit=jit)


def test_the_condition_writes_while_the_carry_settles():
    def program(loops):
        steps, checks = pb.zeros(()), pb.zeros(())

        def goes_on(c):
            checks[...] += 1
            return c < 2

        def body(c):
            steps[...] += 1
            return c + 0.5

        return loops.while_loop(goes_on, body, 0), steps, checks

    assert_as_unrolled(program)


def test_the_index_serves_for_numpy_arrays_in_the_closure():
    def program(loops):
        table, filled = {"rows": (XS,)}, pb.zeros(3)

        def body(i, c):
            filled[i] = c
            return c + table["rows"][0][i, 1:].sum() + X[i]

        return loops.fori_loop(0, 3, body, 0.0), filled

    assert_as_unrolled(program)
    assert_as_unrolled(program)  # which knows the body, and copies it at once


def test_draws_are_those_of_the_python_loop(jit):
    def program(loops):
        def f(x):
            return loops.fori_loop(0, 4, lambda i, c: np.sin(c * pb.random.normal(size=3)), x).sum()

        slope = jit(pb.grad(f))
        return slope(X), slope(X), pb.random.normal()

    assert_as_unrolled(program)


def test_threads_lose_no_write_and_share_no_draw():
    table = pb.zeros((8, 50))

    def work(row):
        def fill(i, c):
            table[row, i] = c
            return c + 1

        pb.fori_loop(0, 50, fill, 1.0)
        return pb.scan(lambda c, _: (c, pb.random.uniform()), None, length=50)[1].tolist()

    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(work, range(8)))
    assert_close(table, np.tile(np.arange(1, 51), (8, 1)))
    assert len(np.unique(draws)) == 400


GENERATOR = np.random.default_rng(0)


def counting():
    count = 0

    def body(i, c):
        nonlocal count
        count += 1
        return c + count

    return body


def adding_up(total):
    def body(i, c):
        total[0] += 1
        return c + X[i]

    return body


def filling(array):
    def body(i, c):
        array[i] = 1
        return c

    return body


def starting():
    bonus = [100]
    return lambda i, c: c + (bonus.pop() if bonus else 1)


def rebinding():
    last = 0.0

    def body(i, c):
        nonlocal last
        last = last + c
        return c + last

    return body


def hooking(i, c):
    c.register_hook(lambda g: 2 * g)
    return c * c


@pytest.mark.parametrize(
    ("body", "way_out"),
    [
        (lambda i, c: c * 2 if c < 3 else c + 1, "pb.cond"),
        (lambda i, c: c + np.random.default_rng().normal(), "pb.random"),
        (lambda i, c: c + GENERATOR.integers(1 << 20) // (1 << 20), "pb.random"),
        (counting(), "in the carry"),
        (adding_up(np.zeros(1)), "Make that array a tensor"),
        (filling(np.zeros(3)), "Make that array a tensor"),
        (starting(), "in the carry"),
        (rebinding(), "in the carry"),
        (hooking, "custom_vjp"),
        (lambda i, c: c.backward(), "pb.grad"),
    ],
)
def test_what_one_trace_cannot_repeat_is_an_error(body, way_out):
    with pytest.raises(TrackingError, match=way_out):
        pb.fori_loop(0, 3, body, pb.tensor(1.0, requires_grad=True))


def test_a_tensor_of_the_body_that_a_cycle_holds_does_no_harm():
    def body(i, c):
        c[i] *= 2
        cycle = [c]
        cycle.append(cycle)
        return c

    assert_close(pb.grad(lambda x: pb.fori_loop(0, 2, body, x).sum())(X), [2, 2, 1])


def test_a_custom_op_learns_its_shape_while_the_body_holds_a_captured_tensor(jit):
    halved = pb.op(lambda x: x / 2)
    halved.backward(lambda g: g / 2)

    def program(loops):
        def f(x):
            x = x * 1
            x[0] = 2

            def body(i, c):
                x[i] = c[i] * c[i]
                return halved(c) + x

            return loops.fori_loop(0, 3, body, x).sum()

        return jit(pb.grad(f))(X)

    assert_as_unrolled(program)


def test_an_error_in_an_inner_body_reaches_the_caller():
    def outer(i, c):
        def inner(j, d):
            c[j] = d
            raise KeyError("of the body's own")

        return pb.fori_loop(0, 2, inner, c[0])

    with pytest.raises(KeyError):
        pb.grad(lambda x: pb.fori_loop(0, 2, outer, x).sum())(X)


def test_the_first_call_of_an_inner_body_is_no_change_to_the_outer_one():
    def f(loops, x):
        def outer(i, c):
            tail = (c * x)[1:]
            return c + loops.fori_loop(0, 2, lambda j, d: d * 0.5 + tail[j], c[0])

        return loops.fori_loop(0, 2, outer, x).sum()

    assert_derivatives(f)
