"""Linear filters and spline interpolation of images, as in `scipy.ndimage`.

SciPy gives a result the dtype of its input. An integer result would have no gradient, so an integer
input needs a floating `output`.
"""

from pullback_scipy.ndimage._filters import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    laplace,
    prewitt,
    sobel,
    uniform_filter,
    uniform_filter1d,
)
from pullback_scipy.ndimage._geometry import affine_transform, map_coordinates, rotate, shift, zoom
from pullback_scipy.ndimage._splines import spline_filter, spline_filter1d

__all__ = [
    "affine_transform", "convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter",
    "gaussian_filter1d", "gaussian_gradient_magnitude", "gaussian_laplace", "laplace",
    "map_coordinates", "prewitt", "rotate", "shift", "sobel", "spline_filter", "spline_filter1d",
    "uniform_filter", "uniform_filter1d", "zoom",
]  # fmt: skip
