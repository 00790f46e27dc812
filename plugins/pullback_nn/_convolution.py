"""Convolution layers."""

from __future__ import annotations

from typing import Any, ClassVar

from pullback import Tensor
from pullback_nn._arguments import Sizes, check_choice, per_axis
from pullback_nn._layers import Weighted
from pullback_nn.functional._convolution import PADDING_MODES, convolve, padding_widths
from pullback_nn.functional._windows import Window

__all__ = ["Conv1d", "Conv2d"]


class _Conv(Weighted):
    _shown = (
        "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups",
    )  # fmt: skip
    _rank: ClassVar[int]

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
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} input and {out_channels} output channels do not both divide into "
                f"{groups} groups"
            )
        check_choice("padding_mode", padding_mode, PADDING_MODES)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride = per_axis("stride", stride, self._rank)
        self.dilation = per_axis("dilation", dilation, self._rank)
        widths = padding_widths(padding, list(map(Window, self.kernel_size, self.stride)))
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in widths)
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        super().__init__(shape, bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return convolve(self._rank, input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """Convolution over ([batch,] channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution over ([batch,] channels, height, width)."""

    _rank = 2
