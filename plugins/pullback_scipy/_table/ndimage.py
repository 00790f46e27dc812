"""`scipy.ndimage`."""

from __future__ import annotations

from pullback_scipy._table import complexes, reals, row

_IMAGE, _SIGMA = reals(4, 5), reals(low=0.7, high=0.8)
_POINTS = reals(2, 6, low=-2, high=6)

CASES = [
    row("ndimage.correlate", _IMAGE, reals(2, 3), None, "constant", reals(), (-1, 1)),
    row("ndimage.convolve", complexes(3, 4), complexes(2, 2), mode="wrap"),
    row("ndimage.correlate1d", _IMAGE, reals(4), 0, mode="mirror", origin=1),
    row("ndimage.convolve1d", reals(2), reals(6), origin=-1),
    row("ndimage.gaussian_filter", _IMAGE, reals(2, low=0.5), (2, 1), radius=3),
    row("ndimage.gaussian_filter1d", _IMAGE, _SIGMA, mode="nearest").but(data_dependent=True),
    row("ndimage.gaussian_laplace", _IMAGE, _SIGMA, radius=2),
    row("ndimage.gaussian_gradient_magnitude", _IMAGE, sigma=0.8),
    row("ndimage.uniform_filter", _IMAGE, (2, 3), mode=("wrap", "nearest"), origin=(-1, 1)),
    row("ndimage.uniform_filter1d", _IMAGE, 4, 0),
    row("ndimage.sobel", _IMAGE, 0),
    row("ndimage.prewitt", _IMAGE),
    row("ndimage.laplace", _IMAGE),
    row("ndimage.spline_filter", _IMAGE, 4).but(without=["single"]),
    row("ndimage.spline_filter1d", reals(70), mode="reflect").but(without=["single"]),
    row("ndimage.map_coordinates", _IMAGE, _POINTS, None, 1, "constant", reals()).but(
        without=["empty"]
    ),
    row("ndimage.map_coordinates", reals(5), reals(1, 4, low=-9, high=9), mode="reflect").but(
        without=["empty"]
    ),
    row("ndimage.affine_transform", _IMAGE, reals(2, 3), 0, (2, 2), order=2, mode="grid-wrap").but(
        without=["empty"]
    ),
    row("ndimage.shift", reals(5), reals(), order=5, mode="nearest"),
    row("ndimage.zoom", reals(4), 1.5, order=2).but(without=["empty"]),
    row(
        lambda sp, x, angle: sp.ndimage.rotate(
            x, 90 * angle, reshape=False, order=1, mode="mirror"
        ),
        reals(3, 2, 2),
        reals(),
    ).but(without=["empty"]),
]
