"""Comparing tensors with the values that they should have."""

import numpy as np

import pullback as pb


def on_host(x):
    return x.detach().numpy() if isinstance(x, pb.Tensor) else np.asarray(x)


def assert_close(got, want, rtol=1e-10, atol=1e-12):
    """A NaN never matches. The shapes must be the same, unless `want` is one number."""
    got, want = on_host(got), on_host(want)
    assert want.shape in (got.shape, ())
    np.testing.assert_allclose(got, want, rtol, atol, equal_nan=False)


def differences(f, x, h=1e-5):
    """Central differences in each element of the vector `x`, which is the first axis."""
    steps = h * np.eye(len(x))
    return np.array([(on_host(f(x + d)) - on_host(f(x - d))) / (2 * h) for d in steps])
