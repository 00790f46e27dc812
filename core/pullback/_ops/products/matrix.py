"""The matrix product, on which every other contraction is built."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Out
from pullback._graph.lowering import takes_complex
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.common import from_end, reshaped, tensors, to_end
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives import roots
from pullback._primitives.partial import Product
from pullback._registry.types import ArrayType

__all__ = ["dot", "matmul"]

matmul_op = Op(
    name="matmul", inputs=("a", "b"), kind="bilinear", pure=True, trusted=True, holomorphic=True
)
"""Both inputs have at least two axes. Apply it through `product`."""


matmul_op.lower(takes_complex(lambda build, out, a, b: build.matmul(a, b)))


@matmul_op.shape
def _(a: ArrayType, b: ArrayType) -> tuple[tuple[int, ...], None] | None:
    (*left, m, k), (*right, inner, n) = a.shape, b.shape
    return ((*np.broadcast_shapes(tuple(left), tuple(right)), m, n), None) if k == inner else None


def swap(x: Tensor) -> Tensor:
    """Transpose each matrix of a stack."""
    n = len(x._value.shape)
    axes = (1, 0) if n == 2 else (*range(n - 2), n - 1, n - 2)
    return prim.transpose.apply(x, axes=axes)


def _as_dot(a: Tensor, b: Tensor) -> Tensor | None:
    if a.shape[-2] != 1 or b.shape[-1] != 1:
        return None
    terms = a * swap(b)
    return prim.sum.apply(terms, axis=(terms.ndim - 1,), keepdims=True)


roots.restate(matmul_op, _as_dot)


def product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply stacks of matrices whose shapes are known to fit.

    A stack times one matrix becomes one large product. That is quicker, and the gradient of the
    one matrix is then one product too, not a stack of them to be summed.
    """
    left, right = a._value.shape, b._value.shape
    if left[-1] == 1:  # an outer product, at which BLAS is slow
        return prim.multiply.apply(a, b)
    if len(left) > 2 and len(right) == 2:
        rows = reshaped(a, (math.prod(left[:-1]), left[-1]))
        return reshaped(matmul_op.apply(rows, b), (*left[:-1], right[1]))
    if len(left) == 2 and len(right) > 2:
        return swap(product(swap(b), swap(a)))
    return matmul_op.apply(a, b)  # type: ignore[no-any-return]


def _gradient(left: Tensor, right: Tensor) -> Tensor | Product:
    """Put off a product of low rank, so that the engine can join those of a reused weight."""
    rows, columns = left._value.shape, right._value.shape
    is_large = rows[0] >= 128 and columns[-1] >= 128 and len(rows) == 2 == len(columns)
    is_low_rank = is_large and 8 * rows[1] <= min(rows[0], columns[1])
    if is_low_rank and left.dtype.kind == right.dtype.kind == "f":
        return Product(left, right)
    return product(left, right)


matmul_op.backward(a=lambda g, b: _gradient(g, swap(b)), b=lambda g, a: _gradient(swap(a), g))
matmul_op.batch(lambda mapped, a, b: product(*prim.align_batch(mapped, (a, b))))


def _mismatch(caller: str, a: Tensor, b: Tensor) -> ValueError:
    return ValueError(
        f"{caller}: shapes {a.shape} and {b.shape} do not fit. The last axis of the first must "
        f"match the {'only' if b.ndim == 1 else 'second to last'} axis of the second."
    )


def matmul(
    x1: TensorLike,
    x2: TensorLike,
    /,
    out: Out | None = None,
    *,
    dtype: DTypeLike | None = None,
    axes: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Tensor:
    """Multiply matrices or stacks. A vector is a row on the left, and a column on the right."""
    a, b = tensors("matmul", x1, x2)
    if dtype is not None:
        a, b = in_dtype("matmul", [a, b], dtype, casting)
    if axes is not None and a.ndim and b.ndim:
        a, b = to_end(a, axes[0]), to_end(b, axes[1])
    left, right = a._value.shape, b._value.shape
    if not (left and right):
        raise ValueError("matmul: an operand has no axes. To scale, use *.")
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise _mismatch("matmul", a, b)
    if len(left) == 2 == len(right):
        result: Tensor = matmul_op.apply(a, b)
    else:
        rows, columns = left[-2:-1], right[1:][-1:]
        result = product(
            a if rows else prim.reshape.apply(a, shape=(1, left[0])),
            b if columns else prim.reshape.apply(b, shape=(right[0], 1)),
        )
        if len(left) > 2 or len(right) > 2:
            result = layout.like_stacks(result, a, b)
        if not (rows and columns):
            result = prim.reshape.apply(result, shape=result._value.shape[:-2] + rows + columns)
    if out is axes is None and order == "K":
        return result
    return deliver(
        result if axes is None else from_end(result, axes[2:] and axes[2]),
        out,
        casting,
        order=layout.common_order((a, b), order),
        broadcasts=True,
    )


def in_dtype(caller: str, operands: list[Tensor], dtype: Any, casting: Any) -> list[Tensor]:
    """Serve the `dtype` and `casting` arguments."""
    if dtype is None:
        return operands
    for x in operands:
        if not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(f"{caller}: cannot cast {x.dtype} to {np.dtype(dtype)} as {casting!r}")
    return [prim.cast(x, dtype) for x in operands]


def dot(a: TensorLike, b: TensorLike, out: Out | None = None) -> Tensor:
    """Sum products over the last axis of `a` and the second to last (or only) axis of `b`."""
    x, y = tensors("dot", a, b)
    if not (x.ndim and y.ndim):
        scaled = prim.multiply.apply(x, y)
        by_blas = scaled.ndim == 2 and scaled.dtype.char in "fdFD"
        return deliver(layout.laid_out(scaled) if by_blas else scaled, out)
    if x.shape[-1] != y.shape[-2 if y.ndim > 1 else 0]:
        raise _mismatch("dot", x, y)
    if y.ndim <= 2:
        return deliver(layout.laid_out(matmul(x, y)), out)
    kept = (*y.shape[:-2], y.shape[-1])
    columns = reshaped(from_end(to_end(y, -2), 0), (x.shape[-1], math.prod(kept)))
    return deliver(layout.laid_out(reshaped(matmul(x, columns), (*x.shape[:-1], *kept))), out)
