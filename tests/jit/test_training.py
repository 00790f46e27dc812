"""`backward` and `.grad`, inside and outside a compiled function."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal


class Model:
    def __init__(self):
        self.w = pb.tensor(normal(4, 3), requires_grad=True)
        self.velocity = pb.zeros((4, 3))
        self.runs = 0

    def loss(self, x):
        self.runs += 1
        return pb.mean(pb.tanh(x @ self.w) ** 2)

    def accumulate(self, x):
        loss = self.loss(x)
        loss.backward()
        return loss

    def update(self):
        with pb.no_grad():
            self.w.grad *= 0.5
            self.velocity[...] = 0.9 * self.velocity + self.w.grad
            self.w -= 0.1 * self.velocity

    def step(self, x):
        self.w.grad = None
        loss = self.accumulate(x)
        self.update()
        return loss

    def step_and_clear(self, x):
        loss = self.accumulate(x)
        self.update()
        self.w.grad = None
        return loss

    def step_with_late_state(self, x):
        self.w.grad = None
        loss = self.accumulate(x)
        if self.runs == 1:
            self.velocity = pb.zeros_like(self.w.detach())
        self.update()
        return loss

    def step_in_a_record_block(self, x):
        self.w.attach_grad()
        with pb.autograd.record():
            loss = self.accumulate(x)
        self.update()
        return loss

    def penalise(self, x):
        (g,) = pb.autograd.grad(self.loss(x), self.w, create_graph=True)
        return pb.sum(g * g)

    def state(self):
        return [self.w, self.velocity, 0 if self.w.grad is None else self.w.grad]


@pytest.mark.parametrize(
    "name",
    ["step", "step_and_clear", "accumulate", "step_with_late_state", "step_in_a_record_block"],
)
def test_a_training_step(jit, name):
    eager, model = Model(), Model()
    step = jit(getattr(model, name))
    for seed in range(4):
        x = pb.tensor(normal(5, 4, seed=seed))
        assert_same(step(x), getattr(eager, name)(x))
        assert_same(model.state(), eager.state())
    assert_same(model.step(x), eager.step(x))
    assert_same(model.state(), eager.state())


@pytest.mark.parametrize("name", ["loss", "penalise"])
def test_backward_goes_through_it(jit, name):
    eager, model = Model(), Model()
    forward, update = jit(getattr(model, name)), jit(model.update)
    for seed in range(3):
        x = pb.tensor(normal(5, 4, seed=seed))
        forward(x).backward()
        update()
        getattr(eager, name)(x).backward()
        eager.update()
        assert_same(model.state(), eager.state())


@pytest.mark.parametrize("name", ["step", "step_and_clear", "loss"])
def test_a_pure_step_runs_its_python_once(compiler, name):
    model = Model()
    step = pb.jit(getattr(model, name), pure=True)
    for seed in range(4):
        step(normal(5, 4, seed=seed))
    assert model.runs == 1


def test_a_pure_step_is_one_plan(compiler):
    report = pb.jit(Model().step, pure=True).explain(normal(5, 4))
    assert report.count("plan on cpu") == 1 and "not fused" not in report


def test_the_update_of_a_transposed_weight_is_one_loop(compiler):
    w = pb.tensor(normal(6, 4), requires_grad=True)
    squares = pb.zeros((6, 4))

    @pb.jit(pure=True)
    def step(x):
        w.grad = None
        pb.sum(pb.tanh(x @ w.T)).backward()
        with pb.no_grad():
            squares[...] += w.grad * w.grad
            w[...] -= w.grad / pb.sqrt(squares)

    assert step.explain(normal(5, 4)).splitlines()[-1].startswith("  loop [24], 3 in, 2 out")


def test_backward_inside_reaches_arguments_and_what_is_behind_them(jit):
    f = jit(lambda y: pb.sum(y * y).backward())
    a, b = (pb.tensor([n], requires_grad=True) for n in (1.0, 2.0))
    for _ in range(2):
        f(a), f(b), f(3 * a)
    assert (a.grad.item(), b.grad.item()) == (2 * (2 + 18), 2 * 4)


def test_one_variable_given_twice_gets_both_gradients(jit):
    f = jit(lambda x, y: pb.sum(x * 2 + y * 3).backward())
    a, b = (pb.tensor([1.0], requires_grad=True) for _ in "ab")
    f(a, b), f(a, b), f(a, a)
    assert (a.grad.item(), b.grad.item()) == (9, 6)


def test_a_loss_that_is_kept_on_the_side_is_new_on_every_call(jit):
    side = {}
    f = jit(lambda x: side.update(penalty=pb.sum(x * x)) or pb.sum(x))
    for n in (1.0, 2.0, 3.0):
        assert pb.grad(lambda x: f(x) + side["penalty"])(np.array([n])).item() == 1 + 2 * n


def test_a_hook_runs_on_every_call(jit):
    model, seen = Model(), []
    model.w.register_hook(lambda g: seen.append(g.shape))
    step = jit(model.step)
    for _ in range(3):
        step(normal(5, 4))
    assert seen == [(4, 3)] * 3


def test_a_frozen_parameter_is_noticed(jit):
    a, b = (pb.tensor([1.0], requires_grad=True) for _ in "ab")
    f = jit(lambda: pb.sum(a * b * 2).backward())
    f(), f()
    a.requires_grad = False
    f()
    assert (a.grad.item(), b.grad.item()) == (4, 6)


def test_a_parameter_made_by_the_first_call_is_trained(jit):
    state = {}

    @jit
    def f(x):
        if not state:
            state["w"] = pb.tensor(np.ones(2), requires_grad=True)
        return pb.sum(state["w"] * x)

    for n in (1, 2, 3):
        f(np.ones(2)).backward()
        assert_same(state["w"].grad, np.full(2, float(n)))


def test_the_graph_of_a_finished_pure_step_is_an_error_not_a_zero(compiler):
    step = pb.jit(Model().step, pure=True)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="retain_graph"):
            (step(normal(5, 4)) + pb.tensor(1.0, requires_grad=True)).backward()
