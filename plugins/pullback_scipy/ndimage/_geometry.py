"""Geometric transforms. Each says where in the input each element of its result lies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import scipy
from pullback_scipy._shapes import along, total
from pullback_scipy.ndimage._images import delivered, image, per_axis
from pullback_scipy.ndimage._splines import sampled


def _places(x: Tensor, values: Any) -> Tensor:
    """Coordinates keep double precision, so that an image of singles has the same edges."""
    places = pb.asarray(values, device=x.device)
    if places.dtype.kind == "c":
        raise TypeError("coordinates must be real")
    return places.astype(np.float64, copy=False)


def _grid(x: Tensor, shape: Sequence[int]) -> list[Tensor]:
    lines = (np.arange(n).reshape(along(i, len(shape), n, 1)) for i, n in enumerate(shape))
    return [_places(x, line) for line in lines]


def map_coordinates(
    input: Any, coordinates: Any, output: Any = None, order: int = 3, mode: str = "constant",
    cval: Any = 0.0, prefilter: bool = True,
) -> Any:  # fmt: skip
    """Interpolate at points, whose coordinates lie along the first axis of `coordinates`."""
    x = image(input, output, coordinates, cval)
    points = _places(x, coordinates)
    if points.ndim < 2 or len(points) != x.ndim:
        raise RuntimeError(
            f"invalid shape for coordinate array: it must be ({x.ndim}, points, ...), not "
            f"{points.shape}"
        )
    return delivered(sampled(x, list(points), order, mode, cval, prefilter), output)


def _mapped(x: Tensor, matrix: Tensor, offset: Any, shape: Sequence[int]) -> list[Tensor]:
    grid = _grid(x, shape)
    return [
        total([start, *(step * line for step, line in zip(row, grid, strict=True))])
        for row, start in zip(matrix, offset, strict=True)
    ]


def affine_transform(
    input: Any, matrix: Any, offset: Any = 0.0, output_shape: Sequence[int] | None = None,
    output: Any = None, order: int = 3, mode: str = "constant", cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:  # fmt: skip
    """Give, at each index `o`, the input at `matrix @ o + offset`."""
    x = image(input, output, matrix, offset, cval)
    if output_shape is None:
        output_shape = output.shape if isinstance(output, Tensor | np.ndarray) else x.shape
    matrix, n = _places(x, matrix), x.ndim
    if matrix.shape == (n + 1, n + 1):
        is_affine = matrix[n] == _places(x, np.arange(n + 1) == n)
        message = "the bottom row of a homogeneous matrix must be [0, ..., 0, 1]"
        matrix = checked(matrix[:n], is_affine, ValueError, message)
    if matrix.shape == (n, n + 1):
        matrix, offset = matrix[:, :n], matrix[:, n]
    if matrix.shape == (n,):
        matrix = pb.diag(matrix)
    if matrix.shape != (n, len(output_shape)):
        raise RuntimeError(f"an affine matrix of shape {matrix.shape} does not fit {n} axes")
    points = _mapped(x, matrix, _places(x, per_axis(offset, n)), output_shape)
    return delivered(sampled(x, points, order, mode, cval, prefilter), output)


def shift(
    input: Any, shift: Any, output: Any = None, order: int = 3, mode: str = "constant",
    cval: Any = 0.0, prefilter: bool = True,
) -> Any:  # fmt: skip
    """Move the image, by fractions of an element too."""
    x = image(input, output, shift, cval)
    moves = _places(x, per_axis(shift, x.ndim))
    points = [line - move for line, move in zip(_grid(x, x.shape), moves, strict=True)]
    return delivered(sampled(x, points, order, mode, cval, prefilter), output)


def zoom(
    input: Any, zoom: Any, output: Any = None, order: int = 3, mode: str = "constant",
    cval: Any = 0.0, prefilter: bool = True, *, grid_mode: bool = False,
) -> Any:  # fmt: skip
    """Resample to another shape. That is all that `zoom` decides, so its gradient is zero."""
    x = image(input, output, zoom, cval)
    factors = per_axis(zoom, x.ndim)
    if prefilter and all(factor == 1 for factor in factors):
        return delivered(x.copy(), output)
    shape = [int(np.rint(n * factor)) for n, factor in zip(x.shape, factors, strict=True)]
    points = [
        (line + 0.5) * (n / max(m, 1)) - 0.5 if grid_mode else line * ((n - 1) / max(m - 1, 1))
        for line, n, m in zip(_grid(x, shape), x.shape, shape, strict=True)
    ]
    return delivered(sampled(x, points, order, mode, cval, prefilter), output)


def rotate(
    input: Any, angle: Any, axes: Sequence[int] = (1, 0), reshape: bool = True, output: Any = None,
    order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True,
) -> Any:  # fmt: skip
    """Turn by an angle in degrees. With `reshape`, the angle's value sets the result's shape."""
    x = image(input, output, angle, cval)
    plane = sorted(normalize_axis_tuple(axes, x.ndim, "axes"))
    if len(plane) != 2:
        raise ValueError(f"axes should contain exactly two values, not {axes}")
    x = pb.moveaxis(x, plane, (0, 1))
    if isinstance(angle, Tensor):
        c, s = _cosine_and_sine(_places(x, angle))
    else:
        c, s = scipy("special").cosdg(angle), scipy("special").sindg(angle)
    rows, columns = shape = x.shape[:2]
    if reshape:
        spans = abs(c) * rows + abs(s) * columns, abs(s) * rows + abs(c) * columns
        shape = tuple(int(np.floor(span + 0.5)) for span in spans)
    matrix = _places(x, [[c, s], [-s, c]])
    old, new = (_places(x, (np.array(lengths) - 1) / 2) for lengths in (x.shape[:2], shape))
    y = sampled(x, _mapped(x, matrix, old - matrix @ new, shape), order, mode, cval, prefilter)
    return delivered(pb.moveaxis(y, (0, 1), plane), output)


def _cosine_and_sine(degrees: Tensor) -> tuple[Tensor, Tensor]:
    """They are exact at right angles, where rounding would push the edge out of the image."""
    quarters = pb.rint(degrees / 90)
    rest = pb.radians(degrees - 90 * quarters)
    c, s = (pb.rint(f(quarters * (np.pi / 2))) for f in (pb.cos, pb.sin))
    return c * pb.cos(rest) - s * pb.sin(rest), s * pb.cos(rest) + c * pb.sin(rest)
