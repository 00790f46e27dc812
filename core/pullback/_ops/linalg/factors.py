"""The triangular factorisations: Cholesky and QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.creation import arange
from pullback._ops.arrays.diagonals import tril
from pullback._ops.arrays.joining import concatenate
from pullback._ops.linalg import common, complement
from pullback._ops.linalg.common import adjoint, hermitian_part, matrices, raw_adjoint, takes_stacks
from pullback._ops.linalg.small import rules as small
from pullback._ops.linalg.solving import invert_lower
from pullback._registry.backend import Array

BLOCK = 32


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    steps = arange(x.shape[-1], dtype="int32", device=x.device)
    return prim.where.apply(steps[:, None] == steps, x * 0.5, tril(x))


@takes_stacks
@op(name="linalg.cholesky", pure=True, trusted=True, fixed_shape=True)
def cholesky_op(a: Array, *, xp: Namespace) -> Array:
    return xp.linalg.cholesky(a)


@takes_stacks
@op(name="linalg.cholesky_pullback", pure=True, trusted=True, fixed_shape=True)
def cholesky_pullback(head: Array, factor: Array, *, xp: Namespace) -> Array:
    """The Hermitian part of `L^-H @ lower_half(L^H @ head) @ L^-1`.

    Running the blocked factorisation backwards takes a tenth of the arithmetic of that formula.
    """
    n = factor.shape[-1]
    out = xp.empty(
        np.broadcast_shapes(head.shape, factor.shape), np.result_type(head.dtype, factor.dtype)
    )
    for start in reversed(range(0, n, BLOCK)):
        here, below = slice(start, start + BLOCK), slice(start + BLOCK, n)
        corner, panel = raw_adjoint(factor[..., here, here]), factor[..., below, here]
        inverse = xp.linalg.inv(corner)
        side = (head[..., below, here] / 2 - out[..., below, below] @ panel) @ raw_adjoint(inverse)
        out[..., below, here], out[..., here, below] = side, raw_adjoint(side)
        inner = corner @ xp.tril(head[..., here, here] - 2 * (raw_adjoint(side) @ panel))
        half = inverse @ (xp.tril(inner) + xp.tril(inner, -1)) @ raw_adjoint(inverse)
        out[..., here, here] = (half + raw_adjoint(half)) / 4
    return out


cholesky_op.lower(small.cholesky)
cholesky_pullback.lower(small.cholesky_pullback)


@cholesky_pullback.backward
def _(g: Tensor, out: Tensor, head: Tensor, factor: Tensor) -> tuple[Tensor, ...]:
    inverse = invert_lower.apply(factor)
    scaled = hermitian_part(g) @ adjoint(inverse)
    half = _lower_half(inverse @ scaled)
    return factor @ half, tril(tril(head) @ adjoint(half) - 2 * (out @ scaled))


cholesky_op.backward(a=lambda g, out: cholesky_pullback.apply(g, out))


@cholesky_op.tangent
def _(tangents: Sequence[Tensor], out: Tensor, a: Tensor) -> Any:
    inverse = invert_lower.apply(out)
    return out @ _lower_half(inverse @ hermitian_part(tangents[0]) @ adjoint(inverse))


def cholesky(a: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `l` with `a = l @ l.conj().T`. Its gradient is symmetric."""
    x = matrices("cholesky", a, square=True)
    if upper:
        return layout.like_stacks(adjoint(cholesky_op.apply(adjoint(x))), x)
    return cholesky_op.apply(x)  # type: ignore[no-any-return]


@takes_stacks
@op(name="linalg.qr", pure=True, trusted=True, fixed_shape=True)
def qr_op(a: Array, *, complete: bool, xp: Namespace) -> Any:
    """For no fewer rows than columns: Q, R, and if `complete` the remaining columns of Q."""
    q, r = xp.linalg.qr(a, "complete" if complete else "reduced")
    n = a.shape[-1]
    return (q[..., :n], r[..., :n, :], q[..., n:]) if complete else (q, r)


