"""Splines in the B-spline basis."""

from __future__ import annotations

import operator
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import floating, tensor_like
from pullback_scipy._shapes import trailing
from pullback_scipy._stencils import Stencil, interpolated
from pullback_scipy._unsupported import unsupported
from pullback_scipy.interpolate._piecewise import periodic_integral
from pullback_scipy.interpolate._samples import (
    Interpolant,
    extrapolation,
    finite,
    in_place_of,
    increasing,
    interval,
    query,
    samples,
    solved,
    within,
    wrapped,
)

_NAMED_ENDS = {"clamped": [(1, 0)], "natural": [(2, 0)], "not-a-knot": []}


def _constant(x: Tensor, value: float) -> Tensor:
    return pb.where(pb.isnan(x), np.nan, tensor_like(x, value))


def basis(t: Tensor, k: int, x: Tensor, nu: int = 0) -> Stencil:
    """Give the B-splines that are not zero at `x`, or their derivatives, by de Boor's recursion."""
    if operator.index(nu) < 0:
        raise ValueError("Order of derivative cannot be negative")
    first = interval(t[k : len(t) - k], x)
    if nu > k or not k:
        return Stencil(first, [_constant(x, not nu)])
    knots = [t[j:][first] for j in range(1, 2 * k + 1)]
    offsets = [x - knot for knot in knots]
    values = [_constant(x, 1)]
    for degree in range(1, k + 1):
        raised: list[Any] = []
        for j, value in enumerate(values):
            low, high = k - degree + j, k + j
            span = knots[high] - knots[low]
            share = value / pb.where(span == 0, np.inf, span)  # on no span, a B-spline is 0
            if degree > k - nu:
                falling = rising = degree * share
            else:
                falling, rising = share * offsets[high], share * offsets[low]
            raised[-1:] = [raised[-1] - falling if raised else -falling, rising]
        values = raised
    return Stencil(first, values)


