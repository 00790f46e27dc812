"""Interpolation by B-splines on a grid of integers, with SciPy's treatment of the ends."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._correlation import correlated, extended, padding_of
from pullback_scipy._operands import tensor_like
from pullback_scipy._shapes import along, trailing
from pullback_scipy._stencils import Stencil, interpolated
from pullback_scipy.ndimage._images import delivered, image

_MARGIN = 12
"""What SciPy adds to each end before it filters, in the modes that are no symmetry."""
_SHORT = 64
"""On an axis up to this long, one end's effect on the other is over the rounding error."""


def _check_order(order: int, least: int = 0) -> None:
    if order not in range(least, 6):
        raise RuntimeError(f"spline order not supported: it is from {least} to 5, not {order!r}")


def _symmetry(mode: str) -> str:
    """How the coefficients go on past the ends."""
    if padding_of(mode) in ("symmetric", "edge"):
        return "reflect"
    return mode if mode == "grid-wrap" else "mirror"


@functools.cache
def _impulse_response(order: int) -> Array:
    """The coefficients of the spline through a single 1, as far as they are not negligible."""
    impulse = np.arange(-_SHORT, _SHORT + 1) == 0
    response: Array = scipy("ndimage").spline_filter1d(impulse, order)
    return response[abs(response) > np.finfo(float).eps]


def _coefficients(x: Tensor, order: int, axis: int, mode: str) -> Tensor:
    symmetry, length = _symmetry(mode), x.shape[axis]
    if order < 2 or not x.size:
        return x.copy()
    if length <= _SHORT:
        matrix = scipy("ndimage").spline_filter1d(np.eye(length), order, mode=mode)
        return pb.moveaxis(pb.moveaxis(x, axis, -1) @ tensor_like(x, matrix), -1, axis)
    response = _impulse_response(order)
    wider = extended(x, along(axis, x.ndim, (len(response) // 2,) * 2, (0, 0)), symmetry)
    return correlated(wider, tensor_like(x, response.reshape(along(axis, x.ndim, -1, 1))))


def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """Give the coefficients of the splines that interpolate along one axis."""
    _check_order(order)
    x = image(input, output)
    return _delivered(_coefficients(x, order, normalize_axis_index(axis, x.ndim), mode), output)


def spline_filter(
    input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """Give the coefficients of the spline that interpolates along every axis."""
    _check_order(order, 2)
    x = image(input, output)
    for axis in range(x.ndim):
        x = _coefficients(x, order, axis, mode)
    return _delivered(x, output)


def _delivered(y: Tensor, output: Any) -> Any:
    return delivered(y, np.complex128 if output is np.float64 and y.dtype.kind == "c" else output)


@functools.cache
def _polynomials(order: int) -> list[list[float]]:
    """For each weight, its coefficients in the distance into a cell, the highest power first."""

    def coefficient(piece: int, power: int) -> float:
        signs = ((-1) ** j * math.comb(order + 1, j) for j in range(piece + 1))
        moment: int = sum(sign * (piece - j) ** (order - power) for j, sign in enumerate(signs))
        return moment * math.comb(order, power) / math.factorial(order)

    descending = range(order, -1, -1)
    return [[coefficient(piece, power) for power in descending] for piece in descending]


def _weights(t: Tensor, order: int) -> list[Tensor]:
    def horner(row: list[float]) -> Any:
        value: Any = row[0]
        for coefficient in row[1:]:
            value = value * t + coefficient if coefficient else value * t
        return value

    return [horner(row) for row in _polynomials(order)] if order else []


def _folded(c: Tensor, length: int, mode: str, order: int) -> Tensor:
    """Give a coordinate with the same value, at most `order + 1` past the ends."""
    last = length - 1
    if mode == "constant":
        return pb.where((c >= 0) & (c <= last), c, 0)
    if mode in ("nearest", "grid-constant"):
        return pb.clip(c, -order - 1, length + order)
    if not last:
        return c * 0
    if mode == "grid-wrap":
        return c % length
    if mode == "wrap":
        return pb.where(c < 0, last - -c % last, pb.where(c > last, c % last, c))
    # Which of two mirror images is taken decides how order 0 rounds a half.
    if mode == "mirror":
        turned = pb.where(c < 0, -c, c) % (2 * last)
        is_past = pb.where(c < 0, turned > last, turned >= length)
        return pb.where(is_past, 2 * last - turned, turned)
    turned = c % (2 * length)
    return pb.where(turned >= length, 2 * length - 1 - turned, turned)


def _stencil(c: Tensor, length: int, mode: str, order: int, margin: int, like: Tensor) -> Stencil:
    c = _folded(c, length, mode, order)
    c = c if order % 2 else c + 0.5
    cell = pb.nan_to_num(pb.floor(c))
    if order % 2 and mode in ("constant", "wrap"):  # the last point takes its slope from inside
        cell = pb.minimum(cell, max(length - 2, 0))
    first = cell.astype(np.int64) + (margin - order // 2)
    return Stencil(first, _weights(tensor_like(like, c - cell), order))


def sampled(
    x: Tensor, coordinates: Sequence[Tensor], order: int, mode: str, cval: Any, prefilter: bool
) -> Tensor:
    """Interpolate along the first axes, at coordinates that broadcast to one shape."""
    _check_order(order)
    if not (x.ndim and x.size):
        raise RuntimeError(f"cannot interpolate an input of shape {x.shape}")
    axes, is_symmetry = range(len(coordinates)), mode not in ("nearest", "grid-constant")

    def ends(count: int) -> list[tuple[int, int]]:
        return [(count, count) if axis in axes else (0, 0) for axis in range(x.ndim)]

    if prefilter and order > 1:
        if not is_symmetry:
            x, coordinates = (
                extended(x, ends(_MARGIN), mode, cval),
                [c + _MARGIN for c in coordinates],
            )
        for axis in axes:
            x = _coefficients(x, order, axis, mode)
    margin, lengths = 2 * order + 2, x.shape[: len(axes)]
    pairs = list(zip(coordinates, lengths, strict=True))
    wider = extended(x, ends(margin), _symmetry(mode) if is_symmetry else mode, cval)
    y = interpolated(wider, [_stencil(c, n, mode, order, margin, x) for c, n in pairs])
    if mode != "constant":
        return y
    inside = functools.reduce(pb.logical_and, [(c >= 0) & (c <= n - 1) for c, n in pairs])
    return pb.where(trailing(inside, y.ndim), y, tensor_like(x, cval))
