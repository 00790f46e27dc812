"""The analytic signal, and spectra of overlapping segments."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import scipy
from pullback_scipy._operands import floating
from pullback_scipy._unsupported import unsupported

_SEGMENT = 256


def hilbert(x: Any, N: int | None = None, axis: int = -1) -> Tensor:
    """The analytic signal, whose imaginary part is the Hilbert transform of `x`."""
    (x,) = floating(x)
    if x.dtype.kind == "c":
        raise ValueError("x must be real")
    length = x.shape[axis] if N is None else N
    if length <= 0:
        raise ValueError(f"N must be positive, not {length}")
    half = pb.fft.rfft(pb.moveaxis(x, axis, -1), length)
    return pb.moveaxis(pb.fft.ifft(half * _folding(length, x.dtype), length), -1, axis)


def _folding(length: int, dtype: Any) -> Any:
    """How many of the two-sided frequencies each one-sided one stands for."""
    return np.where(2 * np.arange(length // 2 + 1) % length == 0, 1, 2).astype(dtype)


def _window(window: Any, nperseg: int | None, length: int) -> Any:
    if isinstance(window, str | tuple):
        nperseg = _SEGMENT if nperseg is None else int(nperseg)
        if nperseg < 1:
            raise ValueError(f"nperseg must be positive, not {nperseg}")
        if nperseg > length:
            warnings.warn(f"nperseg = {nperseg} is cut to the signal's {length}", stacklevel=4)
        return scipy("signal").get_window(window, min(nperseg, length))
    shape = pb.shape(window)
    if len(shape) != 1 or shape[0] > length or nperseg not in (None, shape[0]):
        raise ValueError("window must be 1-D, no longer than the signal, and of length nperseg")
    return window


def _detrended(segments: Tensor, detrend: Any, caller: str) -> Tensor:
    if not detrend:
        return segments
    if detrend not in ("constant", "c", "linear", "l"):
        raise unsupported(caller, "detrend", detrend, 'Use "constant", "linear" or False.')
    segments = segments - segments.mean(-1, keepdims=True)
    if detrend[0] == "c" or segments.shape[-1] == 1:
        return segments
    ramp = np.linspace(-1, 1, segments.shape[-1], dtype=np.finfo(segments.dtype).dtype)
    slopes: Tensor = segments @ ramp / (ramp @ ramp)
    return segments - pb.multiply(slopes[..., None], ramp)


class _Segments:
    """The scaled transforms of a signal's segments, along its last two axes."""

    def __init__(
        self, caller: str, x: Any, axis: int, fs: Any, window: Any, nperseg: int | None,
        noverlap: int | None, nfft: int | None, detrend: Any, onesided: bool, scaling: str,
        *, usual_overlap: float,
    ) -> None:  # fmt: skip
        (x,) = floating(x)
        self.axis = normalize_axis_index(axis, x.ndim)
        x, real = pb.moveaxis(x, axis, -1), np.finfo(x.dtype).dtype
        taper = pb.asarray(_window(window, nperseg, x.shape[-1]), real, device=x.device)
        size = len(taper)
        step = size - int(size * usual_overlap if noverlap is None else noverlap)
        nfft = size if nfft is None else int(nfft)
        if step < 1 or nfft < size:
            raise ValueError("noverlap must be less than nperseg, and nfft at least nperseg")
        if scaling not in ("density", "spectrum"):
            raise ValueError(f'scaling must be "density" or "spectrum", not {scaling!r}')
        starts = np.arange(0, x.shape[-1] - size + 1, step)
        segments = _detrended(x[..., starts[:, None] + np.arange(size)], detrend, caller)
        norm = pb.sqrt(fs * pb.sum(taper**2)) if scaling == "density" else abs(taper.sum())
        onesided = onesided and x.dtype.kind != "c"
        transform = pb.fft.rfft if onesided else pb.fft.fft
        self.spectra = transform(segments * (taper / norm).astype(real), nfft)
        self.frequencies = (np.fft.rfftfreq if onesided else np.fft.fftfreq)(nfft) * fs
        self.times = (starts + size / 2) / fs
        self._folding = _folding(nfft, real) if onesided else 1

    def power(self) -> Tensor:
        """It is smooth at a zero of the spectrum, as the square of `abs` would not be."""
        return (self.spectra.real**2 + self.spectra.imag**2) * self._folding


def spectrogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = ("tukey", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[Any, Any, Tensor]:
    """The frequencies, the segments' times, and each segment's spectrum."""
    if mode not in ("psd", "complex", "magnitude", "angle"):
        raise unsupported("spectrogram", "mode", mode, 'Unwrap the result of mode="angle".')
    options = window, nperseg, noverlap, nfft, detrend, return_onesided, scaling
    found = _Segments("spectrogram", x, axis, fs, *options, usual_overlap=1 / 8)
    values = found.power() if mode == "psd" else found.spectra
    if mode in ("magnitude", "angle"):
        values = abs(values) if mode == "magnitude" else pb.angle(values)
    return found.frequencies, found.times, pb.moveaxis(values, -1, found.axis)


def welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Any, Tensor]:
    """The frequencies, and the mean of the segments' power."""
    if average != "mean":
        raise unsupported("welch", "average", average, "Take the median of a spectrogram.")
    options = window, nperseg, noverlap, nfft, detrend, return_onesided, scaling
    found = _Segments("welch", x, axis, fs, *options, usual_overlap=1 / 2)
    return found.frequencies, pb.moveaxis(found.power().mean(-2), -1, found.axis)
