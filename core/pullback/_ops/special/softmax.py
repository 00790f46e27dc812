"""Sums of exponentials. None of these needs SciPy.

Each is one op, so that its rule can keep the slope of a probability that has rounded to 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import _primitives as prim
from pullback._graph.op import Op, op
from pullback._graph.operands import convert, gather
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import reductions
from pullback._ops.arrays.shapes import broadcast_arrays
from pullback._ops.common import (
    Axes,
    accumulating,
    batches_along_axis,
    floating,
    kept_shape,
    reshaped,
)
from pullback._ops.ufuncs.arithmetic import absolute, real, sign
from pullback._ops.ufuncs.exponential import exp, log
from pullback._ops.ufuncs.regions import saturates
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.slopes import excess_over_peak
from pullback._primitives.basic import surely_nowhere
from pullback._primitives.partial import Masked
from pullback._registry.backend import AnyBackend, Array

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering
    from pullback._registry.types import ArrayType

Axis = int | tuple[int, ...] | None


def _shifted(x: Array, axis: Axes, backend: AnyBackend) -> tuple[Array, Array]:
    """Give `x` less its peak, which keeps `exp` in range, and that peak. Infinite peaks tie."""
    xp, peak = backend.namespace, x.real.max(axis=axis, keepdims=True)
    if backend.on_host and xp.isfinite(peak).all():
        return x - peak, peak
    return xp.where((x == peak) & (peak > 0), 0, x - peak), peak


def _quietly() -> np.errstate:
    return np.errstate(over="ignore", invalid="ignore")


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True, holomorphic=True)
def softmax_along(x: Array, *, axis: Axes, backend: AnyBackend) -> Array:
    xp = backend.namespace
    with _quietly():
        terms = xp.exp(_shifted(x, axis, backend)[0])
        terms /= xp.sum(terms, axis=axis, keepdims=True)
        return terms


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True, holomorphic=True)
def log_softmax_along(x: Array, *, axis: Axes, backend: AnyBackend) -> Array:
    xp = backend.namespace
    with _quietly():
        shifted, _ = _shifted(x, axis, backend)
        shifted -= xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))
        return shifted


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True, holomorphic=True)
def logsumexp_along(x: Array, *, axis: Axes, keepdims: bool, backend: AnyBackend) -> Array:
    xp = backend.namespace
    with _quietly():
        shifted, peak = _shifted(x, axis, backend)
        result = xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True)) + peak
        result = xp.where(peak == -math.inf, peak, result)
    return result if keepdims else result.reshape(_without(x.shape, axis))


def _without(shape: Axes, axis: Axes) -> Axes:
    return tuple(n for i, n in enumerate(shape) if i not in axis)


def _total(x: Tensor, axis: Axes) -> Tensor:
    return prim.sum.apply(x, axis=axis, keepdims=True)


# These two take a mean off, and then take off what rounding has left of it. For the largest
# probability that is all there is: it gets minus the sum of the other terms.


def _centred(t: Tensor, p: Tensor, axis: Axes) -> Tensor:
    """`t - sum(p * t)`."""
    t = t - _total(p * t, axis)
    return t - _total(p * t, axis) if saturates(p) else t


def _balanced(g: Tensor, p: Tensor, axis: Axes) -> Tensor:
    """`g - p * sum(g)`, the transpose of `_centred`."""
    g = g - p * _total(g, axis)
    return g - p * _total(g, axis) if saturates(p) else g


def _in_used_rows(g: Tensor, live: Tensor | None, axis: Axes) -> Tensor | Masked:
    if live is None:
        return g
    return Masked(g, reductions.any_op.apply(live, axis=axis, keepdims=True))


def _shares(x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    """The slope of `logsumexp`: the softmax, but 0 for a row of nothing but `-inf`."""
    empty = reshaped(out, kept_shape(x.shape, axis)) == -math.inf
    if surely_nowhere(empty):
        return softmax_along.apply(x, axis=axis)
    return where(empty, 0, softmax_along.apply(x, axis=axis))


@softmax_along.backward
def _(g: Tensor, out: Tensor, axis: Axes, live: Tensor | None) -> Any:
    return _in_used_rows(out * _centred(g, out, axis), live, axis)


@softmax_along.tangent
def _(tangents: Sequence[Tensor], out: Tensor, x: Tensor, axis: Axes) -> Any:
    return out * _centred(tangents[0], out, axis)


@log_softmax_along.backward
def _(g: Tensor, out: Tensor, axis: Axes, live: Tensor | None) -> Any:
    return _in_used_rows(_balanced(g, exp(out), axis), live, axis)


@log_softmax_along.tangent
def _(tangents: Sequence[Tensor], out: Tensor, x: Tensor, axis: Axes) -> Any:
    return _centred(tangents[0], exp(out), axis)


@logsumexp_along.backward
def _(g: Tensor, out: Tensor, x: Tensor, axis: Axes, live: Tensor | None) -> Any:
    kept = kept_shape(x.shape, axis)
    gradient = reshaped(g, kept) * _shares(x, out, axis)
    return gradient if live is None else Masked(gradient, reshaped(live, kept))


@logsumexp_along.tangent
def _(tangents: Sequence[Tensor], out: Tensor, x: Tensor, axis: Axes, keepdims: bool) -> Any:
    return prim.sum.apply(_shares(x, out, axis) * tangents[0], axis=axis, keepdims=keepdims)


def _lowered_terms(build: Lowering, x: Expr, axis: Axes) -> tuple[Expr, Expr, Expr, Expr]:
    """The three ops share these, so a `logsumexp` and its gradient make them once."""
    peak = build.reduce("max", x, axis)
    shifted = build.formula("x == peak && peak > 0 ? 0 : x - peak", x.dtype, x=x, peak=peak)
    terms = build.ufunc("exp", shifted)
    return peak, shifted, terms, build.reduce("sum", terms, axis)


@softmax_along.lower
def _(build: Lowering, out: ArrayType, x: Expr, axis: Axes) -> Expr:
    _, _, terms, total = _lowered_terms(build, x, axis)
    return build.ufunc("divide", terms, total)


@log_softmax_along.lower
def _(build: Lowering, out: ArrayType, x: Expr, axis: Axes) -> Expr:
    _, shifted, _, total = _lowered_terms(build, x, axis)
    return build.ufunc("subtract", shifted, build.ufunc("log", total))


@logsumexp_along.lower
def _(build: Lowering, out: ArrayType, x: Expr, axis: Axes, keepdims: bool) -> Expr:
    peak, _, _, total = _lowered_terms(build, x, axis)
    result = build.ufunc("add", build.ufunc("log", total), peak)
    return build.where(build.ufunc("equal", peak, -math.inf), peak, result)


softmax_along.shape(lambda x, axis: (x.shape, None))
log_softmax_along.shape(lambda x, axis: (x.shape, None))
logsumexp_along.shape(prim.reduced_shape)


def _axes(x: Tensor, axis: Axis) -> Axes:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _normalised(along: Op, x: TensorLike, axis: Axis) -> Tensor:
    x = floating(x)
    axes = _axes(x, axis)
    return prim.cast(along.apply(accumulating(x), axis=axes), x.dtype) if x.size else x.copy()


def softmax(x: TensorLike, axis: Axis = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along the axes, without overflow. Inputs of `inf` share equally."""
    return _normalised(softmax_along, x, axis)


