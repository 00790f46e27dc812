"""Strided windows on blocks of memory, before the blocks have addresses."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias

from pullback._compiler.algebra.expr import DType, Region, Shape

Runs: TypeAlias = tuple[tuple[int, int], ...]
"""(length, stride) pairs with neighbours merged where possible: one form for each way to walk."""


class Block:
    """The memory of one array. `place` is its position, or a temporary's offset in the arena.

    A "within" has no memory: it is a row of bools, which are true in the range `place`.
    """

    __slots__ = ("dtype", "kind", "place", "shape")

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        kind: Literal["input", "output", "temp", "previous", "within"] = "temp",
        place: Any = -1,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.kind = kind
        self.place = place

    def window(self, order: Sequence[int] | None = None) -> Window:
        """The whole block, with its axes laid out in memory in the given order."""
        strides, stride = [0] * len(self.shape), 1
        for axis in reversed(range(len(self.shape)) if order is None else order):
            if self.shape[axis] != 1:
                strides[axis] = stride
                stride *= self.shape[axis]
        return Window(self, 0, self.shape, tuple(strides))


class Access(NamedTuple):
    """The elements that a loop visits, in order, whatever the loop's shape."""

    block: Block
    offset: int
    runs: Runs
    indirection: object = None
    """The gather or scatter whose indices shift each element, so that this equals no other walk."""

    def repeated(self, count: int) -> Access:
        """The same walk, staying `count` times on each element."""
        return self._replace(runs=coalesce([*self.runs, (count, 0)]))

    def cuts(self) -> frozenset[int]:
        """A loop that makes this walk needs trailing axes with these total sizes."""
        return _cuts(self.runs)


class Window(NamedTuple):
    """A strided view of a block, counted in elements. An axis of length 1 has stride 0."""

    block: Block
    offset: int
    shape: Shape
    strides: Shape

    def access(self) -> Access:
        return Access(self.block, self.offset, _runs(self.shape, self.strides))

    def reshape(self, shape: Shape) -> Window | None:
        strides = strides_for(self.access().runs, shape)
        return None if strides is None else Window(self.block, self.offset, shape, strides)

    def transpose(self, axes: Sequence[int]) -> Window:
        if list(axes) == sorted(axes) and len(axes) == len(self.shape):
            return self
        shape = tuple(self.shape[axis] for axis in axes)
        return Window(self.block, self.offset, shape, tuple(self.strides[axis] for axis in axes))

    def broadcast(self, shape: Shape) -> Window:
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return Window(self.block, self.offset, shape, strides)

    def slice(self, region: Region) -> Window:
        pairs = list(zip(region, self.strides, strict=True))
        offset = self.offset + sum(taken.start * stride for taken, stride in pairs)
        strides = tuple(taken.step * stride if len(taken) > 1 else 0 for taken, stride in pairs)
        return Window(self.block, offset, tuple(map(len, region)), strides)

    def distinct(self) -> int:
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    def memory_order(self) -> list[int]:
        """The axes from the slowest in memory to the fastest. Broadcast axes stay in place."""
        return list(_memory_order(self.strides))


def subscripted(
    array: Window, region: Region, axes: Shape, shape: Shape
) -> tuple[Window, Shape, list[int]]:
    """Give the window that a gather of this shape walks where every index is 0, the strides of
    the axes that it indexes, and the order in which to walk.
    """
    part = array.slice(region)
    rest = part.transpose([axis for axis in range(len(region)) if axis not in axes])
    strides, own = tuple(part.strides[axis] for axis in axes), len(shape) - len(rest.shape)
    widest = max(map(abs, strides))
    others = [own + axis for axis in rest.memory_order()]
    window = rest.broadcast(shape)
    outer = [axis for axis in others if abs(window.strides[axis]) > widest > 0]
    return window, strides, [*outer, *range(own), *(axis for axis in others if axis not in outer)]


# A long program has few distinct layouts.


@lru_cache(1024)
def _memory_order(strides: Shape) -> Shape:
    moving = [axis for axis, stride in enumerate(strides) if stride]
    ordered = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ordered) if stride else axis for axis, stride in enumerate(strides))


@lru_cache(1024)
def _runs(shape: Shape, strides: Shape) -> Runs:
    return coalesce(zip(shape, strides, strict=True))


@lru_cache(1024)
def _cuts(runs: Runs) -> frozenset[int]:
    return frozenset(accumulate((length for length, _ in reversed(runs)), operator.mul))


def coalesce(axes: Iterable[tuple[int, int]]) -> Runs:
    runs: list[tuple[int, int]] = []
    for length, stride in axes:
        if runs and runs[-1][1] == length * stride and length != 1:
            runs[-1] = (runs[-1][0] * length, stride)
        elif length != 1:
            runs.append((length, stride))
    return tuple(runs)


def strides_for(runs: Runs, shape: Shape) -> Shape | None:
    """The strides with which `shape` makes this walk, if any do."""
    strides, remaining, left, stride = [], list(runs), 1, 0
    for length in reversed(shape):
        if length == 1:
            strides.append(0)
            continue
        if left == 1:
            left, stride = remaining.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(strides))
