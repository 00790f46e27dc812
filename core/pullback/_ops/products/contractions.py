"""NumPy's named products, composed of matrix products, multiplication and sums."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import Out
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.joining import stack
from pullback._ops.common import accumulating, from_end, reshaped, tensors, to_end
from pullback._ops.products.matrix import in_dtype, matmul, product
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.indexing import along

__all__ = ["cross", "inner", "kron", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]


def tensordot(a: TensorLike, b: TensorLike, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    x, y = tensors("tensordot", a, b)
    if not hasattr(axes, "__iter__"):
        axes = range(-operator.index(axes), 0), range(axes)
    mine, theirs = (normalize_axis_tuple(i, t.ndim) for i, t in zip(axes, (x, y), strict=True))
    summed = [x.shape[i] for i in mine]
    if summed != [y.shape[i] for i in theirs]:
        raise ValueError(
            f"tensordot: axes {mine} of {x.shape} do not match axes {theirs} of {y.shape}"
        )
    x, y = to_end(x, mine), from_end(to_end(y, theirs), range(len(theirs)))
    rows, columns, size = x.shape[: x.ndim - len(mine)], y.shape[len(theirs) :], math.prod(summed)
    flat = product(reshaped(x, (math.prod(rows), size)), reshaped(y, (size, math.prod(columns))))
    return reshaped(flat, rows + columns)


def inner(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Sum products over the last axes."""
    x, y = tensors("inner", a, b)
    return tensordot(x, y, (-1, -1) if x.ndim and y.ndim else 0)


def outer(a: TensorLike, b: TensorLike, out: Out | None = None) -> Tensor:
    """Multiply every element of `a` by every element of `b`, into a matrix."""
    x, y = tensors("outer", a, b)
    return deliver(reshaped(x, (x.size, 1)) * reshaped(y, (1, y.size)), out)


def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The inner product of the flattened arrays, with the first conjugated."""
    x, y = tensors("vdot", a, b)
    if x.size != y.size:
        raise ValueError(f"vdot: the sizes {x.size} and {y.size} differ")
    return matmul(prim.conj(reshaped(x, (x.size,))), reshaped(y, (y.size,)))


def vecdot(
    x1: TensorLike,
    x2: TensorLike,
    /,
    out: Any = None,
    *,
    axis: int = -1,
    axes: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Tensor:
    """Inner products along an axis, with the first operand conjugated. Other axes broadcast."""
    a, b = in_dtype("vecdot", tensors("vecdot", x1, x2), dtype, casting)
    first, second, *kept = (axis, axis, axis) if axes is None else axes
    a, b, axis = to_end(a, first), to_end(b, second), kept[0] if kept else -1
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vectors have lengths {a.shape[-1]} and {b.shape[-1]}")
    terms = prim.conj(accumulating(a)) * accumulating(b)
    total = prim.sum.apply(terms, axis=(terms.ndim - 1,), keepdims=keepdims)
    total = prim.cast(total, np.result_type(a.dtype, b.dtype))
    return deliver(from_end(total, axis) if keepdims else total, out, casting, broadcasts=True)


def _check_axes(caller: str, matrix: Tensor, vector: Tensor) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ValueError(
            f"{caller}: needs a matrix and a vector, not shapes {matrix.shape} and {vector.shape}"
        )


def matvec(x1: TensorLike, x2: TensorLike, /, out: Out | None = None, **options: Any) -> Tensor:
    """Multiply a stack of matrices by a stack of vectors."""
    a, v = tensors("matvec", x1, x2)
    _check_axes("matvec", a, v)
    on_a, on_v, on_out = options.pop("axes", None) or ((-2, -1), -1, -1)
    a, v = to_end(a, on_a), to_end(v, on_v)
    result = matmul(a, reshaped(v, (*v.shape, 1)), **options)
    return deliver(
        from_end(reshaped(result, result.shape[:-1]), on_out),
        out,
        options.get("casting", "same_kind"),
        broadcasts=True,
    )


def vecmat(x1: TensorLike, x2: TensorLike, /, out: Out | None = None, **options: Any) -> Tensor:
    """Multiply a stack of conjugated vectors by a stack of matrices."""
    v, a = tensors("vecmat", x1, x2)
    _check_axes("vecmat", a, v)
    on_v, on_a, on_out = options.pop("axes", None) or (-1, (-2, -1), -1)
    a, v = to_end(a, on_a), to_end(v, on_v)
    result = matmul(reshaped(prim.conj(v), (*v.shape[:-1], 1, v.shape[-1])), a, **options)
    result = reshaped(result, (*result.shape[:-2], result.shape[-1]))
    return deliver(
        from_end(result, on_out), out, options.get("casting", "same_kind"), broadcasts=True
    )


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    x, y = tensors("kron", a, b)
    ndim = max(x.ndim, y.ndim)
    coarse, fine = ((1,) * (ndim - t.ndim) + t.shape for t in (x, y))
    x = reshaped(x, [size for n in coarse for size in (n, 1)])
    y = reshaped(y, [size for n in fine for size in (1, n)])
    return reshaped(x * y, [m * n for m, n in zip(coarse, fine, strict=True)])


def _components(x: Tensor) -> list[Any]:
    last, length = x.ndim - 1, x.shape[-1]
    parts = [prim.getitem.apply(x, index=along(last, i)) for i in range(length)]
    return parts + [0] * (3 - length)


def cross(
    a: TensorLike,
    b: TensorLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross product. A vector of length 2 lies in the plane, and two such give a scalar."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = tensors("cross", a, b)
    x, y = to_end(x, axisa), to_end(y, axisb)
    if not {x.shape[-1], y.shape[-1]} <= {2, 3}:
        raise ValueError(
            f"cross: needs vectors of length 2 or 3, not {x.shape[-1]} and {y.shape[-1]}"
        )
    p, q = _components(x), _components(y)
    if x.shape[-1] == y.shape[-1] == 2:
        return p[0] * q[1] - p[1] * q[0]  # type: ignore[no-any-return]
    parts = [p[i] * q[j] - p[j] * q[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return from_end(layout.laid_out(stack(parts, axis=-1)), axisc)
