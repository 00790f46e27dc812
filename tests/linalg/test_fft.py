"""Fourier transforms have NumPy's values, dtypes and order in memory, from any library."""

from functools import partial

import numpy as np
import pytest

import pullback as pb
from pullback_numpy import _fourier
from support.comparing import assert_close


@pytest.fixture(params=[*_fourier._LIBRARIES, "numpy"])
def use_threads(request, monkeypatch):
    transform = _fourier._LIBRARIES.get(request.param)
    transform = transform and partial(transform, pytest.importorskip(request.param))
    return lambda count: monkeypatch.setattr(_fourier, "_fastest", lambda: (transform, count))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "ifftn", "irfftn"])
def test_like_numpy(use_threads, name):
    use_threads(1)
    re, im = np.random.default_rng(0).integers(9, size=(2, 3, 4, 5))
    arrays = [re.astype(dtype) for dtype in ("i1", "f2", "f4", "f8")]
    arrays += [(re + 1j * im).astype(dtype) for dtype in "FD" if name != "rfft"]
    for x in (x.transpose(1, 2, 0) for x in arrays):
        slack = 20 * np.finfo(np.result_type(x.dtype, "f2")).eps
        for norm in "backward", "ortho", "forward":
            got = getattr(pb.fft, name)(pb.asarray(x), norm=norm).numpy()
            want = getattr(np.fft, name)(x, norm=norm)
            np.testing.assert_allclose(got, want, atol=slack * abs(want).max(), strict=True)
            assert got.strides == want.strides


@pytest.mark.parametrize("n", [1, 2, 7, 12])
def test_a_broadcast_spectrum_at_any_length(use_threads, n):
    use_threads(1)
    x = np.arange(4) + 2j
    got = pb.fft.irfft(pb.broadcast_to(x, (3, 4)), n).numpy()
    np.testing.assert_allclose(got, [np.fft.irfft(x, n)] * 3, atol=1e-14)


def test_a_large_transform_leaves_its_input_alone_and_is_the_same_on_threads(use_threads):
    x = np.random.default_rng(0).random((256, 256)) + 1j
    given, results = pb.tensor(x), []
    for threads in 1, 2:
        use_threads(threads)
        results.append(pb.fft.fft2(given).numpy())
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(given.numpy(), x)
    np.testing.assert_allclose(results[0], np.fft.fft2(x), atol=1e-9)


@pytest.mark.parametrize("n", [5, 6, 7])
def test_real_fft_filter_is_transposed_correctly_at_odd_and_even_lengths(n):
    bins = np.arange(n // 2 + 1)
    response = (1.0 + bins) * np.exp(0.7j * bins)
    matrix = np.fft.irfft(np.fft.rfft(np.eye(n)) * response, n=n).T
    signal, head = np.cos(np.arange(n)), np.arange(1.0, n + 1) ** 2

    out, pull = pb.vjp(lambda x: pb.fft.irfft(pb.fft.rfft(x) * response, n=n), signal)
    assert_close(out, matrix @ signal)
    assert_close(pull(head)[0], matrix.T @ head)
