"""What the tests of loops share: the plain Python that each means, and comparing with it."""

import numpy as np

import pullback as pb
from support.comparing import assert_close, on_host

X = np.array([0.3, -0.5, 0.9])
XS = np.linspace(-1, 1, 15).reshape(5, 3)


def _own(tree):
    return pb.tree.map(lambda x: pb.asarray(x).copy() if hasattr(x, "shape") else x, tree)


class Unrolled:
    """`pb`'s four functions, as Python's own loops."""

    @staticmethod
    def scan(f, init, xs=None, length=None, reverse=False, checkpoint=False):
        carry, ys, way = _own(init), [], -1 if reverse else 1
        for i in range(length or len(pb.tree.flatten(xs)[0][0]))[::way]:
            carry, y = f(carry, pb.tree.map(lambda x, i=i: pb.asarray(x)[i], xs))
            ys.append(_own(y))
        return carry, pb.tree.map(lambda *column: pb.stack(column), *ys[::way])

    @staticmethod
    def fori_loop(lower, upper, body, init, checkpoint=False):
        carry = _own(init)
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    @staticmethod
    def while_loop(cond, body, init):
        carry = _own(init)
        while cond(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)


def assert_as_unrolled(program, rtol=1e-9):
    """`program(loops)` must give the same arrays for `pb` as for `Unrolled`."""
    results = []
    for loops in pb, Unrolled:
        pb.random.seed(0)
        results.append([*map(on_host, pb.tree.flatten(program(loops))[0])])
    for got, want in zip(*results, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_close(got, want, rtol)


def assert_derivatives(f, x=X, jit=lambda f: f):
    """The same for the value of `f(loops, x)`, its gradients in a batch, and its Hessian."""

    def program(loops):
        own, batch = (lambda x: f(loops, x)), pb.tensor(np.stack([x, x / 2]))
        if loops is Unrolled:
            slopes = pb.stack([*map(pb.grad(own), batch)])
            return own(batch[0]), slopes, pb.hessian(own)(x)
        return jit(own)(batch[0]), jit(pb.vmap(pb.grad(own)))(batch), jit(pb.hessian(own))(x)

    assert_as_unrolled(program)
