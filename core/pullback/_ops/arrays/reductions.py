"""Sums, products, extremes and truth over axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike, DTypeLike, Namespace, Out
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback._graph.op import Op, op
from pullback._graph.operands import Operand, convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._graph.tracer import peek
from pullback._ops import common, layout
from pullback._ops.common import Axes, axes_of, kept_shape, reshaped
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.basic import choose_where, surely_nowhere
from pullback._primitives.indexing import joined
from pullback._primitives.partial import Masked, as_mask
from pullback._registry.backend import Array
from pullback._registry.types import ArrayType

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "min", "minmax",
    "prod", "ptp", "sum",
]  # fmt: skip


def _reduction(name: str) -> Op[..., Array]:
    @op(name=name, pure=True, trusted=True, fixed_shape=True)
    def reduce(x: Array, *, axis: AxisLike, keepdims: bool, xp: Namespace) -> Array:
        if name.startswith("nan"):
            return getattr(xp, name)(x, axis=axis, keepdims=keepdims)  # type: ignore[no-any-return]
        return getattr(x, name)(axis=axis, keepdims=keepdims)  # type: ignore[no-any-return]  # quicker than the function

    return common.batches_along_axis(reduce)


max_op, min_op, prod_op = _reduction("max"), _reduction("min"), _reduction("prod")
nanmax_op, nanmin_op = _reduction("nanmax"), _reduction("nanmin")
any_op, all_op = _reduction("any"), _reduction("all")
for _op, _name in (
    (max_op, "max"),
    (min_op, "min"),
    (prod_op, "prod"),
    (any_op, "max"),
    (all_op, "min"),
):
    prim.lowers_to(_op, _name)
argmax_op, argmin_op = _reduction("argmax"), _reduction("argmin")


def _first_extreme(name: str) -> Callable[..., Expr]:
    def rule(build: Lowering, out: ArrayType, x: Expr, axis: int, keepdims: bool) -> Expr:
        length, after = x.shape[axis], len(x.shape[axis:]) - 1
        counting = np.arange(length, dtype=np.int32 if length < 2**31 else np.int64)
        positions = build.array(counting.reshape(length, *(1,) * after))
        is_best = build.ufunc("equal", x, build.reduce(name, x, [axis]))
        wins = build.ufunc("logical_or", is_best, build.ufunc("not_equal", x, x))
        return build.reduce("min", build.where(wins, positions, length), [axis])

    return rule


def _skipping_nan(name: str) -> Callable[..., Expr]:
    def rule(build: Lowering, out: ArrayType, x: Expr, axis: Axes, keepdims: bool) -> Expr:
        if x.dtype.kind != "f":
            return build.reduce(name, x, axis)
        is_number, loser = build.ufunc("equal", x, x), -math.inf if name == "max" else math.inf
        extreme = build.reduce(name, build.where(is_number, x, loser), axis)
        return build.where(build.reduce("max", is_number, axis), extreme, math.nan)

    return rule


for _op, _rule in (
    (argmax_op, _first_extreme("max")),
    (argmin_op, _first_extreme("min")),
    (nanmax_op, _skipping_nan("max")),
    (nanmin_op, _skipping_nan("min")),
):
    _op.lower(_rule)
    _op.shape(prim.reduced_shape)


def _surely_has_no_ties(wins: Tensor, out: Tensor) -> bool:
    """An extreme that is a number has at least one winner, so one count settles it."""
    if (seen := peek(wins)) is None:
        return False
    count = wins._device.backend.namespace.count_nonzero(seen)
    return bool(count == out.size) and surely_nowhere(out != out)


def _share_among_ties(is_winner: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Masked]:
    def rule(g: Tensor, out: Tensor, x: Tensor, axis: Axes, live: Tensor | None) -> Masked:
        kept = kept_shape(x.shape, axis)
        out = reshaped(out, kept)
        wins, share = is_winner(x, out), reshaped(g, kept)
        if not _surely_has_no_ties(wins, out):
            counting = np.promote_types(common.real_dtype(g), np.float32)
            ties = prim.cast(prim.sum.apply(wins, axis=axis, keepdims=True), counting)
            share = prim.cast(share / choose_where(out == out, ties, math.nan), g.dtype)
        if live is not None:
            wins = wins & reshaped(live, kept)
        return Masked(prim.stretched(share, x.shape), wins)

    return rule


# If the extreme is NaN nothing is beaten, and every element's gradient is NaN.
max_op.backward(x=_share_among_ties(lambda x, out: ~(x < out)))
min_op.backward(x=_share_among_ties(lambda x, out: ~(x > out)))
nanmax_op.backward(x=_share_among_ties(lambda x, out: x == out))
nanmin_op.backward(x=_share_among_ties(lambda x, out: x == out))


def _product_of_the_others(
    g: Tensor, out: Tensor, x: Tensor, axis: Axes, live: Tensor | None
) -> Tensor | Masked:
    from pullback._ops.arrays.product_slopes import prod_slope

    kept = kept_shape(x.shape, axis)
    if live is not None:  # or an unused NaN would reach the second derivative
        out, live = choose_where(live, out, 1), prim.stretched(reshaped(live, kept), x.shape)
        x = choose_where(live, x, 1)
    rows = common.merged_last(x, axis)
    others = prod_slope.apply(rows, reshaped(out, (*rows.shape[:-1], 1)), axis=rows.ndim - 1)
    order = (*(i for i in range(x.ndim) if i not in axis), *axis)
    others = prim.untranspose(reshaped(others, [x.shape[i] for i in order]), order)
    gradient = reshaped(g, kept) * prim.conj(others)
    return gradient if live is None else Masked(gradient, live)


prod_op.backward(x=_product_of_the_others)


def selected(x: Tensor, where: TensorLike, otherwise: Operand) -> Tensor:
    """Apply a reduction's `where=`."""
    if where is True:
        return x
    mask = prim.stretched(as_mask(where, x), x.shape)
    return choose_where(mask, x, convert(otherwise, x.device, x.dtype))


