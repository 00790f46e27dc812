"""Checks and small pieces of algebra that the linear algebra ops share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback import _primitives as prim
from pullback._base.annotations import HasType, Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import reductions
from pullback._ops.common import floating, reshaped, tensors
from pullback._ops.products.matrix import swap
from pullback._registry.backend import Array
from pullback.errors import TrackingError


def matrices(caller: str, a: TensorLike, *, square: bool = False) -> Tensor:
    """Give a floating stack of matrices, or refuse as NumPy does."""
    (x,) = tensors(caller, a)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{caller}: needs {wanted} or a stack of them, not shape {x.shape}")
    if x.dtype == np.float16:
        raise TypeError(f"{caller}: float16 is not supported. Convert with .astype(np.float32).")
    return floating(x)


def takes_stacks(op: Op) -> Op:
    """Give the batching rule to an op whose kernel broadcasts over leading axes."""
    op.batch(lambda mapped, *xs, **settings: op.apply(*prim.align_batch(mapped, xs), **settings))
    return op


def finite(a: Array, xp: Namespace) -> Array:
    """Refuse a matrix on which LAPACK's SVD may never return, and cuSOLVER's is undefined."""
    if not xp.isfinite(a).all():
        raise LinAlgError(
            "SVD did not converge: the matrix has an infinity or a NaN. "
            "pb.detect_anomaly() finds the op that made it."
        )
    return a


def raw_eigh(a: Array, triangle: str, xp: Namespace, *, vectors: bool = True) -> tuple[Array, ...]:
    """All NaN for a matrix that is not finite, of which LAPACK may give finite eigenvalues."""

    def factorised(x: Array) -> tuple[Array, ...]:
        return tuple(xp.linalg.eigh(x, triangle)) if vectors else (xp.linalg.eigvalsh(x, triangle),)

    if xp.isfinite(a).all():
        return factorised(a)
    read = xp.tril(a) if triangle == "L" else xp.triu(a)
    sound = xp.isfinite(read).all(axis=(-2, -1), keepdims=True)
    w, *v = factorised(xp.where(sound, read, 0))
    return xp.where(sound[..., 0], w, np.nan), *(xp.where(sound, x, np.nan) for x in v)


def adjoint(x: Tensor) -> Any:
    return prim.conj(swap(x))


def raw_adjoint(x: Array) -> Array:
    return (x.conj() if x.dtype.kind == "c" else x).swapaxes(-1, -2)


def hermitian_part(x: Tensor) -> Any:
    return (x + adjoint(x)) * 0.5


def real_part(x: Tensor) -> Tensor:
    return prim.real.apply(x) if x.dtype.kind == "c" else x


def as_row(x: Tensor) -> Tensor:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def from_row(x: Tensor) -> Tensor:
    return reshaped(x, (*x.shape[:-2], x.shape[-1]))


def per_matrix(x: Tensor) -> Tensor:
    """Make one number for each matrix broadcast against the stack."""
    return reshaped(x, (*x.shape, 1, 1))


def column_dots(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of each column of `x` with the same column of `y`, as a row."""
    products = prim.conj(x) * y
    return prim.sum.apply(products, axis=(products.ndim - 2,), keepdims=True)


def select(mask: Tensor | None, x: Tensor) -> Tensor:
    """Zero `x` outside the mask, and tell later derivatives that those positions are unused."""
    return x if mask is None else prim.where.apply(mask, x, 0)


def used_columns(live: Tensor | None) -> Tensor | None:
    return None if live is None else reductions.any(live, axis=-2, keepdims=True)


def either(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Join two masks of used positions, where None stands for all."""
    return None if first is None or second is None else first | second


def undefined(condition: Tensor, x: Tensor, used: Tensor | None = None) -> Tensor:
    """Give `x`, with NaN in it and in its derivatives where the condition holds at a used place."""
    condition = condition if used is None else condition & used
    one = prim.filled((), 1, np.finfo(x.dtype).dtype, x.device)
    return x * prim.where.apply(condition, float("nan"), one)


def noise_level(x: HasType) -> float:
    """The relative size up to which a result of a factorisation may be nothing but rounding."""
    return 16 * float(np.finfo(x.dtype).eps)


def resolution(values: Tensor) -> Tensor:
    """The gap below which two of a row of eigenvalues or singular values count as tied.

    Rounding splits a true tie by a few units in the last place of the largest value. Dividing by
    such a gap would give noise that looks like a gradient.
    """
    largest = reductions.max(abs(stop_gradient(values)), axis=-1, keepdims=True, initial=0)
    return largest * noise_level(values)


def inverse_beyond(x: Tensor, limit: Tensor) -> Tensor:
    """Give 1 / x, and 0 where `x` is within the limit of zero."""
    small = abs(x) <= limit
    return prim.where.apply(small, 0, 1 / prim.where.apply(small, 1, x))


def inverse_gaps(values: Tensor) -> tuple[Any, Any]:
    """For a row of values give 1 / (value j - value i), with 0 at ties, and which are tied."""
    gaps, limit = values - swap(values), resolution(values)
    inverse = inverse_beyond(gaps, limit)
    return inverse, reductions.sum(abs(gaps) <= limit, axis=-2, keepdims=True) > 1


def phase_making_real(pivot: Tensor) -> Tensor:
    """The unit factor that turns `pivot` onto the nearer half of the real axis.

    A complex vector from a decomposition is fixed only up to a phase, and LAPACK picks the one
    that makes a certain element real. Picking it again, in the graph, makes the derivative that
    of the vector returned. A pivot next to zero fixes no phase, and is left alone.
    """
    usable = abs(pivot) > float(np.finfo(pivot.dtype).eps) ** 0.5
    pivot = prim.where.apply(usable, pivot, 1)
    unit = prim.conj(pivot) / abs(pivot)
    return prim.where.apply(real_part(pivot) < 0, -unit, unit)


def holds(condition: Tensor, *, when_mapped: bool) -> bool:
    """Read a condition that decides a shape or a dtype. All of a batch must get one answer."""
    try:
        return bool(stop_gradient(condition))
    except TrackingError:
        return when_mapped
