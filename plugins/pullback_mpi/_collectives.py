"""The collectives as users call them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback_mpi import _ops
from pullback_mpi._job import size

Reduction = Literal["sum", "mean"]


def all_reduce(x: Any, op: Reduction = "sum") -> pb.Tensor:
    """Give every rank the sum, or the mean, of all the ranks' `x`."""
    x = _summable(x, op, "all_reduce")
    call = _describe("all_reduce", x)
    return _reduced(lambda terms: _ops.all_reduce(terms, call=call), x, op)


def broadcast(x: Any, root: int = 0) -> pb.Tensor:
    """Give every rank the `x` of `root`. The others' `x` supplies only a shape and a dtype."""
    x, root = pb.asarray(x), operator.index(root)
    if not 0 <= root < size():
        raise ValueError(f"broadcast: root is {root}, but the ranks are 0 to {size() - 1}")
    result: pb.Tensor = _ops.broadcast(x, root=root, call=_describe("broadcast", x))
    return result


def all_gather(x: Any, axis: int = 0) -> pb.Tensor:
    """Give every rank all the ranks' `x`, joined along `axis`. Scalars make a vector."""
    x = pb.atleast_1d(pb.asarray(x))
    axis = normalize_axis_index(axis, x.ndim, "all_gather")
    stacked = _ops.all_gather(x, call=_describe("all_gather", x))
    joined = (*x.shape[:axis], size() * x.shape[axis], *x.shape[axis + 1 :])
    return pb.reshape(pb.moveaxis(stacked, 0, axis), joined)


def reduce_scatter(x: Any, op: Reduction = "sum", axis: int = 0) -> pb.Tensor:
    """Cut the sum, or the mean, of the ranks' `x` along `axis`, and give each rank its part."""
    x = _summable(x, op, "reduce_scatter")
    axis = normalize_axis_index(axis, x.ndim, "reduce_scatter")
    share, rest = divmod(x.shape[axis], size())
    if rest:
        raise ValueError(
            f"reduce_scatter: axis {axis} of the shape {x.shape} does not divide among "
            f"{size()} ranks. Pad it first."
        )
    parts = pb.reshape(x, (*x.shape[:axis], size(), share, *x.shape[axis + 1 :]))
    call = _describe(f"reduce_scatter along axis {axis}", x)
    rows = pb.moveaxis(parts, axis, 0)
    return _reduced(lambda terms: _ops.reduce_scatter(terms, call=call), rows, op)


def _describe(name: str, x: pb.Tensor) -> str:
    """A rank whose operand is untracked would miss the backward, so the ranks must agree on it."""
    return f"{name} of {'a tracked' if x.requires_grad else 'an untracked'} tensor"


def _summable(x: Any, op: Reduction, name: str) -> pb.Tensor:
    if op not in ("sum", "mean"):
        raise ValueError(f'{name}: op is "sum" or "mean", not {op!r}. For others, use all_gather.')
    operand = pb.asarray(x)
    if operand.dtype == bool:  # counted, as in numpy.sum
        operand = pb.astype(operand, int)
    return operand


def mean_dtypes(x: pb.Tensor) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The dtype of a mean of `x`, and a dtype that its sum does not overflow, as in `np.mean`."""
    dtype = np.result_type(x.dtype, 0.0)
    return dtype, np.promote_types(dtype, np.float32)


def _reduced(add_up: Callable[[pb.Tensor], pb.Tensor], x: pb.Tensor, op: Reduction) -> pb.Tensor:
    if op == "sum":
        return add_up(x)
    dtype, wide = mean_dtypes(x)
    return (add_up(x.astype(wide, copy=False)) / size()).astype(dtype, copy=False)
