"""PyTorch's convolutions, on `pb.conv` and `pb.conv_transpose`."""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import Sizes, check_choice, on_device_of, per_axis
from pullback_nn._precision import warn_if_widened, widening
from pullback_nn.functional._padding import NUMPY_MODES
from pullback_nn.functional._windows import Window, check_rank

PADDING_MODES = ("zeros", *NUMPY_MODES)


def padding_widths(padding: Sizes | str, windows: list[Window]) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis("padding", padding, len(windows), least=0)]
    check_choice("padding", padding, ("valid", "same"))
    if padding == "valid":
        return [(0, 0)] * len(windows)
    if any(window.stride != 1 for window in windows):
        raise ValueError('padding="same" needs a stride of 1. Give the padding as numbers.')
    return [((window.span - 1) // 2, window.span // 2) for window in windows]


def _operands(rank: int, input: Any, weight: Any, groups: int) -> tuple[Tensor, Tensor]:
    weight = pb.asarray(weight)
    x = on_device_of(input, weight)
    check_rank(x, rank)
    warn_if_widened(x, weight)
    if weight.ndim != rank + 2 or groups < 1 or len(weight) % groups:
        raise ValueError(f"a weight of shape {weight.shape} is no conv{rank}d in {groups} groups")
    return x, weight


def _biased(y: Tensor, bias: Any, is_batched: bool) -> Tensor:
    if bias is not None:
        y = y + on_device_of(bias, y).reshape((-1,) + (1,) * (y.ndim - 2))
    return y if is_batched else y[0]


@widening()
def convolve(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    padding_mode: str = "zeros",
) -> Tensor:
    x, w = _operands(rank, input, weight, groups)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    widths = padding_widths(padding, list(map(Window, w.shape[2:], stride, dilation)))
    batch = x if x.ndim == w.ndim else x[None]
    if padding_mode != "zeros":
        batch = pb.pad(batch, [(0, 0), (0, 0), *widths], NUMPY_MODES[padding_mode])
        widths = [(0, 0)] * rank
    y = pb.conv(batch, w, stride=stride, padding=widths, dilation=dilation, groups=groups)
    return _biased(y, bias, x.ndim == w.ndim)


@widening()
def convolve_transposed(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    x, w = _operands(rank, input, weight, groups)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    extra = per_axis("output_padding", output_padding, rank, least=0)
    if any(n >= max(steps) for n, *steps in zip(extra, stride, dilation, strict=True)):
        raise ValueError(
            f"output_padding={output_padding} must be less than stride={stride} or "
            f"dilation={dilation}"
        )
    cropped = per_axis("padding", padding, rank, least=0)
    widths = [(n, n - more) for n, more in zip(cropped, extra, strict=True)]
    batch = x if x.ndim == w.ndim else x[None]
    y = pb.conv_transpose(batch, w, stride=stride, padding=widths, dilation=dilation, groups=groups)
    return _biased(y, bias, x.ndim == w.ndim)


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


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate ([batch,] channels, d, h, w) with (outputs, channels / groups, d, h, w)."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight (channels, outputs / groups, length)."""
    settings = stride, padding, output_padding, groups, dilation
    return convolve_transposed(1, input, weight, bias, *settings)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (channels, outputs / groups, h, w)."""
    settings = stride, padding, output_padding, groups, dilation
    return convolve_transposed(2, input, weight, bias, *settings)


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight (channels, outputs / groups, d, h, w)."""
    settings = stride, padding, output_padding, groups, dilation
    return convolve_transposed(3, input, weight, bias, *settings)
