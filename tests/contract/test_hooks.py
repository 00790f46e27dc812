"""Hooks on gradients, in every mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.errors import RuleError

X = np.array([1.0, 2.0, 3.0])


def hooked(hook):
    def f(x):
        y = x * x
        y.register_hook(hook)
        return pb.concatenate([y, y]) ** 2

    return f


def test_jacobian_and_hessian_run_hooks_as_grad_does():
    f = hooked(lambda g: -g)
    assert_allclose(pb.jacobian(f)(X), np.vstack([np.diag(-4 * X**3)] * 2))
    first = pb.grad(lambda x: f(x).sum())
    rows = [pb.grad(lambda x, i=i: first(x)[i])(X) for i in range(3)]
    assert_allclose(pb.hessian(lambda x: f(x).sum())(X), rows)


@pytest.mark.parametrize(
    "derive",
    [
        lambda f: pb.jvp(f, (X,), (X,)),
        lambda f: pb.jvp(pb.vmap(f), (X[None],), (X[None],)),
        lambda f: pb.jacobian(f, mode="forward")(X),
        lambda f: pb.hvp(lambda x: f(x).sum(), (X,), (X,)),
        lambda f: pb.derivatives(f, X, 2),
    ],
)
def test_forward_mode_refuses_a_hook_that_may_change_a_gradient(derive):
    with pytest.raises(RuleError, match=r"hook.*reverse mode"):
        derive(hooked(lambda g: -g))


def test_a_hook_that_only_looks_or_is_off_the_path_leaves_forward_mode_alone():
    seen = []
    f = hooked(seen.append)
    assert_allclose(pb.hvp(lambda x: f(x).sum(), (X,), (X,)), 24 * X**3)
    assert_allclose(pb.hvp(lambda x: pb.vmap(f)(x[None]).sum(), (X,), (X,)), 24 * X**3)
    assert len(seen) == 2
    w = pb.tensor(2.0, requires_grad=True)
    w.register_hook(lambda g: -g)
    assert pb.jvp(lambda x: w * x, (1.0,), (1.0,))[1] == 2


def double_in_place(g):
    g *= 2


@pytest.mark.parametrize("hook", [lambda g: g * 2, double_in_place, lambda g: 2 * g / abs(g)])
@pytest.mark.parametrize("use", [lambda x, y: pb.where(x > 0, y, 0), lambda x, y: y[1:]])
@pytest.mark.parametrize("inner", [pb.sqrt, lambda x: x / 4])
def test_unused_positions_stay_unused_behind_a_hook(hook, use, inner):
    def f(x):
        y = inner(x)
        y.register_hook(hook)
        return use(x, y).sum()

    with np.errstate(invalid="ignore"):
        assert_array_equal(pb.grad(f)(np.array([-1.0, 4.0])), [0, 0.5])


def test_what_a_hook_puts_at_an_unused_position_is_passed_on():
    def f(x):
        y = x * x
        y.register_hook(lambda g: g + 1)
        return y[0]

    assert_array_equal(pb.grad(f)(X), [4, 4, 6])


def test_a_hook_sees_and_replaces_a_gradient_until_it_is_removed():
    x = pb.tensor(1.0, requires_grad=True)
    with x.register_hook(lambda g: g * 10):
        (x * 2).backward()
    (x * 3).backward()
    assert x.grad.item() == 23


@pytest.mark.parametrize("value", [1.0, [1.0]])
def test_a_hook_that_writes_to_its_gradient_changes_that_one_only(value):
    a, b = (pb.tensor(value, requires_grad=True) for _ in range(2))

    def triple(g):
        g *= 3

    a.register_hook(triple)
    (a + b).backward()
    assert (a.grad.item(), b.grad.item()) == (3, 1)
