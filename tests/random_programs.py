"""Seeded random programs that run on NumPy and on pullback, so that NumPy can be the oracle.

`program = Program(seed)` is called as `program(x, y)` on tensors or on NumPy arrays of `SHAPE`,
and returns one of the same shape. It prints as its list of steps.
"""

import numpy as np

import pullback as pb

SHAPE = (3, 4)
_CONSTANT = np.linspace(-1, 1, 12).reshape(SHAPE)


@pb.op
def _running_product(a, b):
    """An op with two outputs, that has a backward rule and nothing else."""
    return np.cumsum(a * b, axis=1), np.sin(a)


@_running_product.backward
def _(g, out, a, b):
    later = pb.cumsum(g[0][:, ::-1], axis=1)[:, ::-1]
    return later * b + g[1] * pb.cos(a), later * a


def custom_op(xp, a, b):
    running, sine = (_running_product if xp is pb else _running_product.forward)(a, b)
    return running / 4 + sine


def write_slice(xp, a, b):
    a = a.copy()
    a[1:, ::2] = b[:2, 1::2] * a[:2, :2]
    return a


def write_through_view(xp, a, b):
    a = a.copy()
    column = a.T[2]
    column *= b[:, 0]
    a[0] += 1
    return a + column[:, None]


def fill_rows(xp, a, b):
    rows = xp.zeros(SHAPE)
    for i in range(len(rows)):
        rows[i] = xp.sin(rows[i - 1] + a[i]) * b[i, 0]
    return rows


def write_repeated_index(xp, a, b):
    a = a.copy()
    a[[0, 2, 0], [1, 3, 1]] = b[:, 0]
    return a


def softmax(xp, a, b):
    weights = xp.exp(a - xp.max(a, axis=1, keepdims=True))
    return weights / xp.sum(weights, axis=1, keepdims=True) * b


def checkpointed(xp, a, b):
    def block(a):
        return xp.sin(xp.tanh(a) * b)

    return (pb.checkpoint(block) if xp is pb else block)(a)


def mapped(xp, a, b):
    def row(r):
        return xp.cos(r * (b @ r)[0] / 4)

    return pb.vmap(row)(a) if xp is pb else np.stack([row(r) for r in a])


def inner_grad(xp, a, b):
    return pb.grad(lambda a: pb.sin(a * b).sum())(a) if xp is pb else np.cos(a * b) * b


def inner_jvp(xp, a, b):
    return pb.jvp(lambda a: pb.sin(a) * b, (a,), (b,))[1] if xp is pb else np.cos(a) * b * b


STEPS = {
    "arithmetic": lambda xp, a, b: (a * b - 0.5 * a) / (2 + b**2),
    "unary": lambda xp, a, b: xp.tanh(a) + xp.log(1 + xp.exp(-b)),
    "broadcast": lambda xp, a, b: a[:, :1] * b[0] + _CONSTANT,
    "scalar": lambda xp, a, b: a * xp.cos(b[1, 2]) + xp.mean(b),
    "matmul": lambda xp, a, b: (a @ b.T) @ _CONSTANT / 4,
    "vectors": lambda xp, a, b: xp.sin(a @ b[0])[:, None] * (a[:, 0] @ b) / 3,
    "reshape": lambda xp, a, b: a.T.reshape(SHAPE) - b[::-1],
    "join": lambda xp, a, b: xp.concatenate([a[:, :1], _CONSTANT[:, :1], b[:, 1:3]], axis=1),
    "stack": lambda xp, a, b: xp.prod(xp.stack([a, xp.cos(b)]), axis=0),
    "gather": lambda xp, a, b: a[[2, 2, 0]] * b[:, [1, 0, 1, 3]],
    "index_by_value": lambda xp, a, b: a[xp.argmax(b[:, 0] + _CONSTANT[:, 1] / np.pi)] + b,
    "where": lambda xp, a, b: xp.where(a > 0.1234, xp.sin(b), a * a),
    "maximum": lambda xp, a, b: xp.maximum(a, b / 2 + 0.1234),
    "statistics": lambda xp, a, b: (a - xp.mean(a, axis=0)) / xp.sqrt(1 + xp.var(b, axis=0)),
    "cumsum": lambda xp, a, b: xp.cumsum(a, axis=0) / 2 - b,
    "complex": lambda xp, a, b: xp.real(xp.exp(1j * a) * xp.conj(b + 1j * a)),
    **{
        step.__name__: step
        for step in (
            custom_op, write_slice, write_through_view, fill_rows, write_repeated_index, softmax,
            checkpointed, mapped, inner_grad, inner_jvp,
        )
    },
}  # fmt: skip


class Program:
    """Each step takes the latest value and one earlier value, in either order."""

    def __init__(self, seed, length=5, steps=tuple(STEPS)):
        rng = np.random.default_rng(seed)
        self.lines = [
            (str(rng.choice(steps)), *map(int, rng.permutation([i + 1, rng.integers(i + 2)])))
            for i in range(length)
        ]

    def __call__(self, x, y):
        xp = pb if isinstance(x, pb.Tensor) or isinstance(y, pb.Tensor) else np
        values = [xp.asarray(x), xp.asarray(y)]
        for name, a, b in self.lines:
            values.append(STEPS[name](xp, values[a], values[b]))
        return values[-1] + values[0] * values[1]

    def __repr__(self):
        return "; ".join(f"v{i} = {n}(v{a}, v{b})" for i, (n, a, b) in enumerate(self.lines, 2))


def points(seed, count):
    """Arrays of `SHAPE`, stacked."""
    return np.random.default_rng([seed, count]).uniform(-1, 1, (count, *SHAPE))
