"""Distinct values and sets of them. A value's gradient goes to its first occurrence."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

import numpy as np

from pullback._graph.tensor import Tensor, TensorLike, as_array
from pullback._ops import common, layout
from pullback._ops.arrays.creation import full_like
from pullback._ops.arrays.gathering import take
from pullback._ops.arrays.joining import append
from pullback._ops.arrays.sorting import argsort, searchsorted, sort
from pullback._ops.common import flat, tensors
from pullback._ops.converting import asarray

__all__ = [
    "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@overload
def unique(
    ar: TensorLike, *, axis: int | None = None, equal_nan: bool = True, sorted: bool = True
) -> Tensor: ...
@overload
def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any: ...
def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Give the distinct values, or slices along an axis, in sorted order."""
    x = asarray(ar)
    if axis is None and not (return_index or return_inverse or return_counts):
        x = sort(x, None)  # many times quicker than finding where each value came from
        later, earlier = x[1:], x[:-1]
        differs = (later != earlier) & (earlier == earlier) if equal_nan else later != earlier
        return append(x[:1], later[differs])
    extras = {"return_inverse": return_inverse, "return_counts": return_counts}
    _, first, *rest = common.evaluate(
        "unique", x, return_index=True, axis=axis, equal_nan=equal_nan, **extras
    )
    values = take(x, first, axis)
    if axis is not None:  # NumPy's slices each lie in one piece
        values = layout.laid_out(values, [axis % x.ndim, *np.delete(range(x.ndim), axis).tolist()])
    return common.one_or_all([values, *[first] * bool(return_index), *map(as_array, rest)])


def unique_all(x: TensorLike) -> UniqueAllResult:
    """Give the distinct values, where each first occurs, each element's value, and the counts."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: TensorLike) -> UniqueCountsResult:
    """Give the distinct values, and how often each occurs."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: TensorLike) -> UniqueInverseResult:
    """Give the distinct values, and which of them each element is."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: TensorLike) -> Tensor:
    """Give the distinct values. Each NaN counts as one."""
    return unique(x, equal_nan=False)


def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Say of each element whether it is among the test elements."""
    x, table = tensors("isin", element, test_elements)
    if not table.size:
        return full_like(x, bool(invert), bool)
    table = sort(table, None)
    nearest = take(table, searchsorted(table, x), mode="clip")
    return as_array(layout.laid_out(nearest != x if invert else nearest == x))


def _as_set(x: Tensor, assume_unique: bool) -> Tensor:
    return flat(x) if assume_unique else unique(x)


def union1d(ar1: TensorLike, ar2: TensorLike) -> Tensor:
    """Give the sorted values that are in either tensor."""
    return unique(append(ar1, ar2))


@overload
def intersect1d(
    ar1: TensorLike,
    ar2: TensorLike,
    assume_unique: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def intersect1d(
    ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False, *, return_indices: Literal[True]
) -> tuple[Tensor, Tensor, Tensor]: ...
def intersect1d(
    ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """Give the sorted values that are in both tensors."""
    a, b = tensors("intersect1d", ar1, ar2)
    (a, in_a), (b, in_b) = unique(a, True), unique(b, True)
    both = append(a, b)
    order = argsort(both)
    twice = both[order[:-1]] == both[order[1:]]
    first, second = order[:-1][twice], order[1:][twice]
    return (both[first], in_a[first], in_b[second - len(a)]) if return_indices else both[first]


def setdiff1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """Give the values of the first tensor that are not in the second."""
    a, b = tensors("setdiff1d", ar1, ar2)
    a = _as_set(a, assume_unique)
    return a[isin(a, b, invert=True)]


def setxor1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """Give the sorted values that are in only one of two tensors."""
    return sort(append(setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)))
