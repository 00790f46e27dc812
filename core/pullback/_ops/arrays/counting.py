"""Counts and histograms. Gradients reach the weights, and the edges of a density."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common
from pullback._ops.arrays.creation import linspace
from pullback._ops.arrays.gathering import as_positions
from pullback._ops.arrays.sampled import diff
from pullback._ops.arrays.shapes import ndim
from pullback._ops.arrays.sorting import searchsorted
from pullback._ops.common import flat, on_host, tensors
from pullback._ops.converting import asarray
from pullback._primitives.basic import choose_where
from pullback._primitives.index_templates import ARRAY
from pullback._registry.backend import Array

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _weights_for(bins: Tensor, weights: TensorLike | None) -> Tensor:
    if weights is None:
        return convert(1, bins.device, np.intp)
    added = tensors("counting", bins, weights)[1]
    if added.shape != bins.shape:
        raise ValueError(f"weights of shape {added.shape} do not fit data of shape {bins.shape}")
    return prim.cast(added, np.promote_types(added.dtype, np.float64))


@op(name="empty_bins", pure=True, trusted=True)
def empty_bins(bins: Array, *, minlength: int, dtype: Any, xp: Namespace) -> Array:
    """A zero for each bin. Being an op, it lets a trace go on for as long as its length holds."""
    if bins.size and bins.min() < 0:
        raise ValueError("bincount needs a vector and a minlength that are not negative")
    return xp.zeros(max(minlength, int(bins.max()) + 1 if bins.size else 0), dtype)


def bincount(x: TensorLike, /, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """Count how often each non-negative integer occurs, or add up its weights."""
    bins = as_positions(tensors("bincount", x, 0 if weights is None else weights)[0], 1)
    if bins.ndim != 1 or minlength < 0:
        raise ValueError("bincount needs a vector and a minlength that are not negative")
    if bins.size and not minlength:  # the length will vary, so no trace is worth keeping
        minlength = int(on_host(bins.max(), "the length of bincount with no minlength")) + 1
    added = _weights_for(bins, weights)
    zeros = empty_bins.apply(bins, minlength=operator.index(minlength), dtype=added.dtype)
    return prim.add_at.apply(zeros, added, bins, index=(ARRAY,))


def _edges(x: Tensor, bins: Any, span: Any) -> Tensor:
    if isinstance(bins, str):  # NumPy's estimators decide only how many bins there are
        limits: Any = None if span is None else tuple(on_host(span, "a histogram's range"))
        bins = len(np.histogram_bin_edges(on_host(x, "the number of bins"), bins, limits)) - 1
    if ndim(bins):
        edges = convert(bins, x.device)
        if edges.ndim != 1 or (edges[:-1] > edges[1:]).any():
            raise ValueError("the edges of bins must be a vector that never falls")
        return edges
    if operator.index(bins) < 1:
        raise ValueError(f"the number of bins must be positive, not {bins}")
    low, high = span if span is not None else (x.min(), x.max()) if x.size else (0, 1)
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"a histogram's range must be finite and rise, not [{low}, {high}]")
    if low == high:
        low, high = low - 0.5, high + 0.5
    dtype = common.floating(x).dtype
    return linspace(low, high, operator.index(bins) + 1, dtype=dtype, device=x.device)


def _counts(
    columns: list[Tensor], edges: list[Tensor], weights: TensorLike | None, floating: bool = False
) -> Tensor:
    """Count with a spare bin at each end of each axis, for what lies outside."""
    cells: Any = 0
    for x, own in zip(columns, edges, strict=True):
        found = choose_where(x == own[-1], len(own) - 1, searchsorted(own, x, "right"))
        cells = cells * (len(own) + 1) + found
    shape = [len(own) + 1 for own in edges]
    added = _weights_for(cells, weights)
    zeros = prim.filled((math.prod(shape),), 0, added.dtype, cells.device)
    counts = common.reshaped(prim.add_at.apply(zeros, added, cells, index=(ARRAY,)), shape)
    return (common.floating(counts) if floating else counts)[(slice(1, -1),) * len(shape)]


def _density(counts: Tensor, edges: list[Tensor]) -> Tensor:
    density = counts / counts.sum()
    for axis, own in enumerate(edges):
        density = density / common.pointing(prim.cast(diff(own), np.float64), axis, len(edges))
    return density


def histogram_bin_edges(
    a: TensorLike, bins: Any = 10, range: Any = None, weights: TensorLike | None = None
) -> Tensor:
    """Give the edges that `histogram` uses."""
    return _edges(asarray(a), bins, range)


def histogram(
    a: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor]:
    """Count the values in each bin, and give the bins' edges."""
    x, w = tensors("histogram", a, 0 if weights is None else weights)
    if weights is not None and w.shape != x.shape:
        raise ValueError(f"weights of shape {w.shape} do not fit data of shape {x.shape}")
    edges = _edges(x, bins, range)
    counts = _counts([flat(x)], [edges], None if weights is None else flat(w))
    if density:
        return _density(counts, [edges]), edges
    return counts if weights is None else prim.cast(counts, w.dtype), edges


def histogramdd(
    sample: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Count points in the cells of a grid, and give each axis's edges."""
    points = asarray(sample)
    points = points if points.shape else flat(points)
    by_rows = points.ndim == 2 and not isinstance(sample, list | tuple)
    columns = [points] if points.ndim == 1 else list(points.T if by_rows else points)
    bins = bins if isinstance(bins, list | tuple) or ndim(bins) else [bins] * len(columns)
    spans = [None] * len(columns) if range is None else range
    if not len(bins) == len(spans) == len(columns):
        raise ValueError(f"bins and range need an entry for each of {len(columns)} dimensions")
    edges = list(map(_edges, columns, bins, spans))
    counts = _counts(columns, edges, weights, floating=True)
    return _density(counts, edges) if density else counts, edges


def histogram2d(
    x: TensorLike,
    y: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Count points in the cells of a plane grid, and give both axes' edges."""
    if (isinstance(bins, list | tuple) or ndim(bins)) and len(bins) > 2:
        bins = [bins, bins]
    counts, (x_edges, y_edges) = histogramdd([x, y], bins, range, density, weights)
    return counts, x_edges, y_edges
