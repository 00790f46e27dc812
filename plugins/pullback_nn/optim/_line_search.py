"""A line search for the strong Wolfe conditions: Nocedal and Wright's algorithms 3.5 and 3.6.

The constants and safeguards are those of PyTorch, so that both take the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pullback import Tensor

DECREASE, CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """What is known at a distance `t` along the line."""

    t: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """The minimum of the cubic through two points, within bounds. Failing that, their middle."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.t - a.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, t: float, trials: int, resolution: float
) -> Point:
    """Try `t`, and at most `trials` more distances, no closer together than `resolution`."""

    def is_too_high(point: Point) -> bool:
        return not point.loss <= start.loss + DECREASE * point.t * start.slope  # NaN is too

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -CURVATURE * start.slope

    # Go ever further, until an acceptable point lies between the last two.
    before, point, used = start, evaluate(t), 0
    while used < trials:
        if is_too_high(point) or (used > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        t = _cubic_minimum(before, point, point.t + 0.01 * (point.t - before.t), 10 * point.t)
        before, point, used = point, evaluate(t), used + 1
    else:
        before = start
    low, high = (point, before) if point.loss < before.loss else (before, point)

    # Narrow that bracket. A trial may come close to an end, but not twice in a row.
    was_close = False
    for _ in range(used, trials):
        left, right = sorted((low.t, high.t))
        if right - left < resolution:
            break
        t, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_close = min(t - left, right - t) < margin
        if is_close and (was_close or t in (left, right)):
            t, is_close = min(max(t, left + margin), right - margin), False
        point, was_close = evaluate(t), is_close
        if is_too_high(point) or point.loss >= low.loss:
            low, high = (point, low) if point.loss < low.loss else (low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low
