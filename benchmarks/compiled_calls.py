"""What a call costs beside its kernels: compiled steps in a Python loop, and a third party's op.

python benchmarks/compiled_calls.py [--steps 10000] [--rounds 5]
"""

import argparse
import functools
import time

import numpy as np

import pullback as pb


def pendulum(state, gravity):
    angle, speed = state
    speed = speed - 0.01 * gravity * pb.sin(angle)
    return angle + 0.01 * speed, speed


def kalman(state, noise, y):
    mean, covariance, likelihood = state
    motion = np.array([[1.0, 0.1], [0.0, 1.0]])
    mean = motion @ mean
    covariance = motion @ covariance @ motion.T + noise[0] * np.eye(2)
    spread, surprise = covariance + noise[1] * np.eye(2), y - mean
    gain = np.linalg.solve(spread, covariance).T
    likelihood = likelihood - 0.5 * surprise @ np.linalg.solve(spread, surprise)
    return mean + gain @ surprise, covariance - gain @ covariance, likelihood


def swing(step, steps, gravity):
    state = pb.ones(3), pb.zeros(3)
    for _ in range(steps):
        state = step(state, gravity)
    return state[0].sum()


def follow(step, steps, noise):
    state = pb.zeros(2), pb.eye(2), pb.zeros(())
    for y in observations(steps):
        state = step(state, noise, y)
    return state[2]


@functools.cache
def observations(steps):
    return [pb.tensor(y) for y in np.random.default_rng(0).normal(size=(steps, 2))]


def best(works, rounds):
    """Give the least seconds of each, taking turns so that all meet the same machine."""
    least = [np.inf] * len(works)
    for _ in range(rounds):
        for n, work in enumerate(works):
            start = time.perf_counter()
            work()
            least[n] = min(least[n], time.perf_counter() - start)
    return least


def loops(steps, rounds):
    print(
        f"A loop of {steps:,} steps under grad, in µs a step\n{'':10}{'eager':>8}{'compiled':>10}"
    )
    for step, loop, point in (pendulum, swing, np.array(9.8)), (kalman, follow, np.array([0.1, 1])):
        eager, compiled = (
            functools.partial(pb.grad(functools.partial(loop, each, steps)), point)
            for each in (step, pb.jit(step, pure=True))
        )
        np.testing.assert_allclose(compiled(), eager(), rtol=1e-6)
        seconds = best([eager], 1) + best([compiled], rounds)
        print(f"{step.__name__:10}{seconds[0] / steps * 1e6:8.1f}{seconds[1] / steps * 1e6:10.1f}")


def third_party(rounds, count=2000):
    def sine(**traits):
        op = pb.op(lambda x, *, xp: xp.sin(x), name="sine", kind="elementwise", pure=True, **traits)
        return op.backward(x=lambda g, x: g * pb.cos(x))

    def chain(op, x):
        for _ in range(count):
            x = op(x)
        return x.sum()

    ops = {"built in": pb.sin, "trusted": sine(trusted=True), "guarded": sine()}
    works = [
        functools.partial(pb.grad(functools.partial(chain, op)), np.ones(10)) for op in ops.values()
    ]
    seconds = best(works, 10 * rounds)
    print("\nA sine of 10 floats with its gradient, in µs and over the built-in one")
    for name, each in zip(ops, seconds, strict=True):
        print(f"{name:10}{each / count * 1e6:8.1f}{each / seconds[0]:10.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    loops(given.steps, given.rounds)
    third_party(given.rounds)
