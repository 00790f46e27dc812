"""Extremes, sorting and searching in NumPy's order: NaN last, and complex values by their parts.

The standard leaves both open, so the library only ever compares real numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback._base.annotations import AxisLike
from pullback._standard.array import Array
from pullback._standard.elementwise import isnan, promoted, where
from pullback._standard.indexing import flatnonzero, take_along_axis
from pullback._standard.reductions import as_rows
from pullback._standard.shapes import concatenate, moveaxis

__all__ = [
    "argmax", "argmin", "argsort", "max", "min", "nanmax", "nanmin", "searchsorted", "sort",
    "unique",
]  # fmt: skip


def _keys(x: Array) -> list[Any]:
    """Give real arrays with no NaN whose order is that of `x`. The first counts most."""
    if x.dtype.kind in "biu":
        return [x.astype(np.int8) if x.dtype.kind == "b" else x]
    parts = [x.real, x.imag] if x.dtype.kind == "c" else [x]
    return [isnan(p).astype(np.int8) for p in parts] + [where(isnan(p), 0, p) for p in parts]


def _order_by(keys: Sequence[Any], axis: int) -> Any:
    order = None
    for key in reversed(keys):
        key = key if order is None else take_along_axis(key, order, axis)
        step = key.place.call("argsort", key, axis=axis, stable=True).astype(np.int64)
        order = step if order is None else take_along_axis(order, step, axis)
    return order


def argsort(x: Array, axis: int = -1, kind: str | None = None) -> Any:
    return _order_by(_keys(x), axis)


def sort(x: Array, axis: int = -1, kind: str | None = None) -> Any:
    return take_along_axis(x, argsort(x, axis), axis)


def _position(name: str, x: Array, axis: AxisLike | None = None, *, keepdims: bool = False) -> Any:
    """Find the first NaN, or else the first extreme."""
    rows, shape = as_rows(x, axis, keepdims)
    if not rows.shape[1]:
        raise ValueError(f"an empty axis has no {name.removeprefix('arg')}imum")
    first = functools.partial(rows.place.call, axis=1)
    if rows.dtype.kind == "c":
        found = argsort(-rows if name == "argmax" else rows)[:, 0]
    else:
        found = first(name, _keys(rows)[-1])
    if rows.dtype.kind in "fc":
        found = where(isnan(rows).any(1), first("argmax", isnan(rows).astype(np.int8)), found)
    return found.astype(np.int64).reshape(shape)


def _extreme(name: str, x: Array, axis: AxisLike | None = None, *, keepdims: bool = False) -> Any:
    rows, shape = as_rows(x, axis, keepdims)
    if rows.dtype.kind in "if" and rows.shape[1]:
        return rows.place.call(name, rows, axis=1).reshape(shape)
    return take_along_axis(rows, _position(f"arg{name}", rows, 1, keepdims=True)).reshape(shape)


def _without_nans(
    name: str, x: Any, axis: AxisLike | None = None, *, keepdims: bool = False
) -> Any:
    if x.dtype.kind not in "fc":
        return _extreme(name, x, axis, keepdims=keepdims)
    loser = -math.inf if name == "max" else math.inf
    found = _extreme(name, where(isnan(x), loser, x), axis, keepdims=keepdims)
    return where(isnan(x).all(axis, keepdims=keepdims), math.nan, found)


argmax, argmin = (functools.partial(_position, name) for name in ("argmax", "argmin"))
max, min = (functools.partial(_extreme, name) for name in ("max", "min"))
nanmax, nanmin = (functools.partial(_without_nans, name) for name in ("max", "min"))


def searchsorted(table: Array, x: Any, side: str = "left") -> Any:
    """Sort the two together, and count the table's entries before each value."""
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    table, x = promoted(table, x)
    start = 0 if side == "left" else table.size  # the sort is stable, so this decides ties
    order = argsort(concatenate([table[:start], x.ravel(), table[start:]]))
    before = ((order < start) | (order >= start + x.size)).cumsum()
    return before[argsort(order)[start : start + x.size]].reshape(x.shape)


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    items = x.ravel() if axis is None else moveaxis(x, axis, 0)
    rows = items.reshape(len(items), math.prod(items.shape[1:]))
    keys = [key for column in rows.T for key in _keys(column)]
    order = _order_by(keys, 0) if keys else x.place.arange(len(rows))
    later, earlier = rows[order][1:], rows[order][:-1]
    differs = later != earlier
    if equal_nan and items.ndim == 1:
        differs &= ~(isnan(later) & isnan(earlier))
    is_first = concatenate([order[:1] >= 0, differs.any(1)])
    starts = flatnonzero(is_first)
    inverse = (is_first.cumsum() - 1)[argsort(order)].reshape(x.shape if axis is None else -1)
    counts = concatenate([starts[1:], x.place.full(starts[:1].shape, len(rows))]) - starts
    values = moveaxis(items[order[starts]], 0, axis or 0)
    extras = [order[starts]] * return_index + [inverse] * return_inverse + [counts] * return_counts
    return (values, *extras) if extras else values
