"""Convolution, as matrix products of shifted slices."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import Sizes, beside, check_choice, per_axis
from pullback_nn._precision import widening
from pullback_nn.functional._windows import (
    Window,
    channels_first,
    channels_last,
    check_rank,
    padded,
    spatial_axes,
    spatial_widths,
)

PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padding_widths(padding: Sizes | str, windows: list[Window]) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis("padding", padding, len(windows), least=0)]
    check_choice("padding", padding, ("valid", "same"))
    if padding == "valid":
        return [(0, 0)] * len(windows)
    if any(window.stride != 1 for window in windows):
        raise ValueError('padding="same" needs a stride of 1. Give the padding as numbers.')
    return [((window.span - 1) // 2, window.span // 2) for window in windows]


def _product(patches: Tensor, kernel: Tensor) -> Tensor:
    """Multiply (..., groups, inputs) by (groups, inputs, outputs), giving (rows, all outputs)."""
    groups, inputs, outputs = kernel.shape
    rows = math.prod(patches.shape[:-2])
    if groups == 1:
        return patches.reshape(rows, inputs) @ kernel[0]
    stack = patches.reshape(rows, groups, inputs).swapaxes(0, 1) @ kernel
    return stack.swapaxes(0, 1).reshape(rows, groups * outputs)


@widening()
def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    padding_mode: str = "zeros",
) -> Tensor:
    weight = pb.asarray(weight)
    given = beside(input, weight)
    check_rank(given, rank)
    x = given if given.ndim == rank + 2 else given[None]
    if weight.ndim != rank + 2 or groups < 1 or len(weight) % groups:
        raise ValueError(f"a weight of shape {weight.shape} is no conv{rank}d in {groups} groups")
    outputs, inputs, *sizes = weight.shape
    if x.shape[1] != inputs * groups:
        raise ValueError(
            f"the weight takes {inputs * groups} channels, but the input of shape {given.shape} "
            f"has {x.shape[1]}"
        )
    steps = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    windows = list(map(Window, sizes, *steps))
    x, widths = channels_last(x), spatial_widths(padding_widths(padding, windows))
    if padding_mode == "zeros":
        x = padded(x, widths)
    else:
        x = pb.pad(x, widths, PADDING_MODES[padding_mode])

    # Taps along the later axes are laid side by side. Those along the first are matrices as they
    # stand, so each gets a product of its own, which spares the largest copy.
    x = x.reshape((*x.shape[:-1], groups, inputs))
    for axis, window in zip(spatial_axes(rank)[:0:-1], windows[:0:-1], strict=True):
        x = pb.concatenate(window.taps(x, axis), axis=-1)
    taps = windows[0].taps(x, 0)
    if x.shape[-1] < outputs // groups:  # the copy is then smaller than the extra products
        taps = [pb.concatenate(taps, axis=-1)]
    kernel = weight.reshape(groups, outputs // groups, inputs, *sizes)
    kernel = kernel.transpose(0, *range(3, rank + 3), 2, 1)
    kernel = kernel.reshape(groups, len(taps), taps[0].shape[-1], outputs // groups)
    y = functools.reduce(operator.add, (_product(x, kernel[:, n]) for n, x in enumerate(taps)))
    y = y if bias is None else y + bias
    y = channels_first(y.reshape((*taps[0].shape[:-2], outputs)))
    return y if given.ndim == rank + 2 else y[0]


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate ([batch,] channels, length) with (outputs, channels / groups, length)."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate ([batch,] channels, height, width) with (outputs, channels / groups, h, w)."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)
