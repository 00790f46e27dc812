"""Resizing images, one axis after another, and trading channels for resolution.

Where each output looks, and with what weights, depends on the shapes alone. So those tables are
worked out in NumPy, and the input meets only `take` and arithmetic.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import Sizes, check_choice, per_axis
from pullback_nn._precision import widening
from pullback_nn.functional._pooling import adaptive_average

_NEAREST = ("nearest", "nearest-exact")
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
"""The modes that blend neighbours, and how many spatial axes each is for."""
MODES = (*_NEAREST, "area", *_RANKS)

Table: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
"""Positions in the input and their weights, both (taps, outputs)."""


def cubic_weights(t: Any, a: float = -0.75) -> list[Any]:
    """Keys' weights of the four samples round a point that is `t` past the second."""
    s = 1 - t
    inner = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, s)]
    return [a * t * s * s, *inner, a * s * t * t]


def _cubic(distance: NDArray[Any]) -> Any:
    far, near, *_ = cubic_weights(distance % 1, a=-0.5)
    return np.where(distance < 1, near, far)


_FILTERS: dict[str, tuple[int, Callable[[NDArray[Any]], Any]]] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda distance: np.sinc(distance) * np.sinc(distance / 3)),
}
"""For antialiasing: each filter's radius, and its weight at a distance within that."""


class _Axis(NamedTuple):
    length: int
    count: int  # type: ignore[assignment]
    step: float
    """The distance between two outputs, in samples of the input."""

    def nearest(self, offset: float, dtype: Any) -> NDArray[Any]:
        """Rounding decides between two samples that are equally near, so round as PyTorch does."""
        real = np.dtype(np.float64 if dtype == np.float64 else np.float32)
        places = (np.arange(self.count, dtype=real) + offset) * real.type(self.step)
        return np.minimum(places.astype(np.float32).astype(np.intp), self.length - 1)

    def blended(self, is_cubic: bool, align_corners: bool) -> Table:
        shift = 0 if align_corners else 0.5
        places = (np.arange(self.count) + shift) * self.step - shift
        if not is_cubic:
            places = np.maximum(places, 0)
        below, t = np.divmod(places, 1)
        offsets, weights = (range(-1, 3), cubic_weights(t)) if is_cubic else (range(2), [1 - t, t])
        positions = np.clip(np.add.outer(offsets, below), 0, self.length - 1)
        return positions.astype(np.intp), np.array(weights)

    def filtered(self, mode: str) -> Table:
        """As in Pillow, the filter widens by as much as the image shrinks."""
        radius, kernel = _FILTERS[mode]
        width, centres = max(self.step, 1), (np.arange(self.count) + 0.5) * self.step
        first = np.maximum(np.floor(centres - radius * width + 0.5), 0)
        positions = np.add.outer(range(min(math.ceil(2 * radius * width), self.length)), first)
        distances = abs(positions + 0.5 - centres) / width
        is_used = (distances < radius) & (positions < self.length)
        weights = np.where(is_used, kernel(distances), 0)
        return np.where(is_used, positions, first).astype(np.intp), weights / weights.sum(0)


def _axes(
    lengths: Sequence[int], size: Any, scale_factor: Any, align_corners: bool, recompute: bool
) -> list[_Axis]:
    rank = len(lengths)
    if (size is None) == (scale_factor is None):
        raise ValueError("give interpolate either size or scale_factor")
    if size is not None and recompute:
        raise ValueError("recompute_scale_factor is for a scale_factor, and not for a size")
    if size is None:
        factors = np.ravel(scale_factor).tolist()
        if len(factors) not in (1, rank):
            raise ValueError(f"scale_factor must be one number or {rank}, not {scale_factor!r}")
        factors *= rank // len(factors)
        counts = [math.floor(n * factor) for n, factor in zip(lengths, factors, strict=True)]
    else:
        counts = list(per_axis("size", size, rank))
    if min(*lengths, *counts) < 1:
        raise ValueError(f"cannot resize from {tuple(lengths)} to {tuple(counts)}")
    if align_corners:
        steps = [(n - 1) / (m - 1) if m > 1 else 0 for n, m in zip(lengths, counts, strict=True)]
    elif size is None and not recompute:
        steps = [1 / factor for factor in factors]
    else:
        steps = list(map(operator.truediv, lengths, counts))
    return list(map(_Axis, lengths, counts, steps))


