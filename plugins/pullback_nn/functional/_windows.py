"""Sliding windows as strided slices, which every transform knows and `jit` fuses."""

from __future__ import annotations

from typing import NamedTuple

import pullback as pb
from pullback import Tensor


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    size: int
    stride: int
    dilation: int = 1

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def positions(self, length: int) -> int:
        if length < self.span:
            raise ValueError(
                f"the kernel spans {self.span} elements, but the padded input has only {length}"
            )
        return (length - self.span) // self.stride + 1

    def taps(self, x: Tensor, axis: int) -> list[Tensor]:
        """For each element of the kernel, what it meets at every position."""
        reach = (self.positions(x.shape[axis]) - 1) * self.stride + 1
        starts = range(0, self.span, self.dilation)
        return [along(x, axis, slice(start, start + reach, self.stride)) for start in starts]


def along(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (part,)]


def padded(x: Tensor, widths: list[tuple[int, int]], fill: float = 0.0) -> Tensor:
    """Give `x` inside a border of one value."""
    if not any(map(any, widths)):
        return x
    inside = tuple(slice(a, a + n) for n, (a, _) in zip(x.shape, widths, strict=True))
    shape = [n + a + b for n, (a, b) in zip(x.shape, widths, strict=True)]
    result = pb.full(shape, fill, x.dtype, device=x.device)
    result[inside] = x
    return result


def check_rank(x: Tensor, rank: int) -> None:
    if x.ndim not in (rank + 1, rank + 2):
        axes = ("length", "height, width", "depth, height, width")[rank - 1]
        raise ValueError(f"the input must be ([batch,] channels, {axes}), not of shape {x.shape}")
