"""Interpolation on a rectilinear grid of any rank."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import floating, tensor_like
from pullback_scipy._shapes import trailing
from pullback_scipy._stencils import Stencil, interpolated
from pullback_scipy._unsupported import refuses, unsupported
from pullback_scipy.interpolate._bsplines import basis, make_interp_spline
from pullback_scipy.interpolate._samples import Interpolant, interval, query

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def _check_method(method: str) -> None:
    known = ["linear", "nearest", *_DEGREES]
    if method in ("pchip", "splinef2d", *(f"{name}_legacy" for name in _DEGREES)):
        raise unsupported("Interpolation on a grid", "method", method, f"Take one of {known}.")
    if method not in known:
        raise ValueError(f"Method {method!r} is not defined. Take one of {known}.")


def _ascending(line: Tensor, values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    if line.shape != values.shape[axis : axis + 1] or not line.size:
        raise ValueError(
            f"The points of dimension {axis}, of shape {line.shape}, do not fit values of shape "
            f"{values.shape}."
        )
    steps = pb.arange(len(line), device=line.device)
    order = pb.where(line[0] > line[-1], pb.flip(steps), steps)
    line, message = line[order], f"The points in dimension {axis} must be strictly monotonic."
    return checked(line, line[1:] > line[:-1], ValueError, message), pb.take(values, order, axis)


def _neighbours(line: Tensor, x: Tensor, method: str) -> Stencil:
    first = interval(line, x)
    if len(line) == 1:
        return Stencil(first, [])
    t = (x - line[first]) / pb.diff(line)[first]
    return Stencil(first + (t > 0.5), []) if method == "nearest" else Stencil(first, [1 - t, t])


class RegularGridInterpolator(Interpolant):
    """A function of several variables, from its values on a grid. Splines are solved exactly."""

    @refuses("solver", "solver_args")
    def __init__(
        self, points: Sequence[Any], values: Any, method: str = "linear", bounds_error: bool = True,
        fill_value: Any = np.nan, *, solver: Any = None, solver_args: Any = None,
    ) -> None:  # fmt: skip
        _check_method(method)
        values, *lines = floating(values, *points)
        for axis, line in enumerate(lines):
            lines[axis], values = _ascending(line, values, axis)
        self.grid, self.values, self.method = tuple(lines), values, method
        self.bounds_error, self.fill_value = bounds_error, fill_value
        self._splines = {method: self._spline(method)} if method in _DEGREES else {}

    @classmethod
    def _from_scipy(cls, theirs: Any) -> Self:
        return cls(
            theirs.grid, theirs.values, theirs.method, theirs.bounds_error, theirs.fill_value
        )

    def _spline(self, method: str) -> list[Tensor]:
        """Give the coefficients, and then each axis's knots."""
        c, knots = self.values, []
        for axis, line in enumerate(self.grid):
            spline = make_interp_spline(line, c, _DEGREES[method], axis=axis, check_finite=False)
            c = pb.moveaxis(spline.c, 0, axis)
            knots.append(spline.t)
        return [c, *knots]

    def _points(self, xi: Any) -> Tensor:
        """Give the points with their coordinates last."""
        count = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = pb.stack(pb.broadcast_arrays(*floating(*xi, self.grid[0])[:-1]), -1)
        else:
            xi = query(xi[0] if isinstance(xi, tuple) else xi, self.grid[0])[0]
            xi = xi.reshape(-1, count) if xi.ndim == 1 and not len(xi) % count else xi
        if xi.shape[-1:] != (count,):
            raise ValueError(f"Points of shape {xi.shape} do not have {count} coordinates last.")
        return xi  # type: ignore[no-any-return]

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Tensor:
        """Give the values at the points `xi`. For a spline, `nu` orders a partial derivative."""
        _check_method(method := method or self.method)
        xi, values, *grid = query(self._points(xi), self.values, *self.grid)
        xs = list(pb.moveaxis(xi, -1, 0))
        is_past = [(x < line[0]) | (x > line[-1]) for x, line in zip(xs, grid, strict=True)]
        outside, is_nan = (functools.reduce(pb.logical_or, m) for m in (is_past, map(pb.isnan, xs)))
        if method in _DEGREES:
            _, values, *knots = query(xi, *(self._splines.get(method) or self._spline(method)))
            axes = zip(knots, xs, [0] * len(xs) if nu is None else nu, strict=True)
            stencils = [basis(t, _DEGREES[method], x, order) for t, x, order in axes]
        elif nu is not None:
            raise ValueError(f"Can only compute derivatives for the methods {[*_DEGREES]}.")
        else:
            stencils = [_neighbours(line, x, method) for line, x in zip(grid, xs, strict=True)]
        y = interpolated(values, stencils)
        if self.bounds_error:
            message = "One of the requested xi is out of bounds."
            return checked(y, ~(outside | is_nan), ValueError, message)
        if self.fill_value is not None:
            y = pb.where(trailing(outside, y.ndim), tensor_like(y, self.fill_value), y)
        return pb.where(trailing(is_nan, y.ndim), np.nan, y)


def interpn(
    points: Sequence[Any], values: Any, xi: Any, method: str = "linear", bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Tensor:  # fmt: skip
    """Evaluate a `RegularGridInterpolator`."""
    return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
