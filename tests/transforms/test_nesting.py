"""Every stack of three transforms, over a function with a shared and a captured operand."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from support.comparing import assert_close


def by_vmap_of_grad(f):
    return lambda x: pb.vmap(lambda k: pb.grad(lambda y: k * f(y))(x))(np.full(2, 0.5)).sum()


def by_autograd(f):
    return lambda x: pb.jvp(lambda y: y * pb.autograd.grad(f(y), y)[0].sum(), (x,), (0.0,))[0] / x


DERIVATIVES = {
    "grad": pb.grad,
    "jvp": lambda f: lambda x: pb.jvp(f, (x,), (1.0,))[1],
    "vjp": lambda f: lambda x: pb.vjp(f, x)[1](1.0)[0],
    "jacobian": lambda f: lambda x: pb.jacobian(lambda v: f(v[0]) + v[1])(pb.stack([x, x]))[0],
    "taylor": lambda f: lambda x: pb.derivatives(f, x, 1)[1],
    "vmap of grad": by_vmap_of_grad,
    "autograd": by_autograd,
}
NEUTRAL = {
    "vmap": lambda f: lambda x: pb.vmap(lambda k: f(x * k))(np.ones(2)).mean(),
    "checkpoint": pb.checkpoint,
}


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("outermost", [*DERIVATIVES, *NEUTRAL])
def test_any_three_transforms_nest(outermost, tracked):
    rate = pb.tensor(1.5, requires_grad=tracked)
    transforms = DERIVATIVES | NEUTRAL
    for inner in itertools.product(transforms, repeat=2):
        names = (*inner, outermost)

        def f(x):
            return pb.exp(rate * x)

        for name in names:
            f = transforms[name](f)
        order = sum(name in DERIVATIVES for name in names)
        result = f(pb.tensor(0.4))
        assert_allclose(result.item(), 1.5**order * np.exp(0.6), err_msg=str(names))
        if tracked:
            expected = (order / 1.5 + 0.4) * result.item()
            assert_allclose(pb.autograd.grad(result, rate)[0].item(), expected, err_msg=str(names))


def test_inner_derivative_does_not_see_the_variable_it_closes_over():
    def reverse(f, x):
        return pb.grad(f)(x)

    def forward(f, x):
        return pb.jvp(f, (x,), (1.0,))[1]

    for outer in (reverse, forward):
        for inner in (reverse, forward):

            def slope_at_x(x, inner=inner):  # 2 x^2
                return inner(lambda y: x * y**2 + pb.sin(x), x)

            def x_times_one(x, inner=inner):
                return x * inner(lambda y: x + y, 4.0)

            assert_close(outer(slope_at_x, 1.5), 6.0)
            assert_close(outer(x_times_one, 1.5), 1.0)
