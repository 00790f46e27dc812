"""`scipy.fft`."""

from __future__ import annotations

from pullback_scipy._table import complexes, reals, row

_FOURIER = {
    "fft": complexes, "ifft": complexes, "rfft": reals, "irfft": complexes, "hfft": complexes,
    "ihfft": reals,
}  # fmt: skip
_TYPES = {"dct": (1, 2), "idct": (2, 4), "dst": (2, 1), "idst": (4, 2)}

CASES = [
    *(row(f"fft.{name}", sample(3, 2), 5, 0) for name, sample in _FOURIER.items()),
    *(row(f"fft.{name}2", sample(2, 3), norm="ortho") for name, sample in _FOURIER.items()),
    *(
        row(f"fft.{name}n", sample(2, 3), (3, -1), norm="forward")
        for name, sample in _FOURIER.items()
    ),
    *(row(f"fft.{name}", complexes(2, 4), kinds[0], 5) for name, kinds in _TYPES.items()),
    *(
        row(f"fft.{name}n", reals(3, 4), kinds[1], (3, 2), norm="ortho")
        for name, kinds in _TYPES.items()
    ),
    row("fft.dct", reals(4), 3, norm="forward", orthogonalize=True),
    row("fft.fftshift", reals(3, 4)),
    row("fft.ifftshift", reals(3, 4), 0),
    row("fft.fftfreq", 5, reals(low=0.5)),
    row("fft.rfftfreq", 4, reals(low=0.5)),
]
