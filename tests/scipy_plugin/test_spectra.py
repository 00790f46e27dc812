"""Spectra have SciPy's values for every option. The table checks their derivatives."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

from pullback_scipy import signal

OPTIONS = {
    "fs": [1.0, 40],
    "window": ["hann", ("kaiser", 4.0), "boxcar"],
    "nperseg": [7, 8],
    "noverlap": [None, 0, 5],
    "nfft": [None, 9, 12],
    "detrend": ["constant", "linear", False],
    "scaling": ["density", "spectrum"],
    "axis": [0, -2, 1, -1],
}


@pytest.mark.parametrize("seed", range(30))
def test_random_options(seed):
    rng = np.random.default_rng(seed)
    options = {name: values[rng.integers(len(values))] for name, values in OPTIONS.items()}
    x = rng.normal(size=(20, 17)) + (0 if seed % 4 else 1j * rng.normal(size=(20, 17)))
    options["return_onesided"] = seed % 4 > 1
    mode = ("psd", "complex", "magnitude")[seed % 3]
    for name, more in [("welch", {}), ("spectrogram", {"mode": mode})]:
        ours, theirs = (getattr(m, name)(x, **options, **more) for m in (signal, scipy.signal))
        for got, expected in zip(ours, theirs, strict=True):
            assert_allclose(got, expected, atol=1e-12, strict=True)
    arguments = x.real, options["nfft"], options["axis"]
    assert_allclose(signal.hilbert(*arguments), scipy.signal.hilbert(*arguments), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"average": "median"}, NotImplementedError),
        ({"detrend": abs}, NotImplementedError),
        ({"noverlap": 8}, ValueError),
        ({"nfft": 7}, ValueError),
        ({"window": np.ones(5)}, ValueError),
        ({"scaling": "power"}, ValueError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        signal.welch(np.ones(20), nperseg=8, **options)
