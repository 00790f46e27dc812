"""Tensors that outlive the transform which was differentiating them."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback import autograd
from pullback.errors import TrackingError

X = np.array([1.0, 2.0, 3.0])


def escape_from(derive):
    leaked = []
    derive(lambda x: leaked.append(x * 2) or (x * x).sum())
    return leaked[0]


TRANSFORMS = {
    "grad": lambda f: pb.grad(f)(X),
    "vjp": lambda f: pb.vjp(f, X),
    "jvp": lambda f: pb.jvp(f, (X,), (X,)),
    "jacobian": lambda f: pb.jacobian(f)(X),
    "hessian": lambda f: pb.hessian(f)(X),
    "derivatives": lambda f: pb.derivatives(f, X, 2),
}


USES = {
    "binary": lambda t: t + 1,
    "reflected": lambda t: pb.ones(3) * t,
    "unary": pb.sin,
    "general": lambda t: pb.concatenate([t, t]),
    "convert": np.asarray,
    "jit": pb.jit(pb.sin),
    "argument": pb.grad(pb.sum),
    "closure": lambda t: pb.grad(lambda x: (x * t).sum())(X),
    "backward": lambda t: t.backward(),
    "autograd.grad": lambda t: autograd.grad(t, t),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("use", USES)
def test_an_escaped_tensor_is_refused_where_it_is_first_used(transform, use):
    with pytest.raises(TrackingError, match=f"escaped from a call of {transform}.*detach"):
        USES[use](escape_from(TRANSFORMS[transform]))


def test_the_argument_itself_can_escape():
    leaked = []
    pb.grad(lambda x: leaked.append(x) or x * x)(2.0)
    with pytest.raises(TrackingError, match="escaped"):
        leaked[0] * 2


def test_what_vmap_issues_again_after_a_transform_has_ended_has_not_escaped(jit):
    def loss(w, x):
        return pb.sin((w * 2) @ x)

    xs = np.arange(6.0).reshape(2, 3)
    expected = 2 * np.cos(2 * xs @ X)[:, None] * xs
    for derive in (pb.grad, pb.jacobian, lambda f: pb.jacobian(f, mode="forward")):
        assert_allclose(jit(pb.vmap(derive(loss), (None, 0)))(X, xs), expected)
        assert_allclose(pb.vmap(jit(derive(loss)), (None, 0))(X, xs), expected)


def test_an_escaped_tensor_can_be_read_and_detached():
    leaked = escape_from(TRANSFORMS["grad"])
    assert leaked.tolist() == [2, 4, 6] and "2." in repr(leaked)
    assert_array_equal(leaked.detach() + 1, [3, 5, 7])


def test_what_a_function_keeps_of_captured_variables_alone_has_not_escaped():
    w, cache = pb.tensor(3.0, requires_grad=True), dataclasses.make_dataclass("Cache", [])()

    def f(x):
        cache.squared = w * w
        return x * 2

    pb.grad(f)(1.0)
    (cache.squared * 2).backward()
    assert w.grad == 12
