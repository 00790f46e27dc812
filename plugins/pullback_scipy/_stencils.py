"""Tensor-product interpolation: a weighted sum over a small block of an array, for each point."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pullback import Tensor
from pullback_scipy._shapes import total, trailing


class Stencil(NamedTuple):
    """What each point reads along one axis. The tensors broadcast to the shape of the points."""

    first: Tensor
    weights: Sequence[Tensor]
    """Of the elements from `first` on. There are none if that one is taken as it is."""


def interpolated(values: Tensor, stencils: Sequence[Stencil]) -> Tensor:
    """Give an array of the points' shape, followed by the axes of `values` that have no stencil."""
    grid, rest = values.shape[: len(stencils)], values.shape[len(stencils) :]
    flat = values.reshape(math.prod(grid), *rest)
    strides = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
    corner = total(
        s.first * n if n != 1 else s.first for s, n in zip(stencils, strides, strict=True)
    )

    def summed(axis: int, offset: int) -> Tensor:
        if axis == len(grid):
            return flat[corner + offset if offset else corner]
        if not stencils[axis].weights:
            return summed(axis + 1, offset)
        return total(
            trailing(weight, weight.ndim + len(rest)) * summed(axis + 1, offset + k * strides[axis])
            for k, weight in enumerate(stencils[axis].weights)
        )

    return summed(0, 0)
