"""Random stacks of transforms on random programs, against NumPy loops and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from random_programs import SHAPE, Program, points

U, V = points(0, 2)


def difference(f, x, direction, h=1e-6):
    return (f(x + h * direction) - f(x - h * direction)) / (2 * h)


def numerical_jacobian(f, x):
    columns = [difference(f, x, unit.reshape(SHAPE)) for unit in np.eye(x.size)]
    return np.stack(columns, -1).reshape(*SHAPE, *SHAPE)


def on_arrays(f):
    return lambda x: f(pb.tensor(x)).numpy()


def with_backward(f):
    def gradient(x):
        x = pb.tensor(x, requires_grad=not x.requires_grad)
        return pb.autograd.grad(f(x), x, U, create_graph=True)[0]

    return gradient


def pulled(f, x):
    return np.tensordot(U, numerical_jacobian(f, x))


def pushed(f, x):
    return difference(f, x, V)


def contracted(**options):
    return lambda f: lambda x: (pb.jacobian(f, **options)(x) * V).sum((2, 3))


# Each maps a function to one of the same shapes, and has a reference that only calls the function.
TRANSFORMS = {
    "grad": (lambda f: pb.grad(lambda x: (f(x) * U).sum()), pulled),
    "vjp": (lambda f: lambda x: pb.vjp(f, x)[1](U)[0], pulled),
    "backward": (with_backward, pulled),
    "jvp": (lambda f: lambda x: pb.jvp(f, (x,), (V,))[1], pushed),
    "jacobian forward": (contracted(mode="forward"), pushed),
    "jacobian reverse": (contracted(mode="reverse", chunk_size=7), pushed),
    "checkpoint": (pb.checkpoint, lambda f, x: f(x)),
    "vmap": (
        lambda f: lambda x: pb.vmap(f, 1, -1)(pb.stack([x, U * x], 1)) @ [1.0, -2.0],
        lambda f, x: f(x) - 2 * f(U * x),
    ),
}


@pytest.mark.parametrize("seed", range(40))
def test_first_and_second_order_agree_with_numpy(seed):
    program, (x, y, *batch) = Program(seed), points(seed, 5)

    def f(x):
        return program(x, y)

    def loss(x):
        return (f(x) * U).sum()

    close = {"rtol": 1e-5, "atol": 1e-6, "err_msg": repr(program)}
    assert_allclose(pb.vmap(program, (0, None))(np.stack(batch), y), list(map(f, batch)), **close)
    expected = numerical_jacobian(f, x)
    for mode in ("forward", "reverse"):
        assert_allclose(pb.jacobian(f, mode=mode)(x), expected, **close)
    curvature = difference(on_arrays(pb.grad(loss)), x, V)
    assert_allclose(pb.hvp(loss, (x,), (V,)), curvature, **close)
    assert_allclose(np.tensordot(pb.hessian(loss)(x).numpy(), V), curvature, **close)


@pytest.mark.parametrize("seed", range(70))
def test_transforms_nest_in_any_order(seed):
    """Each layer is checked against the layer beneath it, so differences are never nested."""
    program, (x, y) = Program(seed, length=3), points(seed, 2)
    names = np.random.default_rng(seed).choice(list(TRANSFORMS), 3)

    def f(x):
        return program(x, pb.sin(y * x))

    for name in names:
        transform, reference = TRANSFORMS[name]
        expected = reference(on_arrays(f), x)
        f = transform(f)
        message = f"{name} in {names} on {program}"
        assert_allclose(on_arrays(f)(x), expected, rtol=1e-5, atol=1e-5, err_msg=message)
