"""The triangular factorisations: Cholesky and QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pullback as pb
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import primitives as prim
from pullback._ops.linalg import complement
from pullback._ops.linalg.common import adjoint, hermitian_part, matrices, takes_stacks
from pullback._ops.linalg.solving import invert_lower
from pullback._registry.backend import Array
from pullback._registry.op import op


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _lower_half(x: Tensor) -> Any:
    """The lower triangle, with half of the diagonal."""
    steps = pb.arange(x.shape[-1], dtype="int32", device=x.device)
    return prim.where.apply(steps[:, None] == steps, x * 0.5, pb.tril(x))


@takes_stacks
@op(name="linalg.cholesky", pure=True, fixed_shape=True)
def cholesky_op(a: Array, *, xp: Any) -> Array:
    return xp.linalg.cholesky(a)


@cholesky_op.backward
def _(g: Tensor, out: Tensor) -> Any:
    inverse = invert_lower.apply(out)
    return hermitian_part(adjoint(inverse) @ _lower_half(adjoint(out) @ g) @ inverse)


@cholesky_op.tangent
def _(tangents: Sequence[Tensor], out: Tensor, a: Tensor) -> Any:
    inverse = invert_lower.apply(out)
    return out @ _lower_half(inverse @ hermitian_part(tangents[0]) @ adjoint(inverse))


def cholesky(a: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `l` with `a = l @ l.conj().T`. Its gradient is symmetric."""
    x = matrices("cholesky", a, square=True)
    return adjoint(cholesky_op.apply(adjoint(x))) if upper else cholesky_op.apply(x)  # type: ignore[no-any-return]


@takes_stacks
@op(name="linalg.qr", pure=True, fixed_shape=True)
def qr_op(a: Array, *, complete: bool, xp: Any) -> Any:
    """For no fewer rows than columns: Q, R, and if `complete` the remaining columns of Q."""
    q, r = xp.linalg.qr(a, "complete" if complete else "reduced")
    n = a.shape[-1]
    return (q[..., :n], r[..., :n, :], q[..., n:]) if complete else (q, r)


@qr_op.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], live: Any, complete: bool) -> Any:
    q, r = out[:2]
    inverse = invert_lower.apply(adjoint(r))
    half = _lower_half(r @ adjoint(g[1]) - adjoint(g[0]) @ q)
    result = (g[0] + q @ (half + adjoint(half))) @ inverse
    if complete:
        result = result + complement.pull(g[2], out[2], live[2], lambda: q @ inverse)
    return result


@qr_op.tangent
def _(tangents: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, complete: bool) -> Any:
    q, r = out[:2]
    inverse = invert_lower.apply(adjoint(r))
    scaled = tangents[0] @ adjoint(inverse)
    upper = adjoint(_lower_half(2 * hermitian_part(adjoint(q) @ scaled)))
    result = (scaled - q @ upper, upper @ r)
    if complete:
        return (*result, complement.push(tangents[0], out[2], lambda: q @ inverse))
    return result


@takes_stacks
@op(name="linalg.qr_raw", pure=True, fixed_shape=True)
def qr_raw(a: Array, *, xp: Any) -> Any:
    """Householder reflectors, which have no rule."""
    return tuple(xp.linalg.qr(a, "raw"))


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
        r = pb.concatenate([r, adjoint(q) @ x[..., m:]], axis=-1)
    elif m > n and mode == "complete":
        q, r, rest = qr_op.apply(x, complete=True)
        zeros = prim.filled((*x.shape[:-2], m - n, n), 0, r.dtype, r.device)
        q, r = pb.concatenate([q, rest], axis=-1), pb.concatenate([r, zeros], axis=-2)
    else:
        q, r = qr_op.apply(x, complete=False)
    return r if mode == "r" else QRResult(q, r)
