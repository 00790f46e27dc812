"""Race single steps on 10 floats, forward and backward, on the harness of `race.py`.

    python small_ops.py                 # all steps, eager pullback against PyTorch
    python small_ops.py where write     # any mix of step and contender names

Each is repeated 1,000 times in one graph, so "step ms" reads as microseconds for one. At this size
the arithmetic is free, and the time is what a library adds to each op.
"""

import sys
from functools import partial

import numpy as np
from race import Race, main

REPEATS = 1000


def scale(xp, x, matrix):
    return x * 1.0001


def normalise(xp, x, matrix):
    return x / x.sum()


def roll(xp, x, matrix):
    return xp.concatenate([x[1:], x[:1]])


def element(xp, x, matrix):
    return x * x[0]


def views(xp, x, matrix):
    return x.reshape(2, 5).T.reshape(10)


def product(xp, x, matrix):
    return x @ matrix


def where(xp, x, matrix):
    return xp.where(x > 0, x, -x)


def write(xp, x, matrix):
    y = xp.copy(x)
    y[1:3] += x[:2]
    return y


STEPS = scale, normalise, roll, element, views, product, where, write


def repeated(xp, step):
    def loss(params, matrix):
        (x,) = params
        for _ in range(REPEATS):
            x = step(xp, x, matrix)
        return (x * x).sum()

    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(10, 10)))[0]
    start = np.append(1.0, rng.uniform(-0.5, 1, size=9))  # the 1 keeps `element` finite
    return xp.value_and_grad(loss), [start], [rotation]


if __name__ == "__main__":
    races = {f.__name__: Race(partial(repeated, step=f), ("torch", "pullback")) for f in STEPS}
    sys.exit(main(races, __doc__))
