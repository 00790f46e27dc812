"""Linear filters. Each extends the image past its ends, and correlates it with weights."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._correlation import correlated, extended, padding_of
from pullback_scipy._operands import tensor_like
from pullback_scipy._shapes import along, total
from pullback_scipy.ndimage._images import chosen_axes, delivered, image, per_axis

_NO_BLUR = 1e-15
"""SciPy skips an axis whose sigma is no more than this."""


def _filtered(
    x: Tensor, weights: Any, axes: Sequence[int], mode: str, cval: Any, origins: Sequence[int]
) -> Tensor:
    """Correlate with weights that have one axis for each of `axes`, which ascend."""
    w, shape, ends = tensor_like(x, weights), [1] * x.ndim, [(0, 0)] * x.ndim
    if w.ndim != len(axes) or not w.size:
        raise RuntimeError(f"the weights need {len(axes)} axes and some elements, not {w.shape}")
    for axis, taps, origin in zip(axes, w.shape, origins, strict=True):
        before = taps // 2 + origin
        if not 0 <= before < taps:
            raise ValueError(f"invalid origin: it lies outside the {taps} weights of axis {axis}")
        shape[axis], ends[axis] = taps, (before, taps - 1 - before)
    if w.dtype.kind == "c":
        x = x.astype(w.dtype, copy=False)
    if padding_of(mode) == "constant" and np.iscomplexobj(cval) and x.dtype.kind != "c":
        raise ValueError("Cannot provide a complex-valued cval when the input is real.")
    return correlated(extended(x, ends, mode, cval), w.reshape(shape)) if x.size else x.copy()


def _line(x: Tensor, weights: Any, axis: int, mode: str, cval: Any, origin: int = 0) -> Tensor:
    return _filtered(x, weights, [normalize_axis_index(axis, x.ndim)], mode, cval, [origin])


def _sliding(
    input: Any, weights: Any, output: Any, mode: str, cval: Any, origin: Any, axes: Any, flip: bool
) -> Any:
    x = image(input, output, weights, cval)
    w, axes = tensor_like(x, weights), chosen_axes(axes, x)
    origins = per_axis(origin, len(axes))
    if len(axes) < x.ndim:  # SciPy pairs origins with the axes as given, and weights in order
        origins = [origin for _, origin in sorted(zip(axes, origins, strict=True))]
    if flip:
        pairs = zip(origins, w.shape, strict=False)
        w, origins = pb.flip(w), [-origin - (taps + 1) % 2 for origin, taps in pairs]
    elif w.dtype.kind == "c":
        w = pb.conj(w)
    return delivered(_filtered(x, w, sorted(axes), mode, cval, origins), output)


def correlate(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Correlate with the conjugate of the weights."""
    return _sliding(input, weights, output, mode, cval, origin, axes, flip=False)


