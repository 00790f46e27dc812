"""Steps and branches that depend on values, and that pass nothing back if not taken."""

import numpy as np
import pytest

import pullback as pb
from loops.unrolled import X, assert_derivatives
from support.comparing import assert_close


def doubled_past_100(x):
    return pb.while_loop(lambda y: y < 100, lambda y: y * x, x)


def test_while_loop_has_every_order_with_no_bound_on_its_steps(jit):
    third = jit(pb.grad(pb.grad(pb.grad(doubled_past_100))))
    assert_close(third(2.0), 7 * 6 * 5 * 2**4)
    assert_close(third(5.0), 6)


def test_mapped_examples_stop_at_different_steps(jit):
    g = jit(pb.vmap(pb.grad(doubled_past_100)))(np.array([2.0, 5, 1e200]))
    assert_close(g, [7 * 2**6, 75, 1])


def test_the_branch_not_taken_passes_nothing_back(jit):
    def f(x):
        return pb.cond(x > 0, np.sqrt, lambda x: -3 * x, x)

    with np.errstate(invalid="ignore"):
        assert_close(jit(pb.vmap(pb.grad(f)))(np.array([4.0, -1])), [0.25, -3])


def test_an_unused_nan_stays_out_across_the_loops_edge(jit):
    def f(x):
        _, roots = pb.scan(lambda carry, x: (carry, np.sqrt(x)), 0.0, x)
        return pb.where(x > 0, roots, 0).sum()

    with np.errstate(invalid="ignore"):
        assert_close(jit(pb.grad(f))(np.array([-1.0, 4])), [0, 0.25])


def test_an_inner_loop_whose_length_is_the_outer_index():
    def f(loops, x):
        def outer(i, c):
            return loops.fori_loop(0, i, lambda j, d: np.sin(d * x[j]), c)

        return loops.fori_loop(1, 4, outer, x).sum()

    assert_derivatives(f)


def test_a_branch_writes_to_its_operand(jit):
    def f(loops, x):
        def spread(v):
            v[0] = v[1] * v[2]

        loops.cond(x[0] > 0.2, spread, lambda v: None, y := x * 1)
        return (y * y).sum()

    assert_derivatives(f, jit=jit)


def test_a_branch_that_an_example_does_not_take_raises_nothing():
    def f(a):
        return pb.cond(a[0, 0] != 0, lambda: np.linalg.inv(a).sum(), lambda: a.sum())

    slopes = pb.vmap(pb.grad(f))(np.stack([np.zeros((2, 2)), 2 * np.eye(2)]))
    assert_close(slopes, [np.ones((2, 2)), np.full((2, 2), -0.25)])


def test_each_example_draws_until_it_is_done():
    def f(x):
        return x * pb.while_loop(lambda c: c < 3, lambda c: c + pb.random.uniform(), 0.0)

    values, slopes = pb.vmap(pb.value_and_grad(f))(X)
    assert_close(values, slopes * X)
    assert len(set(slopes.tolist())) == 3 and slopes.min() >= 3


@pytest.mark.parametrize(
    "taken",
    [
        lambda w, v: np.concatenate([np.sqrt(v[:1] * w), v[1:] ** 1.5]).sum(),
        lambda w, v: (np.sqrt(v) * w).max(),
        lambda w, v: (np.sqrt(v) @ (w * np.eye(2))).sum(),
    ],
    ids=["masks suffice", "max", "matmul"],
)
def test_no_nan_reaches_a_weight_that_the_examples_share(taken):
    def f(w, v):
        return pb.cond(v[0] > 0, taken, lambda w, v: w * 2, w, v)

    batch = np.array([[4.0, 9], [-1, -2]])
    slopes = pb.grad(lambda w, vs: pb.vmap(f, (None, 0))(w, vs).sum(), (0, 1))(1.0, batch)
    by_w, by_v = pb.grad(taken, (0, 1))(1.0, batch[0])
    assert_close(slopes[0], by_w + 2)
    assert_close(slopes[1], [by_v.numpy(), [0, 0]])
