"""Layers that resize or pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from pullback import Tensor
from pullback_nn import functional as F
from pullback_nn._applying import Applying
from pullback_nn._arguments import Sizes, check_choice
from pullback_nn._module import Module
from pullback_nn.functional._resizing import MODES

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "PixelShuffle", "PixelUnshuffle", "ReflectionPad1d", "ReflectionPad2d",
    "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "Upsample",
    "UpsamplingBilinear2d", "UpsamplingNearest2d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class Upsample(Applying, function=F.interpolate):
    """Resize (batch, channels, ...) to a size, or by a factor."""

    _shown = ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        check_choice("mode", mode, MODES)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor


class UpsamplingNearest2d(Upsample):
    """Resize an image by taking the nearest pixel."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Resize an image bilinearly, with its corners aligned."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Applying, function=F.pixel_shuffle):
    """Spread groups of channels over blocks of pixels."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor


class PixelUnshuffle(Applying, function=F.pixel_unshuffle):
    """Stack blocks of pixels as channels."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor


class _Pad(Module):
    """One width serves every side of `rank` axes. Several are those of `functional.pad`."""

    _shown: tuple[str, ...] = ("padding",)
    _mode: ClassVar[str]
    _rank: ClassVar[int]
    value = 0.0

    def __init_subclass__(cls, rank: int | None = None, mode: str = "constant") -> None:
        if rank is not None:
            cls._rank, cls._mode = rank, mode

    def __init__(self, padding: Sizes) -> None:
        self.padding = tuple(
            padding if isinstance(padding, Sequence) else [padding] * 2 * self._rank
        )

    def forward(self, input: Any) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _shown = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad, rank=1):
    """Pad the last axis with `value`."""


class ConstantPad2d(_ConstantPad, rank=2):
    """Pad the last two axes with `value`."""


class ConstantPad3d(_ConstantPad, rank=3):
    """Pad the last three axes with `value`."""


class ZeroPad1d(_Pad, rank=1):
    """Pad the last axis with zeros."""


class ZeroPad2d(_Pad, rank=2):
    """Pad the last two axes with zeros."""


class ZeroPad3d(_Pad, rank=3):
    """Pad the last three axes with zeros."""


class ReflectionPad1d(_Pad, rank=1, mode="reflect"):
    """Pad the last axis by mirroring at the edge."""


class ReflectionPad2d(_Pad, rank=2, mode="reflect"):
    """Pad the last two axes by mirroring at the edge."""


class ReflectionPad3d(_Pad, rank=3, mode="reflect"):
    """Pad the last three axes by mirroring at the edge."""


class ReplicationPad1d(_Pad, rank=1, mode="replicate"):
    """Pad the last axis by repeating the edge."""


class ReplicationPad2d(_Pad, rank=2, mode="replicate"):
    """Pad the last two axes by repeating the edge."""


class ReplicationPad3d(_Pad, rank=3, mode="replicate"):
    """Pad the last three axes by repeating the edge."""


class CircularPad1d(_Pad, rank=1, mode="circular"):
    """Pad the last axis by wrapping round."""


class CircularPad2d(_Pad, rank=2, mode="circular"):
    """Pad the last two axes by wrapping round."""


class CircularPad3d(_Pad, rank=3, mode="circular"):
    """Pad the last three axes by wrapping round."""
