"""The functions of `np.polynomial.polynomial` that NumPy dispatches."""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback._graph.operands import common_device
from pullback._graph.tensor import TensorLike
from pullback._ops.ufuncs.ufunc import floating


def _along_first_axis(x: Any, coefficients: Any, *, outer: bool) -> Any:
    if outer:
        coefficients = coefficients.reshape(coefficients.shape + (1,) * x.ndim)
    total = coefficients[-1] + pb.zeros_like(x)
    for i in reversed(range(len(coefficients) - 1)):
        total = coefficients[i] + total * x
    return total


def _tensors(x: TensorLike, y: TensorLike, c: TensorLike) -> tuple[Any, Any, Any]:
    device = common_device((x, y, c), "evaluating a polynomial")
    x, y, c = (pb.asarray(operand, device=device) for operand in (x, y, c))
    return x, y, floating(c)


def polyval2d(x: TensorLike, y: TensorLike, c: TensorLike) -> Any:
    x, y, c = _tensors(x, y, c)
    if x.shape != y.shape:
        raise ValueError(f"x and y must have one shape, not {x.shape} and {y.shape}")
    return _along_first_axis(y, _along_first_axis(x, c, outer=True), outer=False)


def polygrid2d(x: TensorLike, y: TensorLike, c: TensorLike) -> Any:
    x, y, c = _tensors(x, y, c)
    return _along_first_axis(y, _along_first_axis(x, c, outer=True), outer=True)
