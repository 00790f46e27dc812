"""SciPy's transforms stand in for NumPy's, with the same values, dtypes and order in memory."""

import numpy as np
import pytest

import pullback as pb
from pullback_numpy import _fourier


@pytest.mark.parametrize("has_scipy", [True, False])
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "ifftn", "irfftn"])
def test_like_numpy(monkeypatch, name, dtype, has_scipy):
    if not has_scipy:
        monkeypatch.setattr(_fourier, "_library", lambda: (np.fft, 1))
    x = np.random.default_rng(0).integers(9, size=(3, 4, 5)).astype(dtype).transpose(1, 2, 0)
    got, want = getattr(pb.fft, name)(pb.asarray(x)).numpy(), getattr(np.fft, name)(x)
    slack = 20 * np.finfo(np.result_type(dtype, "f2")).eps
    np.testing.assert_allclose(got, want, atol=slack * abs(want).max(), strict=True)
    assert got.strides == want.strides


def test_a_large_transform_does_not_depend_on_the_threads(monkeypatch):
    library, x = pytest.importorskip("scipy.fft"), np.random.default_rng(0).random((512, 256))
    results = []
    for threads in 1, 2:
        monkeypatch.setattr(_fourier, "_library", lambda threads=threads: (library, threads))
        results.append(pb.fft.fft2(x).numpy())
    np.testing.assert_array_equal(*results)


def test_a_large_transform_leaves_its_input_alone():
    x = np.random.default_rng(0).random((128, 128)) + 1j
    given = pb.tensor(x)
    np.testing.assert_allclose(pb.fft.ifft2(pb.fft.fft2(given)).numpy(), x, atol=1e-13)
    np.testing.assert_array_equal(given.numpy(), x)
