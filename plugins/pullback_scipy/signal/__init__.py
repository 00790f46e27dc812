"""Convolution, digital filters and spectra, as in `scipy.signal`."""

from pullback_scipy.signal._convolution import (
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    fftconvolve,
    oaconvolve,
)
from pullback_scipy.signal._filters import (
    filtfilt,
    lfilter,
    lfilter_zi,
    sosfilt,
    sosfilt_zi,
    sosfiltfilt,
)
from pullback_scipy.signal._spectral import hilbert, spectrogram, welch

__all__ = [
    "convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "filtfilt", "hilbert",
    "lfilter", "lfilter_zi", "oaconvolve", "sosfilt", "sosfilt_zi", "sosfiltfilt", "spectrogram",
    "welch",
]  # fmt: skip
