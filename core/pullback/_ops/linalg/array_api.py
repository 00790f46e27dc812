"""The functions that `numpy.linalg` has in a stricter form than the top level, and `multi_dot`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from pullback._base.annotations import DTypeLike, Out
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import diagonals, shapes
from pullback._ops.common import reshaped, tensors
from pullback._ops.products import contractions
from pullback._ops.products.matrix import dot, matmul
from pullback._ops.ufuncs.ufunc import deliver


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix in a stack."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal of each matrix in a stack."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Transpose each matrix in a stack."""
    return shapes.matrix_transpose(x)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The outer product of two vectors."""
    a, b = tensors("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"linalg.outer: needs two vectors, not shapes {a.shape} and {b.shape}")
    return contractions.outer(a, b)


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of length 3."""
    a, b = tensors("cross", x1, x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"linalg.cross: needs vectors of length 3, not {a.shape} and {b.shape}")
    return contractions.cross(a, b, axis=axis)


def multi_dot(arrays: Sequence[Any], *, out: Out | None = None) -> Tensor:
    """Multiply a chain of matrices in the cheapest order. The two ends may be vectors."""
    chain = tensors("multi_dot", *arrays)
    if len(chain) < 2:
        raise ValueError("multi_dot: needs at least two arrays")
    if len(chain) == 2:
        return dot(chain[0], chain[1], out)
    shape = (*chain[0].shape[:-1], *chain[-1].shape[1:])
    if chain[0].ndim == 1:
        chain[0] = reshaped(chain[0], (1, chain[0].size))
    if chain[-1].ndim == 1:
        chain[-1] = reshaped(chain[-1], (chain[-1].size, 1))
    if any(x.ndim != 2 for x in chain):
        raise LinAlgError("multi_dot: needs matrices, with vectors only at the ends")

    sizes = [*(len(x) for x in chain), chain[-1].shape[1]]
    best = {(i, i + 1): (0, i) for i in range(len(chain))}  # cost, and where to split
    for length in range(2, len(sizes)):
        for i, k in enumerate(range(length, len(sizes))):
            best[i, k] = min(
                (best[i, j][0] + best[j, k][0] + sizes[i] * sizes[j] * sizes[k], j)
                for j in range(i + 1, k)
            )

    def multiply(i: int, k: int) -> Tensor:
        j = best[i, k][1]
        return chain[i] if k == i + 1 else matmul(multiply(i, j), multiply(j, k))

    return deliver(reshaped(multiply(0, len(chain)), shape), out)
