"""Optimisers on float16 parameters, and their checkpoints."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
import pullback_nn as nn
from nn.half_run import HalfRun
from pullback_nn.optim import SGD, Adam, AdamW, Optimizer, with_master_weights
from support.modes import MODES

GRADIENTS = np.float16([0, 1e-7, 1e-4, 1e-3, 1, 300, -6e4])

# Release 0.1.0 wrote `HalfRun().train(3)` here, all in float16. Never rewrite it.
STORED = Path(__file__).with_name("checkpoint_v1_float16.safetensors")


class Adagrad(Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def state_names(self, settings):
        return ["sum"]

    @with_master_weights
    def update(self, p, g, state, group):
        state["sum"] += g * g
        p -= group["lr"] * g / (pb.sqrt(state["sum"]) + 1e-10)


OPTIMISERS = {
    "sgd": lambda p: SGD(p, 1e-8),
    "momentum": lambda p: SGD(p, 1e-6, 0.9, weight_decay=10, nesterov=True),
    "dampened": lambda p: SGD(p, 1e-6, 0.9, 0.1, maximize=True),
    "adam": lambda p: Adam(p, 1e-4),
    "amsgrad": lambda p: Adam(p, 0.01, (0.9, 0.5), weight_decay=1e-6, amsgrad=True),
    "adamw": lambda p: AdamW(p, 1e-3, weight_decay=0.2),
    "adagrad": lambda p: Adagrad(p, 2e-4),
}


def descended(make, dtype, wrap, steps=30):
    w = nn.Parameter(np.ones(len(GRADIENTS), dtype))
    optimiser, gradient = make([w]), pb.tensor(GRADIENTS, dtype)

    @wrap
    def step():
        w.grad = gradient
        optimiser.step()

    for _ in range(steps):
        step()
    return w.numpy()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "eager") for name in OPTIMISERS),
        *((name, mode) for name in ("dampened", "adam") for mode in ("jit", "pure")),
    ],
)
def test_weights_are_those_of_float64_rounded(name, mode, device):
    """Most of these steps are below half a unit in the last place of the weight."""
    got = descended(OPTIMISERS[name], np.float16, MODES[mode])
    exact = descended(OPTIMISERS[name], np.float64, MODES["eager"])
    assert (exact.astype(np.float16) != 1).any()
    assert (abs(got - exact) <= 0.51 * np.spacing(abs(got))).all()


def test_one_trace_serves_every_step():
    runs = []

    def counted(f):
        return pb.jit(lambda: (runs.append(1), f())[1], pure=True)

    descended(OPTIMISERS["adam"], np.float16, counted, steps=4)
    assert len(runs) == 1


def test_a_weight_that_is_written_between_steps_keeps_what_was_written():
    w = nn.Parameter(np.ones(2, np.float16))
    optimiser = SGD([w], 2e-4)
    for gradient in ([1, 1], [0, 1]):
        w.grad = pb.tensor(gradient, np.float16)
        optimiser.step()
        written = w[0].item()
        nn.init.zeros_(w[:1])
    assert (written, w[1].item()) == (0, np.float16(1 - 4e-4))


def test_an_undecorated_update_gets_the_parameter_itself_and_float32():
    class Rms(Optimizer):
        def update(self, p, g, state, group):
            assert self.state[p] is state
            if not state:
                state["square"] = pb.zeros_like(p)
            seen.append((g.dtype, state["square"].dtype))

    w, seen = nn.Parameter(np.ones(1, np.float16)), []
    optimiser, w.grad = Rms([w], {"lr": 0.1}), pb.ones(1, np.float16)
    optimiser.step()
    optimiser.step()
    assert seen[1] == (np.float32, np.float32)


def assert_same_tensors(got, expected):
    for a, b in zip(*(pb.tree.flatten(x)[0] for x in (got, expected)), strict=True):
        assert_array_equal(pb.asarray(a).numpy(), pb.asarray(b).numpy(), strict=True)


@pytest.mark.parametrize("mode", ["eager", "pure"])
def test_a_resumed_run_equals_an_unbroken_one(mode, tmp_path):
    pytest.importorskip("safetensors")
    first, second = HalfRun(wrap=MODES[mode]), HalfRun(wrap=MODES[mode])
    nn.save(first.train(3), tmp_path / "run")
    second.train(2)
    assert_same_tensors(second.load(nn.load(tmp_path / "run")).train(4), first.train(4))


def test_a_checkpoint_with_float16_state_resumes():
    pytest.importorskip("safetensors")
    stored = nn.load(STORED)
    assert stored["adam"]["state"][0]["exp_avg_sq"].dtype == np.float16
    got, exact = HalfRun().load(stored).train(5), HalfRun(np.float64).train(8)
    assert got["adam"]["state"][0]["exp_avg_sq"].dtype == np.float32
    assert got["adam"]["state"][0]["step"] == 8
    for name, value in exact["model"].items():
        assert_allclose(got["model"][name].numpy(), value.numpy(), atol=3e-3)


def test_a_float16_run_goes_on_in_float32():
    state = HalfRun().train(2)
    assert "master_weights" not in HalfRun(np.float32).load(state).train(1)["adam"]


@pytest.mark.parametrize(
    ("masters", "message"), [({0: np.ones(7)}, "has shape"), ({9: np.ones(1)}, "no group")]
)
def test_bad_master_weights_load_nothing(masters, message):
    run = HalfRun()
    early, late = run.train(1), run.train(1)
    with pytest.raises(ValueError, match=message):
        run.parts["adam"].load_state_dict(early["adam"] | {"master_weights": masters})
    assert_same_tensors(run.train(0), late)
