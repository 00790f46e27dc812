"""Linear systems and inverses."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.creation import eye
from pullback._ops.arrays.diagonals import tril
from pullback._ops.common import floating, from_end, reshaped, tensors, to_end
from pullback._ops.linalg import small
from pullback._ops.linalg.common import matrices, takes_stacks
from pullback._ops.products.matrix import product, swap
from pullback._registry.backend import Array


@op(name="linalg.solve", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def solve_op(a: Array, b: Array, *, xp: Namespace) -> Array:
    return xp.linalg.solve(a, b)


solve_op.lower(lambda build, out, a, b: small.solved(build, a, small.rows_of(build, b)))


def _solve(a: Tensor, b: Tensor) -> Tensor:
    """Solve for matrices `b`. One matrix `a` is factorised once, however many there are."""
    if a.ndim > 2 or b.ndim == 2:
        return solve_op.apply(a, b)
    rows_first = from_end(to_end(b, -2), 0)
    columns = reshaped(rows_first, (len(a), math.prod(rows_first.shape[1:])))
    return from_end(to_end(reshaped(solve_op.apply(a, columns), rows_first.shape), 0), -2)


@solve_op.backward
def _(g: Tensor, out: Tensor, a: Tensor) -> tuple[Tensor, ...]:
    for_b = _solve(swap(a), g)
    if a.ndim == 2 and out.ndim > 2:  # one product for the whole stack
        shape = (math.prod(out.shape[:-2]) * out.shape[-1], len(a))
        return product(swap(reshaped(swap(-for_b), shape)), reshaped(swap(out), shape)), for_b
    return product(-for_b, swap(out)), for_b


@solve_op.tangent
def _(tangents: Sequence[Any], out: Tensor, a: Tensor, b: Tensor) -> Any:
    da, db = tangents
    if da is None:
        return _solve(a, db)
    return _solve(a, -product(da, out) if db is None else db - product(da, out))


@solve_op.batch
def _(mapped: Sequence[bool], a: Tensor, b: Tensor) -> Any:
    return _solve(*prim.align_batch(mapped, (a, b)))


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """Solve `a @ x = b`. A `b` with one axis is a vector; any other is a stack of matrices."""
    left, right = tensors("solve", a, b)
    left, right = matrices("solve", left, square=True), floating(right)
    if not right.ndim or right.shape[-2:][0] != left.shape[-1]:
        raise ValueError(
            f"solve: b of shape {right.shape} does not fit a of shape {left.shape}. "
            "For a stack of vectors, pass b[..., None]."
        )
    if right.ndim > 1:
        return layout.like_stacks(_solve(left, right), left, right)
    return reshaped(_solve(left, reshaped(right, (right.size, 1))), left.shape[:-1])


@takes_stacks
@op(name="linalg.inv", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def inv_op(a: Array, *, xp: Namespace) -> Array:
    return xp.linalg.inv(a)


inv_op.lower(lambda build, out, a: small.inverted(build, a))
inv_op.backward(a=lambda g, out: -(swap(out) @ g @ swap(out)))
inv_op.tangent(lambda tangents, out, a: -(out @ tangents[0] @ out))


def inv(a: TensorLike) -> Tensor:
    """Invert a matrix."""
    return inv_op.apply(matrices("inv", a, square=True))  # type: ignore[no-any-return]


@takes_stacks
@op(name="linalg.invert_lower", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def invert_lower(a: Array, *, xp: Namespace) -> Array:
    """Invert a lower triangle by halves, in a quarter of the work of a general inverse."""
    out = xp.zeros(a.shape, a.dtype)

    def fill(start: int, stop: int) -> None:
        if stop - start <= 32:
            block = slice(start, stop)  # transposed, so that no rows are exchanged
            upper = xp.triu(a[..., block, block].swapaxes(-1, -2))
            out[..., block, block] = xp.linalg.inv(upper).swapaxes(-1, -2)
            return
        middle = (start + stop) // 2
        top, bottom = slice(start, middle), slice(middle, stop)
        fill(start, middle)
        fill(middle, stop)
        corner = a[..., bottom, top] @ out[..., top, top]
        out[..., bottom, top] = -(out[..., bottom, bottom] @ corner)

    fill(0, a.shape[-1])
    return out


invert_lower.backward(a=lambda g, out: tril(-(swap(out) @ g @ swap(out))))


def matrix_power(a: TensorLike, n: int) -> Tensor:
    """Raise a square matrix to an integer power, by repeated squaring."""
    (x,) = tensors("matrix_power", a)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"matrix_power: needs square matrices, not shape {x.shape}")
    n = operator.index(n)
    if n < 0:
        x, n = inv(x), -n
    if n == 0:
        identity = eye(x.shape[-1], dtype=x.dtype, device=x.device)
        return layout.like(prim.broadcast_to.apply(identity, shape=x.shape), x)
    result = prim.copy.apply(x) if n < 2 else x
    for bit in f"{n:b}"[1:]:
        result = product(result, result)
        if bit == "1":
            result = product(result, x)
    return result


def tensorinv(a: TensorLike, ind: int = 2) -> Tensor:
    """Invert `a` as the matrix whose rows are its first `ind` axes."""
    (x,) = tensors("tensorinv", a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    rows, columns = x.shape[:ind], x.shape[ind:]
    return reshaped(inv(reshaped(x, (math.prod(rows), math.prod(columns)))), columns + rows)


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Solve `tensordot(a, x, x.ndim) = b`, after moving `axes` of `a` to the end."""
    left, right = tensors("tensorsolve", a, b)
    left = left if axes is None else to_end(left, tuple(axes))
    shape, size = left.shape[right.ndim :], right.size
    if np.prod(shape) != size or left.size != size * size:
        raise LinAlgError(f"tensorsolve: shapes {left.shape} and {right.shape} are not square")
    return reshaped(solve(reshaped(left, (size, size)), reshaped(right, (size,))), shape)
