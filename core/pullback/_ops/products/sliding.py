"""The geometry of a convolution, whose input, weight and output are `x`, `w` and `y`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]


class Shapes(NamedTuple):
    x: Shape
    w: Shape
    y: Shape


class Sliding(NamedTuple):
    """The settings of the three ops.

    Along each axis, `y[p]` and `w[k]` meet `x[p * stride + k * dilation - offset]` if there is one.
    """

    size: Shape
    """The result's lengths, after its first two."""
    stride: Shape
    offset: Shape
    dilation: Shape
    groups: int

    def shapes(self, x: Shape = (), w: Shape = (), y: Shape = ()) -> Shapes:
        """Give all three, from two."""
        return Shapes(
            x or (y[0], w[1] * self.groups, *self.size),
            w or (y[1], x[1] // self.groups, *self.size),
            y or (x[0], w[0], *self.size),
        )

    def overlaps(self, shapes: Shapes) -> list[tuple[Index, Index]]:
        """For each tap, the positions at which it meets the input, and what it meets there.

        Both index arrays of shape (batch, *space, ...).
        """

        def along(axis: int) -> Iterator[tuple[slice, slice]]:
            length, taps, positions = (shape[2 + axis] for shape in shapes)
            stride = self.stride[axis]
            for tap in range(taps):
                shift = tap * self.dilation[axis] - self.offset[axis]
                first = min(positions, max(0, -(shift // stride)))
                count = max(0, min(positions, (length - 1 - shift) // stride + 1) - first)
                start = first * stride + shift
                yield slice(first, first + count), slice(start, start + count * stride, stride)

        return [
            ((slice(None), *(p for p, _ in tap)), (slice(None), *(i for _, i in tap)))
            for tap in itertools.product(*map(along, range(len(self.size))))
        ]

    def is_padded(self, shapes: Shapes) -> bool:
        """Whether some tap is off the input at some position."""
        steps = self.stride, self.offset, self.dilation
        return any(
            offset > 0 or (positions - 1) * stride + (taps - 1) * dilation - offset >= length
            for length, taps, positions, stride, offset, dilation in zip(
                *(shape[2:] for shape in shapes), *steps, strict=True
            )
        )
