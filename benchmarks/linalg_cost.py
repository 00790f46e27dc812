"""What a value and its gradient cost, in multiples of the value, for products, linalg and fft."""

import timeit

import numpy as np

import pullback as pb
from pullback import fft, linalg


def cases():
    normal, n = np.random.default_rng(0).normal, 600
    square, vector, tall = normal(size=(n, n)), normal(size=n), normal(size=(4000, 100))
    definite, long = square @ square.T / n + np.eye(n), normal(size=2**19)
    yield "matmul", pb.matmul, square, definite
    yield "matmul, by a vector", pb.matmul, normal(size=(2000, 2000)), normal(size=2000)
    yield "matmul, of a stack", pb.matmul, normal(size=(50, 40, n)), square
    yield "dot", pb.dot, long, long
    yield "einsum", lambda a, b: pb.einsum("ij,jk,kl", a, b, a), square, definite
    yield "kron", pb.kron, square[:30, :30], square[:30, :30]
    yield "cross", pb.cross, *normal(size=(2, 100_000, 3))
    yield "convolve", pb.convolve, long, vector
    yield "cov", pb.cov, tall.T
    yield "polyval", pb.polyval, vector[:8], long
    yield "roots", pb.roots, vector[:100]
    yield "solve", linalg.solve, definite, vector
    yield "det", linalg.det, np.linalg.qr(square).Q
    yield "eig", linalg.eig, square[:200, :200]
    yield "pinv", linalg.pinv, tall
    yield "lstsq", lambda a, b: linalg.lstsq(a, b)[0], tall, tall[:, 0]
    yield "norm", linalg.norm, long
    for name in (
        "inv",
        "slogdet",
        "cholesky",
        "qr",
        "eigh",
        "eigvalsh",
        "svd",
        "svdvals",
        "sqrtmh",
    ):
        yield name, getattr(linalg, name), definite
    yield "fft", fft.fft, long
    yield "rfft", fft.rfft, long
    yield "irfft2", fft.irfft2, square + 0j


def measure(function, arrays):
    """Give the seconds for the value, and for the value with the gradients of all the inputs."""
    inputs = [pb.tensor(array) for array in arrays]
    out = function(*inputs)
    head = type(out)(*map(pb.ones_like, out)) if isinstance(out, tuple) else pb.ones_like(out)
    calls = (lambda: function(*inputs), lambda: pb.vjp(function, *inputs)[1](head))
    return [min(timeit.repeat(call, number=1, repeat=5)) for call in calls]


if __name__ == "__main__":
    for name, function, *arrays in cases():
        value, both = measure(function, arrays)
        print(f"{name:<20} {value * 1e3:8.2f} ms {both / value:5.1f}x")