def _blend(x: Tensor, axis: int, table: Table) -> Tensor:
    shape = (-1,) + (1,) * (x.ndim - axis - 1)
    terms = (
        x.take(positions, axis) * pb.asarray(weights.reshape(shape), x.dtype, device=x.device)
        for positions, weights in zip(*table, strict=True)
    )
    return functools.reduce(operator.add, terms)


def _repeated(x: Tensor, times: Sequence[int]) -> Tensor:
    """Repeat the elements of (batch, ..., channels). Its gradient is a sum, and no scatter."""
    pairs = list(zip(x.shape, (1, *times, 1), strict=True))
    spaced = x.reshape([k for n in x.shape for k in (n, 1)])
    spread = pb.broadcast_to(spaced, [k for pair in pairs for k in pair])
    return spread.copy().reshape([n * k for n, k in pairs])


def _pick_nearest(x: Tensor, axes: list[_Axis], offset: float) -> Tensor:
    chosen = [axis.nearest(offset, x.dtype) for axis in axes]
    times = [max(axis.count // axis.length, 1) for axis in axes]
    runs = (np.arange(axis.length).repeat(n) for axis, n in zip(axes, times, strict=True))
    if all(map(np.array_equal, chosen, runs)):
        return _repeated(x, times)
    for number, positions in enumerate(chosen, 1):
        x = x.take(positions, number)
    return x


@widening()
def interpolate(
    input: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one to three spatial axes of (batch, channels, ...).

    A `scale_factor` gives the size by rounding down. It also spaces the samples, unless
    `recompute_scale_factor` has that done by the ratio of the sizes.
    """
    x = pb.asarray(input)
    check_choice("mode", mode, MODES)
    rank = x.ndim - 2
    if rank not in (1, 2, 3) or rank != _RANKS.get(mode, rank):
        raise ValueError(
            f"mode={mode!r} takes (batch, channels) and {_RANKS.get(mode, '1 to 3')} more axes, "
            f"not shape {x.shape}"
        )
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"align_corners has no meaning with mode={mode!r}")
    if antialias and mode not in _FILTERS:
        raise ValueError(f"antialias is for the modes {', '.join(_FILTERS)}, not for {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError('mode="lanczos" needs antialias=True, and no align_corners')
    if mode not in _NEAREST and x.dtype.kind not in "fc":
        raise TypeError(f"mode={mode!r} blends floats, not {x.dtype}. Use .astype(pb.float32).")
    axes = _axes(x.shape[2:], size, scale_factor, bool(align_corners), bool(recompute_scale_factor))
    if mode == "area":
        return adaptive_average(rank, x, [axis.count for axis in axes])
    y = pb.moveaxis(x, 1, -1)  # channels last, as convolution leaves them in memory
    if mode in _NEAREST:
        return pb.moveaxis(_pick_nearest(y, axes, 0.5 * (mode == "nearest-exact")), -1, 1)
    # PyTorch leaves an axis whose length stays as it is, whatever its factor, but for bicubic.
    is_cubic = mode == "bicubic" and not antialias
    changed = [(n, a) for n, a in enumerate(axes, 1) if a.count != a.length or is_cubic]
    for number, axis in reversed(changed):
        table = axis.filtered(mode) if antialias else axis.blended(is_cubic, bool(align_corners))
        y = _blend(y, number, table)
    return pb.moveaxis(y if changed else y.copy(), -1, 1)


def pixel_shuffle(input: Any, upscale_factor: int) -> Tensor:
    """Turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r)."""
    x, r = pb.asarray(input), upscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-3] % r**2:
        raise ValueError(f"pixel_shuffle by {r} needs (..., n * {r * r}, h, w), not {x.shape}")
    *batch, channels, height, width = x.shape
    blocks = x.reshape(*batch, channels // r**2, r, r, height, width)
    shuffled = pb.moveaxis(blocks, (-4, -3), (-3, -1))
    return shuffled.copy().reshape(*batch, channels // r**2, height * r, width * r)


def pixel_unshuffle(input: Any, downscale_factor: int) -> Tensor:
    """Undo `pixel_shuffle`."""
    x, r = pb.asarray(input), downscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"pixel_unshuffle by {r} needs (..., c, h * {r}, w * {r}), not {x.shape}")
    *batch, channels, height, width = x.shape
    blocks = x.reshape(*batch, channels, height // r, r, width // r, r)
    stacked = pb.moveaxis(blocks, (-3, -1), (-4, -3))
    return stacked.copy().reshape(*batch, channels * r**2, height // r, width // r)
