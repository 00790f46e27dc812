"""`out=`, against NumPy."""

import numpy as np
import pytest

import pullback as pb

X = np.array([[1.5, 1.6], [2.7, 3.8]])
GRID = np.array([[3.0, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8]])
CALLS = {
    **{
        name: lambda x, out, name=name: getattr(np, name)(x, 0, out=out)
        for name in ("sum", "prod", "max", "nanmax", "ptp", "mean", "std", "any", "median")
    },
    "cumsum": lambda x, out: np.cumsum(x[0], out=out),
    "concatenate": lambda x, out: np.concatenate([x[0]], out=out),
    "concatenate unsafely": lambda x, out: np.concatenate([x[0]], out=out, casting="unsafe"),
    "matmul": lambda x, out: np.matmul(x, x[0], out=out),
    "matmul unsafely": lambda x, out: np.matmul(x, x[0], out=out, casting="unsafe"),
    "irfft": lambda x, out: np.fft.irfft(x[0], out=out),
    "round": lambda x, out: np.round(x[0], out=out),
    "clip": lambda x, out: np.clip(x[0], None, None, out=out),
    "add": lambda x, out: np.add(x[0], 1, out=out),
    "add.reduce": lambda x, out: np.add.reduce(x, out=out),
}


@pytest.mark.parametrize("make", [np.zeros, pb.zeros])
@pytest.mark.parametrize(("shape", "dtype"), [(2, np.float32), (2, int), ((3, 2), float)])
@pytest.mark.parametrize("name", CALLS)
def test_out_casts_broadcasts_and_refuses_as_in_numpy(name, shape, dtype, make):
    out = make(shape, dtype)
    try:
        expected = CALLS[name](X, np.zeros(shape, dtype))
    except (TypeError, ValueError) as error:
        with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
            CALLS[name](pb.tensor(X), out)
        assert not out.any()
    else:
        assert CALLS[name](pb.tensor(X), out) is out
        np.testing.assert_allclose(out, expected, rtol=1e-5)


@pytest.mark.parametrize("out", [np.zeros(2), pb.zeros(2, int)], ids=["ndarray", "integers"])
@pytest.mark.parametrize("name", ["sum", "cumsum", "matmul unsafely", "add.reduce"])
def test_an_output_that_cannot_hold_a_gradient_is_refused(name, out):
    with pytest.raises(pb.errors.TrackingError, match="gradient"):
        CALLS[name](pb.tensor(X, requires_grad=True), out)


def test_out_takes_a_tensor_or_an_untracked_result():
    def loss(x):
        out = pb.zeros(4)
        assert pb.sum(x, 0, out=out) is out
        return out[1]

    np.testing.assert_array_equal(pb.grad(loss)(GRID), [[0, 1, 0, 0]] * 3)
    host = np.zeros(4)
    assert pb.max(pb.tensor(GRID), 0, out=host) is host
    np.testing.assert_array_equal(host, GRID.max(0))
    tracked = pb.tensor(GRID, requires_grad=True)
    for write in (lambda: pb.max(tracked, 0, out=host), lambda: pb.copyto(host, tracked[0])):
        with pytest.raises(pb.errors.TrackingError):
            write()
