"""Sliding weights over an array, and what lies past its ends, for `signal` and `ndimage`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pullback as pb
from pullback import Tensor

Ends = tuple[int, int]

_PADDINGS = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "grid-constant": "constant",
}  # fmt: skip
"""NumPy's name for each of `ndimage`'s modes."""


def padding_of(mode: str) -> str:
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise RuntimeError(f"boundary mode not supported: {mode!r}. Take one of {[*_PADDINGS]}.")
    return _PADDINGS[mode]


def extended(x: Tensor, ends: Sequence[Ends], mode: str, fill: Any = 0) -> Tensor:
    """Add elements before and after each axis, in one of `ndimage`'s modes."""
    if (padding := padding_of(mode)) == "constant":
        return pb.pad(x, ends, constant_values=fill)
    return pb.pad(x, ends, padding)


def correlated(x: Tensor, weights: Tensor, zeros: Sequence[Ends] | None = None) -> Tensor:
    """Give the sum of products at each place where the weights, of the same rank, fit.

    Args:
        zeros: How many come before and after each axis. A negative number crops.
    """
    ends = zeros or [(0, 0)] * x.ndim
    is_idle = [taps == 1 and pair == (0, 0) for taps, pair in zip(weights.shape, ends, strict=True)]
    first = [*is_idle[:-1], False].index(False)
    lines = x.reshape(math.prod(x.shape[:first]), 1, *x.shape[first:])
    y = pb.conv(lines, weights.reshape(1, 1, *weights.shape[first:]), padding=ends[first:])
    return y.reshape(x.shape[:first] + y.shape[2:])
