"""Sums and extremes of large arrays. NumPy's are slow along short axes, and use one thread."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback_numpy._large import layouts
from pullback_numpy._large.layouts import Shape
from pullback_numpy._large.native import ByLayout, NativeCall
from pullback_numpy._pool import pool

if TYPE_CHECKING:
    from pullback_numpy._native._eager import Call, Library

BRANCHES = 8
"""A reduction of everything is shared in so many parts: the top of NumPy's pairwise sum."""

_STARTS: dict[tuple[np.ufunc, str], float] = {
    (np.add, "b"): 0,
    (np.add, "f"): 0,
    (np.maximum, "f"): -math.inf,
    (np.minimum, "f"): math.inf,
    (np.logical_and, "b"): True,
    (np.logical_or, "b"): False,
}


class _Plan:
    def __init__(self, function: np.ufunc, x: Any, axes: Shape, keepdims: bool) -> None:
        self._function, self._dtype, self._shape = function, x.dtype, x.shape
        self._strides, self._order = x.strides, layouts.slowest_first(x.strides)
        self.start = _STARTS.get((function, x.dtype.kind))
        self.dtype = np.dtype(np.int64) if function is np.add and x.dtype == bool else x.dtype
        reduced = [axis in axes or axis - x.ndim in axes for axis in range(x.ndim)]
        kept = tuple(1 if gone else n for n, gone in zip(x.shape, reduced, strict=True))
        steps = layouts.dense_strides(kept, self._order, self.dtype.itemsize)
        self._totals = tuple(0 if gone else step for step, gone in zip(steps, reduced, strict=True))
        self.is_whole = math.prod(kept) == 1
        left = [axis for axis in range(x.ndim) if keepdims or not reduced[axis]]
        self.shape = tuple(kept[axis] for axis in left)
        layout = ((BRANCHES,), None) if self.is_whole else (self.shape, [steps[i] for i in left])
        self.allocate = functools.partial(pool.empty, layout[0], self.dtype, layout[1])
        self.native = NativeCall(x.nbytes, self._write)

    def _write(self, library: Library) -> Call | None:
        shape, (steps, totals) = layouts.merged(
            self._shape, self._order, [self._strides, self._totals]
        )
        is_dense = steps == layouts.dense_strides(shape, range(len(shape)), self._dtype.itemsize)
        # Across gaps NumPy may sum through a buffer, and so in another order.
        is_plain = min(steps) > 0 and steps[-1] == self._dtype.itemsize and totals.count(0) == 1
        if self.start is None or 0 not in totals or not (is_dense or is_plain):
            return None
        return library.reduction(self._function, self._dtype, shape, steps, totals, BRANCHES)


_plans: ByLayout[_Plan] = ByLayout()


def reduce(function: np.ufunc, x: Any, axes: Shape, keepdims: bool) -> Any:
    """`function.reduce`."""
    key = function, x.shape, x.strides, x.dtype, axes, keepdims
    plan = _plans.get(key) or _plans.keep(key, _Plan(function, x, axes, keepdims))
    if (call := plan.native.find()) is not None:
        totals = plan.allocate()
        totals.fill(plan.start)
        if call(x, totals):
            if not plan.is_whole:
                return totals
            total = function.reduce(totals)
            return total.reshape(plan.shape) if plan.shape else total
    return function.reduce(x, axes, keepdims=keepdims)


_running: ByLayout[NativeCall] = ByLayout()


def accumulate(function: np.ufunc, x: Any, *, axis: int) -> Any:
    """`function.accumulate` for floats, or None if NumPy must do it."""
    if not layouts.is_in_c_order(x) or not 0 <= axis < x.ndim:
        return None
    rows = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    dtype, shape, strides = layout = x.dtype, rows.shape, rows.strides
    native = _running.get((function, layout)) or _running.keep(
        (function, layout),
        NativeCall(x.nbytes, lambda library: library.running(function, dtype, shape, strides)),
    )
    if (call := native.find()) is None:
        return None
    out = pool.empty(x.shape, dtype)
    return out if call(rows, out) else None
