"""Piecewise polynomials in the power basis."""

from __future__ import annotations

import math
import operator
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import floating, tensor_like
from pullback_scipy._shapes import trailing
from pullback_scipy.interpolate._samples import (
    Interpolant,
    extrapolation,
    in_place_of,
    interval,
    query,
    within,
    wrapped,
)


def _horner(coefficients: list[Tensor], t: Tensor) -> Tensor:
    y, *lower = coefficients
    t = trailing(t, y.ndim)
    for coefficient in lower:
        y = y * t + coefficient
    return y if lower else pb.where(pb.isnan(t), np.nan, y)


def _derived(c: Tensor, nu: int) -> Tensor:
    if nu >= len(c):
        return pb.zeros_like(c[:1])
    factors = [float(math.perm(power, nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[:-nu] * trailing(tensor_like(c, factors), c.ndim) if nu else c


def _integrated(c: Tensor, x: Tensor) -> Tensor:
    raised = c / trailing(tensor_like(c, np.arange(len(c), 0, -1)), c.ndim)
    areas = _horner([*raised, pb.zeros_like(c[0])], pb.diff(x))
    return pb.concatenate(
        [raised, pb.cumulative_sum(areas[:-1], axis=0, include_initial=True)[None]]
    )


class PPoly(Interpolant):
    """From `x[i]` to `x[i + 1]`, a polynomial in `t - x[i]` with the coefficients `c[:, i]`."""

    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        c, x = floating(c, x)
        if c.ndim < 2 or x.ndim != 1:
            raise ValueError("`c` must have at least two dimensions, and `x` one.")
        axis = normalize_axis_index(axis, c.ndim - 1)
        c = pb.moveaxis(c, (axis, axis + 1), (0, 1))
        if not (len(c) and c.shape[1] == len(x) - 1 > 0):
            raise ValueError(f"coefficients of shape {c.shape} do not fit {len(x)} breakpoints")
        is_monotonic = pb.diff(x) * (x[-1] - x[0]) >= 0
        x = checked(x, is_monotonic, ValueError, "`x` must be strictly increasing or decreasing.")
        self._hold(c.copy(), x.copy(), extrapolate, axis)

    def _hold(self, c: Tensor, x: Tensor, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = extrapolate is None or extrapolation(extrapolate)

    @classmethod
    def construct_fast(cls, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Self:
        """Check nothing, and take `c` with its powers and its pieces first."""
        self, (c, x) = object.__new__(cls), floating(c, x)
        self._hold(c, x, extrapolate, axis)
        return self

    @classmethod
    def _from_scipy(cls, theirs: Any) -> Self:
        return cls.construct_fast(theirs.c, theirs.x, theirs.extrapolate, theirs.axis)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Tensor:
        """Give the values at `x`, or their derivative of order `nu`."""
        if operator.index(nu) < 0:
            raise ValueError("Order of derivative cannot be negative")
        x, edges, c = query(x, self.x, self.c)
        extrapolate = self.extrapolate if extrapolate is None else extrapolation(extrapolate)
        if extrapolate == "periodic":
            x = wrapped(x, edges[0], edges[-1])
        direction = pb.sign(edges[-1] - edges[0])
        piece = interval(direction * edges, direction * x)
        y = _horner([row[piece] for row in _derived(c, nu)], x - edges[piece])
        if not extrapolate:
            y = within(y, x, edges.min(), edges.max())
        return in_place_of(y, x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """Give the derivative of order `nu`, as another piecewise polynomial."""
        if nu < 0:
            return self.antiderivative(-nu)
        c = _derived(self.c, nu).copy()
        return self.construct_fast(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Self:
        """Give the integral from `x[0]`, taken `nu` times."""
        if nu <= 0:
            return self.derivative(-nu)
        c = self.c
        for _ in range(nu):
            c = _integrated(c, self.x)
        return self.construct_fast(c, self.x, self.extrapolate is True, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Tensor:
        """Give the integral from `a` to `b`."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolation(extrapolate)
        area = self.antiderivative()
        if extrapolate != "periodic":
            return area(b, 0, extrapolate) - area(a, 0, extrapolate)
        return periodic_integral(area, a, b, self.x[0], self.x[-1])


def periodic_integral(area: Any, a: Any, b: Any, start: Tensor, end: Tensor) -> Tensor:
    """Integrate a periodic function, from its antiderivative over one period."""

    def up_to(limit: Any) -> Any:
        limit, first, last = query(limit, start, end)
        periods = pb.floor((limit - first) / (last - first))
        rest = limit - periods * (last - first)
        return periods * (area(last, 0, True) - area(first, 0, True)) + area(rest, 0, True)

    return up_to(b) - up_to(a)  # type: ignore[no-any-return]
