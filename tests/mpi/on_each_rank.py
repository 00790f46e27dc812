"""Checks that every rank runs. Each works out the whole job's answer alone, and compares."""

import sys
import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
import pullback_mpi as mpi
import pullback_nn as nn

CHECKS = []

# Each collective, and what one process would do with every rank's operand to get rank r's result.
COLLECTIVES = [
    (mpi.all_reduce, lambda xs, r: xs.sum(0, dtype=xs.dtype)),
    (lambda x: mpi.broadcast(x, mpi.size() - 1), lambda xs, r: xs[-1]),
    (mpi.all_gather, lambda xs, r: np.concatenate(list(xs))),
    (lambda x: mpi.all_gather(x, -1), lambda xs, r: np.concatenate(list(xs), -1)),
    (mpi.reduce_scatter, lambda xs, r: np.split(xs.sum(0, dtype=xs.dtype), len(xs))[r]),
    (
        lambda x: mpi.reduce_scatter(x, axis=1),
        lambda xs, r: np.split(xs.sum(0, dtype=xs.dtype), len(xs), 1)[r],
    ),
]


def check(function):
    CHECKS.append(function)
    return function


def close(got, expected):
    assert_allclose(pb.asarray(got).numpy(), pb.asarray(expected).numpy(), rtol=1e-9, atol=1e-11)


def everyones(seed, *shape):
    return np.random.default_rng(seed).normal(size=(mpi.size(), *shape))


@check
def values_and_dtypes():
    for dtype in ("float16", "float32", "float64", "complex64", "int32", "int64", "uint8"):
        for shape in ((4, 8), (0, 4)):
            xs = np.abs(everyones(0, *shape) * 4).round().astype(dtype)
            for collective, alone in COLLECTIVES:
                got = collective(pb.tensor(xs[mpi.rank()].T).T)
                assert_array_equal(got.numpy(), alone(xs, mpi.rank()), strict=True)
    close(mpi.all_reduce(mpi.rank(), "mean"), (mpi.size() - 1) / 2)
    assert mpi.all_reduce(True).item() == mpi.size()
    assert mpi.all_gather(mpi.rank() == 0).tolist() == [r == 0 for r in range(mpi.size())]
    assert mpi.local_rank() == mpi.rank()


@check
def means_whose_sums_are_out_of_range():
    for dtype, value, result in (("f2", 6e4, "f2"), ("f2", 2.0**-24, "f2"), ("u1", 200, "f8")):
        x = pb.full(mpi.size(), value, dtype)
        for mean in (mpi.all_reduce(x, "mean"), mpi.reduce_scatter(x, "mean"), mpi.average(x)):
            assert (mean.dtype, mean[0].item()) == (result, value)
    for value in (6e4, 2.0**-24):
        x = pb.ones(2, np.float16)
        for mean in (lambda x: mpi.all_reduce(x, "mean"), mpi.average):
            assert pb.vjp(mean, x)[1](x * value)[0].tolist() == [value] * 2


@check
def derivatives_to_third_order():
    xs, vs, me = everyones(1, 4, 4), everyones(2, 4, 4), mpi.rank()
    for collective, alone in COLLECTIVES:

        def mine(x, collective=collective):
            return pb.sum(pb.sin(collective(x * x) * (me + 1)))

        def whole(xs, alone=alone):
            return sum(pb.sum(pb.sin(alone(xs * xs, r) * (r + 1))) for r in range(len(xs)))

        close(pb.hvp(mine, (xs[me],), (vs[me],)), pb.hvp(whole, (xs,), (vs,))[me])
        for _ in range(3):
            close(pb.grad(mine)(xs[me]), pb.grad(whole)(xs)[me])
            mine, whole = along(mine, vs[me]), along(whole, vs)


def along(f, direction):
    return lambda x: pb.sum(pb.grad(f)(x) * direction)


@check
def transforms():
    batches, me = everyones(3, 3, 4, 4), mpi.rank()
    for collective, alone in COLLECTIVES:
        rows = np.stack([alone(batches[:, i], me) for i in range(3)])
        close(pb.vmap(collective)(batches[me]), rows)
        close(pb.jvp(collective, (batches[me, 0],), (batches[me, 1],))[1], rows[1])

        def loss(x, collective=collective):
            return pb.sum(pb.sin(collective(x * x)))

        gradients = pb.stack([pb.grad(loss)(x) for x in batches[me]])
        close(pb.vmap(pb.grad(loss))(batches[me]), gradients)
        close(pb.grad(pb.checkpoint(loss))(batches[me, 0]), gradients[0])
        for pure in (False, True):
            compiled = pb.jit(pb.grad(loss), pure=pure)
            close(pb.stack([compiled(x) for x in batches[me]]), gradients)


