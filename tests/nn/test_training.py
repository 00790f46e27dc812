"""Whole training steps under `jit`, with nothing frozen; and optimisers' state."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from pullback_nn.optim import SGD, Adam, AdamW, lr_scheduler


class Trainer:
    def __init__(self, optimiser=lambda p: AdamW(p, 0.01), convolve=False):
        pb.random.seed(0)
        front = [nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
        layers = *(front if convolve else []), nn.Flatten(), nn.Dropout(), nn.Linear(256, 3)
        self.model = nn.Sequential(*layers).to(np.float64)
        self.optimiser = optimiser(self.model.parameters())
        self.schedule = lr_scheduler.CosineAnnealingLR(self.optimiser, 40)
        self.runs = 0

    def step(self, x, y):
        self.runs += 1
        self.optimiser.zero_grad()
        loss = nn.functional.cross_entropy(self.model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimiser.step()
        self.schedule.step()
        return loss

    def course(self, compile, events, steps=5):
        step, rng, losses = compile(self.step), np.random.default_rng(0), []
        for n in range(steps):
            events(self, n)
            batch = rng.normal(size=(64, 1, 16, 16)), rng.integers(3, size=64)
            losses.append(step(*map(pb.tensor, batch)).item())
        state = [x.numpy().ravel() for x in self.model.state_dict().values()]
        return np.concatenate([losses, self.schedule.get_last_lr(), *state])


def assert_as_eager(pure, events, steps=5, **settings):
    expected = Trainer(**settings).course(lambda f: f, events, steps)
    trainer = Trainer(**settings)
    got = trainer.course(pb.jit(pure=pure), events, steps)
    np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-8)
    return trainer


def nothing(trainer, n):
    pass


def new_rate(trainer, n):
    trainer.optimiser.param_groups[0]["lr"] = 0.01 / (n + 1)


def alternate_modes(trainer, n):
    trainer.model.train(n % 2 == 0)


def new_decay(trainer, n):
    if n == 3:
        trainer.optimiser.param_groups[0]["weight_decay"] = 0


def roll_back(trainer, n):
    parts = trainer.model, trainer.optimiser, trainer.schedule
    if n == 1:
        trainer.saved = [part.state_dict() for part in parts]
    if n == 3:
        for part, state in zip(parts, trainer.saved, strict=True):
            part.load_state_dict(state)


def freeze_for_a_while(trainer, n):
    trainer.model[-1].bias.requires_grad = n not in (2, 3)


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize(
    "events", [new_rate, alternate_modes, new_decay, roll_back, freeze_for_a_while]
)
def test_a_compiled_step_sees_changes(events, pure, device):
    assert_as_eager(pure, events)


@pytest.mark.parametrize("pure", [False, True])
def test_a_convolutional_step(pure, device):
    assert_as_eager(pure, nothing, 3, convolve=True, optimiser=lambda p: SGD(p, 0.1, 0.9, 0.1))


def test_rates_counts_and_masks_need_no_new_trace():
    assert assert_as_eager(True, new_rate).runs == 1


def test_each_mode_is_traced_once():
    assert assert_as_eager(True, alternate_modes, steps=12).runs == 2


def test_a_rate_that_was_read_is_a_snapshot():
    (group,) = SGD([nn.Parameter([1.0])], 0.5).param_groups
    before = group["lr"]
    group["lr"] *= 0.5
    assert (float(before), float(group["lr"])) == (0.5, 0.25)


def test_an_optimiser_left_behind_by_a_move_says_so():
    model = nn.Linear(2, 2)
    optimiser = SGD(model.parameters())
    model.to(np.float64)
    with pytest.raises(RuntimeError, match="after moving"):
        optimiser.step()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s["state"][1].update(exp_avg=np.zeros(5)), "'exp_avg' of parameter 1 has shape"),
        (lambda s: s["state"][1].pop("step"), "parameter 1 lacks"),
        (lambda s: s["state"].update({7: {}}), "7 belongs to no group"),
        (lambda s: s["param_groups"][0]["params"].pop(), r"\[1\] parameters"),
        (lambda s: s["param_groups"][0].pop("betas"), "betas"),
    ],
)
def test_a_bad_optimiser_state_loads_nothing(spoil, message):
    model = nn.Linear(2, 2)
    optimiser = Adam(model.parameters(), 0.1)
    saved = optimiser.state_dict()
    model(pb.ones(2)).sum().backward()
    optimiser.step()
    optimiser.param_groups[0]["lr"] = 0.2
    spoil(saved)
    with pytest.raises(ValueError, match=message):
        optimiser.load_state_dict(saved)
    assert optimiser.state[model.weight]["step"].item() == 1
    assert optimiser.param_groups[0]["lr"].item() == 0.2


def test_a_group_for_each_parameter_is_prepared_once():
    asked = []

    class Counted(Adam):
        def state_names(self, settings):
            asked.append(1)
            return super().state_names(settings)

    weights = [nn.Parameter(1.0) for _ in range(50)]
    optimiser = Counted({"params": [w]} for w in weights)
    assert len(asked) == 50
    with pytest.raises(ValueError, match="twice"):
        optimiser.add_param_group({"params": weights[7]})
    optimiser.add_param_group(optimiser.param_groups.pop())


def test_a_mode_set_inside_a_pure_function_holds():
    layer = nn.Dropout(1.0)
    both = pb.jit(lambda x: (layer.train()(x), layer.eval()(x)), pure=True)
    for _ in range(3):
        assert [y.item() for y in both(pb.ones(1))] == [0, 1]
        assert not layer.training
