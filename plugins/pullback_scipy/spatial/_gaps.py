"""Sums over the gaps `a[i] - b[j]` between two sets of points, which never hold all the gaps.

Expanding the square into matrix products would be quicker, but it loses every digit of the distance
between close points, and of its direction.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._shapes import total

_CACHED, _LARGE = 2**16, 2**22
"""How many gaps a kernel takes at a time on the CPU, and how many anything else does."""


def _blocks(a: Array, b: Array, xp: Any) -> Iterator[tuple[slice, Array]]:
    """Give rows of `a`, and their gaps as (rows, features, points of `b`)."""
    across, count = b.T.copy(), max((_CACHED if xp is np else _LARGE) // max(b.size, 1), 1)
    for start in range(0, len(a), count):
        rows = slice(start, start + count)
        yield rows, a[rows, :, None] - across


@pb.op(name="scipy.cdist", pure=True, trusted=True, fixed_shape=True)
def power_sums(a: Array, b: Array, *, power: int, xp: Any) -> Any:
    """The sum of `abs(gap) ** power` over the features, for a power of 1 or 2."""
    if xp is np:
        metric = "sqeuclidean" if power == 2 else "cityblock"
        return scipy("spatial.distance").cdist(a, b, metric).astype(a.dtype, copy=False)
    sums = xp.empty((len(a), len(b)), a.dtype)
    for rows, gaps in _blocks(a, b, xp):
        sums[rows] = (gaps * gaps if power == 2 else abs(gaps)).sum(axis=1)
    return sums


@pb.op(name="scipy.cdist_slopes", pure=True, trusted=True, fixed_shape=True)
def slopes(weights: Array, a: Array, b: Array, *, power: int, xp: Any) -> Any:
    """The weighted sum over `b` of the gaps, or for the power 1 of their signs."""
    sums = xp.empty(a.shape, a.dtype)
    for rows, gaps in _blocks(a, b, xp):
        column = xp.ascontiguousarray(weights[rows])[:, :, None]
        sums[rows] = ((gaps if power == 2 else xp.sign(gaps)) @ column)[:, :, 0]
    return sums


def by_features(*sets: Tensor) -> Iterator[list[Tensor]]:
    """Give a few features at a time. The sets alternate, to broadcast as (features, a, b)."""
    features = sets[0].shape[1]
    count = max(_LARGE // max(len(sets[0]) * len(sets[1]), 1), 1)
    columns = [pb.expand_dims(pb.ascontiguousarray(x.T), 2 - i % 2) for i, x in enumerate(sets)]
    for start in range(0, max(features, 1), count):
        yield [x[start : start + count] for x in columns]


def _along_gaps(g: Tensor, a: Tensor, b: Tensor, power: int) -> Tensor:
    """The product of `g[i]` with each gap of `a[i]`, or with its signs."""
    parts = by_features(a, b, g)
    return total((h * (u - v if power == 2 else pb.sign(u - v))).sum(0) for u, v, h in parts)


power_sums.backward(
    a=lambda g, a, b, power: power * slopes.apply(g, a, b, power=power),
    b=lambda g, a, b, power: power * slopes.apply(g.T, b, a, power=power),
)
slopes.backward(
    weights=_along_gaps,
    a=lambda g, weights, power: (power - 1) * g * weights.sum(axis=1, keepdims=True),
    b=lambda g, weights, power: (1 - power) * (weights.T @ g),
)
power_sums.shape(lambda a, b, power: ((a.shape[0], b.shape[0]), a.dtype))
slopes.shape(lambda weights, a, b, power: (a.shape, a.dtype))
