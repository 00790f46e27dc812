"""A convolution as a contraction: for each axis, which terms each position of the result has.

Everything comes in threes: for the two operands, and then for the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

Triple: TypeAlias = tuple[int, int, int]
Shape: TypeAlias = tuple[int, ...]

_FEW_CHANNELS = 16


class Span(NamedTuple):
    """Some positions that have the same terms, with each array's index at the first of both."""

    positions: int
    terms: int
    first: Triple


class Axis(NamedTuple):
    """One axis of a contraction, as each of the three arrays has it."""

    lengths: Triple
    """1 in an array that lacks it."""
    strides: Triple
    """In elements."""
    position: Triple
    """How far each index moves for the next position, and `term` for the next term."""
    term: Triple
    spans: Sequence[Span]
    overlaps: bool = False
    """Several spans add to one position."""

    @property
    def is_plain(self) -> bool:
        return not (any(self.position) and any(self.term))

    def permuted(self, order: Sequence[int]) -> Axis:
        i, j, k = order
        lengths, strides, position, term = ((x[i], x[j], x[k]) for x in self[:4])
        spans = [Span(positions, terms, (x[i], x[j], x[k])) for positions, terms, x in self.spans]
        return Axis(lengths, strides, position, term, spans, self.overlaps)


class Layout(NamedTuple):
    shape: Shape
    strides: Shape


class Sliding(NamedTuple):
    """The settings of the three ops."""

    size: Shape
    stride: Shape
    offset: Shape
    dilation: Shape
    groups: int


def plain_axis(length: int, strides: Triple, present: Triple) -> Axis:
    """An axis that is one index in all the arrays that have it. If the result does not, a sum."""
    a, b, c = (length if has else 1 for has in present)
    if present[2]:
        return Axis((a, b, c), strides, present, (0, 0, 0), [Span(length, 1, (0, 0, 0))])
    return Axis((a, b, c), strides, (0, 0, 0), present, [Span(1, length, (0, 0, 0))])


def describe(arrays: dict[str, Layout], sliding: Sliding) -> list[Axis]:
    """Give the axes: groups, batch, space, channels in and out. `arrays` has "x", "w" and "y"."""
    x, w, y = (arrays[name] for name in "xwy")
    _, stride, offset, dilation, groups = sliding
    inputs, outputs = w.shape[1], w.shape[0] // groups

    def plain(length: int, **strides: int) -> Axis:
        a, b, c = (strides.get(name, 0) for name in arrays)
        has_a, has_b, has_c = (int(name in strides) for name in arrays)
        return plain_axis(length, (a, b, c), (has_a, has_b, has_c))

    result, is_thin = [*arrays][2], min(inputs, outputs) < _FEW_CHANNELS
    space = []
    for i, steps in enumerate(zip(stride, dilation, offset, strict=True), 2):
        lengths = x.shape[i], w.shape[i], y.shape[i]
        strides = x.strides[i], w.strides[i], y.strides[i]
        axis = _sliding_axis(result, lengths, strides, *steps, is_thin)
        space.append(axis.permuted(["xwy".index(name) for name in arrays]))
    return [
        plain(groups, x=inputs * x.strides[1], w=outputs * w.strides[0], y=outputs * y.strides[1]),
        plain(x.shape[0], x=x.strides[0], y=y.strides[0]),
        *space,
        plain(inputs, x=x.strides[1], w=w.strides[1]),
        plain(outputs, w=w.strides[0], y=y.strides[1]),
    ]


def _sliding_axis(
    result: str,
    lengths: Triple,
    strides: Triple,
    stride: int,
    dilation: int,
    offset: int,
    is_thin: bool,
) -> Axis:
    """Here the threes are for x, w and y. `x[p * stride + k * dilation - offset]` meets w[k]."""
    length, taps, positions = lengths
    along_y, along_w = (stride, 0, 1), (dilation, 1, 0)
    if result == "x":
        common = math.gcd(stride, dilation)
        term = 0, -(stride // common), dilation // common
        return Axis(lengths, strides, along_y, term, [*_phases(lengths, stride, dilation, offset)])
    if result == "w" and not is_thin:
        runs = _runs(taps, positions, length, -offset, dilation, stride)
        spans = [Span(count, terms, (i, k, p)) for k, count, p, terms, i in runs]
        return Axis(lengths, strides, along_w, along_y, spans)
    runs = _runs(positions, taps, length, -offset, stride, dilation)
    spans = [Span(count, terms, (i, k, p)) for p, count, k, terms, i in runs]
    if result == "y":
        return Axis(lengths, strides, along_y, along_w, spans)
    # With few channels, one tap has too few results to fill a tile. So taps go together wherever
    # they all overlap the input, and what they get from each such stretch is added up.
    spans = [Span(terms, count, first) for count, terms, first in spans if terms]
    return Axis(lengths, strides, along_w, along_y, spans or [Span(taps, 0, (0, 0, 0))], True)


def _phases(lengths: Triple, stride: int, dilation: int, offset: int) -> Iterator[Span]:
    """Every `stride`th element of x meets the same taps, as in a convolution of stride 1."""
    length, taps, positions = lengths
    period = stride // math.gcd(stride, dilation)
    last_taps = {(k * dilation - offset) % stride: k for k in range(max(0, taps - period), taps)}
    for phase in range(min(stride, length)):
        count, last = len(range(phase, length, stride)), last_taps.get(phase)
        if last is None:
            yield Span(count, 0, (phase, 0, 0))
            continue
        shift, gap = (phase + offset - last * dilation) // stride, period * dilation // stride
        for n, run, skipped, terms, p in _runs(count, last // period + 1, positions, shift, 1, gap):
            yield Span(run, terms, (phase + n * stride, last - skipped * period, p))


def _runs(
    positions: int, terms: int, length: int, shift: int, stride: int, gap: int
) -> Iterator[tuple[int, int, int, int, int]]:
    """Cut the positions where the terms with `0 <= p * stride + k * gap + shift < length` change.

    Yield the first position and their count, the first term and their count, and that index.
    """
    position = 0
    while position < positions:
        at, end = position * stride + shift, positions
        first = min(terms, max(0, -(at // gap)))
        stop = max(0, min(terms, (length - 1 - at) // gap + 1))
        if first:
            end = min(end, -(((first - 1) * gap + shift) // stride))
        if stop:
            end = min(end, (length - 1 - (stop - 1) * gap - shift) // stride + 1)
        yield position, end - position, first, max(0, stop - first), at + first * gap
        position = end
