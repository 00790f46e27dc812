"""Norms and condition numbers. Every norm has gradient 0 at 0."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Namespace
from pullback._compiler.algebra.symbolic import Symbolic, isinf, maximum, sqrt, where
from pullback._graph.lowering import takes_complex
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import eye
from pullback._ops.common import (
    Axes,
    batches_along_axis,
    floating,
    real_dtype,
    reshaped,
    tensors,
    to_end,
)
from pullback._ops.linalg.common import matrices, per_matrix
from pullback._ops.linalg.determinants import slogdet
from pullback._ops.linalg.singular import svdvals
from pullback._ops.linalg.solving import inv
from pullback._ops.ufuncs.arithmetic import flat_root
from pullback._ops.ufuncs.series import at_least_single
from pullback._primitives import roots
from pullback._primitives.partial import Masked
from pullback._registry.backend import AnyBackend, Array

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering


def _scaled(x: Array, axis: Axes, xp: Namespace) -> tuple[Array, Array, Array]:
    """Give `x` over its largest size, that size, and the norm of the quotient, which is in range.

    Beside an infinity, a finite element counts as 0.
    """
    size = abs(x)
    scale = size.max(axis=axis, keepdims=True) if x.size else xp.ones((), size.dtype)
    scaled = xp.where(xp.isinf(size), xp.sign(x), x / xp.where(scale > 0, scale, 1))
    return scaled, scale, xp.sqrt(xp.sum(xp.square(abs(scaled)), axis=axis, keepdims=True))


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True)
def euclidean_norm(x: Array, *, axis: Axes, backend: AnyBackend) -> Array:
    """The 2-norm, with its axes kept, even where the squares are out of range."""
    xp, dtype = backend.namespace, np.finfo(x.dtype).dtype
    x = abs(x) if x.dtype.kind == "c" else at_least_single(x)
    with np.errstate(all="ignore"):
        if backend.on_host:
            squares, limits = xp.sum(x * x, axis=axis, keepdims=True), np.finfo(x.dtype)
            if ((squares > limits.tiny / limits.eps) & (squares < np.inf)).all():
                return xp.sqrt(squares).astype(dtype, copy=False)
        _, scale, length = _scaled(x, axis, xp)
        return (length * scale).astype(dtype, copy=False)


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True)
def norm_slope(x: Array, length: Array, *, axis: Axes, backend: AnyBackend) -> Array:
    """`x` over its norm: 0 at 0, and the limit where the norm is infinite or has lost digits."""
    xp = backend.namespace
    with np.errstate(all="ignore"):
        if backend.on_host and ((length > np.finfo(x.dtype).tiny) & (length < np.inf)).all():
            return x / length
        scaled, _, length = _scaled(at_least_single(x), axis, xp)
        return (scaled / xp.where(length == 0, 1, length)).astype(x.dtype, copy=False)


def _lowered_scaling(
    build: Lowering, z: Expr, axis: Axes
) -> tuple[list[Symbolic], Symbolic, Symbolic]:
    """As `_scaled`, but multiply by a power of two, which is 1 unless the squares need another.

    It gives the scaled real part, and the imaginary one if there is any.
    """
    parts = [Symbolic(build, x) for x in (build.parts(z) if z.dtype.kind == "c" else [z])]
    exponents = np.finfo(z.dtype).maxexp
    limit, shift = (parts[0].constant(2.0 ** (exponents * n // 16)) for n in (5, 11))
    size = functools.reduce(maximum, map(abs, parts)).reduce("max", *axis)
    factor = where(size > limit, 1 / shift, where(size < 1 / limit, shift, 1))
    factor = where(isinf(size), 0, factor)
    scaled = [where(isinf(x), x.ufunc("sign"), x * factor) for x in parts]
    squares = functools.reduce(operator.add, (x * x for x in scaled))
    return scaled, factor, sqrt(squares.reduce("sum", *axis))


@euclidean_norm.lower
@takes_complex
def _(build: Lowering, out: object, x: Expr, *, axis: Axes) -> Expr:
    _, factor, length = _lowered_scaling(build, x, axis)
    return (length / factor).expr


@norm_slope.lower
@takes_complex
def _(build: Lowering, out: object, x: Expr, length: Expr, *, axis: Axes) -> Expr:
    scaled, _, size = _lowered_scaling(build, x, axis)
    parts = [(part / where(size == 0, 1, size)).expr for part in scaled]
    return build.from_parts(*parts) if len(parts) == 2 else parts[0]


euclidean_norm.shape(lambda x, axis: prim.reduced_shape(x, axis=axis, keepdims=True))
norm_slope.shape(lambda x, length, axis: (x.shape, None))


def _along(a: Tensor, b: Tensor, axis: Axes, dtype: DTypeLike) -> Tensor:
    """The real inner product, added up in at least single precision."""
    terms = prim.cast(prim.conj(a) * b, np.promote_types(dtype, np.float32))
    return prim.cast(prim.sum.apply(terms, axis=axis, keepdims=True), dtype)


def _over(x: Tensor, length: Tensor) -> Tensor:
    return x / prim.where.apply(length == 0, math.inf, length)


def _where_live(g: Tensor, live: Tensor | None) -> Tensor | Masked:
    return g if live is None else Masked(g, live)


@euclidean_norm.backward
def _(g: Tensor, out: Tensor, x: Tensor, axis: Axes, live: Tensor | None) -> Any:
    return _where_live(g * norm_slope.apply(x, out, axis=axis), live)


@euclidean_norm.tangent
def _(tangents: Sequence[Tensor], out: Tensor, x: Tensor, axis: Axes) -> Any:
    return _along(norm_slope.apply(x, out, axis=axis), tangents[0], axis, out.dtype)


@norm_slope.backward
def _(g: Tensor, out: Tensor, length: Tensor, live: Tensor | None) -> Any:
    slope = _over(g, length)
    return _where_live(slope, live), _where_live(-prim.real.apply(prim.conj(out) * slope), live)


@norm_slope.tangent
def _(tangents: Sequence[Any], out: Tensor, x: Tensor, length: Tensor, axis: Axes) -> Any:
    of_x, of_length = (0 if tangent is None else tangent for tangent in tangents)
    return _over(of_x - out * of_length, length)


roots.is_length(
    euclidean_norm,
    lambda x, axis: prim.sum.apply(roots.squared_size(x), axis=axis, keepdims=True),
)


def _of_vectors(x: Tensor, order: Any, axis: Axes) -> Tensor:
    if order is None or order == 2:
        return euclidean_norm.apply(x, axis=axis)
    if isinstance(order, str):
        raise ValueError(f"norm: {order!r} is not an order for vectors")
    size, order = _sizes(x), float(order)
    if order in (0, 1):
        return reductions.sum(
            size if order else prim.cast(size != 0, size.dtype), axis, keepdims=True
        )
    extreme = _largest(size, axis) if order > 0 else reductions.min(size, axis, keepdims=True)
    if math.isinf(order):
        return extreme
    scale = prim.where.apply((extreme > 0) & (extreme < math.inf), stop_gradient(extreme), 1)
    with np.errstate(divide="ignore", over="ignore"):
        total = reductions.sum((size / scale) ** order, axis, keepdims=True)
        result = flat_root.apply(total, order) * scale
    return prim.where.apply(extreme == math.inf, extreme, result) if order > 1 else result


def _sizes(x: Tensor) -> Tensor:
    """The absolute values, in at least single precision: a sum in float16 stops at 2,048."""
    return prim.cast(abs(x), np.promote_types(real_dtype(x), np.float32))


def _largest(size: Tensor, axis: Axes) -> Tensor:
    """The maximum of values that are not negative, and 0 of none."""
    return (reductions.max if size.size else reductions.sum)(size, axis, keepdims=True)


def _of_matrices(x: Tensor, order: Any, axis: Axes) -> Tensor:
    if order in (None, "fro", "f"):
        return euclidean_norm.apply(x, axis=axis)
    if order in (2, -2, "nuc"):
        sizes = svdvals(to_end(x, axis))
        across = (sizes.ndim - 1,)
    elif order in (1, -1, math.inf, -math.inf):
        summed, other = axis if abs(order) == 1 else axis[::-1]
        sizes, across = reductions.sum(_sizes(x), summed, keepdims=True), (other,)
    else:
        raise ValueError(f"norm: {order!r} is not an order for matrices")
    if order == "nuc":
        return reductions.sum(sizes, across)
    return _largest(sizes, across) if order > 0 else reductions.min(sizes, across)


def _reduced(result: Tensor, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    sizes = [1 if i in axis else n for i, n in enumerate(x.shape) if keepdims or i not in axis]
    return reshaped(prim.cast(result, real_dtype(x)), sizes)


def norm(x: TensorLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two."""
    a = floating(tensors("norm", x)[0])
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"norm: needs one axis or two, not {len(axes)}. See vector_norm.")
    return _reduced(
        (_of_matrices if len(axes) == 2 else _of_vectors)(a, ord, axes), a, axes, keepdims
    )


def vector_norm(
    x: TensorLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Tensor:
    """A vector norm over any axes, by default all."""
    a = floating(tensors("vector_norm", x)[0])
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return _reduced(_of_vectors(a, ord, axes), a, axes, keepdims)


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """A matrix norm over the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)


def cond(x: TensorLike, p: Any = None) -> Tensor:
    """The condition number in the norm `p`. It is infinite for a singular matrix."""
    a = matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond: an empty matrix has no condition number")
    if p in (None, 2, -2):
        s = svdvals(a)
        top, bottom = reductions.max(s, -1), reductions.min(s, -1)
        top, bottom = (bottom, top) if p == -2 else (top, bottom)
        singular = bottom == 0
        result = top / prim.where.apply(singular, 1, bottom)
    else:
        singular = slogdet(stop_gradient(a)).sign == 0
        identity = eye(a.shape[-1], dtype=a.dtype, device=a.device)
        inverse = inv(prim.where.apply(per_matrix(singular), identity, a))
        result = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
    # Multiplying, where selecting would do, keeps the gradient of an infinity from being finite.
    infinity = prim.where.apply(singular, math.inf, prim.filled((), 1, result.dtype, a.device))
    return prim.where.apply(singular, result + 1, result) * infinity