@check
def a_result_that_only_one_rank_uses():
    def step(x):
        total = mpi.all_reduce(x * 2)
        return total if mpi.rank() == 0 else x

    for pure in (False, True):
        compiled = pb.jit(step, pure=pure)
        for _ in range(3):
            close(compiled(pb.ones(10_000))[0], 2 * mpi.size() if mpi.rank() == 0 else 1)


@check
def one_rank_runs_backward_from_its_kept_values():
    x = pb.tensor(everyones(4, 3)[mpi.rank()], requires_grad=True)
    y = pb.sum(pb.sin(mpi.all_reduce(x)))
    y.backward()
    y.backward()
    close(x.grad, 2 * mpi.size() * np.cos(everyones(4, 3).sum(0)))


def network(seed):
    rng = np.random.default_rng(seed)
    return [pb.tensor(rng.normal(size=s), requires_grad=True) for s in ((5, 7), (7,), (7, 2), ())]


def squared_error(parameters, x, y):
    w1, b1, w2, b2 = parameters
    # An empty share has the loss 0 / 0, as the mean of no examples does.
    with np.errstate(all="ignore"):
        return pb.sum((pb.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2) / pb.asarray(float(len(x)))


def descend(parameters, x, y, together):
    for p in parameters:
        p.grad = None
    with np.errstate(all="ignore"):
        squared_error(parameters, x, y).backward()
    if together:
        mpi.average_gradients(parameters, weight=len(x), bucket_bytes=200)
    with pb.no_grad():
        for p in parameters:
            p -= 0.05 * p.grad


@check
def training_ends_with_the_weights_of_one_process():
    rng = np.random.default_rng(5)
    # Even, uneven, fewer examples than ranks, and a change of size on some ranks only.
    batches = [(rng.normal(size=(n, 5)), rng.normal(size=(n, 2))) for n in (8, 8, 9, 9, 1, 8, 7)]
    expected = network(0)
    for x, y in batches:
        descend(expected, x, y, together=False)
    for wrap in (lambda f: f, pb.jit, lambda f: pb.jit(f, pure=True)):
        parameters = network(mpi.rank())
        mpi.broadcast_parameters(parameters)
        step = wrap(lambda x, y, parameters=parameters: descend(parameters, x, y, together=True))
        for x, y in batches:
            step(mpi.shard(x), mpi.shard(y))
        for got, wanted in zip(parameters, expected, strict=True):
            close(got.detach(), wanted.detach())
            assert_array_equal(got.numpy(), mpi.broadcast(got.detach()).numpy())


@check
def a_module_and_adam_end_with_the_weights_of_one_process():
    def trained(seed, together):
        pb.random.seed(seed)
        model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).to(np.float64)
        optimiser = nn.optim.Adam(model.parameters(), 0.05)

        def step(x, y):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            if together:
                mpi.average_gradients(model.parameters(), weight=len(x))
            optimiser.step()

        if together:
            mpi.broadcast_parameters(model)
            step = pb.jit(step, pure=True)
        rng = np.random.default_rng(8)
        for n in (9, 9, 9, 8):
            batch = pb.tensor(rng.normal(size=(n, 5))), pb.tensor(rng.integers(3, size=n))
            step(*(map(mpi.shard, batch) if together else batch))
        return model.parameters()

    for got, wanted in zip(trained(mpi.rank(), True), trained(0, False), strict=True):
        close(got.detach(), wanted.detach())


@check
def averages_of_trees():
    me, weights = mpi.rank(), np.arange(1, mpi.size() + 1)
    a, b = everyones(6, 3), everyones(7, 3)
    pairs = [("a", a[me]), ("b", (b[me], None, np.float32(2)))]
    mean = mpi.average(dict(pairs[::-1] if me else pairs), weight=me + 1)
    close(mean["a"], np.average(a, 0, weights))
    close(mean["b"][0], np.average(b, 0, weights))
    assert mean["b"][1] is None
    assert mean["b"][2].dtype == np.float32
    slope = pb.grad(lambda x: pb.sum(mpi.average(x, me + 1)))(a[me])
    close(slope, np.full(3, mpi.size() * weights[me] / weights.sum()))


@check
def missing_gradients():
    used, unused = (pb.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    if mpi.rank() == 0:
        pb.sum(used**2).backward()
    mpi.average_gradients([used, unused, pb.ones(2)])
    close(used.grad, np.array([2, 4]) / mpi.size())
    assert unused.grad is None


if __name__ == "__main__":
    warnings.simplefilter("error")
    if sys.argv[1:] == ["cuda"]:
        pb.set_default_device(f"cuda:{mpi.local_rank()}")
    for function in CHECKS:
        function()
        mpi.barrier()
        if mpi.rank() == 0:
            print("passed", function.__name__, flush=True)
