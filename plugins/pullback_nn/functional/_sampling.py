"""Sampling an image at given points, with gradients for the image and for the points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_choice, on_device_of
from pullback_nn._precision import widening
from pullback_nn.functional._resizing import cubic_weights
from pullback_nn.functional._windows import padded


def _folded(place: Tensor, length: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Bring a place, in pixels, into the image. At the edge its gradient is 0, as in PyTorch."""
    if padding_mode == "zeros":
        return place
    low, span = (0, length - 1) if align_corners else (-0.5, length)
    if padding_mode == "reflection" and span:
        phase = pb.where(place < low, low - place, place - low) % (2 * span)
        place = low + pb.where(phase < span, phase, 2 * span - phase)
    return pb.where(place <= 0, 0, pb.where(place >= length - 1, length - 1, place))


def _taps(
    coordinate: Tensor, length: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Any]]:
    """Give the pixels that points need along one axis, as whole floats, each with its weight."""
    place = (coordinate + 1) * ((length - align_corners) / 2) - (0 if align_corners else 0.5)
    if mode == "bicubic":
        below = pb.floor(place.detach())
        pixels = [_folded(below + n, length, padding_mode, align_corners) for n in range(-1, 3)]
        return list(zip(pixels, cubic_weights(place - below), strict=True))
    place = _folded(place, length, padding_mode, align_corners)
    if mode == "nearest":
        return [(pb.rint(place.detach()), None)]
    below = pb.floor(place.detach())
    past = place - below
    return [(below, 1 - past), (below + 1, past)]


@widening()
def grid_sample(
    input: Any,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Sample (batch, channels, [depth,] height, width) at the points of (batch, ..., 2 or 3).

    A point is (x, y) or (x, y, z), in the reverse order of the axes, and the image spans -1 to 1.
    """
    check_choice("mode", mode, ("bilinear", "nearest", "bicubic"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    x = pb.asarray(input, like=grid if isinstance(grid, Tensor) else None)
    points, rank = on_device_of(grid, x), x.ndim - 2
    is_matched = points.ndim == x.ndim and points.shape[:: x.ndim - 1 or 1] == (*x.shape[:1], rank)
    if rank not in (2, 3) or not is_matched or 0 in x.shape[2:]:
        raise ValueError(
            "grid_sample takes an image (n, c, h, w) with a grid (n, h', w', 2), or "
            f"(n, c, d, h, w) with (n, d', h', w', 3), not {x.shape} with {points.shape}"
        )
    if mode == "bicubic" and rank != 2:
        raise ValueError('mode="bicubic" is for images with two spatial axes')
    if x.dtype.kind not in "fc" or points.dtype.kind != "f":
        raise TypeError(f"grid_sample takes floats, not {x.dtype} with a grid of {points.dtype}")

    # One row a pixel, inside a frame of zeros at which all that is outside the image looks.
    framed = padded(pb.moveaxis(x, 1, -1), [(0, 0), *[(1, 1)] * rank, (0, 0)])
    sizes = framed.shape[:-1]
    rows = framed.reshape(math.prod(sizes), x.shape[1])
    axes = []
    for axis, length in enumerate(x.shape[2:]):
        taps = _taps(points[..., -1 - axis], length, mode, padding_mode, bool(align_corners))
        stride = math.prod(sizes[axis + 2 :])
        axes.append([(_framed_index(pixel, length) * stride, weight) for pixel, weight in taps])
    starts = pb.arange(len(x), device=x.device).reshape(-1, *[1] * rank) * math.prod(sizes[1:])
    terms = []
    for corner in itertools.product(*axes):
        offsets, (first, *others) = zip(*corner, strict=True)
        values = rows.take(sum(offsets, starts), 0)
        if first is not None:
            values = values * math.prod(others, start=first)[..., None]
        terms.append(values)
    return pb.moveaxis(sum(terms[1:], terms[0]), -1, 1)


def _framed_index(pixel: Tensor, length: int) -> Tensor:
    """NaN goes to the frame too. Its weight still makes the result NaN."""
    return pb.where(pixel >= 0, pb.minimum(pixel, length) + 1, 0).astype(np.intp)


@widening()
def affine_grid(theta: Any, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Give the grid for an output of shape `size`, under maps (batch, 2, 3) or (batch, 3, 4)."""
    maps, rank = pb.asarray(theta), len(size) - 2
    if rank not in (2, 3) or maps.shape != (size[0], rank, rank + 1) or min(size[1:]) < 1:
        raise ValueError(
            "affine_grid takes theta (n, 2, 3) with a size (n, c, h, w), or (n, 3, 4) with "
            f"(n, c, d, h, w), not {maps.shape} with {tuple(size)}"
        )
    if maps.dtype.kind != "f":
        raise TypeError(f"theta must hold floats, not {maps.dtype}")
    centres = [(2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in size[2:]]
    coordinates = np.meshgrid(*centres, indexing="ij")[::-1]
    points = np.stack([*coordinates, np.ones(size[2:])], -1).reshape(-1, rank + 1)
    moved = pb.asarray(points, maps.dtype, device=maps.device) @ maps.mT
    return moved.reshape(size[0], *size[2:], rank)
