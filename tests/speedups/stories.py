"""Seeded programs that pass through every twin, and an exact account of what each one did.

As a script, it prints the accounts of that many seeds, one a line.
"""

import contextlib
import random
import sys
import warnings

import numpy as np

import pullback as pb
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.node import Node

MASK = np.arange(12).reshape(3, 4) % 3 > 0
INDICES = [
    1, -3, 3, 2**70, True, None, ..., (), slice(1, None), slice(None, None, -1), slice(0, 0),
    slice(None, None, 0), slice(np.int64(1), 2**70), (1, 2), (..., -1), (1, ..., 2), (..., ...),
    (None, 0, slice(1, 3)), (0, 0, 0), (slice(None), 4), [2, 0, 2], MASK, 1.5, "a",
    ([0, 0], [1, -3]), (slice(None), [1, 1]), [7],
]  # fmt: skip
OPERANDS = [2, 0.5, True, 1j, 2**70, np.float32(3), np.arange(4.0), [1, 2, 3, 4], None, "a"]
OPERANDS += [np.array(None), np.str_("a"), np.ones((3, 1), ">f4"), np.ones(5)]


@pb.op
def scaled(x, y, *, by=2.0):
    return x * y * by, x + y


@scaled.backward
def _(g, x, y, *, by):
    return g[0] * y * by + g[1], g[0] * x * by + g[1]


@pb.op(pure=True)
def faulty(x, *, fault):
    if fault == "forward":
        raise KeyboardInterrupt
    return x * 2


@faulty.backward
def _(g, fault):
    if fault == "backward":
        raise KeyboardInterrupt
    return {"count": (g, g), "shape": pb.ones(7), "type": "a", "raw": np.asarray(g) * 2}[fault]


def assigned(x, index, value):
    x[index] = value
    return x


def increased(x, index, value):
    x[index] += value
    return x


def hooked(x):
    x.register_hook(lambda g: g * 3)
    return x


def without_grad(f):
    with pb.no_grad():
        return f()


STEPS = [
    lambda r, a, b: a + b,
    lambda r, a, b: a * b,
    lambda r, a, b: a * a,
    lambda r, a, b: a / b.sum(),
    lambda r, a, b: a * r.choice(OPERANDS),
    lambda r, a, b: r.choice(OPERANDS) - a,
    lambda r, a, b: pb.maximum(a, b),
    lambda r, a, b: pb.tanh(a),
    lambda r, a, b: pb.where(a > 0, pb.sqrt(a), b),
    lambda r, a, b: pb.log(a)[r.choice(INDICES)],
    lambda r, a, b: a[r.choice(INDICES)],
    lambda r, a, b: a[1:],
    lambda r, a, b: assigned(a, r.choice(INDICES), b.sum()),
    lambda r, a, b: increased(a, r.choice(INDICES), b.mean()),
    lambda r, a, b: increased(a, slice(1, None), a[:-1]),
    lambda r, a, b: a.T.reshape(-1),
    lambda r, a, b: a.astype(r.choice(["float32", "float16", "complex128", "int64"])),
    lambda r, a, b: a @ b.T,
    lambda r, a, b: pb.concatenate([a] * 10),  # more inputs than a twin keeps on its stack
    lambda r, a, b: pb.stack([a, b]).max(0),
    lambda r, a, b: scaled(a, b, by=3.0)[r.randrange(2)],
    lambda r, a, b: without_grad(lambda: a[:1]) * b,
    lambda r, a, b: pb.vmap(lambda row: row * b.sum())(a),
    lambda r, a, b: pb.checkpoint(lambda x: pb.sin(x[1:]))(a),
    lambda r, a, b: pb.grad(lambda x: (x[..., :1] * b.sum() * x).real.sum())(a),
]
FAULTS = "forward", "backward", "count", "shape", "type", "raw"
RARE_STEPS = [lambda r, a, b: faulty(a, fault=r.choice(FAULTS)), lambda r, a, b: hooked(a)]


def bits(x):
    array = np.asarray(x.detach() if isinstance(x, pb.Tensor) else x)
    return array.dtype.str, array.shape, array.tolist()


def graph_of(tensor):
    nodes = tracked_ancestry([tensor._node])[0]
    places = {node: i for i, node in enumerate(nodes)}
    return [
        (
            type(node).__name__, node.op.name, node.shape, node.dtype, node.value is None,
            {k: v for k, v in node.settings.items() if k != "scope"}, node.dropped, node.spent,
            [places.get(x) if isinstance(x, Node) else bits(x) for x in node.inputs],
        )
        for node in nodes
    ]  # fmt: skip


@contextlib.contextmanager
def noting_errors(account):
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
            yield
    except (Exception, KeyboardInterrupt) as error:
        account.append(("error", type(error).__name__, str(error)))


def story(seed):
    r, account = random.Random(seed), []
    values = np.random.default_rng(seed).normal(size=(2, 3, 4))
    leaves = [pb.tensor(x, requires_grad=True) for x in values]
    pool = [x * 1 for x in leaves]
    for _ in range(12):
        step = r.choice(RARE_STEPS if r.random() < 0.03 else STEPS)
        with noting_errors(account):
            pool.append(step(r, r.choice(pool), r.choice(pool)))
    account += map(bits, pool)
    with noting_errors(account):
        loss = sum(x.real.sum() for x in [*pool[-4:], pool[0]])
        account.append(graph_of(loss))
        loss.backward(create_graph=seed % 3 == 0)
        account += [graph_of(loss), "gradients", *(bits(x.grad) for x in leaves)]
        if seed % 3 == 0:
            (leaves[0].grad * leaves[0]).sum().backward()
            account += [bits(x.grad) for x in leaves]
    return account


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        print(story(seed))
