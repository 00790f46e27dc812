"""Medians and quantiles. They are built on sorting, so among ties the stable order decides."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike, DTypeLike, Out
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common, layout
from pullback._ops.arrays.gathering import take_along_axis
from pullback._ops.arrays.moments import fitted_weights
from pullback._ops.arrays.shapes import moveaxis
from pullback._ops.arrays.sorting import argsort, sort
from pullback._ops.common import Axes, reshaped
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.logic import ceil, floor, rint
from pullback._ops.ufuncs.selection import minimum
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.basic import choose_where

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

Rank = Callable[[Any, Tensor], Tensor]
"""Gives the position of quantile `q` among `n` sorted values."""


def _plotting_position(alpha: float, beta: float) -> Rank:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _between(rank: Tensor) -> Tensor:
    return asarray(floor(rank) + ceil(rank)) / 2


# The methods are Hyndman and Fan's nine, and NumPy's four roundings of the linear one.
PICKING: dict[str, Rank] = {
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: rint(n * q) - 1,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
}
INTERPOLATING: dict[str, Rank] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _between((n - 1) * q),
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q - 1) + floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


class _Sorted:
    """The values to reduce, sorted along the last axis, where NaNs come last."""

    def __init__(self, x: Tensor, axis: AxisLike | None, skip_nan: bool) -> None:
        self.shape, self.axes = x.shape, common.axes_of(x, axis)
        self.unsorted = common.merged_last(x, self.axes)
        if not self.unsorted.shape[-1]:  # no values give NaN, as nothing but NaNs do
            shape = (*self.unsorted.shape[:-1], 1)
            self.unsorted = prim.filled(shape, math.nan, common.floating(x).dtype, x.device)
        self.values = sort(self.unsorted)
        self.skip_nan = skip_nan and self.values.dtype.kind in "fc"
        self.count: Any = self.values.shape[-1]
        if self.skip_nan:
            self.count = (self.values == self.values).sum(axis=-1, keepdims=True)

    def clipped(self, rank: Tensor) -> Tensor:
        # At the ends, `where` keeps the whole one-sided slope in q, of which `clip` gives half.
        rank = choose_where(rank > self.count - 1, self.count - 1, rank)
        return choose_where(rank < 0, 0, rank)

    def at(self, rank: Any) -> Tensor:
        if isinstance(rank, int):
            return prim.sliced(self.values, self.values.ndim - 1, rank, rank + 1)
        rank = prim.cast(self.clipped(rank), np.intp)
        return self.values[..., rank] if rank.ndim == 1 else take_along_axis(self.values, rank)

    def finish(self, found: Tensor, q_shape: Axes, keepdims: bool) -> Tensor:
        """Account for NaNs, and put the quantiles, which are on the last axis, first."""
        if self.skip_nan:
            found = choose_where(self.count > 0, found, math.nan)
        elif self.values.dtype.kind in "fc":
            last = self.values[..., -1:]
            found = found * prim.cast(choose_where(last == last, 1, math.nan), found.dtype)
        shape = common.kept_shape(self.shape, self.axes) if keepdims else found.shape[:-1]
        return reshaped(moveaxis(found, -1, 0), (*q_shape, *shape))


class _Median(Protocol):
    def __call__(
        self,
        a: TensorLike,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Tensor: ...


def _medians(name: str, skip_nan: bool) -> _Median:
    def median(
        a: TensorLike,
        axis: AxisLike | None = None,
        out: Out | None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Tensor:
        x = asarray(a)
        rows = _Sorted(common.floating(x), axis, skip_nan)
        middle = rows.at((rows.count - 1) // 2) / 2 + rows.at(rows.count // 2) / 2
        found = rows.finish(middle, (), keepdims)
        by_one_axis = len(rows.axes) == 1
        found = layout.like_reduced(found, x, rows.axes) if by_one_axis else layout.laid_out(found)
        return deliver(found, out, "unsafe")

    median.__name__ = median.__qualname__ = name
    median.__doc__ = f"Give the median over some axes{', skipping NaNs' * skip_nan}."
    return median


def _interpolated(rows: _Sorted, rank: Tensor, dtype: DTypeLike) -> Tensor:
    rank = rows.clipped(rank)
    below = floor(rank)
    if rank.requires_grad:  # a slope needs two values, even at the top
        below = rows.clipped(choose_where(below == rows.count - 1, below - 1, below))
    above = below + 1 if rank.requires_grad else ceil(rank)
    low, high = common.floating(rows.at(below)), common.floating(rows.at(above))
    share = prim.cast(rank - below, dtype)
    return choose_where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _weighted_rank(rows: _Sorted, weights: Tensor, q: Tensor) -> Tensor:
    if (weights < 0).any():
        raise ValueError("weights must not be negative")
    weights = take_along_axis(common.merged_last(weights, rows.axes), argsort(rows.unsorted))
    if rows.skip_nan:
        weights = choose_where(rows.values == rows.values, weights, 0)
    totals = weights.cumsum(-1, np.float64)
    whole = totals[..., -1:]
    if ((whole == 0) & (rows.count > 0)).any():
        raise ValueError("the weights add up to zero")
    shares, length = totals / choose_where(whole == 0, 1, whole), totals.shape[-1]
    # Count the values that fall short of each q, by a binary search in every row at once.
    short = prim.filled((*totals.shape[:-1], len(q)), 0, np.intp, q.device)
    for bit in reversed(range(length.bit_length())):
        more = minimum(short + 2**bit, length)
        share = take_along_axis(shares, more - 1)
        short = choose_where((share < q) | (share == 0), more, short)
    return short


class _Quantile(Protocol):
    def __call__(
        self,
        a: TensorLike,
        q: TensorLike,
        axis: AxisLike | None = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: TensorLike | None = None,
    ) -> Tensor: ...


def _quantiles(name: str, whole: int, skip_nan: bool) -> _Quantile:
    def quantile(
        a: TensorLike,
        q: TensorLike,
        axis: AxisLike | None = None,
        out: Out | None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: TensorLike | None = None,
    ) -> Tensor:
        if method not in (methods := PICKING | INTERPOLATING):
            raise ValueError(f"method must be one of {', '.join(methods)}, not {method!r}")
        x, wanted = common.tensors(name, a, q)
        if x.dtype.kind == "c":
            raise TypeError(f"{name} needs real values")
        shares = prim.cast(common.flat(wanted), np.float64) / whole
        inside = (shares >= 0) & (shares <= 1)
        if not isinstance(q, Tensor) and not all(0 <= each <= whole for each in np.ravel(q)):  # type: ignore[arg-type]
            raise ValueError(f"q must lie between 0 and {whole}")
        shares = choose_where(inside, shares, 0)
        rows = _Sorted(x, axis, skip_nan)
        if weights is not None:
            if method != "inverted_cdf":
                raise ValueError('only method="inverted_cdf" takes weights')
            fitted = fitted_weights(x, asarray(weights, device=x.device), axis)
            found = rows.at(_weighted_rank(rows, fitted, shares))
        elif method in PICKING:
            found = rows.at(PICKING[method](rows.count, shares))
        else:
            dtype = np.result_type(x.dtype, common.promotable(q, wanted), 1.0)
            found = _interpolated(rows, INTERPOLATING[method](rows.count, shares), dtype)
        if isinstance(q, Tensor):  # its values may be mapped or on a GPU, so they are not read
            found = common.floating(found)
            found = found * prim.cast(choose_where(inside, 1, math.nan), found.dtype)
        found = rows.finish(found, wanted.shape, keepdims)
        axes = list(range(found.ndim))
        if skip_nan:  # NumPy works through the slices one by one
            axes = axes[wanted.ndim :] + axes[: wanted.ndim]
        return deliver(layout.laid_out(found, axes), out)

    quantile.__name__ = quantile.__qualname__ = name
    quantile.__doc__ = (
        f"Give the quantiles `q`, from 0 to {whole}, over some axes{', skipping NaNs' * skip_nan}."
    )
    return quantile


median, nanmedian = _medians("median", False), _medians("nanmedian", True)
quantile, nanquantile = _quantiles("quantile", 1, False), _quantiles("nanquantile", 1, True)
percentile = _quantiles("percentile", 100, False)
nanpercentile = _quantiles("nanpercentile", 100, True)
