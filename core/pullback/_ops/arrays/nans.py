"""The reductions that skip NaNs. A skipped value gets no gradient, and passes none back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import primitives as prim
from pullback._ops.arrays import moments, reductions, scans
from pullback._ops.arrays.common import choose_where, deliver
from pullback._ops.converting import asarray
from pullback._registry.op import Op

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip

Function = Callable[..., Tensor]


def _named(function: Function, plain: Function) -> Function:
    function.__name__ = function.__qualname__ = f"nan{plain.__name__}"
    function.__doc__ = f"Like `{plain.__name__}`, but skip NaNs."
    return function


def _replaced(x: Tensor, fill: float) -> Tensor:
    return choose_where(x == x, x, fill) if x.dtype.kind in "fc" else x


def _with_neutral(plain: Function, neutral: int) -> Function:
    def function(a: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        return plain(_replaced(asarray(a), neutral), *args, **kwargs)

    return _named(function, plain)


def _uncounted(plain: Function) -> Function:
    def function(a: TensorLike, *args: Any, where: TensorLike = True, **kwargs: Any) -> Tensor:
        x = asarray(a)
        counted = x == x if where is True else (x == x) & prim.as_mask(where, x)
        return plain(x, *args, where=counted, **kwargs)

    return _named(function, plain)


def _extreme(plain: Function, reduce: Op) -> Function:
    def function(
        a: TensorLike,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: TensorLike = None,
        where: TensorLike = True,
    ) -> Tensor:
        return deliver(reductions.extreme(reduce, a, axis, keepdims, initial, where), out)

    return _named(function, plain)


def _position(plain: Function, loser: float) -> Function:
    def function(a: TensorLike, axis: int | None = None, *args: Any, **kwargs: Any) -> Tensor:
        x = asarray(a)
        if x.size and (x != x).all(axis).any():
            raise ValueError(f"nan{plain.__name__} found nothing but NaNs along an axis")
        return plain(_replaced(x, loser), axis, *args, **kwargs)

    return _named(function, plain)


nansum, nanprod = _with_neutral(reductions.sum, 0), _with_neutral(reductions.prod, 1)
nancumsum, nancumprod = _with_neutral(scans.cumsum, 0), _with_neutral(scans.cumprod, 1)
nanmean, nanvar, nanstd = _uncounted(moments.mean), _uncounted(moments.var), _uncounted(moments.std)
nanmax = _extreme(reductions.max, reductions.nanmax_op)
nanmin = _extreme(reductions.min, reductions.nanmin_op)
nanargmax = _position(reductions.argmax, -math.inf)
nanargmin = _position(reductions.argmin, math.inf)
