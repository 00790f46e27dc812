"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import Sizes, check_choice, per_axis
from pullback_nn._layers import Weighted
from pullback_nn.functional._convolution import (
    PADDING_MODES,
    convolve,
    convolve_transposed,
    padding_widths,
)
from pullback_nn.functional._windows import Window, check_rank

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvBase(Weighted):
    _shown = (
        "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups",
    )  # fmt: skip
    _rank: ClassVar[int]

    def _set_sizes(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
        groups: int,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} input and {out_channels} output channels do not both divide into "
                f"{groups} groups"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride = per_axis("stride", stride, self._rank)
        self.dilation = per_axis("dilation", dilation, self._rank)


class _Conv(_ConvBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        check_choice("padding_mode", padding_mode, PADDING_MODES)
        widths = padding_widths(padding, list(map(Window, self.kernel_size, self.stride)))
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in widths)
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        super().__init__(shape, bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return convolve(self._rank, input, self.weight, self.bias, *settings)


class _ConvTranspose(_ConvBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        check_choice("padding_mode", padding_mode, ("zeros",))
        self.padding = per_axis("padding", padding, self._rank, least=0)
        self.output_padding = per_axis("output_padding", output_padding, self._rank, least=0)
        self.padding_mode = padding_mode
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        super().__init__(shape, bias, device, dtype, outputs=out_channels)

    def forward(self, input: Any, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks among the sizes that a strided convolution maps to the input's."""
        extra = self.output_padding if output_size is None else self._to_reach(output_size, input)
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve_transposed(self._rank, input, self.weight, self.bias, *settings)

    def _to_reach(self, size: Sequence[int], input: Any) -> tuple[int, ...]:
        x, rank = pb.asarray(input), self._rank
        check_rank(x, rank)
        windows = map(Window, self.kernel_size, self.stride, self.dilation)
        axes = zip(x.shape[-rank:], windows, self.padding, strict=True)
        least = [(n - 1) * window.stride + window.span - 2 * pad for n, window, pad in axes]
        most = [n + stride - 1 for n, stride in zip(least, self.stride, strict=True)]
        if len(size) not in (rank, x.ndim) or any(
            not low <= n <= high for low, n, high in zip(least, size[-rank:], most, strict=True)
        ):
            raise ValueError(
                f"for an input of shape {x.shape}, output_size must be from {least} to {most}, "
                f"not {size}"
            )
        return tuple(n - low for n, low in zip(size[-rank:], least, strict=True))


class Conv1d(_Conv):
    """Convolution over ([batch,] channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution over ([batch,] channels, height, width)."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution over ([batch,] channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """Transposed convolution over ([batch,] channels, length)."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """Transposed convolution over ([batch,] channels, height, width)."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """Transposed convolution over ([batch,] channels, depth, height, width)."""

    _rank = 3
