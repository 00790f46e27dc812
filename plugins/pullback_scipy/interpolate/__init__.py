"""Interpolation, as in `scipy.interpolate`. Gradients reach the knots, the values and the points.

A spline's banded system is solved on the CPU, wherever its tensors are. All else stays on their
device.
"""

from typing import Any as _Any

from pullback_scipy._common import scipy as _scipy
from pullback_scipy.interpolate._bsplines import BSpline, make_interp_spline
from pullback_scipy.interpolate._cubics import (
    Akima1DInterpolator,
    CubicHermiteSpline,
    CubicSpline,
    PchipInterpolator,
    pchip_interpolate,
)
from pullback_scipy.interpolate._grids import RegularGridInterpolator, interpn
from pullback_scipy.interpolate._piecewise import PPoly
from pullback_scipy.interpolate._tables import interp1d

__all__ = [
    "Akima1DInterpolator", "BSpline", "CubicHermiteSpline", "CubicSpline", "PPoly",
    "PchipInterpolator", "RegularGridInterpolator", "interp1d", "interpn", "make_interp_spline",
    "pchip_interpolate",
]  # fmt: skip

_CONVERTERS: dict[type, _Any] = {
    getattr(_scipy("interpolate"), kind.__name__): kind._from_scipy
    for kind in (
        Akima1DInterpolator, BSpline, CubicHermiteSpline, CubicSpline, PPoly, PchipInterpolator,
        RegularGridInterpolator, interp1d,
    )
}  # fmt: skip
