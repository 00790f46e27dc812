"""Optimisers, schedules and clipping against PyTorch, over several steps."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn

torch = pytest.importorskip("torch")

STARTS = np.linspace(-1, 1, 6).reshape(2, 3), np.array(0.7)
OPTIMISERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.7, 0.5), "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"weight_decay": 0.3, "eps": 1e-3, "maximize": True}),
]
SCHEDULES = [
    lambda s, o: s.StepLR(o, 3, 0.5),
    lambda s, o: s.MultiStepLR(o, [2, 5, 5]),
    lambda s, o: s.ExponentialLR(o, 0.8),
    lambda s, o: s.ConstantLR(o, 0.25, 3),
    lambda s, o: s.LinearLR(o, 0.1, 0.9, 4),
    lambda s, o: s.LinearLR(o, 1.0, 0.0, 4),
    lambda s, o: s.CosineAnnealingLR(o, 4, 0.01),
    lambda s, o: s.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: 0.9**n]),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1.0, 3), s.CosineAnnealingLR(o, 6)], [3]),
]


class Run:
    def __init__(self, library, name, settings, schedule=None, clip=None):
        self.library, self.clip = library, clip
        optim, self.utils = (nn.optim, nn.utils) if library is pb else (torch.optim, torch.nn.utils)
        self.weights = a, b = [library.tensor(x, requires_grad=True) for x in STARTS]
        groups = [{"params": [a]}, {"params": b, "lr": 0.03}]
        self.optimiser = getattr(optim, name)(groups, lr=0.1, **settings)
        self.schedule = schedule and schedule(optim.lr_scheduler, self.optimiser)

    def step(self):
        a, b = self.weights
        self.optimiser.zero_grad()
        self.library.sin(3 * a * b + 1).sum().backward()
        norm = self.clip and self.clip(self.utils, self.weights)
        self.optimiser.step()
        if self.schedule:
            self.schedule.step()
        return norm


def assert_same_course(ours, theirs, compile=lambda f: f):
    step = compile(ours.step)
    for _ in range(10):
        got, expected = step(), theirs.step()
        if expected is not None:
            assert got.item() == pytest.approx(expected.item())
        for a, b in zip(ours.weights, theirs.weights, strict=True):
            np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("name", "settings"), OPTIMISERS)
def test_an_optimiser_matches_and_takes_over_pytorchs_state(name, settings, device):
    ours, theirs = Run(pb, name, settings), Run(torch, name, settings)
    assert_same_course(ours, theirs)
    saved = theirs.optimiser.state_dict()
    saved["state"] = {n: {k: x.numpy() for k, x in s.items()} for n, s in saved["state"].items()}
    ours.optimiser = type(ours.optimiser)([{"params": [w]} for w in ours.weights])
    ours.optimiser.load_state_dict(saved)
    assert_same_course(ours, theirs)


@pytest.mark.parametrize("compile", [lambda f: f, pb.jit(pure=True)], ids=["eager", "pure"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_matches(schedule, compile):
    ours, theirs = (Run(library, "AdamW", {}, schedule) for library in (pb, torch))
    assert_same_course(ours, theirs, compile)
    assert ours.schedule.get_last_lr() == pytest.approx(theirs.schedule.get_last_lr())


@pytest.mark.parametrize(
    "clip",
    [
        lambda utils, weights: utils.clip_grad_norm_(weights, 1.5),
        lambda utils, weights: utils.clip_grad_norm_(weights, 3.0, 1),
        lambda utils, weights: utils.clip_grad_norm_(weights[0], 0.5, "inf"),
        lambda utils, weights: utils.clip_grad_value_(weights, 0.5),
    ],
)
def test_clipping_matches(clip, device):
    assert_same_course(*(Run(library, "SGD", {}, clip=clip) for library in (pb, torch)))
