"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Namespace, Out
from pullback._graph import dispatch
from pullback._graph.op import op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._graph.views import view
from pullback._ops import common
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import arange, tri, zeros_like
from pullback._ops.arrays.positions import nonzero
from pullback._ops.arrays.shapes import moveaxis
from pullback._ops.common import flat
from pullback._ops.converting import asarray
from pullback._primitives.basic import choose_where
from pullback._primitives.index_templates import ARRAY
from pullback._primitives.partial import Selected
from pullback._registry.backend import Array
from pullback._registry.types import ArrayType, dummy, layout_of

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering

__all__ = [
    "diag", "diag_indices_from", "diagflat", "diagonal", "trace", "tril", "tril_indices_from",
    "triu", "triu_indices_from",
]  # fmt: skip


@op(name="diagonal", kind="rearrange", pure=True, trusted=True, view=True)
def diagonal_op(x: Array, *, offset: int, xp: Namespace) -> Array:
    """The diagonal of the first two axes, as the last axis. It is an op so as to be a view."""
    return x.diagonal(offset)


def _flat_diagonal(length: int, offset: int, columns: int) -> slice:
    """Where a diagonal is among a matrix's elements in C order."""
    start = offset if offset >= 0 else -offset * columns
    return slice(start, start + length * (columns + 1), columns + 1)


diagonal_op.shape(lambda x, offset: layout_of(dummy(x).diagonal(offset)))


@diagonal_op.lower
def _(build: Lowering, out: ArrayType, x: Expr, *, offset: int) -> Expr:
    rows, columns, *others = x.shape
    stack = build.transpose(x, (*range(2, len(x.shape)), 0, 1))
    elements = build.reshape(stack, (*others, rows * columns))
    return build.take(elements, (..., _flat_diagonal(out.shape[-1], offset, columns)))


def _diagonal_index(length: int, offset: int, beside: Tensor) -> tuple[Tensor, ...]:
    starts = max(-offset, 0), max(offset, 0)
    return tuple(convert(np.arange(start, start + length), beside.device) for start in starts)


@diagonal_op.backward
def _(g: Tensor, offset: int) -> Selected:
    first = prim.transpose.apply(g, axes=(g.ndim - 1, *range(g.ndim - 1)))
    return Selected(first, (ARRAY, ARRAY), _diagonal_index(len(first), offset, g))


diagonal_op.batch(lambda mapped, x, offset: diagonal_op.apply(moveaxis(x, 0, 2), offset=offset))


def _restore_diagonal(parent: Tensor, new: Tensor, overwrite: bool, offset: int) -> Any:
    first = common.from_end(new, 0)
    inputs = (parent, first, *_diagonal_index(len(first), offset, new))
    return dispatch.apply(prim.setitem, inputs, {"index": (ARRAY, ARRAY)}, overwrite=overwrite)


def diagonal_view(x: Tensor, offset: int, axes: tuple[int, ...], *, writable: bool) -> Tensor:
    matrices = x if axes == (0, 1) else moveaxis(x, axes, (0, 1))
    return view(matrices, diagonal_op, _restore_diagonal if writable else None, offset=offset)


def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Give a diagonal of two axes, as the last axis of a read-only view."""
    x = asarray(a)
    axes = normalize_axis_tuple((axis1, axis2), x.ndim)
    return diagonal_view(x, operator.index(offset), axes, writable=False)


def trace(
    a: TensorLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
) -> Tensor:
    """Add up a diagonal of two axes."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def diag(v: TensorLike, k: int = 0) -> Tensor:
    """Give a matrix's kth diagonal, or make the matrix with a vector on its kth diagonal."""
    x = asarray(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not shape {x.shape}")
    return diagonal(x, k) if x.ndim == 2 else diagflat(x, k)


def diagflat(v: TensorLike, k: int = 0) -> Tensor:
    """Make the matrix with the flattened elements on its kth diagonal."""
    x = flat(asarray(v))
    n = x.size + abs(k)
    elements = zeros_like(x, shape=(n * n,))
    elements[_flat_diagonal(x.size, k, n)] = x
    return common.reshaped(elements, (n, n))


def _lower(x: Tensor, k: int) -> Tensor:
    if not x.shape:
        raise ValueError("a tensor with no axes has no triangle")
    return tri(x.shape[-2:][0], x.shape[-1], k, bool, like=x)


def tril(m: TensorLike, k: int = 0) -> Tensor:
    """Zero the elements above the kth diagonal."""
    x = asarray(m)
    return choose_where(_lower(x, k), x, convert(0, x.device, x.dtype))


def triu(m: TensorLike, k: int = 0) -> Tensor:
    """Zero the elements below the kth diagonal."""
    x = asarray(m)
    return choose_where(~_lower(x, k - 1), x, convert(0, x.device, x.dtype))


def _matrix(arr: TensorLike) -> Tensor:
    x = asarray(arr)
    if x.ndim != 2:
        raise ValueError(f"expected a matrix, not shape {x.shape}")
    return x


def tril_indices_from(arr: TensorLike, k: int = 0) -> tuple[Tensor, ...]:
    """Give the index of the elements on and below the kth diagonal."""
    return nonzero(_lower(_matrix(arr), k))


def triu_indices_from(arr: TensorLike, k: int = 0) -> tuple[Tensor, ...]:
    """Give the index of the elements on and above the kth diagonal."""
    return nonzero(~_lower(_matrix(arr), k - 1))


def diag_indices_from(arr: TensorLike) -> tuple[Tensor, ...]:
    """Give the index of the main diagonal."""
    x = asarray(arr)
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ValueError(f"a tensor of shape {x.shape} has no main diagonal")
    return (arange(len(x), device=x.device),) * x.ndim