def _accumulate(
    reduce: Op,
    neutral: int,
    x: Tensor,
    axis: AxisLike | None,
    dtype: DTypeLike | None,
    keepdims: bool,
    where: TensorLike,
) -> Tensor:
    x = selected(x, where, neutral)
    if dtype is not None:
        x = prim.cast(x, dtype)
    if x._value.dtype.char == "e" and reduce in (prim.sum, prod_op):
        x, dtype = common.accumulating(x, axes_of(x, axis)), x.dtype
    result: Tensor = reduce.apply(x, axis=axes_of(x, axis), keepdims=bool(keepdims))
    return result if dtype is None else prim.cast(result, dtype)


def sum(
    a: TensorLike,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """Add up the elements over some axes, by default all."""
    x = a if type(a) is Tensor else asarray(a)
    total = _accumulate(prim.sum, 0, x, axis, dtype, keepdims, where)
    if initial is not None:
        total = total + convert(initial, x.device, total.dtype)
    return deliver(total, out, "unsafe")


def prod(
    a: TensorLike,
    axis: AxisLike | None = None,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """Multiply the elements over some axes. Every derivative is right at zeros."""
    product = _accumulate(prod_op, 1, asarray(a), axis, dtype, keepdims, where)
    if initial is not None:
        product = product * convert(initial, product.device, product.dtype)
    return deliver(product, out, "unsafe")


def extreme(
    reduce: Op,
    a: TensorLike,
    axis: AxisLike | None,
    keepdims: bool,
    initial: TensorLike | None,
    where: TensorLike,
) -> Tensor:
    x = a if type(a) is Tensor else asarray(a)
    axes = axes_of(x, axis)
    if initial is None:
        if where is not True:
            raise ValueError(f"{reduce.name} has no identity, so where= needs initial= too")
        if not builtins.all(x.shape[i] for i in axes):
            raise ValueError(f"{reduce.name} over an empty axis has no value. Pass initial=.")
        return reduce.apply(x, axis=axes, keepdims=bool(keepdims))
    # The initial value is one more element, so that it takes one share of a tie.
    start = convert(initial, x.device, x.dtype)
    loser = (
        {max_op: -math.inf, min_op: math.inf}.get(reduce, math.nan)
        if x.dtype.kind == "f"
        else start
    )

    def over(reduce: Op, skipped: Operand) -> Tensor:
        rows = common.merged_last(selected(x, where, skipped), axes)
        last = rows.ndim - 1
        rows = joined(last, rows, prim.stretched(start, (*rows.shape[:-1], 1)))
        return reduce.apply(rows, axis=(last,), keepdims=False)  # type: ignore[no-any-return]

    found = over(reduce, loser)
    if where is not True and x.dtype.kind == "f" and reduce in (max_op, min_op):
        # An infinite extreme ties with what stands for the skipped elements. NaN ties with nothing.
        untied = over(nanmax_op if reduce is max_op else nanmin_op, math.nan)
        found = choose_where(found == loser, untied, found)
    found = reshaped(found, kept_shape(x.shape, axes)) if keepdims else found
    return layout.like_reduced(found, selected(x, where, start) if found.ndim > 1 else x, axes)


def max(
    a: TensorLike,
    axis: AxisLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """Give the largest element over some axes. Ties share the gradient equally."""
    return deliver(extreme(max_op, a, axis, keepdims, initial, where), out, "unsafe")


def min(
    a: TensorLike,
    axis: AxisLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """Give the smallest element over some axes. Ties share the gradient equally."""
    return deliver(extreme(min_op, a, axis, keepdims, initial, where), out, "unsafe")


amax, amin = max, min


def minmax(
    a: TensorLike,
    axis: AxisLike | None = None,
    out: tuple[Out | None, Out | None] | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> tuple[Tensor, Tensor]:
    """Give the smallest and the largest element. `out` is a pair, and `initial` may be one."""
    if out is not None and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError("minmax takes as out= a tuple of two, for the minimum and the maximum")
    x = asarray(a)
    low, high = initial if isinstance(initial, tuple) else (initial, initial)
    # Both are found first, since an output may be a part of the input.
    least = extreme(min_op, x, axis, keepdims, low, where)
    most = extreme(max_op, x, axis, keepdims, high, where)
    first, second = out or (None, None)
    return deliver(least, first, "unsafe"), deliver(most, second, "unsafe")


def ptp(
    a: TensorLike, axis: AxisLike | None = None, out: Out | None = None, keepdims: bool = False
) -> Tensor:
    """Give the largest element less the smallest."""
    return deliver(max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims), out)


def any(
    a: TensorLike,
    axis: AxisLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """Say whether any element is true."""
    return deliver(_accumulate(any_op, 0, asarray(a), axis, None, keepdims, where), out)


def all(
    a: TensorLike,
    axis: AxisLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """Say whether every element is true."""
    return deliver(_accumulate(all_op, 1, asarray(a), axis, None, keepdims, where), out)


def count_nonzero(a: TensorLike, axis: AxisLike | None = None, *, keepdims: bool = False) -> Tensor:
    """Count the elements that are not zero."""
    return sum(prim.cast(asarray(a), bool), axis, keepdims=keepdims)


def _position(find: Op, a: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    x = asarray(a)
    rows, own = common.on_axis(x, axis)
    found: Tensor = find.apply(rows, axis=own, keepdims=False)
    return reshaped(found, kept_shape(x.shape, axes_of(x, axis))) if keepdims else found


def argmax(
    a: TensorLike, axis: int | None = None, out: Out | None = None, *, keepdims: bool = False
) -> Tensor:
    """Give the position of the first largest element."""
    return deliver(_position(argmax_op, a, axis, keepdims), out)


def argmin(
    a: TensorLike, axis: int | None = None, out: Out | None = None, *, keepdims: bool = False
) -> Tensor:
    """Give the position of the first smallest element."""
    return deliver(_position(argmin_op, a, axis, keepdims), out)
