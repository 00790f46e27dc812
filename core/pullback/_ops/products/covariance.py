"""Covariance and correlation matrices."""

from __future__ import annotations

import warnings

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike
from pullback._graph.markers import stop_gradient
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike, as_array
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import zeros
from pullback._ops.arrays.diagonals import diagonal
from pullback._ops.arrays.joining import concatenate
from pullback._ops.arrays.moments import mean
from pullback._ops.common import accumulating, real_dtype, reshaped, tensors
from pullback._ops.linalg.common import adjoint, holds, real_part
from pullback._ops.products.matrix import product, swap
from pullback._ops.ufuncs.arithmetic import sqrt
from pullback._ops.ufuncs.logic import floor
from pullback._ops.ufuncs.selection import clip

__all__ = ["corrcoef", "cov"]


def _variables(x: Tensor, rowvar: bool) -> Tensor:
    """Give one row for each variable."""
    if x.ndim > 2:
        raise ValueError(f"cov: needs at most two axes, not shape {x.shape}")
    return reshaped(x, (1, x.size)) if x.ndim < 2 else x if rowvar else swap(x)


def _weights(name: str, given: TensorLike, data: Tensor) -> Tensor:
    weights = convert(given, data.device, np.finfo(data.dtype).dtype)
    if name == "fweights" and holds(reductions.any(weights != floor(weights)), when_mapped=False):
        raise TypeError("cov: fweights must be whole numbers")
    if weights.shape != data.shape[1:]:
        raise RuntimeError(f"cov: {name} has shape {weights.shape} for {data.shape[1]} samples")
    if holds(reductions.any(weights < 0), when_mapped=False):
        raise ValueError(f"cov: {name} cannot be negative")
    return weights


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The covariance matrix of the rows, or with `rowvar=False` of the columns."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be a whole number, not {ddof}")
    ddof = int(not bias if ddof is None else ddof)
    first, *more = tensors("cov", m, *(() if y is None else (y,)))
    dtype = dtype or np.result_type(first.dtype, *(x.dtype for x in more), np.float64)
    data = _variables(first, rowvar)
    if not len(data):
        return zeros((0, 0), device=data.device)
    if more:  # NumPy takes a `y` of one row as one variable, whatever `rowvar` says
        data = concatenate([data, _variables(more[0], rowvar or more[0].shape[:1] == (1,))])
    data = accumulating(prim.cast(data, dtype))

    counts = None if fweights is None else _weights("fweights", fweights, data)
    trust = None if aweights is None else _weights("aweights", aweights, data)
    weights = trust if counts is None else counts if trust is None else counts * trust
    if weights is None:
        centred = weighted = data - mean(data, axis=1, keepdims=True)
        freedom = prim.filled((), data.shape[1] - ddof, real_dtype(data), data.device)
        too_few = data.shape[1] <= ddof
    else:
        total = reductions.sum(weights)
        centred = data - reductions.sum(data * weights, axis=1, keepdims=True) / total
        weighted = centred * weights
        freedom = total - (
            ddof if trust is None else ddof * reductions.sum(weights * trust) / total
        )
        too_few = holds(freedom <= 0, when_mapped=False)
    if too_few:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)
    result = product(centred, adjoint(weighted)) / prim.where.apply(freedom > 0, freedom, 0)
    result = prim.cast(result, dtype)
    return as_array(reshaped(result, ())) if len(result) == 1 else result


def corrcoef(
    x: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Pearson's correlation coefficients."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = sqrt(real_part(diagonal(c)))
    c = c / spread[:, None] / spread
    # Only rounding can pass 1, so removing the excess must leave the gradient as it is.
    real = stop_gradient(real_part(c))
    return c - (real - clip(real, -1, 1))
