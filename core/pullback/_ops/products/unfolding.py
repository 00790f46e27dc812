"""Convolution on any backend's arrays, as matrix products of shifted slices (im2col).

Here an image is (batch, *space, groups, channels), and a weight (groups, taps, inputs, outputs).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback._base.annotations import Namespace
from pullback._registry.backend import AnyBackend, Array

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]

_WIDEST_PATCH = 512


class Sliding(NamedTuple):
    """The settings of a convolution.

    Along each axis, tap `k` at position `p` meets element `p * stride + k * dilation - before`.
    The last tap at the last position ends the padding, so any two of the lengths give the third.
    """

    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    groups: int

    def output_shape(self, x: Shape, w: Shape) -> Shape:
        axes = zip(x[2:], w[2:], self.stride, self.padding, self.dilation, strict=True)
        return x[0], w[0], *((n + sum(p) - 1 - (k - 1) * d) // s + 1 for n, k, s, p, d in axes)

    def input_shape(self, y: Shape, w: Shape) -> Shape:
        axes = zip(y[2:], w[2:], self.stride, self.padding, self.dilation, strict=True)
        lengths = ((m - 1) * s + (k - 1) * d + 1 - sum(p) for m, k, s, p, d in axes)
        return y[0], w[1] * self.groups, *lengths

    def weight_shape(self, x: Shape, y: Shape) -> Shape:
        axes = zip(x[2:], y[2:], self.stride, self.padding, self.dilation, strict=True)
        lengths = ((n + sum(p) - 1 - (m - 1) * s) // d + 1 for n, m, s, p, d in axes)
        return y[1], x[1] // self.groups, *lengths

    def overlaps(self, x: Shape, w: Shape) -> list[tuple[Index, Index]]:
        """For each tap, the positions at which it is not on padding, and what it meets there."""

        def along(axis: int, positions: int) -> Iterator[tuple[slice, slice]]:
            stride, length = self.stride[axis], x[2 + axis]
            for tap in range(w[2 + axis]):
                shift = tap * self.dilation[axis] - self.padding[axis][0]
                first = max(0, -(shift // stride))
                count = max(0, min(positions, (length - 1 - shift) // stride + 1) - first)
                start = first * stride + shift
                yield slice(first, first + count), slice(start, start + count * stride, stride)

        axes = itertools.starmap(along, enumerate(self.output_shape(x, w)[2:]))
        return [
            ((slice(None), *(p for p, _ in tap)), (slice(None), *(i for _, i in tap)))
            for tap in itertools.product(*axes)
        ]


@np.errstate(all="ignore")
def forward(x: Array, w: Array, sliding: Sliding, backend: AnyBackend) -> Array:
    xp, dtype = backend.namespace, np.result_type(x.dtype, w.dtype)
    matrices = _matrices(w, sliding, dtype)
    y = _zeros(xp, sliding.output_shape(x.shape, w.shape), sliding, dtype)
    for taps, positions, patch in _patches(x, w.shape, matrices, sliding, backend):
        y[positions] += _times(patch, _stacked(matrices[:, taps]))
    return _channels_second(y, dtype)


@np.errstate(all="ignore")
def transposed(y: Array, w: Array, sliding: Sliding, backend: AnyBackend) -> Array:
    xp, dtype = backend.namespace, np.result_type(y.dtype, w.dtype)
    shape, inputs = sliding.input_shape(y.shape, w.shape), w.shape[1]
    matrices, image = _matrices(w, sliding, dtype), _image(y, sliding, dtype)
    x, overlaps = _zeros(xp, shape, sliding, dtype), sliding.overlaps(shape, w.shape)
    for taps in _bunches(w.shape, sliding):
        patch = _times(image, _stacked(matrices[:, taps]).transpose(0, 2, 1))
        for n, (positions, elements) in enumerate(overlaps[taps]):
            x[elements] += patch[(*positions, slice(None), slice(n * inputs, (n + 1) * inputs))]
    return _channels_second(x, dtype)


@np.errstate(all="ignore")
def weight(x: Array, y: Array, sliding: Sliding, backend: AnyBackend) -> Array:
    xp, dtype = backend.namespace, np.result_type(x.dtype, y.dtype)
    shape, image = sliding.weight_shape(x.shape, y.shape), _image(y, sliding, dtype)
    groups, outputs, inputs = sliding.groups, image.shape[-1], shape[1]
    w: Any = xp.zeros((groups, outputs, inputs, math.prod(shape[2:])), dtype)
    for taps, positions, patch in _patches(x, shape, image, sliding, backend):
        if outputs == patch.shape[-1] == 1:
            total = image[positions] * patch
            while total.ndim > 2:  # one running sum over them all would lose digits
                total = total.sum(0)
        else:
            total = _rows(image[positions]).transpose(0, 2, 1) @ _rows(patch)
        total = total.reshape(groups, outputs, taps.stop - taps.start, inputs)
        w[..., taps] = total.transpose(0, 1, 3, 2).astype(dtype)
    result: Array = w.reshape(shape)
    return result


def _patches(
    x: Array, w_shape: Shape, factor: Any, sliding: Sliding, backend: AnyBackend
) -> Iterator[tuple[slice, Index, Any]]:
    """Yield some taps, some positions, and what those taps meet there, side by side."""
    xp, inputs = backend.namespace, w_shape[1]
    image, overlaps = _image(x, sliding, factor.dtype), sliding.overlaps(x.shape, w_shape)
    bunches = _bunches(w_shape, sliding)
    # Taps side by side need zeros for the padding, which would spread a NaN of the other factor.
    if len(bunches) == len(overlaps) or (
        max(map(max, sliding.padding), default=0) > 0
        and not (backend.on_host and xp.isfinite(factor).all())
    ):
        for tap, (positions, elements) in enumerate(overlaps):
            yield slice(tap, tap + 1), positions, image[elements]
        return
    batch, _, *space = sliding.output_shape(x.shape, w_shape)
    for taps in bunches:
        width = (taps.stop - taps.start) * inputs
        patch = xp.zeros((batch, *space, sliding.groups, width), image.dtype)
        for n, (positions, elements) in enumerate(overlaps[taps]):
            patch[(*positions, slice(None), slice(n * inputs, (n + 1) * inputs))] = image[elements]
        yield taps, (slice(None),), patch


def _bunches(w_shape: Shape, sliding: Sliding) -> list[slice]:
    """The taps that share one product. With one output for each group, sharing saves nothing."""
    taps = math.prod(w_shape[2:])
    size = max(1, _WIDEST_PATCH // max(1, w_shape[1])) if w_shape[0] > sliding.groups else 1
    return [slice(start, min(start + size, taps)) for start in range(0, taps, size)]


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _cast(x: Any, dtype: np.dtype[Any]) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def _image(x: Array, sliding: Sliding, dtype: np.dtype[Any]) -> Any:
    image = _cast(x, _wide(dtype)).transpose(0, *range(2, x.ndim), 1)
    return image.reshape(*image.shape[:-1], sliding.groups, x.shape[1] // sliding.groups)


def _zeros(xp: Namespace, shape: Shape, sliding: Sliding, dtype: np.dtype[Any]) -> Any:
    batch, channels, *space = shape
    return xp.zeros((batch, *space, sliding.groups, channels // sliding.groups), _wide(dtype))


def _channels_second(image: Any, dtype: np.dtype[Any]) -> Array:
    *leading, groups, channels = image.shape
    flat = _cast(image, dtype).reshape(*leading, groups * channels)
    result: Array = flat.transpose(0, len(leading), *range(1, len(leading)))
    return result


def _matrices(w: Array, sliding: Sliding, dtype: np.dtype[Any]) -> Any:
    outputs, inputs, *taps = w.shape
    shape = sliding.groups, outputs // sliding.groups, inputs, math.prod(taps)
    return _cast(w, _wide(dtype)).reshape(shape).transpose(0, 3, 2, 1).copy()


def _stacked(matrices: Any) -> Any:
    groups, taps, inputs, outputs = matrices.shape
    return matrices.reshape(groups, taps * inputs, outputs)


def _rows(image: Any) -> Any:
    """Give a matrix for each group, with a row for each point."""
    return image.reshape(math.prod(image.shape[:-2]), *image.shape[-2:]).transpose(1, 0, 2)


def _times(image: Any, matrices: Any) -> Any:
    if matrices.shape[1] == 1:  # an outer product, at which BLAS is slow
        return image * matrices[:, 0]
    product = (_rows(image) @ matrices).transpose(1, 0, 2)
    return product.reshape(*image.shape[:-1], matrices.shape[2])
