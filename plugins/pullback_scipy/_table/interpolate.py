"""`scipy.interpolate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback_scipy._table import Case, complexes, reals, row


def _knots(count: int) -> Any:
    """From below 0 to above 1."""
    return reals(count, low=-0.04, high=0.04, then=lambda x: x + np.linspace(-0.1, 1.1, count))


_INSIDE, _AROUND = reals(3, low=0, high=1), reals(4, low=-0.5, high=1.5)


def _curve(name: str, *options: Any, count: int = 5, **settings: Any) -> Case:
    def evaluated(sp: Any, x: Any, y: Any, at: Any) -> Any:
        return getattr(sp.interpolate, name)(x, y, *options, **settings)(at)

    return row(evaluated, _knots(count), reals(count), _INSIDE).but(name=f"interpolate.{name}")


def _calculus(curve: Any, at: Any) -> Any:
    return curve.derivative()(at), curve.antiderivative()(at), curve.integrate(at[0], at[1])


CASES = [
    _curve("interp1d"),
    _curve("interp1d", "quadratic"),
    _curve("interp1d", "nearest"),
    _curve("CubicSpline"),
    _curve("PchipInterpolator"),
    _curve("Akima1DInterpolator", method="makima"),
    row("interpolate.pchip_interpolate", _knots(3), reals(3, 2), _INSIDE, 1),
    row(
        lambda sp, x, y, fill, at: sp.interpolate.interp1d(
            x[::-1], y, bounds_error=False, fill_value=(fill, 0)
        )(at),
        _knots(3), reals(2, 3), reals(2), _AROUND,
    ),
    row(
        lambda sp, x, y, end, at: sp.interpolate.CubicSpline(x, y, 1, ((1, end), (2, end)))(at, 1),
        _knots(4), complexes(2, 4), reals(2), _AROUND,
    ),
    row(
        lambda sp, x, y, at: sp.interpolate.CubicSpline(x, y[[0, 1, 2, 0]], 0, "periodic")(at),
        _knots(4), reals(3), _AROUND,
    ),
    row(
        lambda sp, x, y, slopes, at: sp.interpolate.CubicHermiteSpline(x, y, slopes)(at),
        _knots(3), reals(3), reals(3), _AROUND,
    ),
    row(
        lambda sp, c, x, at: _calculus(sp.interpolate.PPoly(c, x, "periodic"), at),
        reals(3, 2), _knots(3), _INSIDE,
    ).but(name="interpolate.PPoly"),
    row(
        lambda sp, t, c, at: _calculus(sp.interpolate.BSpline(t, c, 2), at),
        _knots(7), reals(4), _INSIDE,
    ).but(name="interpolate.BSpline"),
    row(
        lambda sp, x, y, at: sp.interpolate.make_interp_spline(x, y, bc_type="natural")(at),
        _knots(3), reals(3, 2), _AROUND,
    ),
    row(
        lambda sp, x, y, values, at: sp.interpolate.RegularGridInterpolator(
            (x, y[::-1]), values, bounds_error=False, fill_value=None
        )(at),
        _knots(3), _knots(2), reals(3, 2, 2), reals(4, 2, low=-0.5, high=1.5),
    ),
    row(
        lambda sp, x, values, at: sp.interpolate.interpn((x,), values, at, "cubic"),
        _knots(5), reals(5), _INSIDE,
    ),
]  # fmt: skip
