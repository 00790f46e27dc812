"""Time SciPy's filters, interpolants and distances on tensors, eagerly, against SciPy itself.

    python signals.py                 # all calls
    python signals.py lfilter cdist   # those whose names start so

The last two columns are the times of a value, and of a value with its gradient in every argument,
over the time of SciPy's value.
"""

import sys
import time
from types import SimpleNamespace

import numpy as np
import scipy

import pullback as pb
from pullback_scipy import fft, interpolate, ndimage, signal, spatial

OURS = SimpleNamespace(
    fft=fft, interpolate=interpolate, ndimage=ndimage, signal=signal, spatial=spatial
)
rng = np.random.default_rng(0)
samples, image, taps = rng.normal(size=100_000), rng.normal(size=(512, 512)), rng.normal(size=64)
butterworth, sections = scipy.signal.butter(4, 0.2), scipy.signal.butter(8, 0.2, output="sos")
warp = np.indices(image.shape) + rng.normal(size=(2, *image.shape))
knots, points = np.arange(1000.0), rng.uniform(0, 511, (100_000, 2))
table, grid = (knots, samples[:1000]), (knots[:512], image)
narrow, wide = rng.normal(size=(2, 2000, 3)), rng.normal(size=(2, 2000, 64))

CALLS = {
    "lfilter": (lambda sp, *args: sp.signal.lfilter(*args), *butterworth, samples),
    "lfilter, FIR": (lambda sp, b, x: sp.signal.lfilter(b, 1, x), taps, samples),
    "sosfilt": (lambda sp, *args: sp.signal.sosfilt(*args), sections, samples),
    "filtfilt": (lambda sp, *args: sp.signal.filtfilt(*args), *butterworth, samples),
    "convolve": (lambda sp, *args: sp.signal.convolve(*args), samples, taps),
    "convolve2d": (lambda sp, *args: sp.signal.convolve2d(*args), image, image[:5, :5]),
    "fftconvolve": (lambda sp, *args: sp.signal.fftconvolve(*args), image, image[:31, :31]),
    "fft2": (lambda sp, x: sp.fft.fft2(x).real, image),
    "dctn": (lambda sp, x: sp.fft.dctn(x), image),
    "gaussian_filter": (lambda sp, x: sp.ndimage.gaussian_filter(x, 3), image),
    "uniform_filter": (lambda sp, x: sp.ndimage.uniform_filter(x, 15), image),
    "sobel": (lambda sp, x: sp.ndimage.sobel(x), image),
    "map_coordinates, 1": (lambda sp, *xs: sp.ndimage.map_coordinates(*xs, order=1), image, warp),
    "map_coordinates, 3": (lambda sp, *args: sp.ndimage.map_coordinates(*args), image, warp),
    "interp1d": (lambda sp, x, y, at: sp.interpolate.interp1d(x, y)(at), *table, points),
    "CubicSpline": (
        lambda sp, x, y, at: sp.interpolate.CubicSpline(x, y)(at), *table, points,
    ),
    "interpn": (
        lambda sp, x, values, at: sp.interpolate.interpn((x, x), values, at), *grid, points,
    ),
    "cdist, 3 features": (lambda sp, *args: sp.spatial.distance.cdist(*args), *narrow),
    "cdist, 64 features": (lambda sp, *args: sp.spatial.distance.cdist(*args), *wide),
    "pdist": (lambda sp, x: sp.spatial.distance.pdist(x), narrow[0]),
}  # fmt: skip


def least_time(f, *args):
    """The best of as many calls as fit in a fifth of a second, after one to warm up."""
    f(*args)
    times = []
    while sum(times) < 0.2:
        start = time.perf_counter()
        f(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def with_gradient(call, *args):
    value, pull = pb.vjp(lambda *xs: call(OURS, *xs), *args)
    return pull(value)


if __name__ == "__main__":
    print(f"{'call':20}{'SciPy, ms':>10}{'value':>8}{'gradient':>10}")
    for name, (call, *arrays) in CALLS.items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            tensors = [pb.tensor(x) for x in arrays]
            np.testing.assert_allclose(call(OURS, *tensors), call(scipy, *arrays), atol=1e-9)
            theirs = least_time(call, scipy, *arrays)
            value = least_time(call, OURS, *tensors) / theirs
            both = least_time(with_gradient, call, *tensors) / theirs
            print(f"{name:20}{1000 * theirs:10.1f}{value:8.1f}{both:10.1f}", flush=True)