def convolve(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Convolve with the weights."""
    return _sliding(input, weights, output, mode, cval, origin, axes, flip=True)


def correlate1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Correlate along one axis."""
    return correlate(input, weights, output, mode, cval, origin, axes=axis)


def convolve1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Convolve along one axis."""
    return convolve(input, weights, output, mode, cval, origin, axes=axis)


def _gaussian_weights(x: Tensor, sigma: Any, order: int, radius: int) -> Any:
    """The derivatives of the bell are its products with Hermite polynomials."""
    steps: Any = np.arange(-radius, radius + 1.0)
    if isinstance(sigma, Tensor):
        steps, sigma = tensor_like(x, steps), tensor_like(x, sigma)
    is_sharp = sigma <= _NO_BLUR
    width = np.where(is_sharp, 1, sigma)
    u = steps / width
    bell = np.exp(-0.5 * u * u)
    lower, weights = 0, bell / bell.sum()
    for n in range(order):
        lower, weights = weights, (u * weights - n * lower / width) / width
    return np.where(is_sharp, steps == 0, weights)


def gaussian_filter(
    input: Any, sigma: Any, order: Any = 0, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, truncate: float = 4.0, *, radius: Any = None, axes: Any = None,
) -> Any:  # fmt: skip
    """Blur with a Gaussian, or with its derivatives.

    The value of `sigma` sets the number of weights, so give `radius` to map over `sigma`.
    """
    x = y = image(input, output, sigma, cval)
    axes = chosen_axes(axes, x)
    settings = (per_axis(value, len(axes)) for value in (sigma, order, mode, radius))
    for axis, width, derivative, boundary, reach in zip(axes, *settings, strict=True):
        if reach is None:
            reach = max(int(np.floor(truncate * width + 0.5)), 0)
        if not isinstance(reach, numbers.Integral) or reach < 0 or derivative < 0:
            raise ValueError("radius and order must be non-negative integers")
        if isinstance(width, Tensor) or width > _NO_BLUR:
            y = _line(y, _gaussian_weights(x, width, derivative, int(reach)), axis, boundary, cval)
    return delivered(x.copy() if y is x else y, output)


def gaussian_filter1d(
    input: Any, sigma: Any, axis: int = -1, order: int = 0, output: Any = None,
    mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0, *, radius: int | None = None,
) -> Any:  # fmt: skip
    """Blur along one axis."""
    return gaussian_filter(
        input, sigma, order, output, mode, cval, truncate, radius=radius, axes=axis
    )


def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Give the mean of a box round each element."""
    x = y = image(input, output, cval)
    axes = chosen_axes(axes, x)
    settings = (per_axis(value, len(axes)) for value in (size, mode, origin))
    for axis, taps, boundary, offset in zip(axes, *settings, strict=True):
        if taps > 1:
            y = _line(y, np.full(int(taps), 1 / int(taps)), axis, boundary, cval, offset)
    return delivered(x.copy() if y is x else y, output)


def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """Give the moving average along one axis."""
    if size < 1:
        raise RuntimeError(f"incorrect filter size: {size}")
    return correlate1d(input, np.full(size, 1 / size), axis, output, mode, cval, origin)


def _edges(input: Any, axis: int, output: Any, mode: Any, cval: Any, smoothing: list[int]) -> Any:
    x = image(input, output, cval)
    axis, modes = normalize_axis_index(axis, x.ndim), per_axis(mode, x.ndim)
    x = _line(x, [-1, 0, 1], axis, modes[axis], cval)
    for other in range(x.ndim):
        x = x if other == axis else _line(x, smoothing, other, modes[other], cval)
    return delivered(x, output)


def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """Take differences along one axis, and smooth by `[1, 2, 1]` along the others."""
    return _edges(input, axis, output, mode, cval, [1, 2, 1])


def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """Take differences along one axis, and smooth by `[1, 1, 1]` along the others."""
    return _edges(input, axis, output, mode, cval, [1, 1, 1])


def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    """Add up the second differences along the axes."""
    x = image(input, output, cval)
    axes = chosen_axes(axes, x)
    pairs = zip(axes, per_axis(mode, len(axes)), strict=True)
    terms = [_line(x, [1, -2, 1], axis, boundary, cval) for axis, boundary in pairs]
    return delivered(total(terms or [x.copy()]), output)


def _partials(
    x: Tensor, sigma: Any, order: int, mode: Any, cval: Any, axes: Any, options: dict[str, Any]
) -> list[Tensor]:
    """Give a derivative of the blurred image along each axis."""
    axes = chosen_axes(axes, x)
    orders = (along(axis, x.ndim, order, 0) for axis in axes)
    return [
        gaussian_filter(x, sigma, each, None, boundary, cval, **options)
        for each, boundary in zip(orders, per_axis(mode, len(axes)), strict=True)
    ] or [x.copy()]


def gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *,
    axes: Any = None, **kwargs: Any,
) -> Any:  # fmt: skip
    """Give the Laplacian of the blurred image."""
    x = image(input, output, sigma, cval)
    axes = chosen_axes(axes, x)
    if len(axes) < x.ndim:
        given = dict(zip(axes, per_axis(sigma, len(axes)), strict=True))
        sigma = [given.get(axis, 0) for axis in range(x.ndim)]
    return delivered(total(_partials(x, sigma, 2, mode, cval, axes, kwargs)), output)


def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *,
    axes: Any = None, **kwargs: Any,
) -> Any:  # fmt: skip
    """Give the length of the blurred image's gradient."""
    x = image(input, output, sigma, cval)
    if x.dtype.kind == "c":
        raise NotImplementedError("gaussian_gradient_magnitude takes real tensors only")
    slopes = pb.stack(_partials(x, sigma, 1, mode, cval, axes, kwargs))
    return delivered(pb.linalg.vector_norm(slopes, axis=0), output)
