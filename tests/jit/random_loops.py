"""Seeded Python loops, with all that may differ between their steps."""

import random

import numpy as np

import pullback as pb

STEPS = 48  # at most
RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(STEPS, 8))

doubled = pb.op(lambda x: 2 * x).backward(lambda g: 2 * g)  # not declared pure


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def logged(s, a, b, t):
    s.log[t] = a
    return s.log[t - 1] + b


def logged_by_column(s, a, b, t):
    s.log[STEPS - 1 - t, :, t % 8] += a[:, 0]
    return b


def inner_loop(s, a, b, t):
    for k in range(20):
        a = pb.sin(a) + b * (k / 40)
    return a


def counted(s, a, b, t):
    s.count = (s.count + t) % 5
    return a + s.count.astype(a.dtype) / 5


# Each takes the state, two arrays of its shape, and the step's number.
MOVES = [
    lambda s, a, b, t: a + 0.5 * b,
    lambda s, a, b, t: a * b - a,
    lambda s, a, b, t: a * s.w,
    lambda s, a, b, t: a * pb.exp(-(s.w**2)),
    lambda s, a, b, t: a / (1 + (b * b).sum()),
    lambda s, a, b, t: a * (0.01 * t) + (1 if t else 0.5),
    lambda s, a, b, t: a + pb.sin(s.w * (t / 4)) - pb.sin(s.w * ((t + 1) / 4)),
    lambda s, a, b, t: pb.where(a > np.cos(t).item(), b, t / 50),
    lambda s, a, b, t: (1 + a * a) ** (t / 40 - 1),
    lambda s, a, b, t: a + s.xs[t],
    lambda s, a, b, t: a * s.xs[-1 - t, 0, ::-1],
    lambda s, a, b, t: a + s.xs[7 * t % STEPS, :, t % 8, None],
    lambda s, a, b, t: a + s.xs[t : t + 3].sum(0),
    lambda s, a, b, t: a + s.xs[: t + 1].mean(0),
    lambda s, a, b, t: a + s.xs[1, :, t % 4 : t % 4 + 2].sum(),
    lambda s, a, b, t: a + DATA[t].astype(a.dtype),
    lambda s, a, b, t: a * a.dtype.type(DATA[t, 0]),
    lambda s, a, b, t: a * s.weights[t % 2],
    lambda s, a, b, t: a * s.weights[t // 25],
    lambda s, a, b, t: a + s.history[max(-3, -len(s.history))],
    lambda s, a, b, t: a - s.history[t // 2],
    lambda s, a, b, t: a + s.earlier[-1 - t % len(s.earlier)],
    lambda s, a, b, t: a + s.earlier[2 * t % len(s.earlier)][:, :1],
    lambda s, a, b, t: a[:, ::-1],
    lambda s, a, b, t: (a.T * 2).T + b,
    lambda s, a, b, t: (a.T.copy(order="C") * 0.5).T,
    lambda s, a, b, t: pb.broadcast_to(a[:1], a.shape),
    lambda s, a, b, t: pb.concatenate([a[:, 3:], b[:, :3]], 1),
    lambda s, a, b, t: a @ (b.T @ s.xs[0]) / 8,
    lambda s, a, b, t: a[:, [1, 1, 0, 7, 4, 5, 2, 3]],
    lambda s, a, b, t: written(a, (0, t % 8), t / 10),
    lambda s, a, b, t: written(a, np.s_[:, t % 5 : t % 5 + 3], b[:, :3]),
    lambda s, a, b, t: pb.sort(a + s.w),
    lambda s, a, b, t: pb.linalg.qr(b.T + pb.eye(*b.T.shape, dtype=a.dtype) * 9)[0].T + a,
    lambda s, a, b, t: a + pb.random.normal(size=8).astype(a.dtype),
    lambda s, a, b, t: doubled(a) - b,
    lambda s, a, b, t: a + b if t % 3 else a * b,
    lambda s, a, b, t: -a if t == 20 else a,
    lambda s, a, b, t: pb.fori_loop(0, 3, lambda i, y: pb.sin(y) * b, a),
    logged,
    logged_by_column,
    inner_loop,
    counted,
]

# Each gives results from the values that a loop has kept, one for each step.
ENDINGS = [
    lambda kept: [],
    lambda kept: [pb.stack(kept)],
    lambda kept: [pb.stack([x[0, 1] for x in kept])],
    lambda kept: [pb.stack(kept[::-1], -1)],
    lambda kept: [pb.concatenate(kept[1::2], -1)],
    lambda kept: [pb.concatenate([x.T for x in kept] + [kept[0].T], 0)],
    lambda kept: [kept[0], kept[len(kept) // 2], kept[-2]],
    lambda kept: [sum(kept[::-1]), *kept[::10]],
    lambda kept: kept,
]


class State:
    pass


def program(seed):
    """Give a function that returns a list of tensors, and a maker of its arguments."""
    choose = random.Random(seed)
    shape, dtype = (choose.choice([2, 8]), 8), choose.choice(["float64"] * 3 + ["float32"])
    loops = [
        (
            choose.randint(36, STEPS),
            [
                (choose.choice(MOVES), choose.randrange(3 + n), choose.randrange(3 + n))
                for n in range(choose.randint(1, 4))
            ],
            [choose.randrange(1, 5) for _ in range(3)],
            choose.choice(ENDINGS),
        )
        for _ in range(choose.choice([1, 1, 2]))
    ]

    def f(x, w, xs):
        s, carried, results = State(), [x, x * 0.5, pb.zeros_like(x)], []
        s.w, s.xs, s.weights = w, xs, [w + 1, w * w]
        s.log, s.count, s.earlier = pb.zeros((STEPS, *shape), dtype), pb.arange(8), [x]
        for steps, moves, passed, ending in loops:
            s.history = [x]
            for t in range(steps):
                values = list(carried)
                for move, a, b in moves:
                    values.append(move(s, values[a], values[b], t))
                s.history.append(values[-1])
                values.append(pb.tanh(0.5 * values[-1]))
                bounded = [*carried, values[-1], values[-1][::-1]]
                carried = [values[-1], *(bounded[n - 1] for n in passed[1:])]
            s.earlier = s.history
            results += ending(s.history[1:])
        return [*results, *carried, s.log, s.count]

    def arguments(n):
        rng = np.random.default_rng([seed, n])
        sizes = shape, 8, (STEPS + 2, *shape)
        return [pb.asarray((0.5 * rng.normal(size=size)).astype(dtype)) for size in sizes]

    return f, arguments
