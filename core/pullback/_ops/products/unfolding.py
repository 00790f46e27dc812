"""Convolution on any backend's arrays, as matrix products of shifted slices (im2col).

Here an image is (batch, *space, groups, channels), and a weight (groups, taps, inputs, outputs).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._ops.products.sliding import Index, Shape, Shapes, Sliding
from pullback._registry.backend import AnyBackend, Array

_WIDEST_PATCH = 512


@np.errstate(all="ignore")
def forward(x: Array, w: Array, sliding: Sliding, backend: AnyBackend) -> Array:
    xp, dtype = backend.namespace, np.result_type(x.dtype, w.dtype)
    shapes, matrices = sliding.shapes(x=x.shape, w=w.shape), _matrices(w, sliding, dtype)
    y = _zeros(xp, shapes.y, sliding, dtype)
    for taps, positions, patch in _patches(x, shapes, matrices, sliding, backend):
        y[positions] += _times(patch, _stacked(matrices[:, taps]))
    return _channels_second(y, dtype)


@np.errstate(all="ignore")
def transposed(y: Array, w: Array, sliding: Sliding, backend: AnyBackend) -> Array:
    xp, dtype = backend.namespace, np.result_type(y.dtype, w.dtype)
    shapes, inputs = sliding.shapes(y=y.shape, w=w.shape), w.shape[1]
    matrices, image = _matrices(w, sliding, dtype), _image(y, sliding, dtype)
    x, overlaps = _zeros(xp, shapes.x, sliding, dtype), sliding.overlaps(shapes)
    for taps in _bunches(w.shape, sliding):
        patch = _times(image, _stacked(matrices[:, taps]).transpose(0, 2, 1))
        for n, (positions, elements) in enumerate(overlaps[taps]):
            x[elements] += patch[(*positions, slice(None), slice(n * inputs, (n + 1) * inputs))]
    return _channels_second(x, dtype)


@np.errstate(all="ignore")
def weight(x: Array, y: Array, sliding: Sliding, backend: AnyBackend) -> Array:
    xp, dtype = backend.namespace, np.result_type(x.dtype, y.dtype)
    shapes, image = sliding.shapes(x=x.shape, y=y.shape), _image(y, sliding, dtype)
    groups, outputs, inputs = sliding.groups, image.shape[-1], shapes.w[1]
    w: Any = xp.zeros((groups, outputs, inputs, math.prod(sliding.size)), dtype)
    for taps, positions, patch in _patches(x, shapes, image, sliding, backend):
        if outputs == patch.shape[-1] == 1:
            total = image[positions] * patch
            while total.ndim > 2:  # one running sum over them all would lose digits
                total = total.sum(0)
        else:
            total = _rows(image[positions]).transpose(0, 2, 1) @ _rows(patch)
        total = total.reshape(groups, outputs, taps.stop - taps.start, inputs)
        w[..., taps] = total.transpose(0, 1, 3, 2).astype(dtype)
    result: Array = w.reshape(shapes.w)
    return result


def _patches(
    x: Array, shapes: Shapes, factor: Any, sliding: Sliding, backend: AnyBackend
) -> Iterator[tuple[slice, Index, Any]]:
    """Yield some taps, some positions, and what those taps meet there, side by side."""
    xp, inputs = backend.namespace, shapes.w[1]
    image, overlaps = _image(x, sliding, factor.dtype), sliding.overlaps(shapes)
    bunches = _bunches(shapes.w, sliding)
    # Taps side by side need zeros for the padding, which would spread a NaN of the other factor.
    if len(bunches) == len(overlaps) or (
        sliding.is_padded(shapes) and not (backend.on_host and xp.isfinite(factor).all())
    ):
        for tap, (positions, elements) in enumerate(overlaps):
            yield slice(tap, tap + 1), positions, image[elements]
        return
    batch, _, *space = shapes.y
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
