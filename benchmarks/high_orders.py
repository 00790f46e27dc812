"""High derivatives of a 1-16-16-1 tanh network: Taylor mode against PyTorch's nested `grad`."""

import timeit

import mpmath
import numpy as np
import torch
from workloads import layers, tanh_net

import pullback as pb

PARAMS = layers(1, 16, 16, 1, dtype=np.float64)
POINTS = np.linspace(-1, 1, 16)[:, None]


def taylor(order):
    params = [pb.tensor(p) for p in PARAMS]
    return pb.derivatives(lambda x: tanh_net(pb, params, x), POINTS, order)[order].numpy()


def nested(order):
    x = torch.tensor(POINTS, requires_grad=True)
    y = tanh_net(torch, [torch.tensor(p) for p in PARAMS], x)
    for k in range(order):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=k < order - 1)
    return y.numpy()


def exact(order):
    class Exact:
        tanh = np.vectorize(mpmath.tanh)

    with mpmath.workdps(40):
        point = mpmath.mpf(POINTS[0, 0])
        return float(mpmath.diff(lambda x: tanh_net(Exact, PARAMS, np.array([x]))[0], point, order))


def best(f, order):
    return min(timeit.repeat(lambda: f(order), number=1, repeat=5))


if __name__ == "__main__":
    np.testing.assert_allclose(taylor(8), nested(8), rtol=1e-8)
    ours, theirs = best(taylor, 8), best(nested, 8)
    print(f"order 8: {ours * 1e3:.1f} ms, PyTorch {theirs * 1e3:.0f} ms ({theirs / ours:.0f}×)")
    error = abs(taylor(20)[0, 0] / exact(20) - 1)
    print(f"order 20: {best(taylor, 20) * 1e3:.1f} ms, {error:.0e} from mpmath")
