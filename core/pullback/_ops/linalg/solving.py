"""Linear systems and inverses."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.creation import eye
from pullback._ops.arrays.diagonals import tril, triu
from pullback._ops.common import floating, from_end, reshaped, tensors, to_end
from pullback._ops.linalg.common import matrices, takes_stacks
from pullback._ops.linalg.small import rules as small
from pullback._ops.products.matrix import product, swap
from pullback._registry.backend import Array

Solver = Callable[[Tensor, Tensor], Tensor]


@op(name="linalg.solve", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def solve_op(a: Array, b: Array, *, xp: Namespace) -> Array:
    return xp.linalg.solve(a, b)


solve_op.lower(small.solve)


def _solve(a: Tensor, b: Tensor, apply: Solver = solve_op.apply) -> Tensor:
    """Solve for matrices `b`. One matrix `a` is factorised once, however many there are."""
    if a.ndim > 2 or b.ndim == 2:
        return apply(a, b)
    rows_first = from_end(to_end(b, -2), 0)
    columns = reshaped(rows_first, (len(a), math.prod(rows_first.shape[1:])))
    return from_end(to_end(reshaped(apply(a, columns), rows_first.shape), 0), -2)


def _for_matrix(for_b: Tensor, out: Tensor, a: Tensor) -> Tensor:
    """The gradient for the matrix of a system, given that for its right side."""
    if a.ndim == 2 and out.ndim > 2:  # one product for the whole stack
        shape = (math.prod(out.shape[:-2]) * out.shape[-1], len(a))
        return product(swap(reshaped(swap(-for_b), shape)), reshaped(swap(out), shape))
    return product(-for_b, swap(out))


def _remainder(da: Tensor | None, db: Any, out: Tensor) -> Any:
    """The right side whose solution is the tangent of `out`."""
    return db if da is None else -product(da, out) if db is None else db - product(da, out)


@solve_op.backward
def _(g: Tensor, out: Tensor, a: Tensor) -> tuple[Tensor, ...]:
    for_b = _solve(swap(a), g)
    return _for_matrix(for_b, out, a), for_b


@solve_op.tangent
def _(tangents: Sequence[Any], out: Tensor, a: Tensor, b: Tensor) -> Any:
    da, db = tangents
    return _solve(a, _remainder(da, db, out))


@solve_op.batch
def _(mapped: Sequence[bool], a: Tensor, b: Tensor) -> Any:
    a, b = prim.align_batch(mapped, (a, b))
    return _solve(a, b)


def _system(caller: str, a: TensorLike, b: TensorLike, solver: Solver) -> Tensor:
    left, right = tensors(caller, a, b)
    left, right = matrices(caller, left, square=True), floating(right)
    if not right.ndim or right.shape[-2:][0] != left.shape[-1]:
        raise ValueError(
            f"{caller}: b of shape {right.shape} does not fit a of shape {left.shape}. "
            "For a stack of vectors, pass b[..., None]."
        )
    if right.ndim > 1:
        return layout.like_stacks(solver(left, right), left, right)
    return reshaped(solver(left, reshaped(right, (right.size, 1))), left.shape[:-1])


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """Solve `a @ x = b`. A `b` with one axis is a vector; any other is a stack of matrices."""
    return _system("solve", a, b, _solve)


@op(name="linalg.solve_triangular", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def triangular_op(a: Array, b: Array, *, lower: bool, xp: Namespace) -> Array:
    """Substitute by halves, down to blocks that are left to `solve`."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = xp.empty((*stack, *b.shape[-2:]), np.result_type(a.dtype, b.dtype))
    out[...] = b
    order = slice(None, None, -1 if lower else 1)  # `solve` exchanges no rows of an upper triangle

    def substitute(a: Array, x: Array) -> None:
        if (n := a.shape[-1]) <= 32:
            upper = xp.triu(a[..., order, order])
            # Eliminating a zero would spread a NaN to rows that do not depend on it.
            if n <= 1 or (xp.isfinite(upper).all() and xp.isfinite(x).all()):
                x[..., order, :] = xp.linalg.solve(upper, x[..., order, :])
                return
        second, first = [slice(n // 2), slice(n // 2, n)][:: order.step]
        substitute(a[..., first, first], x[..., first, :])
        x[..., second, :] -= a[..., second, first] @ x[..., first, :]
        substitute(a[..., second, second], x[..., second, :])

    with np.errstate(all="ignore"):
        substitute(a, out)
    return out


triangular_op.lower(small.solve_triangular)


def _substitute(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    return _solve(a, b, functools.partial(triangular_op.apply, lower=lower))


@triangular_op.backward
def _(g: Tensor, out: Tensor, a: Tensor, *, lower: bool) -> tuple[Tensor, ...]:
    for_b = _substitute(swap(a), g, not lower)
    return (tril if lower else triu)(_for_matrix(for_b, out, a)), for_b


@triangular_op.tangent
def _(tangents: Sequence[Any], out: Tensor, a: Tensor, b: Tensor, *, lower: bool) -> Any:
    da, db = tangents
    da = da if da is None else (tril if lower else triu)(da)
    return _substitute(a, _remainder(da, db, out), lower)


@triangular_op.batch
def _(mapped: Sequence[bool], a: Tensor, b: Tensor, *, lower: bool) -> Any:
    a, b = prim.align_batch(mapped, (a, b))
    return _substitute(a, b, lower)


def solve_triangular(
    a: TensorLike, b: TensorLike, /, *, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """Solve `a @ x = b` as `solve` does, from the upper or the `lower` triangle of `a` alone.

    With `unit_diagonal`, the diagonal is taken to be ones. Otherwise a zero there is a
    `LinAlgError`.
    """

    def solver(a: Tensor, b: Tensor) -> Tensor:
        if unit_diagonal:
            a = prim.where.apply(eye(a.shape[-1], dtype=bool, device=a.device), 1, a)
        return _substitute(a, b, bool(lower))

    return _system("solve_triangular", a, b, solver)


@takes_stacks
@op(name="linalg.inv", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def inv_op(a: Array, *, xp: Namespace) -> Array:
    return xp.linalg.inv(a)


inv_op.lower(small.inv)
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


invert_lower.lower(small.invert_lower)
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
