"""Pooling, one axis after another."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import Sizes, per_axis
from pullback_nn._precision import widening
from pullback_nn.functional._windows import Window, along, check_rank, padded


class _Pool:
    """The windows over an input, and the padding that they need."""

    def __init__(
        self,
        x: Tensor,
        rank: int,
        size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        check_rank(x, rank)
        sizes = per_axis("kernel_size", size, rank)
        strides = sizes if stride is None else per_axis("stride", stride, rank)
        self.windows = list(map(Window, sizes, strides, per_axis("dilation", dilation, rank)))
        self.padding = per_axis("padding", padding, rank, least=0)
        self.widths = []
        for length, window, pad in zip(x.shape[-rank:], self.windows, self.padding, strict=True):
            if 2 * pad > window.size:
                raise ValueError(f"padding={padding} is more than half of kernel_size={size}")
            overhang = (window.span - length - 2 * pad) % window.stride
            # A last, partial window counts only if it starts before the input's end.
            is_kept = ceil_mode and pad + overhang < window.span
            self.widths.append((pad, pad + overhang * is_kept))

    def fold(self, x: Tensor, combine: Callable[[Tensor, Tensor], Tensor], fill: float) -> Tensor:
        """Windows are worked with the channels last, as convolution leaves them in memory."""
        channels = x.ndim - len(self.windows) - 1
        y = padded(pb.moveaxis(x, channels, -1), [*[(0, 0)] * channels, *self.widths, (0, 0)], fill)
        for axis, window in reversed([*enumerate(self.windows, channels)]):
            y = functools.reduce(combine, window.taps(y, axis))
        return pb.moveaxis(y, -1, channels)

    def counts(self, x: Tensor, with_padding: bool) -> Tensor | int:
        """How many elements each window averages: a number, if that is the same for all."""
        counts: Tensor | int = 1
        lengths = x.shape[-len(self.windows) :]
        for length, window, (pad, after) in zip(lengths, self.windows, self.widths, strict=True):
            low, high = (0, length + 2 * pad) if with_padding else (pad, pad + length)
            total = pad + length + after
            count: Tensor | int = window.size
            if (low, high) != (0, total):
                starts = pb.arange(window.positions(total), device=x.device) * window.stride
                inside = pb.minimum(starts + window.size, high) - pb.maximum(starts, low)
                count = inside.astype(x.dtype)
            counts = (counts[..., None] if isinstance(counts, Tensor) else counts) * count
        return counts


def _first_largest(a: Tensor, b: Tensor) -> Tensor:
    """As in PyTorch, the first of equal elements gets the whole gradient, and NaN wins."""
    return pb.where((b > a) | (b != b), b, a)


@widening()
def _max_pool(rank: int, input: Tensor, *settings: Any) -> Tensor:
    x = pb.asarray(input)
    lowest = -math.inf if x.dtype.kind == "f" else pb.iinfo(x.dtype).min
    return _Pool(x, rank, *settings).fold(x, _first_largest, lowest)


def max_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window along the last axis."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window over the last two axes."""
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window over the last three axes."""
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)


@widening()
def _avg_pool(
    rank: int, input: Tensor, with_padding: bool, divisor: int | None, *settings: Any
) -> Tensor:
    x = pb.asarray(input)
    pool = _Pool(x, rank, *settings)
    return pool.fold(x, operator.add, 0) / (divisor or pool.counts(x, with_padding))


def avg_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window along the last axis."""
    settings = kernel_size, stride, padding, 1, ceil_mode
    return _avg_pool(1, input, count_include_pad, None, *settings)


def avg_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last two axes."""
    settings = kernel_size, stride, padding, 1, ceil_mode
    return _avg_pool(2, input, count_include_pad, divisor_override, *settings)


def avg_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last three axes."""
    settings = kernel_size, stride, padding, 1, ceil_mode
    return _avg_pool(3, input, count_include_pad, divisor_override, *settings)


def _largest(x: Tensor, axis: int) -> Tensor:
    """The first of equal elements gets the whole gradient."""
    return pb.take_along_axis(x, x.argmax(axis, keepdims=True), axis).squeeze(axis)


@widening()
def _adaptive(
    rank: int, input: Tensor, output_size: Any, reduce: Callable[[Tensor, int], Tensor]
) -> Tensor:
    x = pb.asarray(input)
    check_rank(x, rank)
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    sizes = [x.shape[axis - rank] if n is None else n for axis, n in enumerate(wanted)]
    for axis, count in reversed([*enumerate(per_axis("output_size", sizes, rank), x.ndim - rank)]):
        length = x.shape[axis]
        if length % count == 0:
            shape = (*x.shape[:axis], count, length // count, *x.shape[axis + 1 :])
            x = reduce(x.reshape(shape), axis + 1)
        else:
            bins = [slice(n * length // count, -(-(n + 1) * length // count)) for n in range(count)]
            x = pb.stack([reduce(along(x, axis, part), axis) for part in bins], axis=axis)
    return x


def adaptive_average(rank: int, input: Any, output_size: Any) -> Tensor:
    return _adaptive(rank, input, output_size, pb.mean)


def adaptive_avg_pool1d(input: Any, output_size: Sizes) -> Tensor:
    """Average over as many bins as `output_size` says."""
    return adaptive_average(1, input, output_size)


def adaptive_avg_pool2d(input: Any, output_size: int | Sequence[int | None]) -> Tensor:
    """Average over as many bins as `output_size` says. None keeps an axis as it is."""
    return adaptive_average(2, input, output_size)


def adaptive_avg_pool3d(input: Any, output_size: int | Sequence[int | None]) -> Tensor:
    """Average over as many bins as `output_size` says. None keeps an axis as it is."""
    return adaptive_average(3, input, output_size)


def adaptive_max_pool1d(input: Any, output_size: Sizes) -> Tensor:
    """The largest element in each of as many bins as `output_size` says."""
    return _adaptive(1, input, output_size, _largest)


def adaptive_max_pool2d(input: Any, output_size: int | Sequence[int | None]) -> Tensor:
    """The largest element in each bin. In `output_size`, None keeps an axis as it is."""
    return _adaptive(2, input, output_size, _largest)


def adaptive_max_pool3d(input: Any, output_size: int | Sequence[int | None]) -> Tensor:
    """The largest element in each bin. In `output_size`, None keeps an axis as it is."""
    return _adaptive(3, input, output_size, _largest)
