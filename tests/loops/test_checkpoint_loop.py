"""Under `jit`, `checkpoint_loop` runs its Python for each step, and compiles one."""

import numpy as np

import pullback as pb
from jit.modes import compiling_everything, needs_compiler
from loops.unrolled import X
from support.comparing import assert_close


def slope(steps, seen):
    def step(i, state):
        seen.append(i)
        angle, speed = state
        speed = speed - 0.01 * pb.sin(angle) + 1e-5 * i
        return angle + 0.01 * speed, speed

    return pb.grad(lambda x: pb.checkpoint_loop(step, (x, x * 0), steps)[0].sum())


@needs_compiler
def test_what_is_planned_does_not_grow_with_the_length():
    seen = []
    with compiling_everything(native=True) as compiler:
        got = pb.jit(slope(900, seen), pure=True)(X)
    assert sum(len(plan.steps) for plan in compiler.plans) < 100
    assert seen == list(range(900))
    assert_close(got, slope(900, [])(X))


def test_a_step_may_take_from_an_iterator(jit):
    kicks = iter(np.arange(100.0))
    assert_close(jit(lambda x: pb.checkpoint_loop(lambda i, s: s + next(kicks), x, 40))(X), X + 780)