class BSpline(Interpolant):
    """The sum of the B-splines of degree `k` on the knots `t`, weighted by `c`."""

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        (t, c), k = floating(t, c), operator.index(k)
        axis = normalize_axis_index(axis, c.ndim)
        if k < 0 or t.ndim != 1 or not k < len(t) - k - 1 <= c.shape[axis]:
            raise ValueError(
                f"Knots, coefficients and degree are inconsistent: {t.shape}, {c.shape} and {k}."
            )
        t = checked(t, t[1:] >= t[:-1], ValueError, "Knots must be in a non-decreasing order.")
        self._hold(t.copy(), pb.moveaxis(c, axis, 0).copy(), k, extrapolate, axis)

    def _hold(self, t: Tensor, c: Tensor, k: int, extrapolate: Any, axis: int) -> None:
        self.t, self.c, self.k, self.axis = t, c, k, axis
        self.extrapolate = extrapolation(extrapolate)

    @classmethod
    def construct_fast(cls, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Self:
        """Check nothing, and take `c` with its axis first."""
        self, (t, c) = object.__new__(cls), floating(t, c)
        self._hold(t, c, k, extrapolate, axis)
        return self

    @classmethod
    def _from_scipy(cls, theirs: Any) -> Self:
        return cls.construct_fast(theirs.t, theirs.c, theirs.k, theirs.extrapolate, theirs.axis)

    @property
    def tck(self) -> tuple[Tensor, Tensor, int]:
        """The knots, the coefficients and the degree."""
        return self.t, self.c, self.k

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Tensor:
        """Give the values at `x`, or their derivative of order `nu`."""
        x, t, c = query(x, self.t, self.c)
        extrapolate = self.extrapolate if extrapolate is None else extrapolation(extrapolate)
        start, end = t[self.k], t[-self.k - 1]
        if extrapolate == "periodic":
            x = wrapped(x, start, end)
        y = interpolated(c, [basis(t, self.k, x, nu)])
        return in_place_of(y if extrapolate else within(y, x, start, end), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """Give the derivative of order `nu`, as another spline."""
        if nu < 0:
            return self.antiderivative(-nu)
        t, c, k = self.tck
        if nu > k:
            raise ValueError(f"Order of derivative ({nu}) must be <= order of spline ({k})")
        for degree in range(k, k - nu, -1):
            spans = t[degree + 1 : -1] - t[1 : -degree - 1]
            spans = checked(spans, spans > 0, ValueError, "The spline has repeated inner knots.")
            t, c = t[1:-1], degree * pb.diff(c[: len(spans) + 1], axis=0) / trailing(spans, c.ndim)
        return self.construct_fast(t, c, k - nu, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> Self:
        """Give the integral from `t[0]`, taken `nu` times."""
        if nu <= 0:
            return self.derivative(-nu)
        t, c, k = self.tck
        for order in range(k + 1, k + nu + 1):
            spans = trailing(t[order:] - t[:-order], c.ndim)
            c = pb.cumulative_sum(c[: len(spans)] * spans, axis=0, include_initial=True) / order
            t = pb.pad(t, 1, "edge")
        return self.construct_fast(t, c, k + nu, self.extrapolate is True, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Tensor:
        """Give the integral from `a` to `b`. Where it does not extrapolate, the spline is 0."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolation(extrapolate)
        area, start, end = self.antiderivative(), self.t[self.k], self.t[-self.k - 1]
        if extrapolate == "periodic":
            return periodic_integral(area, a, b, start, end)
        if not extrapolate:
            a, b = (pb.clip(*query(limit, start, end)) for limit in (a, b))
        return area(b, 0, True) - area(a, 0, True)


def _conditions(end: Any) -> list[tuple[int, Any]]:
    if isinstance(end, str) and end not in _NAMED_ENDS:
        raise ValueError(f"Unknown boundary condition: {end!r}")
    return list(_NAMED_ENDS[end] if isinstance(end, str) else end or [])


def _knots(x: Tensor, k: int, has_conditions: bool) -> Tensor:
    """With no conditions at the ends, the outer samples are not knots."""
    if has_conditions or k == 1:
        inner = x[1:-1]
    else:
        candidates, left_out = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
        inner = candidates[left_out : len(candidates) - left_out]
    return pb.concatenate([pb.repeat(x[:1], k + 1), inner, pb.repeat(x[-1:], k + 1)])


def _collocated(rows: list[Stencil], k: int) -> Tensor:
    """Give the band of the matrix with these rows."""
    first = pb.concatenate([row.first for row in rows])
    entries = pb.concatenate([pb.stack(list(row.weights), 1) for row in rows])
    places = pb.arange(len(first), device=first.device)
    columns = first[:, None] + pb.arange(k + 1, device=first.device)
    is_banded = (first <= places) & (places <= first + k)
    message = "The knots do not interlace with `x`, so the collocation matrix is singular."
    diagonals = checked(k + places[:, None] - columns, is_banded, np.linalg.LinAlgError, message)
    band = pb.zeros((2 * k + 1, len(first)), entries.dtype, device=first.device)
    band[diagonals, columns] = entries
    return band


def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0,
    check_finite: bool = True,
) -> BSpline:  # fmt: skip
    """Give the spline of degree `k` through the samples."""
    if isinstance(bc_type, str) and bc_type == "periodic":
        raise unsupported("make_interp_spline", "bc_type", bc_type, "Use CubicSpline.")
    left, right = map(_conditions, (bc_type,) * 2 if isinstance(bc_type, str | None) else bc_type)
    others = [value for _, value in left + right] + ([] if t is None else [t])
    (x, y, *_), k = floating(x, y, *others), operator.index(k)
    x, y, axis = samples(x, y, axis, max(k + 1 - len(left + right), 1))
    if check_finite:
        x, y = finite(x, "x"), finite(y, "y")
    x = increasing(x)
    if k < 0 or (not k and (others or t is not None)):
        raise ValueError("k must not be negative, and k=0 takes neither `t` nor `bc_type`.")
    if not k:
        return BSpline.construct_fast(pb.pad(x, (0, 1), "edge"), y, 0, axis=axis)
    if k == 1 and not others:
        return BSpline.construct_fast(_knots(x, 1, False), y, 1, axis=axis)
    t = _knots(x, k, bool(left or right)) if t is None else tensor_like(x, t).copy()
    if t.ndim != 1 or len(t) - k - 1 != len(x) + len(left + right):
        raise ValueError(
            f"{t.size} knots of degree {k} do not fit {len(x)} samples and {len(left + right)} "
            "derivatives at the ends."
        )
    if not all(0 <= nu <= k for nu, _ in left + right):
        raise ValueError(f"The order of a derivative in `bc_type` must be from 0 to {k}.")
    is_sorted = (t[1:] >= t[:-1]) & (t[k] <= x[0]) & (x[-1] <= t[-k - 1])
    t = checked(t, is_sorted, ValueError, "`t` must be sorted, and its inner knots must span `x`.")
    rows = [
        *(basis(t, k, x[:1], nu) for nu, _ in left),
        basis(t, k, x),
        *(basis(t, k, x[-1:], nu) for nu, _ in right),
    ]
    before, after = (
        [pb.broadcast_to(tensor_like(y, value), (1, *y.shape[1:])) for _, value in end]
        for end in (left, right)
    )
    c = solved(_collocated(rows, k), pb.concatenate([*before, y, *after]))
    return BSpline.construct_fast(t, c, k, axis=axis)
