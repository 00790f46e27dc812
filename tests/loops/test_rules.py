"""Custom ops, rules and transforms inside a body, and hooks round it."""

import numpy as np
import pytest

import pullback as pb
from loops.unrolled import XS, assert_as_unrolled, assert_derivatives
from pullback.errors import RuleError
from support.comparing import assert_close


def test_an_op_with_two_rules_and_nothing_else_runs_in_a_body(jit):
    @pb.op
    def cube(x):
        return x**3

    cube.backward(lambda g, x: 3 * g * x**2)
    assert_close(
        jit(pb.grad(pb.grad(lambda x: pb.fori_loop(0, 2, lambda i, y: cube(y), x))))(1.0), 72
    )


@pb.custom_vjp
def doubled_sine(x):
    return np.sin(x)


doubled_sine.defvjp(lambda x: (np.sin(x), np.cos(x)), lambda cosine, g: (2 * g * cosine,))

LOOPS = {
    "checkpointed": lambda loops, f, x: loops.fori_loop(
        0, 5, lambda i, c: f(c) * x, x, checkpoint=True
    ),
    "while": lambda loops, f, x: loops.while_loop(
        lambda c: c[0] < 0.5, lambda c: (c[0] + x[0], f(c[1]) * x), (0.0, x)
    )[1],
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize(
    "inner",
    [doubled_sine, np.sort, pb.grad(lambda x: np.sin(x).prod()), pb.jit(np.cos, pure=True)],
    ids=["custom_vjp", "a rule with constants", "grad", "jit"],
)
def test_what_a_body_calls_keeps_its_derivatives(loop, inner):
    assert_derivatives(lambda loops, x: loop(loops, inner, x).sum())


def passing_back(rule):
    f = pb.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    return lambda x: pb.fori_loop(0, 3, lambda i, c: f(c), x)


def test_a_rule_sees_its_closure_as_it_is(jit):
    factor = pb.tensor(2.0)
    slope = jit(pb.grad(passing_back(lambda g: g * factor)))
    assert_close([slope(1.0), slope(1.0)], [8, 8])
    factor[...] = 3
    assert_close(slope(1.0), 27)


def test_a_rule_that_draws_is_an_error():
    with pytest.raises(RuleError, match="Draw in the forward pass"):
        pb.grad(passing_back(lambda g: g * pb.random.normal()))(1.0)


def test_a_hook_outside_runs_once_on_the_sum():
    w, seen = pb.tensor(2.0, requires_grad=True), []
    w.register_hook(lambda g: seen.append(g.item()))
    pb.fori_loop(0, 3, lambda i, c: c * w, 1.0).backward()
    assert seen == [12]


@pytest.mark.parametrize("also_dense", [0, 1])
def test_a_large_matrix_adds_up_its_low_rank_gradients(also_dense):
    w = np.random.default_rng(0).normal(size=(128, 128)) / 12

    def program(loops):
        def f(w):
            def step(h, x):
                h = np.tanh(w @ h + x.sum()) + h @ w.T / 10
                return h + w[0] if also_dense else h, h

            return (loops.scan(step, w[1], XS)[1] ** 2).sum()

        return pb.grad(f)(w), pb.hvp(f, (w,), (w,))

    assert_as_unrolled(program, rtol=1e-7)
