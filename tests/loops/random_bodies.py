"""Seeded loop bodies that are hard on the planner: they write in place, alias, nest and branch."""

import numpy as np

import pullback as pb

SHAPES = [(3, 3), (2, 4), (5, 7), (6, 20), (24, 24)]


class Unrolled:
    """The same loops and branches in plain Python."""

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        carry = [x.copy() for x in carry]
        for i in range(lower, upper):
            carry = [x.copy() for x in body(i, carry)]
        return carry

    @staticmethod
    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)

    @staticmethod
    def scan(f, carry, xs, reverse):
        carry, ys = [x.copy() for x in carry], [None] * len(xs[0])
        for t in range(len(ys))[:: -1 if reverse else 1]:
            carry, y = f(carry, [x[t] for x in xs])
            carry, ys[t] = [x.copy() for x in carry], [x.copy() for x in y]
        return carry, [np.stack(each) for each in zip(*ys, strict=True)]


def statements(rng, shape, depth):
    """Give functions `(flow, xs, i, w)` that each change the list of arrays `xs`."""
    rows, columns = shape
    a, b, c = rng.integers(3, size=3).tolist()
    picks = rng.integers(-rows, rows, size=4)
    pairs = rng.integers(rows, size=(2, 1)), rng.integers(columns, size=3)

    def write(index, value):
        def run(flow, xs, i, w):
            new = value(xs, i, w)
            xs[a] = xs[a].copy()
            xs[a][index(i)] = new

        return run

    def bind(value):
        def run(flow, xs, i, w):
            xs[a] = value(xs, i, w)

        return run

    def swap(flow, xs, i, w):
        xs[a], xs[b] = xs[b], xs[a]

    def scatter(flow, xs, i, w):
        xs[a] = xs[a].copy()
        np.add.at(xs[a], picks, 0.3 * xs[b][picks[::-1].copy()])

    def loop(flow, xs, i, w):
        xs[:] = flow.fori_loop(0, 2, lambda j, xs: apply(inner, flow, xs, j, w), xs)

    def branch(flow, xs, i, w):
        pred = (i > 0) & (xs[b][0, 0] > -0.3)
        both = [lambda xs, own=own: apply(own, flow, xs, i, w) for own in (inner, inner[2:])]
        xs[:] = flow.cond(pred, *both, xs)

    choices = [
        bind(lambda xs, i, w: np.sin(xs[b]) + 0.5 * xs[c]),
        bind(lambda xs, i, w: 0.5 * xs[a] + 0.25 * xs[b][::-1]),
        bind(lambda xs, i, w: xs[b] - xs[c].mean(1, keepdims=True)),
        bind(lambda xs, i, w: xs[a] * 0.5 + 0.1 * xs[b].max(0) - 0.01 * xs[c].sum()),
        bind(lambda xs, i, w: np.tanh(xs[b] @ w)),
        bind(lambda xs, i, w: xs[b].T.reshape(shape)),
        bind(lambda xs, i, w: np.concatenate([xs[b][1:], xs[c][:1]])),
        bind(lambda xs, i, w: np.where(xs[b] > 0.1, xs[c], xs[a][i])),
        bind(lambda xs, i, w: xs[b]),
        write(lambda i: i, lambda xs, i, w: 0.5 * xs[b][i - 1]),
        write(lambda i: (slice(None), i), lambda xs, i, w: xs[b][:, -1 - i] * xs[c][i, i]),
        write(lambda i: (i, slice(1, None)), lambda xs, i, w: xs[a][i, :-1]),
        write(lambda i: slice(1, None), lambda xs, i, w: 0.9 * xs[b][:-1]),
        write(lambda i: picks, lambda xs, i, w: xs[b][np.sort(picks)]),
        write(lambda i: pairs, lambda xs, i, w: xs[b][pairs] * w[i, 0]),
        swap,
        scatter,
    ]
    if depth:
        inner = [statements(rng, shape, depth - 1) for _ in range(3)]
        choices += [loop, branch] * 2
    return choices[rng.integers(len(choices))]


def apply(steps, flow, xs, i, w):
    xs = list(xs)
    for step in steps:
        step(flow, xs, i, w)
    return xs


def program(seed):
    """Give `loss(flow, start, rows, w)`, and its other arguments."""
    rng = np.random.default_rng(seed)
    shape, reverse = SHAPES[seed % len(SHAPES)], bool(rng.integers(2))
    steps = [statements(rng, shape, depth=2) for _ in range(5)]
    weights = rng.normal(size=(5, *shape))

    def loss(flow, start, rows, w):
        def step(xs, given):
            i, row = given
            new = apply(steps, flow, [xs[0] + row, *xs[1:]], i, w)
            return new, [xs[1], new[2][::-1]]

        last, stacks = flow.scan(
            step, list(start), [pb.tensor([0, 1, 1, 0]), rows], reverse=reverse
        )
        return sum((x * y).sum() for x, y in zip([*last, *stacks], weights, strict=True))

    sizes = (3, *shape), (4, shape[1]), (shape[1], shape[1])
    return loss, [pb.tensor(0.5 * rng.normal(size=size)) for size in sizes]
