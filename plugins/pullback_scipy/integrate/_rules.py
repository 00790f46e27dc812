"""The rules on fixed samples, composed of tensor functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import scipy
from pullback_scipy._operands import floating
from pullback_scipy._unsupported import refuses


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Tensor, Tensor]:
    """Give the values and the gaps between their points, with the axis last."""
    heights, spacing = floating(y, dx if x is None else x)
    axis = normalize_axis_index(axis, heights.ndim)
    if not (count := heights.shape[axis]):
        raise ValueError("At least one point is required along `axis`.")
    if spacing.ndim == heights.ndim:
        spacing = pb.moveaxis(spacing, axis, -1)
    elif spacing.ndim != (x is not None):
        raise ValueError("If given, shape of x must be 1-D or the same as y, and dx a scalar.")
    heights = pb.moveaxis(heights, axis, -1)
    if x is None:
        return heights, pb.broadcast_to(spacing, (*spacing.shape[:-1], count - 1))
    if spacing.shape[-1] != count:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return heights, pb.diff(spacing)


def _trapezoids(y: Tensor, gaps: Tensor) -> Tensor:
    return gaps * (y[..., 1:] + y[..., :-1]) / 2


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """Zero where points coincide, as SciPy takes it."""
    return pb.where(b == 0, 0, a / pb.where(b == 0, 1, b))


def _first_halves(y: Tensor, gaps: Tensor) -> Tensor:
    """Integrate the parabola through each three points, from the first to the second."""
    near, far = gaps[..., :-1], gaps[..., 1:]
    share = _ratio(near, near + far)
    bend = share * _ratio(near, far)
    weighted = (3 - share) * y[..., :-2] + (3 + share + bend) * y[..., 1:-1] - bend * y[..., 2:]
    return near / 6 * weighted


def _second_halves(y: Tensor, gaps: Tensor) -> Tensor:
    return _first_halves(y[..., ::-1], gaps[..., ::-1])[..., ::-1]


def _accumulated(areas: Tensor, initial: Any, axis: int) -> Tensor:
    totals = pb.cumulative_sum(areas, axis=-1, include_initial=initial is not None)
    return pb.moveaxis(totals, -1, axis)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """Integrate along an axis by the trapezoidal rule."""
    return pb.trapezoid(y, x, dx, axis)


def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: float | None = None
) -> Tensor:
    """Give the running integral by the trapezoidal rule. With `initial=0` it starts with a zero."""
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    return _accumulated(_trapezoids(*_samples(y, x, dx, axis)), initial, axis)


def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """Integrate along an axis by Simpson's rule. An odd last interval takes the last parabola."""
    y, gaps = _samples(y, x, dx, axis)
    if y.shape[-1] < 3:
        return _trapezoids(y, gaps).sum(-1)
    near, far = gaps[..., :-1:2], gaps[..., 1::2]
    width = near + far
    middle = _ratio(width * width, near * far) * y[..., 1:-1:2]
    ends = (2 - _ratio(far, near)) * y[..., :-2:2] + (2 - _ratio(near, far)) * y[..., 2::2]
    total = pb.sum(width / 6 * (middle + ends), axis=-1)
    return total if y.shape[-1] % 2 else total + _second_halves(y[..., -3:], gaps[..., -2:])[..., 0]


def cumulative_simpson(
    y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Tensor:
    """Give the running integral by Simpson's rule, from `initial` on if that is given."""
    y, gaps = _samples(y, x, dx, axis)
    if (count := y.shape[-1]) < 3:
        areas = _trapezoids(y, gaps)
    else:
        if x is not None:
            gaps = checked(gaps, gaps > 0, ValueError, "Input x must be strictly increasing.")
        firsts, seconds = _first_halves(y, gaps), _second_halves(y, gaps)
        pairs = pb.stack([firsts[..., ::2], seconds[..., ::2]], axis=-1)
        areas = pairs.reshape(*pairs.shape[:-2], 2 * pairs.shape[-2])
        if count % 2 == 0:
            areas = pb.concatenate([areas, seconds[..., -1:]], axis=-1)
    totals = _accumulated(areas, initial, axis)
    if initial is None:
        return totals
    if pb.ndim(initial) and (pb.ndim(initial) != y.ndim or pb.shape(initial)[axis] != 1):
        raise ValueError("`initial` must be a scalar, or like `y` with one point along `axis`.")
    return pb.add(totals, initial)


@refuses("show")
def romb(y: Any, dx: Any = 1.0, axis: int = -1, show: bool = False) -> Tensor:
    """Integrate `2**k + 1` equally spaced samples by Romberg's method."""
    y = pb.moveaxis(floating(y)[0], axis, -1)
    intervals = y.shape[-1] - 1
    if intervals < 1 or intervals & (intervals - 1):
        raise ValueError("Number of samples must be one plus a non-negative power of 2.")
    strides = [intervals >> level for level in range(intervals.bit_length())]
    column = pb.stack([pb.trapezoid(y[..., ::stride], dx=stride) for stride in strides])
    for level in range(1, len(strides)):
        column = column[1:] + pb.diff(column, axis=0) / (4**level - 1)
    return pb.multiply(column[0], dx)


def fixed_quad(
    func: Callable[..., Any], a: Any, b: Any, args: tuple[Any, ...] = (), n: int = 5
) -> tuple[Tensor, None]:
    """Integrate `func(x, *args)`, which takes a vector of points, by Gauss's rule of order `n`."""
    a, b = floating(a, b)
    nodes, weights = (x.astype(np.finfo(a.dtype).dtype) for x in scipy("special").roots_legendre(n))
    message = "Gaussian quadrature is only available for finite limits."
    half = checked((b - a) / 2, ~(pb.isinf(a) | pb.isinf(b)), ValueError, message)
    return half * pb.sum(pb.multiply(weights, func(a + half * (nodes + 1), *args)), axis=-1), None
