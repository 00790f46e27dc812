"""Functions that take one of their inputs. What is not taken passes nothing back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Unpack, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.operands import convert, gather
from pullback._graph.tensor import Tensor, TensorLike, as_array
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.logic import greater, greater_equal, less, less_equal
from pullback._ops.ufuncs.slopes import share_ties
from pullback._ops.ufuncs.ufunc import Binary, Options, Unary
from pullback._primitives import roots
from pullback._primitives.partial import Masked
from pullback._registry.backend import Array

__all__ = [
    "clip", "fmax", "fmin", "maximum", "minimum", "relu", "where",
]  # fmt: skip


def _extreme(name: str, is_taken: Callable[[Any, Any], Any], scalar: str | None = None) -> Binary:
    return Binary(
        prim.elementwise(name, "a", "b", holomorphic=False, scalar=scalar).backward(
            a=lambda g, a, b: Masked(share_ties.apply(g, a, b), is_taken(a, b)),
            b=lambda g, a, b: Masked(share_ties.apply(g, a, b), is_taken(b, a)),
        )
    )


maximum = _extreme("maximum", lambda x, other: ~less.compute(x, other))
minimum = _extreme("minimum", lambda x, other: ~greater.compute(x, other))
fmax = _extreme(
    "fmax",
    lambda x, other: greater_equal(x, other) | ((other != other) & (x == x)),
    "fmax({a}, {b})",
)
fmin = _extreme(
    "fmin", lambda x, other: less_equal(x, other) | ((other != other) & (x == x)), "fmin({a}, {b})"
)
for _ufunc, _beats in ((maximum, greater), (fmax, greater), (minimum, less), (fmin, less)):
    roots.passes(_ufunc.op, functools.partial(roots.extreme, _beats))


@op(name="relu", pure=True, trusted=True, scalar="{x} < 0 ? 0 : {x}")
def _relu(x: Array, *, xp: Namespace) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("relu takes real values, not complex ones")
    return xp.maximum(x, 0)


relu = Unary(_relu.backward(x=lambda g, out: Masked(g, out != 0)))
roots.passes(_relu, lambda x: roots.extreme(greater, x, 0))
relu.__doc__ = "`maximum(x, 0)`, but with gradient 0 at 0."


@overload
def where(condition: TensorLike, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, x: TensorLike, y: TensorLike, /) -> Tensor: ...
def where(
    condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None, /
) -> Any:
    """Take `x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`.

    A value that is not taken passes nothing back, even if it is NaN.
    """
    if x is None and y is None:
        return asarray(condition).nonzero()
    if x is None or y is None:
        raise ValueError("where takes both of x and y, or neither")
    if isinstance(condition, Tensor) and condition.dtype.kind != "b":
        condition = condition != 0
    return as_array(prim.where.apply(condition, x, y))


_unclipped = Unary(prim.copy)


def clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    out: TensorLike | None = None,
    *,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Limit the values to an interval. At a bound, `a` and the bound share the gradient."""
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("clip takes its bounds as a_min and a_max, or as min and max, not both")
    low, high = a_min if min is None else min, a_max if max is None else max
    given = [bound for bound in (low, high) if bound is not None]
    (x, *bounds), device = gather((a, *given), "clip")
    x = convert(x, device, np.result_type(*(getattr(t, "dtype", t) for t in (x, *bounds))))
    if x.dtype.kind in "iu":  # a bound past the dtype's range is no bound
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    keywords: dict[str, Any] = {**options} if out is None else {**options, "out": out}
    if high is not None:
        return minimum(x if low is None else maximum(x, low), high, **keywords)
    if low is not None:
        return maximum(x, low, **keywords)
    return _unclipped(x, **keywords)
