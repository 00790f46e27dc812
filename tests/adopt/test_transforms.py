"""One adopted function under every transform, inside and out, and on a GPU."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from adopt.checking import X
from jit.modes import compiling_everything
from support.comparing import differences


def plain(x):
    c, s = np.cos(x[0]), math.sin(x[0])
    out = np.zeros(3)
    out[:2] = np.array([[c, -s], [s, c]], dtype=float) @ np.asarray(x)
    out[2] = float(x[1]) ** 2 if isinstance(x[1], float) else 0
    return np.sum([out[0], out[2]]) * np.linalg.norm(np.r_[out, 1.0] + np.eye(4)[0])


def by_backward(f):
    def gradient(x):
        x = pb.tensor(x, requires_grad=True)
        f(x).backward()
        return x.grad

    return gradient


GRADIENTS = {
    "grad": pb.grad,
    "backward": by_backward,
    "jacobian": pb.jacobian,
    "jvp": lambda f: lambda x: pb.stack([pb.jvp(f, (x,), (v,))[1] for v in np.eye(2)]),
    "vmap_of_grad": lambda f: lambda x: pb.vmap(pb.grad(f))(pb.stack([2 * x, x]))[1],
    "grad_of_vmap": lambda f: pb.grad(lambda x: pb.vmap(f)(pb.stack([2 * x, x]))[1]),
    "checkpoint": lambda f: pb.grad(pb.checkpoint(f)),
    "scan": lambda f: pb.grad(lambda x: pb.scan(lambda c, _: (f(x), None), 0.0, length=2)[0]),
    "cond": lambda f: pb.grad(lambda x: pb.cond(x[0] > 0, f, pb.sum, x)),
    "jit_of_grad": lambda f: pb.jit(pb.grad(f)),
    "grad_of_jit": lambda f: pb.grad(pb.jit(f)),
    "pure_of_grad": lambda f: pb.jit(pb.grad(f), pure=True),
    "backward_of_pure": lambda f: by_backward(pb.jit(f, pure=True)),
}


@pytest.mark.filterwarnings("error::pullback.errors.FallbackWarning")
@pytest.mark.parametrize("transform", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize("block", ["inside", "outside"])
def test_the_gradient(transform, block):
    if block == "inside":
        gradient = transform(pb.adopt(plain))
    else:
        gradient = pb.adopt(__name__)(transform(plain))
    with compiling_everything(native=False):
        for x in (X, X / 3):
            assert_allclose(gradient(x), differences(plain, x), 1e-7)


def test_a_pure_function_is_traced_once_and_runs_natively():
    calls = []
    compiled = pb.jit(pb.adopt(lambda x: calls.append(1) or plain(x)), pure=True)
    for x in (X, X / 3, X / 5):
        assert_allclose(compiled(x), plain(x))
    assert len(calls) == 1


def test_high_orders():
    f = pb.adopt(lambda t: math.exp(2 * float(np.asarray([t])[0])))
    assert_allclose(pb.grad(pb.grad(pb.grad(f)))(0.0), 8)


def test_an_ops_forward_gets_real_arrays():
    @pb.op
    def doubled(x):
        out = np.empty(x.shape)
        memoryview(out)[:] = memoryview(2 * x)
        return out

    doubled.backward(lambda g: 2 * g)
    assert pb.grad(pb.adopt(lambda x: doubled(x).sum()))(X).tolist() == [2, 2]
