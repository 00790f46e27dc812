"""What a solver's function closes over gives the right derivative or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_nn as nn
import pullback_scipy as ps

SOLVERS = {  # each gives the value of `target(p)`
    "root": lambda target, p: ps.root(lambda x, p: x - target(p), 0.0, (p,)),
    "fixed_point": lambda target, p: ps.fixed_point(lambda x, p: target(p), 0.0, (p,)),
    "argmin": lambda target, p: ps.argmin(lambda x, p: (x - target(p)) ** 2, 0.0, (p,)),
    "odeint": lambda target, p: ps.odeint(lambda t, y, p: target(p), 0.0, [0, 1], (p,))[-1],
}


@pytest.fixture(params=SOLVERS)
def solve(request):
    return SOLVERS[request.param]


def branching(target):
    """The same function, which no trace can hold."""
    return lambda p: target(p) if p < 100 else p


FORMS = pytest.mark.parametrize("form", [lambda target: target, branching], ids=["traced", "not"])


@FORMS
def test_a_tracked_or_mapped_tensor(solve, form):
    def f(k):
        return solve(form(lambda p: k**3 * p), pb.tensor(1.0))

    assert_allclose(pb.jvp(pb.grad(f), (2.0,), (1.0,)), (12, 12), rtol=1e-6)
    assert_allclose(pb.vmap(f)(np.array([1.0, 2.0])), [1, 8])
    assert_allclose(pb.vmap(pb.grad(f))(np.array([1.0, 2.0])), [3, 12], rtol=1e-6)
    with pb.no_grad():
        assert_allclose(f(pb.tensor(3.0, requires_grad=True)), 27)


@FORMS
def test_a_view_of_a_variable_and_one_that_is_also_in_args(solve, form):
    k = pb.tensor([2.0, 3.0], requires_grad=True)
    tail = k[1:]
    solve(form(lambda p: p * k[0] * tail[0] + k.detach()[1]), k[0]).backward()
    assert_allclose(k.grad, [12, 4], rtol=1e-6)


@FORMS
def test_a_solver_in_a_loop_closes_over_the_carry(solve, form):
    def f(k):
        return pb.fori_loop(0, 2, lambda i, c: solve(form(lambda p: k * c * p), 1.0), 1.0)

    assert_allclose(pb.value_and_grad(f)(3.0), (9, 6), rtol=1e-6)


@pytest.mark.parametrize("at", [0.0, 1.0])
def test_a_loop_variable_that_has_moved_on(solve, at):
    def total(p, form=lambda target: target):
        return sum(solve(form(lambda p: k * p), p) for k in (1.0, 2.0))  # noqa: B023

    for call, expected in (
        (lambda f: pb.grad(f)(at), 3),
        (lambda f: pb.jvp(f, (at,), (1.0,))[1], 3),
        (lambda f: pb.vmap(f)(np.array([1.0, 2.0])), [3, 6]),
    ):
        assert_allclose(call(total), expected, rtol=1e-6)
        with pytest.raises(pb.errors.RuleError, match="other values"):
            call(lambda p: total(p, branching))


def test_an_array_that_changes_before_backward(solve):
    k, p = np.array(2.0), pb.tensor(1.0, requires_grad=True)
    traced, untraced = solve(lambda p: k * p, p), solve(branching(lambda p: k * p), p)
    k[...] = 5
    traced.backward()
    assert_allclose(p.grad, 2)
    with pytest.raises(pb.errors.RuleError, match="other values"):
        untraced.backward()


def test_each_call_sees_the_state_as_it_is_now():
    state = {"k": 0.0}

    def rate(t, y, p):
        return -state["k"] * p * y

    for state["k"] in (1.0, 3.0):
        gradient = pb.grad(lambda p: ps.odeint(rate, 1.0, [0, 1], (p,))[-1])(1.0)
        assert_allclose(gradient, -state["k"] * np.exp(-state["k"]), rtol=1e-6)


def test_a_closure_that_only_a_late_branch_reaches():
    def end(k):
        return ps.odeint(lambda t, y: k * y if t > 0.99 else -y, 1.0, [0, 1], max_step=0.02)[-1]

    with pytest.raises(pb.errors.RuleError, match=r"(?s)closure.*in args"):
        pb.grad(end)(1.0)


def test_a_neural_ode():
    layer = nn.Linear(1, 1, bias=False, dtype=np.float64)

    def rate(t, y, weights):
        return nn.functional_call(layer, weights, y)

    ps.odeint(rate, np.ones(1), [0, 2], (dict(layer.named_parameters()),))[-1].backward()
    ps.odeint(lambda t, y: layer(y), np.ones(1), [0, 2])[-1].backward()
    assert_allclose(layer.weight.grad, 4 * np.exp(2 * layer.weight.numpy()), rtol=1e-6)


def test_stand_ins_outlast_a_functional_call():
    class Growth(nn.Module):
        def __init__(self):
            self.register_buffer("k", 0.0)

        def forward(self, y0):
            return ps.odeint(lambda t, y: self.k * y, y0, [0, 1], max_step=0.1)[-1]

    def end(y0):
        return nn.functional_call(Growth(), {"k": 1.0}, y0)

    assert_allclose(end(1.0), np.e)
    assert_allclose(pb.grad(end)(1.0), np.e)


def test_a_pure_jit_does_not_freeze_a_closure(solve):
    compiled = pb.jit(lambda k: solve(lambda p: 2 * k * p, 1.0), pure=True)
    assert_allclose([compiled(pb.tensor(k)).item() for k in (1.0, 2.0, 3.0)], [2, 4, 6])