@takes_stacks
@op(name="linalg.qr_past_the_rank", pure=True, trusted=True, fixed_shape=True)
def past_the_rank(r: Array, *, xp: Namespace) -> tuple[Array, Array]:
    """Which columns of Q, and which of R, come at or after one that depends on those before it.

    Its pivot is rounding, and dividing by that gives noise that looks like a gradient. The last
    pivot cancels from the derivative of R.
    """
    sizes = abs(r)
    scale = sizes.max(axis=-2) if r.size else xp.zeros(r.shape[:-1])
    pivots = sizes.diagonal(0, -2, -1)
    dependent = (pivots <= scale * common.noise_level(r))[..., None, :]
    counts = xp.cumsum(dependent, axis=-1)
    return counts > 0, counts > dependent * (xp.arange(r.shape[-1]) == r.shape[-1] - 1)


def _dual(q: Tensor, inverse: Tensor, past: Tensor) -> Tensor:
    return common.undefined(past[..., -1:], q @ inverse) if q.size else q @ inverse


@qr_op.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], live: Any, complete: bool) -> Any:
    q, r = out[:2]
    inverse, past = invert_lower.apply(adjoint(r)), past_the_rank.apply(r)
    for_q, for_r = (common.undefined(past[i], g[i], common.used_columns(live[i])) for i in (0, 1))
    half = _lower_half(r @ adjoint(for_r) - adjoint(for_q) @ q)
    result = (for_q + q @ (half + adjoint(half))) @ inverse
    if complete:
        result = result + complement.pull(g[2], out[2], live[2], lambda: _dual(q, inverse, past[0]))
    return result


@qr_op.tangent
def _(tangents: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, complete: bool) -> Any:
    q, r = out[:2]
    inverse, past = invert_lower.apply(adjoint(r)), past_the_rank.apply(r)
    scaled = tangents[0] @ adjoint(inverse)
    upper = adjoint(_lower_half(2 * hermitian_part(adjoint(q) @ scaled)))
    result = (common.undefined(past[0], scaled - q @ upper), common.undefined(past[1], upper @ r))
    if complete:
        return (*result, complement.push(tangents[0], out[2], lambda: _dual(q, inverse, past[0])))
    return result


@takes_stacks
@op(name="linalg.qr_raw", pure=True, trusted=True, fixed_shape=True)
def qr_raw(a: Array, *, xp: Namespace) -> Any:
    """Householder reflectors, which have no rule."""
    return tuple(xp.linalg.qr(a, "raw"))


@overload
def qr(a: TensorLike, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: TensorLike, mode: Literal["r"]) -> Tensor: ...
@overload
def qr(a: TensorLike, mode: Literal["raw"]) -> tuple[Tensor, Tensor]: ...
def qr(a: TensorLike, mode: str = "reduced") -> Any:
    """Factorise as orthonormal columns times an upper triangle.

    Derivatives need the leading columns of `a` to be independent. Mode "raw" has none.
    """
    x = matrices("qr", a)
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f'qr: mode must be "reduced", "complete", "r" or "raw", not {mode!r}')
    if mode == "raw":
        return qr_raw.apply(x)
    m, n = x.shape[-2:]
    if m < n:
        q, r = qr_op.apply(x[..., :m], complete=False)
        r = concatenate([r, adjoint(q) @ x[..., m:]], axis=-1)
    elif m > n and mode == "complete":
        q, r, rest = qr_op.apply(x, complete=True)
        zeros = prim.filled((*x.shape[:-2], m - n, n), 0, r.dtype, r.device)
        q, r = concatenate([q, rest], axis=-1), concatenate([r, zeros], axis=-2)
    else:
        q, r = qr_op.apply(x, complete=False)
    return r if mode == "r" else QRResult(q, r)
