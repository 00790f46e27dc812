"""Differences, slopes, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback import _primitives as prim
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common, layout
from pullback._ops.arrays.creation import zeros_like
from pullback._ops.arrays.joining import concatenate
from pullback._ops.arrays.shapes import ndim
from pullback._ops.arrays.sorting import argsort, searchsorted
from pullback._ops.common import flat, tensors
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.arithmetic import sign
from pullback._ops.ufuncs.logic import ceil, isfinite
from pullback._ops.ufuncs.selection import maximum
from pullback._primitives.basic import choose_where
from pullback._primitives.indexing import joined, sliced

__all__ = ["diff", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


def diff(
    a: TensorLike,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Give the nth differences of neighbours along an axis."""
    x = asarray(a)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative: {n}")
    if n == 0:
        return x
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        slab = common.with_length(x.shape, axis, 1)
        parts = tensors("diff", *(part for part in (prepend, x, append) if part is not None))
        x = concatenate(
            [part if part.shape else prim.stretched(part, slab) for part in parts], axis
        )
    for _ in range(min(n, x.shape[axis])):
        later, earlier = sliced(x, axis, 1, None), sliced(x, axis, None, -1)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


def ediff1d(
    ary: TensorLike, to_end: TensorLike | None = None, to_begin: TensorLike | None = None
) -> Tensor:
    """Give the differences of neighbours in the flattened tensor."""
    steps = diff(flat(asarray(ary)))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return concatenate([flat(part) for part in tensors("ediff1d", *parts)], dtype=steps.dtype)


def _slopes(f: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    """Differentiate the parabola through each three points, or at the ends a line."""
    if f.shape[axis] <= edge_order:
        raise ValueError(f"gradient needs more than {edge_order} elements along axis {axis}")

    def part(x: Tensor, start: int | None, stop: int | None) -> Tensor:
        return sliced(x, axis, start, stop)

    if not ndim(spacing):
        inner = (part(f, 2, None) - part(f, None, -2)) / (2 * spacing)
        first, last = (diff(end, axis=axis) / spacing for end in (part(f, 0, 2), part(f, -2, None)))
    else:
        points = common.floating(convert(spacing, f.device))
        if points.shape != (f.shape[axis],):
            raise ValueError(f"coordinates of shape {points.shape} do not fit axis {axis}")
        gaps = common.pointing(diff(points), axis, f.ndim)
        chords, before, after = diff(f, axis=axis) / gaps, part(gaps, 0, -1), part(gaps, 1, None)
        inner = (part(chords, 0, -1) * after + part(chords, 1, None) * before) / (before + after)
        first, last = part(chords, 0, 1), part(chords, -1, None)
    if edge_order == 2:  # a parabola's slopes at two points average to that of their chord
        first, last = 2 * first - part(inner, 0, 1), 2 * last - part(inner, -1, None)
    return layout.like(prim.cast(joined(axis, first, inner, last), f.dtype), f)


@overload
def gradient(f: TensorLike, *varargs: TensorLike, axis: int, edge_order: int = 1) -> Tensor: ...
@overload
def gradient(
    f: TensorLike, *varargs: TensorLike, axis: Sequence[int] | None = None, edge_order: int = 1
) -> Any: ...
def gradient(f: TensorLike, *varargs: TensorLike, axis: Any = None, edge_order: int = 1) -> Any:
    """Estimate the slopes of sampled values by finite differences. For derivatives, see `grad`."""
    x = common.floating(tensors("gradient", f, *varargs)[0])
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient takes one spacing, or one for each of the {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    pairs = zip(axes, spacings, strict=True)
    return common.one_or_all(_slopes(x, i, spacing, edge_order) for i, spacing in pairs)


def trapezoid(
    y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1
) -> Tensor:
    """Integrate along an axis by the trapezoidal rule."""
    heights, points = tensors("trapezoid", y, dx if x is None else x)
    own = normalize_axis_index(axis, heights.ndim)
    if x is not None:
        dx = diff(
            common.pointing(points, own, heights.ndim) if points.ndim == 1 else points, 1, axis
        )
    areas = dx * (sliced(heights, own, 1, None) + sliced(heights, own, None, -1)) / 2.0
    return areas.sum(axis)


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: TensorLike | None = None,
) -> Tensor:
    """Interpolate linearly. At a knot the slope is that to its right, or at the last its left."""
    at, knots, values = tensors("interp", x, xp, fp)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"xp {knots.shape} and fp {values.shape} must be vectors of one length")
    if "c" in (at.dtype.kind, knots.dtype.kind):
        raise TypeError("interp needs real x and xp")
    at, knots = prim.cast(at, np.float64), prim.cast(knots, np.float64)
    values = prim.cast(values, np.promote_types(values.dtype, np.float64))
    if period is not None:
        if period == 0:
            raise ValueError("the period must not be zero")
        period, left, right = abs(period), None, None  # type: ignore[arg-type]
        at, order = at % period, argsort(knots % period)
        knots, values = (knots % period)[order], values[order]
        knots = joined(0, knots[-1:] - period, knots, knots[:1] + period)
        values = joined(0, values[-1:], values, values[:1])
    gaps = diff(knots)
    slopes = diff(values) / choose_where(gaps == 0, math.inf, gaps)
    slopes = joined(0, slopes, slopes[-1:] if gaps.size else zeros_like(values))
    before, beyond = at < knots[0], at > knots[-1]
    segment = maximum(searchsorted(knots, at, "right") - 1, 0)
    offset, slope = choose_where(before | beyond, 0, at - knots[segment]), slopes[segment]
    # On a knot, or outside them all, a neighbour that is not finite goes unused.
    unused = before | beyond | ((offset == 0) & ~isfinite(slope))
    result = values[segment] + offset * choose_where(unused, 0, slope)
    for outside, fill in ((before, left), (beyond, right)):
        result = result if fill is None else choose_where(outside, fill, result)
    return result


def unwrap(
    p: TensorLike,
    discont: TensorLike | None = None,
    axis: int = -1,
    *,
    period: TensorLike = 2 * math.pi,
) -> Tensor:
    """Remove jumps by adding multiples of the period."""
    x, span = common.promoted("unwrap", p, period)
    axis = normalize_axis_index(axis, x.ndim)
    steps = diff(x, axis=axis)
    turns = sign(steps) * ceil(abs(steps) / span - 0.5)
    if discont is not None:
        turns = choose_where(abs(steps) < discont, 0, turns)
    rest = sliced(x, axis, 1, None) - prim.cast(turns.cumsum(axis), x.dtype) * span
    return joined(axis, sliced(x, axis, 0, 1), rest)
