"""A derivative on large arrays runs its elementwise ops together, and gives the same values."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback._engine import deferring, recipes
from pullback._registry.lookup import registered_ops

SHAPE = (70, 70)


@pytest.fixture
def backend():
    return pb.ones(1).device.backend


@pytest.fixture
def sweeps(backend, monkeypatch):
    """Give a list that gets the steps of each sweep."""
    made, sweep = [], backend.sweep
    monkeypatch.setattr(backend, "sweeps_from", math.prod(SHAPE))
    monkeypatch.setattr(backend, "sweep", lambda *args: made.append(args[0]) or sweep(*args))
    return made


def normal(*shape, dtype="d", seed=0):
    return pb.tensor(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


STEPS = [
    lambda a, b: a * b,
    lambda a, b: a - b,
    lambda a, b: a / (2 + b * b),
    lambda a, b: pb.tanh(a) + 0.5,
    lambda a, b: pb.sin(a) * 3,
    lambda a, b: pb.where(a > b, a, -b),
    lambda a, b: pb.where(a > 0.1, pb.sqrt(a), 0.0),
    lambda a, b: pb.maximum(a, b),
    lambda a, b: pb.special.expit(a),
    lambda a, b: abs(pb.exp(1j * a) + 2 * pb.tanh(b) + 4),
    lambda a, b: a.T,
    lambda a, b: a - b.mean(0),
    lambda a, b: a * b[:, :1],
    lambda a, b: pb.roll(a, 1, 0) * b.detach(),
    lambda a, b: a @ b / SHAPE[0],
    lambda a, b: pb.special.softmax(a, 1),
    lambda a, b: a - b.max(1, keepdims=True),
]


def random_function(seed):
    def f(x):
        rng, values = np.random.default_rng(seed), [normal(*SHAPE, seed=1), x]
        for _ in range(10):
            step, other = STEPS[rng.integers(len(STEPS))], values[rng.integers(len(values))]
            values.append(step(values[-1], other))
        return (values[-1] * values[rng.integers(len(values))]).sum()

    return f


DERIVATIVES = {
    "grad": lambda f, x, v: pb.grad(f)(x),
    "jvp": lambda f, x, v: pb.jvp(f, (x,), (v,))[1],
    "jvp of grad": lambda f, x, v: pb.jvp(pb.grad(f), (x,), (v,))[1],
    "grad of grad": lambda f, x, v: pb.grad(lambda x: (pb.grad(f)(x) * v).sum())(x),
    "vmap of grad": lambda f, x, v: pb.vmap(pb.grad(f))(pb.stack([x, v])),
    "checkpoint": lambda f, x, v: pb.grad(pb.checkpoint(f))(x),
}


@pytest.mark.parametrize("name", DERIVATIVES)
@np.errstate(invalid="ignore")
def test_random_programs_give_what_separate_ops_do(calls, backend, sweeps, monkeypatch, name):
    x, v = normal(*SHAPE), normal(*SHAPE, seed=2)
    functions = [random_function([seed, len(name)]) for seed in range(5)]
    swept = [DERIVATIVES[name](f, x, v).numpy() for f in functions]
    assert sweeps or name == "vmap of grad"
    monkeypatch.setattr(backend, "sweeps_from", math.inf)
    for f, got in zip(functions, swept, strict=True):
        want = DERIVATIVES[name](f, x, v).numpy()
        assert np.isfinite(want).all()
        assert_allclose(got, want, rtol=1e-11, atol=1e-12 * abs(want).max(), strict=True)


@pytest.mark.parametrize("dtype", "fd")
def test_the_rules_of_a_chain_are_one_sweep(calls, sweeps, dtype):
    x = normal(*SHAPE, dtype=dtype)
    got = pb.grad(lambda x: (x * pb.tanh(pb.sin(x) / 2)).sum())(x).numpy()
    x = x.numpy()
    y = np.tanh(np.sin(x) / 2)
    assert_allclose(got, y + x * (1 - y * y) * np.cos(x) / 2, atol=1e-6, strict=True)
    assert len(sweeps) == 1


def test_a_backend_needs_only_to_name_a_size(backend, sweeps, monkeypatch):
    x, gradient = normal(*SHAPE), pb.grad(random_function(3))
    with np.errstate(invalid="ignore"):
        want = gradient(x).numpy()
        assert sweeps
        monkeypatch.setattr(backend, "sweep", lambda *args: pb.Backend.sweep(backend, *args))
        assert_array_equal(gradient(x).numpy(), want)


def test_a_long_chain_lets_go_of_its_values_as_it_goes(sweeps):
    def f(x):
        for _ in range(8 * deferring.MAX_OPS):
            x = x * 1.001 + 1
        return x.sum()

    x = normal(*SHAPE)
    tracemalloc.start()
    try:
        got = pb.grad(f)(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(got.numpy(), 1.001 ** (8 * deferring.MAX_OPS))
    assert peak < 20 * x.nbytes
    assert 1 < max(map(len, sweeps)) <= deferring.MAX_OPS


def test_hooks_and_users_rules_get_plain_tensors(sweeps):
    seen = []

    @pb.op
    def doubled(x):
        return 2 * x

    doubled.backward(x=lambda g: seen.append(g) or 2 * g)
    x = normal(*SHAPE).requires_grad_()
    y = pb.sin(x)
    y.register_hook(seen.append)
    pb.sin(doubled(pb.sin(y) * 3) * 5).sum().backward()
    y = y.detach().numpy()
    outer = 5 * np.cos(30 * np.sin(y))
    assert_allclose(seen[0].numpy(), outer, atol=1e-12)
    assert_allclose(seen[1].numpy(), outer * 6 * np.cos(y), atol=1e-11)
    assert sweeps


@pytest.mark.parametrize("dtype", "fd")
@np.errstate(all="ignore")
def test_each_formula_in_a_sweep_gives_what_its_kernel_does(backend, dtype):
    values = np.array([0, -0.0, 0.3, 1, -1, 2.5, -40, 800, np.inf, -np.inf, np.nan], dtype)
    device, checked = pb.ones(1).device, 0
    for op in [op for op in registered_ops() if op.scalar]:
        kinds = (values.dtype,) * len(op.inputs)
        if op.kind != "elementwise" or not (recipe := recipes.recipe_of(op, kinds, {}, device)):
            continue
        inputs = [x.ravel() for x in np.meshgrid(*[values] * len(kinds))]
        if op.name == "hypot_slope":  # its last input follows from the others
            inputs[2] = np.hypot(*inputs[:2])
        call = recipe, tuple(range(len(kinds)))
        steps, outputs, constants = recipes.joined((call,), len(kinds), (0,))
        (got,) = backend.sweep(steps, [*inputs, *constants], outputs)
        want = op.apply(*inputs).numpy()
        assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps, strict=True, err_msg=op.name)
        checked += 1
    assert checked > 10
