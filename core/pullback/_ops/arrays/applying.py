"""Applying a Python function along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays.joining import stack
from pullback._ops.arrays.shapes import expand_dims, moveaxis
from pullback._ops.common import reshaped
from pullback._ops.converting import asarray, tensor

__all__ = ["apply_along_axis", "apply_over_axes"]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: TensorLike, *args: Any, **kwargs: Any
) -> Tensor:
    """Call a function on each vector along an axis, in a Python loop. `vmap` is quicker."""
    x = asarray(arr)
    axis = normalize_axis_index(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    outer = lines.shape[:-1]
    if 0 in outer:
        raise ValueError(f"a tensor of shape {x.shape} has no vectors along axis {axis}")
    calls = (func1d(lines[*index, ...], *args, **kwargs) for index in np.ndindex(outer))
    results = stack([tensor(result, device=x.device) for result in calls])
    results = reshaped(results, (*outer, *results.shape[1:]))
    own = range(len(outer), results.ndim)
    return moveaxis(results, own, range(axis, axis + len(own))) if own else results


def apply_over_axes(func: Callable[..., Any], a: TensorLike, axes: Any) -> Tensor:
    """Call `func(a, axis)` for each axis in turn, keeping the number of axes."""
    x = asarray(a)
    for axis in np.atleast_1d(axes).tolist():
        axis = axis + x.ndim if axis < 0 else axis
        result = asarray(func(x, axis))
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"the function turned shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x
