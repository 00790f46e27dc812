"""Under `jit`, `checkpoint_loop` is a scan wherever that changes nothing."""

import math

import numpy as np
import pytest

import pullback as pb
from loops.unrolled import X, close

FORCING = np.linspace(0, 1, 200)


@pytest.mark.parametrize("every", [None, 1, 7, 1000])
def test_its_trace_is_as_long_for_any_number_of_steps(every):
    def slope(steps):
        def f(x):
            def step(i, state):
                u, rate = state
                return u + rate * np.sin(u + FORCING[i - 1]) / (1 + 0.5 * i), rate

            return pb.checkpoint_loop(step, (x * 1, x[0]), steps, every=every)[0].sum()

        return pb.grad(f)

    traces = [pb.extend.trace(slope(steps), X).program for steps in (51, 191)]
    assert all(len(program.equations) < 100 for program in traces)
    close(pb.jit(slope(51), pure=True)(X), slope(51)(X))


def counting(log):
    return lambda i, x: log.append(i) or np.sin(x)


def printing(log):
    return lambda i, x: print(i) or np.sin(x)


def hooking(log):
    def step(i, x):
        (y := np.sin(x)).register_hook(lambda g: g * 1.1)
        return y

    return step


def writing(log):
    def step(i, x):
        x *= 0.99
        return x

    return step


def catching(log):
    def step(i, x):
        try:
            return x * float(1 + 0.01 * i)
        except Exception:
            return x

    return step


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize(
    "make_step",
    [
        counting,
        printing,
        hooking,
        writing,
        catching,
        lambda log: lambda i, x: np.sin(x) if i % 3 else x * 1.1,
        lambda log: lambda i, x: x * (1 + math.sin(i) / 9),
        lambda log: lambda i, x: x + x * (3**i * 5**i % 7) / 99,
        lambda log: lambda i, x: np.sin(x) + x * pb.random.uniform() / 9,
        lambda log: lambda i, x: np.sin(x[::-1])[::-1],
    ],
)
def test_any_step_means_what_it_does_without_jit(make_step, pure, capsys):
    def run(jit):
        log = []
        step = make_step(log)

        def f(x):
            start = x * 1
            return pb.checkpoint_loop(step, start, 33).sum() + start.sum()

        pb.random.seed(0)
        return jit(pb.grad(f))(X), log, capsys.readouterr().out

    (got, *effects), (want, *expected) = run(pb.jit(pure=pure)), run(lambda f: f)
    close(got, want)
    assert effects == expected
