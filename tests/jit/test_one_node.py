"""A compiled function under a gradient is one node, with a compiled backward."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal
from pullback import autograd
from pullback._graph.ancestry import tracked_ancestry

pure = pb.jit(pure=True)


@pytest.fixture(autouse=True)
def _compiling(interpreter):
    pass


def step(state, rate):
    angle, speed = state
    speed = speed - rate * pb.sin(angle) * pb.exp(-speed * speed)
    return angle + 0.1 * speed, speed


def swing(step, rate, count=4):
    state = pb.tensor([0.3, 1.0]), pb.tensor([0.1, -0.2])
    for _ in range(count):
        state = step(state, rate)
    return (state[0] ** 2).sum()


def test_each_call_adds_one_op_to_the_graph():
    compiled = pure(step)
    loss = swing(compiled, pb.tensor(0.2, requires_grad=True), 5)
    names = [node.op.name for node in tracked_ancestry([loss._node])[0]]
    assert (names.count("program"), names.count("sin")) == (5, 0)


def test_its_python_does_not_run_again():
    gradient = pb.grad(lambda rate: swing(compiled, rate))
    compiled = pure(lambda *args: (calls.append(1), step(*args))[1])
    calls = []
    gradient(np.array(0.2))
    traces = len(calls)
    assert_same(gradient(np.array(0.3)), pb.grad(lambda rate: swing(step, rate))(np.array(0.3)))
    assert len(calls) == traces


@pytest.mark.parametrize(
    "transform",
    [
        pb.grad,
        lambda f: pb.grad(pb.grad(f)),
        lambda f: pb.grad(pb.grad(pb.grad(pb.grad(f)))),
        pb.hessian,
        lambda f: lambda x: pb.jvp(pb.grad(f), (x,), (np.array(2.0),))[1],
        lambda f: lambda x: pb.vmap(pb.grad(f))(x * np.arange(3.0)),
        lambda f: lambda x: pb.grad(lambda x: pb.vmap(f)(x).sum())(x * np.arange(3.0)),
        lambda f: lambda x: pb.derivatives(f, x, 3),
        lambda f: pb.grad(pb.checkpoint(f)),
        lambda f: pb.jit(pb.grad(f)),
        lambda f: pure(pb.grad(pb.grad(f))),
    ],
)
def test_it_has_the_derivatives_of_the_plain_function(transform):
    compiled = pure(step)
    for rate in np.array(0.2), np.array(0.5):
        want = transform(lambda rate: swing(step, rate))(rate)
        assert_same(transform(lambda rate: swing(compiled, rate))(rate), want, 1e-9)


def test_its_gradient_matches_finite_differences():
    compiled = pure(step)
    pb.testing.check_grads(lambda rate: swing(compiled, rate), (np.array(0.2),), order=3)


@pytest.mark.parametrize("inside", ["root", "choice"])
def test_an_unused_nan_stays_out_across_its_edge(inside):
    root, choice = (lambda x: pb.sqrt(x) * 2), (lambda x, y: pb.where(x > 0, y, 0) * 3)
    root, choice = (pure(root), choice) if inside == "root" else (root, pure(choice))
    with np.errstate(invalid="ignore"):
        for _ in range(3):
            g = pb.grad(lambda x: choice(x, root(x)).sum())(np.array([-1.0, 4.0]))
            assert g.tolist() == [0, 1.5]


def test_a_backward_reaches_only_the_variables_of_its_own_output():
    a, b = (pb.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    losses = pure(lambda x: ((a * x).sum(), (b * b * x).sum()))
    for _ in range(3):
        a.grad = b.grad = None
        first, second = losses(pb.ones(2))
        first.backward()
        assert (a.grad.tolist(), b.grad) == ([1, 1], None)
        second.backward()
        assert (a.grad.tolist(), b.grad.tolist()) == ([1, 1], [2, 4])


def test_its_backward_sees_the_draws_of_its_forward():
    @pure
    def noisy(w):
        noise = pb.random.normal(size=3)
        return (w * noise).sum(), noise

    seen = []
    for _ in range(3):
        g, noise = pb.grad(noisy, has_aux=True)(np.ones(3))
        assert_same(g, noise)
        seen.append(noise[0].item())
    assert len(set(seen)) == 3


def test_its_backward_uses_the_values_of_the_call():
    w, f = pb.tensor(normal(3), requires_grad=True), pure(lambda w, x: pb.sin(w * x).sum())
    for _ in range(3):
        x = pb.full(3, 2.0)
        y = f(w, x)
        x[...] = 100
        assert_same(autograd.grad(y, w)[0], 2 * np.cos(2 * normal(3)))


def test_it_compiles_inside_a_forward_and_a_rule(interpreter):
    cube, slope = pure(lambda x: x * x * x), pure(lambda g, x: 3 * g * x * x)
    op = pb.op(lambda x: cube(x).numpy(), name="cube").backward(x=lambda g, x: slope(g, x))
    before = len(interpreter.plans)
    assert op(pb.full(2, 2.0)).tolist() == [8, 8]
    assert len(interpreter.plans) == before + 1
    assert pb.grad(lambda x: op(x).sum())(np.full(2, 2.0)).tolist() == [12, 12]
    assert len(interpreter.plans) > before + 1
    assert pb.grad(pb.grad(pb.grad(op)))(2.0) == 6
