"""Pooling layers. The stride defaults to the kernel's size."""

from __future__ import annotations

from collections.abc import Sequence

from pullback_nn import functional as F
from pullback_nn._applying import Applying
from pullback_nn._arguments import Sizes

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d",
    "MaxPool2d", "MaxPool3d",
]  # fmt: skip


class _MaxPool(Applying):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode


class MaxPool1d(_MaxPool, function=F.max_pool1d):
    """The largest element of each window along the last axis."""


class MaxPool2d(_MaxPool, function=F.max_pool2d):
    """The largest element of each window over the last two axes."""


class MaxPool3d(_MaxPool, function=F.max_pool3d):
    """The largest element of each window over the last three axes."""


class _AvgPool(Applying):
    _shown = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode, self.count_include_pad = padding, ceil_mode, count_include_pad


class AvgPool1d(_AvgPool, function=F.avg_pool1d):
    """The mean of each window along the last axis."""


class AvgPool2d(_AvgPool, function=F.avg_pool2d):
    """The mean of each window over the last two axes."""


class AvgPool3d(_AvgPool, function=F.avg_pool3d):
    """The mean of each window over the last three axes."""


class _Adaptive(Applying):
    _shown = ("output_size",)

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = output_size


class AdaptiveAvgPool1d(_Adaptive, function=F.adaptive_avg_pool1d):
    """The means of `output_size` bins along the last axis."""


class AdaptiveAvgPool2d(_Adaptive, function=F.adaptive_avg_pool2d):
    """The means of `output_size` bins over the last two axes."""


class AdaptiveAvgPool3d(_Adaptive, function=F.adaptive_avg_pool3d):
    """The means of `output_size` bins over the last three axes."""


class AdaptiveMaxPool1d(_Adaptive, function=F.adaptive_max_pool1d):
    """The largest elements of `output_size` bins along the last axis."""


class AdaptiveMaxPool2d(_Adaptive, function=F.adaptive_max_pool2d):
    """The largest elements of `output_size` bins over the last two axes."""


class AdaptiveMaxPool3d(_Adaptive, function=F.adaptive_max_pool3d):
    """The largest elements of `output_size` bins over the last three axes."""
