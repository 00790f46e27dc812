"""Optimisers and schedules that keep more than moments: through a file, compiled, and misused."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from pullback_nn.optim import LBFGS, SGD, AdamW, RMSprop
from pullback_nn.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


def one_cycle(optimiser):
    return OneCycleLR(optimiser, 0.1, 8)


def plateau(optimiser):
    return ReduceLROnPlateau(optimiser, factor=0.5, patience=1, threshold=0.9, cooldown=1)


RECIPES = {
    "RMSprop": (lambda p: RMSprop(p, centered=True), one_cycle),
    "AdamW": (AdamW, one_cycle),
    "SGD": (lambda p: SGD(p, 0.1, 0.5), plateau),
    "LBFGS": (lambda p: LBFGS(p, max_iter=2, line_search_fn="strong_wolfe"), plateau),
}


class Run:
    def __init__(self, recipe, seed=0):
        pb.random.seed(seed)
        self.model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(3, 2)), nn.Tanh())
        optimiser, schedule = RECIPES[recipe]
        self.optimiser = optimiser(self.model.parameters())
        self.schedule, self.runs = schedule(self.optimiser), 0
        self.parts = {name: getattr(self, name) for name in ("model", "optimiser", "schedule")}

    def closure(self):
        self.optimiser.zero_grad()
        loss = nn.functional.mse_loss(self.model(X), X[:, :2])
        loss.backward()
        return loss.detach()

    def step(self):
        self.runs += 1
        loss = self.optimiser.step(self.closure)
        self.schedule.step(*[loss] * isinstance(self.schedule, ReduceLROnPlateau))
        return loss

    def course(self, steps, compile=lambda f: f):
        step = compile(self.step)
        return [(step().item(), *self.schedule.get_last_lr()) for _ in range(steps)]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("stop", [0, 2, 3])
def test_a_run_resumes_exactly(recipe, stop, tmp_path, device):
    pytest.importorskip("safetensors")
    first, second = Run(recipe), Run(recipe, seed=1)
    first.course(stop)
    saved = {name: part.state_dict() for name, part in first.parts.items()}
    expected = first.course(4)  # which must leave the snapshot as it is
    nn.save(saved, tmp_path / "run.safetensors")
    for name, state in nn.load(tmp_path / "run.safetensors").items():
        second.parts[name].load_state_dict(state)
    assert second.course(4) == expected
    assert len({rate for _, rate in expected}) > 1


@pytest.mark.parametrize("recipe", ["RMSprop", "AdamW", "SGD"])
def test_one_trace_serves_the_whole_schedule(recipe):
    run = Run(recipe)
    np.testing.assert_allclose(run.course(8, pb.jit(pure=True)), Run(recipe).course(8), 1e-4)
    assert run.runs == 1


def test_lbfgs_inside_a_compiled_function_is_right():
    expected = Run("LBFGS").course(3)
    np.testing.assert_allclose(Run("LBFGS").course(3, pb.jit), expected, 1e-3)
    with pytest.warns(Warning, match="Compile its closure"):
        np.testing.assert_allclose(Run("LBFGS").course(3, pb.jit(pure=True)), expected, 1e-3)


@pytest.mark.parametrize("compile", [lambda f: f, pb.jit(pure=True)])
def test_a_step_past_the_cycle_is_an_error(compile):
    with pytest.raises(IndexError, match="OneCycleLR's step 9"):
        Run("AdamW").course(9, compile)


def minimise(loss, x, **settings):
    def closure():
        x.grad = None
        (value := loss(x)).backward()
        return value

    with np.errstate(all="ignore"):
        LBFGS([x], **settings).step(closure)


def test_a_line_search_backs_away_from_nan():
    x = pb.tensor(0.5, requires_grad=True)
    minimise(lambda x: 10 * x - pb.log(x), x, line_search_fn="strong_wolfe")
    assert x.item() == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: LBFGS([x]).step(), "needs a closure"),
        (lambda x: LBFGS([x]).step(lambda: x * x), "must call loss.backward"),
        (lambda x: LBFGS([x]).step(lambda: x.backward()), "must return the loss"),
        (lambda x: LBFGS([x], line_search_fn="armijo"), "strong_wolfe"),
        (lambda x: LBFGS([{"params": [x]}, {"params": [+x]}]), "one group"),
        (lambda x: minimise(pb.sqrt, x, lr=3), "not finite"),
        (lambda x: RMSprop([x], foreach=True), "foreach"),
        (lambda x: OneCycleLR(SGD([x]), 0.1), "total_steps"),
        (lambda x: OneCycleLR(LBFGS([x]), 0.1, 5), "cycle_momentum=False"),
        (lambda x: ReduceLROnPlateau(SGD([x])).step([1, 2]), "one number"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises((FloatingPointError, RuntimeError, TypeError, ValueError), match=message):
        misuse(pb.tensor(1.0, requires_grad=True))
