"""Cases for `pullback.fft`."""

from pullback.testing._table import Case, complexes, integers, reals

CASES = [
    Case("fft.fft", complexes(2, 5)),
    Case("fft.fft", integers(4)),
    Case("fft.ifft", reals(4, 2), 6, 0, "ortho"),
    Case("fft.rfft", reals(2, 5)),
    Case("fft.rfft", reals(6, 2), 4, 0, "forward"),
    Case("fft.irfft", complexes(2, 4)),
    Case("fft.irfft", complexes(2, 3), 5, 0, "ortho"),
    Case("fft.hfft", complexes(4), 5),
    Case("fft.ihfft", reals(6), norm="forward"),
    Case("fft.fft2", reals(2, 3, 4)),
    Case("fft.ifft2", complexes(3, 4), (2, 5)),
    Case("fft.rfft2", reals(3, 4)),
    Case("fft.irfft2", complexes(3, 4)),
    Case("fft.fftn", complexes(2, 3, 2), (-1, 3), (1, 0)),
    Case("fft.ifftn", complexes(2, 3, 2)),
    Case("fft.rfftn", reals(3, 2, 4), axes=(2, 0)),
    Case("fft.irfftn", complexes(3, 2, 4), (3, 5), (2, 0), "forward"),
    Case("fft.fftshift", reals(3, 4)),
    Case("fft.ifftshift", reals(3, 5), 1),
    Case("fft.fftfreq", 5, reals(low=1)).but(without=("single",)),
    Case("fft.rfftfreq", 6, 0.1),
]