def log_softmax(x: TensorLike, axis: Axis = None) -> Tensor:
    """`log(softmax(x))`, which stays finite where the softmax underflows."""
    return _normalised(log_softmax_along, x, axis)


@overload
def logsumexp(
    a: TensorLike,
    axis: Axis = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> Tensor: ...
@overload
def logsumexp(
    a: TensorLike,
    axis: Axis = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@overload
def logsumexp(
    a: TensorLike,
    axis: Axis = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any: ...
def logsumexp(
    a: TensorLike,
    axis: Axis = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))` without overflow. Of nothing but `-inf`, its gradient is 0."""
    if b is not None:
        (a, b), device = gather((a, b), "logsumexp")
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)), 1.0)
        a, b = broadcast_arrays(convert(a, device, dtype), convert(b, device, dtype))
    a = floating(a)
    dtype, a = a.dtype, accumulating(a if a.shape else a[None])
    axes = _axes(a, axis)
    if b is None and not return_sign and a.size:
        return prim.cast(logsumexp_along.apply(a, axis=axes, keepdims=bool(keepdims)), dtype)
    shape = kept_shape(a.shape, axes) if keepdims else _without(a.shape, axes)
    results = _weighted(a, b, axes, return_sign)
    results = [prim.cast(reshaped(result, shape), dtype) for result in results]
    return tuple(results) if return_sign else results[0]


def _weighted(a: Tensor, b: Tensor | None, axes: Axes, return_sign: bool) -> list[Tensor]:
    """Give the logarithm of the sum, with its axes kept, and its sign if that is asked for."""
    # The peak cancels. Its gradient counts all the same, for it stands in for a `1 - p`.
    peak = reductions.max(
        real(a if b is None else where(b == 0, -math.inf, a)), axes, None, True, -math.inf
    )
    empty, largest = peak == -math.inf, float(np.finfo(a.dtype).max)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        shifted = excess_over_peak.apply(a, where(empty, -largest, peak))
        if b is not None:  # a term of no weight may lie far above the peak, and 0 * inf is NaN
            ceiling = math.log(largest) - 1
            shifted = where((b == 0) & ~(real(shifted) < ceiling), ceiling, shifted)
        total = _total(exp(shifted) if b is None else b * exp(shifted), axes)
        # An empty sum counts as 1, whose logarithm has a finite slope.
        size = (absolute(total) if return_sign else total) + empty
        result = log(size) + where(empty, -math.inf, peak)
    return [result, sign(total)] if return_sign else [result]
