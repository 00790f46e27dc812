"""Ctrl-C in the middle of a change to many tensors."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn


@pytest.fixture(autouse=True)
def pythons_own_handler():
    """A process that a script starts in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def optimiser_that_meets(presses):
    class Pressed(nn.optim.SGD):
        def update(self, p, g, state, group):
            if p is weights[1]:
                for _ in range(presses):
                    signal.raise_signal(signal.SIGINT)
            super().update(p, g, state, group)

    weights = [nn.Parameter(3.0) for _ in range(3)]
    sum(weights).backward()
    return Pressed(weights, lr=1), weights


@pytest.mark.parametrize("wrap", [lambda f: f, pb.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("presses", "expected"), [(1, [2, 2, 2]), (2, [2, 3, 3])])
def test_a_step_ends_first_unless_pressed_twice(presses, expected, wrap):
    optimiser, weights = optimiser_that_meets(presses)
    with pytest.raises(KeyboardInterrupt):
        wrap(optimiser.step)()
    assert [w.item() for w in weights] == expected
    assert pb.autograd.is_recording()


def test_a_programs_own_handler_runs_once_after_the_step():
    (optimiser, weights), seen = optimiser_that_meets(1), []
    before = signal.signal(signal.SIGINT, lambda *_: seen.append(weights[2].item()))
    optimiser.step()
    signal.signal(signal.SIGINT, before)
    assert seen == [2]


def test_another_thread_steps():
    optimiser, weights = optimiser_that_meets(0)
    with ThreadPoolExecutor() as pool:
        pool.submit(optimiser.step).result()
    assert weights[2].item() == 2


def test_loading_ends_first(monkeypatch):
    model, write = nn.Linear(1, 1), pb.Tensor.__setitem__

    def pressed(tensor, index, value):
        write(tensor, index, value)
        if tensor is model.weight:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(pb.Tensor, "__setitem__", pressed)
    with pytest.raises(KeyboardInterrupt):
        model.load_state_dict({"weight": np.full((1, 1), 5.0), "bias": np.full(1, 7.0)})
    assert (model.weight.item(), model.bias.item()) == (5, 7)
