"""The functions of `np.polynomial.polynomial` that NumPy dispatches."""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback._graph.operands import common_device
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.common import floating


def _along_first_axis(x: Tensor, coefficients: Tensor, *, outer: bool) -> Tensor:
    if outer:
        coefficients = coefficients.reshape(coefficients.shape + (1,) * x.ndim)
    total = coefficients[-1] + pb.zeros_like(x)
    for i in reversed(range(len(coefficients) - 1)):
        total = coefficients[i] + total * x
    return total


def _tensors(points: Any, c: TensorLike) -> tuple[list[Any], Any]:
    device = common_device((*points, c), "evaluating a polynomial")
    return [pb.asarray(x, device=device) for x in points], floating(pb.asarray(c, device=device))


def polyvalnd(pts: Any, c: TensorLike) -> Tensor:
    points, c = _tensors(pts, c)
    if len(shapes := {x.shape for x in points}) != 1:
        raise ValueError(f"the coordinates must have one shape, not {sorted(shapes)}")
    for i, x in enumerate(points):
        c = _along_first_axis(x, c, outer=i == 0)
    return c


def polyval2d(x: TensorLike, y: TensorLike, c: TensorLike) -> Tensor:
    return polyvalnd((x, y), c)


def polygrid2d(x: TensorLike, y: TensorLike, c: TensorLike) -> Tensor:
    (x, y), c = _tensors((x, y), c)
    return _along_first_axis(y, _along_first_axis(x, c, outer=True), outer=True)
