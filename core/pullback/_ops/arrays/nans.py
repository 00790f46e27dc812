"""The reductions that skip NaNs. A skipped value gets no gradient, and passes none back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pullback._base.annotations import AxisLike, DTypeLike, Out
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import moments, reductions, scans
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.basic import choose_where
from pullback._primitives.partial import as_mask

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip

F = TypeVar("F", bound=Callable[..., Tensor])


def _like(plain: F, function: Callable[..., Tensor]) -> F:
    """Give `function` the signature of `plain`, and the name that NumPy has for it."""
    functools.update_wrapper(function, plain, assigned=())
    function.__name__ = function.__qualname__ = f"nan{plain.__name__}"
    function.__doc__ = f"Like `{plain.__name__}`, but skip NaNs."
    return cast(F, function)


def _replaced(x: Tensor, fill: float) -> Tensor:
    return choose_where(x == x, x, fill) if x.dtype.kind in "fc" else x


def _with_neutral(plain: F, neutral: int) -> F:
    def function(a: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        return plain(_replaced(asarray(a), neutral), *args, **kwargs)

    return _like(plain, function)


def _counted(x: Tensor, where: TensorLike) -> Tensor:
    return x == x if where is True else (x == x) & as_mask(where, x)


def _mean(a: TensorLike, *args: Any, where: TensorLike = True, **kwargs: Any) -> Tensor:
    x = asarray(a)
    return moments.mean(x, *args, where=_counted(x, where), **kwargs)


def _spread(plain: F) -> F:
    def function(
        a: TensorLike,
        axis: AxisLike | None = None,
        dtype: DTypeLike | None = None,
        out: Out | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: TensorLike = True,
        **kwargs: Any,
    ) -> Tensor:
        x = asarray(a)
        counted = _counted(x, where)
        if lost := kwargs.get("correction") or ddof:  # with no degree of freedom left, it is NaN
            counted = counted & (reductions.sum(counted, axis, keepdims=True) > lost)
        return plain(x, axis, dtype, out, ddof, keepdims, where=counted, **kwargs)

    return _like(plain, function)


def _extreme(plain: F, reduce: Op) -> F:
    def function(
        a: TensorLike,
        axis: AxisLike | None = None,
        out: Out | None = None,
        keepdims: bool = False,
        initial: TensorLike | None = None,
        where: TensorLike = True,
    ) -> Tensor:
        return deliver(reductions.extreme(reduce, a, axis, keepdims, initial, where), out, "unsafe")

    return _like(plain, function)


def _position(plain: F, loser: float) -> F:
    def function(a: TensorLike, axis: int | None = None, *args: Any, **kwargs: Any) -> Tensor:
        x = asarray(a)
        if x.size and (x != x).all(axis).any():
            raise ValueError(f"nan{plain.__name__} found nothing but NaNs along an axis")
        return plain(_replaced(x, loser), axis, *args, **kwargs)

    return _like(plain, function)


nansum, nanprod = _with_neutral(reductions.sum, 0), _with_neutral(reductions.prod, 1)
nancumsum, nancumprod = _with_neutral(scans.cumsum, 0), _with_neutral(scans.cumprod, 1)
nanmean = _like(moments.mean, _mean)
nanvar, nanstd = _spread(moments.var), _spread(moments.std)
nanmax = _extreme(reductions.max, reductions.nanmax_op)
nanmin = _extreme(reductions.min, reductions.nanmin_op)
nanargmax = _position(reductions.argmax, -math.inf)
nanargmin = _position(reductions.argmin, math.inf)
