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


def variable(*values):
    return pb.tensor(np.array(values, float), requires_grad=True)


def features_and_loss(x):
    h = 2 * x
    return h, (h * h).sum()


def test_the_gradient_at_an_output_that_feeds_another():
    h, loss = pure(features_and_loss)(variable(1, 2))
    assert autograd.grad(loss + h.sum(), [h])[0].tolist() == [5, 9]


def test_a_hook_on_an_output_that_feeds_another():
    x = variable(1, 2)
    h, loss = pure(features_and_loss)(x)
    h.register_hook(lambda g: 0 * g)
    loss.backward()
    assert x.grad.tolist() == [0, 0]


def test_retain_grad_on_an_output_that_feeds_another():
    h, loss = pure(features_and_loss)(variable(1, 2))
    h.retain_grad()
    loss.backward()
    assert h.grad is not None and h.grad.tolist() == [4, 8]


def test_a_users_rule_reads_what_its_forward_kept():
    kept = {}

    @pb.op  # not declared pure, and its forward does run on every call
    def exp(x):
        kept["y"] = np.exp(x)
        return kept["y"].copy()

    exp.backward(lambda g: g * kept["y"])
    f = pure(lambda x: exp(x).sum())
    found = [pb.grad(f)(np.array([x])).item() for x in (0.0, 1.0, 2.0)]
    assert np.allclose(found, np.exp([0, 1, 2]))


def test_a_users_rule_reads_a_schedule():
    strength = [1.0]
    reverse = pb.op(lambda x: x.copy(), name="reverse")
    reverse.backward(lambda g: -strength[0] * g)
    f, found = pure(lambda x: reverse(x).sum()), []
    for strength[0] in (1.0, 2.0, 3.0):
        found.append(pb.grad(f)(np.ones(1)).item())
    assert found == [-1, -2, -3]


def test_explain_names_the_op_inside():
    x = variable(1.5)
    assert "floor" in str(pb.explain(pure(lambda x: 2 * pb.floor(x))(x).sum(), x))


def test_the_gradient_at_a_written_argument():
    @pure
    def step(state, x):
        state[...] = state * x
        return (state * state).sum()

    for _ in range(3):
        state = pb.ones(2)
        loss = step(state, variable(1, 2))
        assert autograd.grad(loss + state.sum(), [state])[0].tolist() == [3, 5]


@pytest.mark.parametrize("seed", range(30))
def test_outputs_that_are_looked_at_in_any_order_have_their_eager_gradients(seed):
    def f(x):
        a = pb.sin(x)
        b = a * x
        return pb.exp(b) * a, a, b, b, x * b

    def run(f):
        rng, x = np.random.default_rng(seed), variable(0.3, 0.7)
        first = f(x)
        results = [y for y in (*first, *f(first[0])) if rng.random() < 0.8] + [x]
        total = sum((y * y * rng.normal()).sum() for y in results)
        total = autograd.grad(total, x, create_graph=True)[0].sum() if seed % 2 else total
        order = rng.permutation(len(results))
        return [autograd.grad(total, results[n], retain_graph=True)[0] for n in order]

    assert_same(run(pure(f)), run(f), 1e-9)


def test_slices_and_low_rank_terms_are_added_up_outside(interpreter):
    def step(h, w, table, i):
        return pb.tanh(w @ h) * table[i]

    def loss(step, w, table):
        h = pb.ones(200)
        for i in pb.tensor([3, 1, 3, 70]):
            h = step(h, w, table, i)
        return h.sum()

    args, before = (normal(200, 200) / 9, normal(200, 200, seed=1)), len(interpreter.plans)
    for transform in (
        pb.grad,
        lambda f, argnums: pb.grad(lambda *xs: (pb.grad(f, 1)(*xs) ** 2).sum(), argnums),
    ):
        assert_same(
            transform(loss, (1, 2))(pure(step), *args), transform(loss, (1, 2))(step, *args), 1e-9
        )
        if transform is pb.grad:
            assert all(y.shape != (200, 200) for x in interpreter.plans[before:] for y in x.outputs)


def test_a_variable_that_only_an_unused_carry_depends_on_gets_no_gradient():
    w, v = pb.tensor(2.0, requires_grad=True), pb.tensor(3.0, requires_grad=True)
    f = pb.jit(lambda: pb.fori_loop(0, 3, lambda i, c: (c[0] * w, c[1] * v), (1.0, 1.0)), pure=True)
    for _ in range(2):
        w.grad = None
        f()[0].backward()
        assert (w.grad.item(), v.grad) == (12, None)
