"""Rule 4: a graph serves again until a variable is updated, and holds no more than it must."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import pullback as pb
from pullback import autograd


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def no_budget():
    previous = pb.set_graph_budget(0)
    yield
    pb.set_graph_budget(previous)


def test_backward_runs_again_from_any_output():
    x = pb.tensor(0.5, requires_grad=True)
    middle = pb.exp(x * 2)
    top = middle * middle
    for output in (top, middle, top):
        output.backward()
    assert x.grad.item() == pytest.approx(8 * np.e**2 + 2 * np.e)


def test_an_op_that_draws_noise_is_not_run_again():
    rng = np.random.default_rng(0)
    noisy = pb.op(lambda x: x * rng.normal(size=x.shape)).backward(x=lambda g, out, x: g * out / x)
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    y = noisy(x) ** 2
    assert autograd.grad(y, x)[0].tolist() == autograd.grad(y, x)[0].tolist()


@pytest.mark.parametrize("retain", [False, True])
def test_after_an_update_only_a_retained_graph_serves(retain):
    w = pb.tensor(3.0, requires_grad=True)
    loss = w * w * w
    loss.backward(retain_graph=retain)
    w -= 1
    if retain:
        loss.backward()
    else:
        with pytest.raises(RuntimeError, match="retain_graph"):
            loss.backward()
    assert w.grad.item() == (54 if retain else 27)


def test_an_update_spares_the_part_that_does_not_depend_on_it():
    generator, critic = (pb.tensor(v, requires_grad=True) for v in (2.0, 3.0))
    fake = generator * generator * generator
    (fake * critic).backward()
    critic -= 1
    generator.grad = None
    (fake * critic).backward()
    assert generator.grad.item() == 24


def test_the_budget_takes_old_graphs_and_never_the_newest(no_budget):
    w = pb.tensor([1.0], requires_grad=True)
    losses = [(w * w * float(i)).sum() for i in range(20)]
    for loss in losses:
        loss.backward()
    assert autograd.grad(losses[-3], w)[0].item() == 34
    with pytest.raises(RuntimeError, match="retain_graph"):
        losses[0].backward()


@pytest.mark.parametrize("updates", [True, False])
def test_a_loop_that_keeps_its_losses_holds_no_activations_or_weights(
    no_collector, no_budget, updates
):
    if updates:
        pb.set_graph_budget(1 << 40)
    rng = np.random.default_rng(0)
    w, losses, sizes = pb.tensor(rng.normal(size=(100, 100)), requires_grad=True), [], []
    tracemalloc.start()
    try:
        for _ in range(40):
            losses.append(pb.tanh(pb.tanh(rng.normal(size=(100, 100)) @ w) @ w).sum())
            losses[-1].backward()
            if updates:
                w -= 1e-3 * w.grad
            w.grad = None
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[9] < w.nbytes


@pytest.mark.slow
def test_a_million_ops_differentiate_and_are_freed(no_collector):
    before = sys.getallocatedblocks()
    x = y = pb.tensor(1.0, requires_grad=True)
    for _ in range(1_000_000):
        y = y * 1.000001
    y.backward()
    assert x.grad.item() == pytest.approx(1.000001**1_000_000)
    del y
    assert sys.getallocatedblocks() - before < 50_000
