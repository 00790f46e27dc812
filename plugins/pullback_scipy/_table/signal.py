"""`scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback_scipy._table import complexes, reals, row

_POLES = reals(3, low=-0.4, high=0.4, then=lambda a: a + np.array([2, 0, 0]))
_SECTIONS = reals(2, 6, low=0.1, high=0.4)


def _monic(sos: Any) -> Any:
    return sos * (np.arange(6) != 3) + (np.arange(6) == 3)


CASES = [
    row("signal.convolve", reals(3, 4), reals(2, 5), "same", "direct").but(without=["empty"]),
    row("signal.convolve", reals(3), complexes(6), "valid", "fft").but(without=["empty"]),
    row("signal.correlate", complexes(5), complexes(4), "same").but(without=["empty"]),
    row("signal.fftconvolve", reals(2, 5), reals(1, 4), "same", axes=1),
    row("signal.oaconvolve", reals(7), reals(3)),
    row("signal.convolve2d", reals(3, 4), reals(2, 3), "full", "fill", reals()).but(
        without=["empty"]
    ),
    row("signal.correlate2d", reals(3, 4), reals(2, 4), "same", "symm").but(without=["empty"]),
    row("signal.lfilter", reals(2), _POLES, reals(6, 2), 0, reals(2, 1)),
    row("signal.lfilter", complexes(4), _POLES, complexes(2), -1, complexes(3)),
    row("signal.lfilter", reals(3), reals(low=1), reals(2, 5), 1, reals(2, 2)),
    row("signal.lfilter_zi", reals(4), _POLES).but(without=["empty"]),
    row("signal.filtfilt", reals(2), _POLES, reals(11)),
    row(
        lambda sp, sos, x, zi: sp.signal.sosfilt(_monic(sos), x, zi=zi),
        _SECTIONS,
        reals(5),
        reals(2, 2),
    ),
    row(lambda sp, sos: sp.signal.sosfilt_zi(_monic(sos)), _SECTIONS).but(without=["empty"]),
    row(
        lambda sp, sos, x: sp.signal.sosfiltfilt(_monic(sos), x, 0, "even", 2),
        _SECTIONS,
        reals(5, 2),
    ),
    row("signal.hilbert", reals(5, 2), 6, 0),
    row(lambda sp, x: sp.signal.spectrogram(x, 3.0, nperseg=4)[2], reals(9)),
    row(lambda sp, x, w: sp.signal.welch(x, 2.0, w, detrend="linear")[1], reals(8), reals(5)).but(
        without=["empty"]
    ),
]
