"""Optimisers, schedules and clipping against PyTorch, over several steps."""

import copy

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
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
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
    lambda s, o: s.OneCycleLR(o, [0.2, 0.1], 10),
    lambda s, o: s.OneCycleLR(o, 0.2, None, 3, 4, 0.25, "linear", three_phase=True),
    lambda s, o: s.OneCycleLR(o, 0.2, 11, cycle_momentum=False, div_factor=3, final_div_factor=2),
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


def test_adam_takes_over_a_decoupled_weight_decay():
    theirs = Run(torch, "Adam", {"weight_decay": 0.3, "decoupled_weight_decay": True})
    ours = Run(pb, "Adam", {})
    ours.optimiser.load_state_dict(theirs.optimiser.state_dict())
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


@pytest.mark.parametrize("name", ["SGD", "RMSprop"])
def test_one_cycle_gives_an_optimiser_its_momentum(name):
    def schedule(s, o):
        return s.OneCycleLR(o, 0.1, 10, base_momentum=[0.5, 0.6], max_momentum=0.8)

    ours, theirs = (Run(library, name, {"momentum": 0.1}, schedule) for library in (pb, torch))
    assert_same_course(ours, theirs)
    for a, b in zip(ours.optimiser.param_groups, theirs.optimiser.param_groups, strict=True):
        assert a["momentum"] == pytest.approx(b["momentum"])


@pytest.mark.parametrize(
    "settings",
    [
        {"patience": 1, "factor": 0.5, "cooldown": 2, "min_lr": [0.02, 0]},
        {"patience": 0, "mode": "max", "threshold": 0.2, "eps": 1e-3},
        {"patience": 2, "threshold_mode": "abs", "threshold": 0.3},
    ],
)
def test_a_plateau_matches_and_takes_over_pytorchs_state(settings):
    def make(library):
        return Run(library, "SGD", {}, lambda s, o: s.ReduceLROnPlateau(o, **settings)).schedule

    metrics = np.random.default_rng(0).normal(np.linspace(2, 0, 24), 0.5)
    metrics[5] = np.nan
    ours, theirs = make(pb), make(torch)
    for n, metric in enumerate(metrics):
        if n == 12:
            ours = make(pb)
            ours.load_state_dict(theirs.state_dict())
        ours.step(metric), theirs.step(metric)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr())
    assert ours.get_last_lr()[1] < 0.03


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.2, "max_iter": 3, "history_size": 2},
        {"max_iter": 5, "line_search_fn": "strong_wolfe"},
        {"lr": 30, "max_iter": 4, "max_eval": 9, "line_search_fn": "strong_wolfe"},
        {"lr": 0.01, "max_iter": 3, "max_eval": 12, "line_search_fn": "strong_wolfe"},
        {"tolerance_grad": 0.1, "tolerance_change": 1e-2, "line_search_fn": "strong_wolfe"},
    ],
)
def test_lbfgs_matches_and_takes_over_pytorchs_state(settings, seed):
    start, runs = np.random.default_rng(seed).normal(size=(2, 3)), []
    for library, optim in ((torch, torch.optim), (pb, nn.optim)):
        x, y, unused = (library.tensor(z, requires_grad=True) for z in (*start, np.ones(1)))
        optimiser, losses, states = optim.LBFGS([x, y, unused], **settings), [], []

        def rosenbrock(x=x, y=y, losses=losses):
            x.grad = y.grad = None
            loss = ((1 - x) ** 2 + 10 * (y - x * x) ** 2).sum()
            loss.backward()
            losses.append(loss.item())
            return loss.detach()

        for n in range(3):
            if runs and n == 2:
                optimiser = optim.LBFGS([x, y, unused])
                optimiser.load_state_dict(runs[0][1][1])
            optimiser.step(rosenbrock)
            states.append(copy.deepcopy(optimiser.state_dict()))
        runs.append(([*losses, *x.tolist(), *y.tolist()], states))
    (expected, their_states), (got, our_states) = runs
    np.testing.assert_allclose(got, expected, 1e-6, 1e-9)  # the loss at every trial of each search
    for count in ("n_iter", "func_evals"):
        assert our_states[-1]["state"][0][count] == their_states[-1]["state"][0][count]
