"""`interp1d`, which looks values up in a table."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import tensor_like
from pullback_scipy._shapes import trailing
from pullback_scipy.interpolate._bsplines import make_interp_spline
from pullback_scipy.interpolate._samples import Interpolant, in_place_of, query, samples

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_SIDES = {"nearest": "left", "nearest-up": "right", "previous": "right", "next": "left"}


class interp1d(Interpolant):
    """A function of one variable, from its samples. It always keeps copies of them."""

    def __init__(
        self, x: Any, y: Any, kind: str | int = "linear", axis: int = -1, copy: bool = True,
        bounds_error: bool | None = None, fill_value: Any = np.nan, assume_sorted: bool = False,
    ) -> None:  # fmt: skip
        if not isinstance(kind, int) and kind not in (*_DEGREES, *_SIDES, "linear"):
            raise NotImplementedError(f"interp1d has no kind {kind!r}")
        x, y, self.axis = samples(x, y, axis, 1)
        if not assume_sorted:
            order = pb.argsort(x, kind="stable")
            x, y = x[order], y[order]
        self.x, self._y, self._kind, self.fill_value = x, y, kind, fill_value
        if self._extrapolates and bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        degree = kind if isinstance(kind, int) else _DEGREES.get(kind)
        self._spline = (
            None if degree is None else make_interp_spline(x, y, degree, check_finite=False)
        )

    @classmethod
    def _from_scipy(cls, theirs: Any) -> Self:
        kind = theirs._spline.k if theirs._kind == "spline" else theirs._kind
        return cls(
            theirs.x,
            theirs.y,
            kind,
            theirs.axis,
            True,
            theirs.bounds_error,
            theirs.fill_value,
            True,
        )

    @property
    def y(self) -> Tensor:
        """The values, in the order of `x`."""
        return pb.moveaxis(self._y, 0, self.axis)

    @property
    def _extrapolates(self) -> bool:
        return isinstance(self.fill_value, str) and self.fill_value == "extrapolate"

    def _looked_up(self, x: Tensor, knots: Tensor, y: Tensor) -> Tensor:
        if self._spline is not None:
            return self._spline(x)
        if self._kind != "linear":
            edges = {"previous": knots[1:], "next": knots[:-1]}.get(str(self._kind))
            edges = knots[1:] / 2 + knots[:-1] / 2 if edges is None else edges
            return y[pb.searchsorted(edges, x, side=_SIDES[str(self._kind)])]
        # SciPy has two formulas, which differ at a repeated knot and beside a missing value.
        if y.ndim == 1 and y.dtype.kind == "f" and not self._extrapolates:
            return pb.interp(x, knots, y).astype(y.dtype, copy=False)
        piece = pb.searchsorted(knots[1:-1], x, side="left")
        if len(knots) == 1:
            return y[piece]
        gaps = trailing(pb.diff(knots), y.ndim)
        slopes = (pb.diff(y, axis=0) / pb.where(gaps == 0, 1, gaps))[piece]
        return y[piece] + slopes * trailing(x - knots[piece], slopes.ndim)

    def __call__(self, x: Any) -> Tensor:
        """Give the values at `x`."""
        x, knots, y = query(x, self.x, self._y)
        if self.bounds_error:
            message = "A value in x_new is outside the interpolation range."
            x = checked(x, ~((x < knots[0]) | (x > knots[-1])), ValueError, message)
        found, fill = self._looked_up(x, knots, y), self.fill_value
        if self._extrapolates:
            fill = {"previous": (np.nan, y[-1]), "next": (y[0], np.nan)}.get(str(self._kind))
        elif not (isinstance(fill, tuple) and len(fill) == 2):
            fill = fill, fill
        if fill is not None and not self.bounds_error:
            for value, is_past in zip(fill, (x < knots[0], x > knots[-1]), strict=True):
                value = tensor_like(y, np.nan if value is None else value)
                value = pb.broadcast_to(value, y.shape[1:] or (1,)).reshape(y.shape[1:])
                found = pb.where(trailing(is_past, found.ndim), value, found)
        return in_place_of(found, x.ndim, self.axis)
