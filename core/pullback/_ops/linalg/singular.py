"""The singular value decomposition.

A pair of singular vectors, stacked, is an eigenvector of [[0, a], [a^H, 0]]. These are the rules
of `hermitian` for that matrix, written out in blocks, and they treat ties in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.arrays import reductions
from pullback._ops.arrays.gathering import take_along_axis
from pullback._ops.arrays.joining import concatenate
from pullback._ops.arrays.sorting import argsort
from pullback._ops.linalg import common, complement
from pullback._ops.linalg.common import adjoint, as_row, column_dots, select, undefined
from pullback._ops.linalg.hermitian import eigh, eigvalsh
from pullback._ops.linalg.pseudo_inverse import pinv_op
from pullback._ops.products.matrix import swap
from pullback._registry.backend import Array


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@common.takes_stacks
@op(name="linalg.svd_resolvent", pure=True, trusted=True, fixed_shape=True)
def resolvent(x_u: Array, x_v: Array, *context: Array, xp: Namespace) -> tuple[Array, Array]:
    """The context is five constants that give the value, then the a, s, u and v it depends on."""
    u, v, inverse_gaps, inverse_sums, inverse_s = context[:5]
    p, q = common.raw_adjoint(u) @ x_u, common.raw_adjoint(v) @ x_v
    even, odd = (p + q) * (inverse_gaps * 0.5), (p - q) * (inverse_sums * 0.5)

    def expand(basis: Array, inside: Array, x: Array, projected: Array) -> Array:
        if basis.shape[-1] == basis.shape[-2]:
            return basis @ inside
        return basis @ (inside - projected * inverse_s) + x * inverse_s

    return expand(u, even + odd, x_u, p), expand(v, even - odd, x_v, q)


@resolvent.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], x_u: Tensor, x_v: Tensor, *context: Any) -> Any:
    (y_u, y_v), (u, v) = out, context[-2:]
    z_u, z_v = resolvent.apply(*g, *context)
    along_x = (column_dots(x_u, u) + column_dots(x_v, v)) * -0.5
    along_g = (column_dots(g[0], u) + column_dots(g[1], v)) * -0.5
    for_a = z_u @ adjoint(y_v) + y_u @ adjoint(z_v)
    for_s = -(column_dots(z_u, y_u) + column_dots(z_v, y_v))
    for_u, for_v = z_u * along_x + y_u * along_g, z_v * along_x + y_v * along_g
    return z_u, z_v, *[None] * 5, for_a, for_s, for_u, for_v


class _Spectrum:
    """What the rules know of the singular values: their gaps, and which vectors are not unique."""

    def __init__(self, a: Tensor, out: Sequence[Tensor]) -> None:
        self.a, self.u, self.s, self.v = a, out[0], as_row(out[1]), out[2]
        s = stop_gradient(self.s)
        limit = common.resolution(s)
        gaps, tied = common.inverse_gaps(s)
        inverses = (common.inverse_beyond(x, limit) for x in (s + swap(s), s))
        self.constants = (stop_gradient(self.u), stop_gradient(self.v), gaps, *inverses)
        self.null = s <= limit
        self.free_u = tied | self.null if a.shape[-2] > a.shape[-1] else tied
        self.free_v = tied

    def resolve(self, x_u: Tensor, x_v: Tensor, used: Tensor | None = None) -> list[Tensor]:
        v = undefined(self.null, self.v)  # the vectors of a zero value have only a first derivative
        pairs = (select(used, x) for x in (self.s, self.u, v))
        return [select(used, y) for y in resolvent.apply(x_u, x_v, *self.constants, self.a, *pairs)]

    def dual(self) -> Tensor:
        deficient = reductions.any(self.null, axis=-1, keepdims=True)
        return undefined(deficient, adjoint(pinv_op.apply(self.a, cutoff=None)))


@common.takes_stacks
@op(name="linalg.svd", pure=True, trusted=True, fixed_shape=True)
def svd_op(a: Array, *, full: bool, flip: bool, xp: Namespace) -> Any:
    """For no fewer rows than columns: U, S, V, and if `full` the remaining columns of U.

    With `flip` it factorises the adjoint, which gives a wide matrix the signs that NumPy gives it.
    """
    common.finite(a, xp)
    u, s, vh = xp.linalg.svd(common.raw_adjoint(a) if flip else a, full)
    u, v = (common.raw_adjoint(vh), u) if flip else (u, common.raw_adjoint(vh))
    n = a.shape[-1]
    return (u[..., :n], s, v, u[..., n:]) if full else (u, s, v)


@op(name="linalg.off_the_kink", kind="elementwise", pure=True, trusted=True)
def off_the_kink(change: Array, kink: Array, *, xp: Namespace) -> Array:
    """A singular value is like an absolute value: at zero its derivative is zero.

    Taking it for a constant there would drop the curvature of its square. So the next derivative
    is NaN, and a NaN is let through.
    """
    return xp.where(kink & (change == change), 0, change)


off_the_kink.backward(change=lambda g, kink: undefined(kink, g), kink=None)


def _weights(g: Tensor, s: Tensor, live: Tensor | None) -> Tensor:
    return as_row(off_the_kink.apply(g, s == 0 if live is None else live & (s == 0)))


def _change_of_values(u: Tensor, moved: Tensor, s: Tensor) -> Tensor:
    return off_the_kink.apply(common.from_row(common.real_part(column_dots(u, moved))), s == 0)


@svd_op.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, live: Any, full: bool) -> Any:
    known = _Spectrum(a, out)
    used_u, used_v = common.used_columns(live[0]), common.used_columns(live[2])
    used = common.either(used_u, used_v)
    x_u, x_v = undefined(known.free_u, g[0], used_u), undefined(known.free_v, g[2], used_v)
    z_u, z_v = known.resolve(x_u, x_v, used)
    any_use = common.either(used, None if live[1] is None else as_row(live[1]))
    u, v = select(any_use, known.u), select(any_use, known.v)
    result = (u * _weights(g[1], out[1], live[1]) + z_u) @ adjoint(v) + u @ adjoint(z_v)
    return result + complement.pull(g[3], out[3], live[3], known.dual) if full else result


@svd_op.tangent
def _(tangents: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, full: bool, flip: bool) -> Any:
    known, (da,) = _Spectrum(a, out), tangents
    moved = da @ known.v
    du, dv = known.resolve(moved, adjoint(da) @ known.u)
    ds = _change_of_values(known.u, moved, out[1])
    result = (undefined(known.free_u, du), ds, undefined(known.free_v, dv))
    return (*result, complement.push(da, out[3], known.dual)) if full else result


@common.takes_stacks
@op(name="linalg.svdvals", pure=True, trusted=True, fixed_shape=True)
def svdvals_op(a: Array, *, xp: Namespace) -> Array:
    """For no fewer rows than columns."""
    return xp.linalg.svd(common.finite(a, xp), compute_uv=False)


@svdvals_op.backward
def _(g: Tensor, out: Tensor, a: Tensor, live: Tensor | None) -> Any:
    u, _, v = svd_op.apply(a, full=False, flip=False)
    used = as_row(out != 0 if live is None else live & (out != 0))
    return (select(used, u) * _weights(g, out, live)) @ adjoint(select(used, v))


@svdvals_op.tangent
def _(tangents: Sequence[Tensor], out: Tensor, a: Tensor) -> Any:
    u, _, v = svd_op.apply(a, full=False, flip=False)
    return _change_of_values(u, tangents[0] @ v, out)


def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values, in descending order."""
    a = common.matrices("svdvals", x)
    return svdvals_op.apply(swap(a) if a.shape[-2] < a.shape[-1] else a)  # type: ignore[no-any-return]


def _hermitian_svd(a: Tensor, compute_uv: bool) -> Any:
    w, v = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = argsort(abs(w), axis=-1, stable=True)[..., ::-1]
    w = take_along_axis(w, order, axis=-1)
    if v is None:
        return abs(w)
    u = take_along_axis(v, as_row(order), axis=-1)
    return SVDResult(u, abs(w), adjoint(prim.where.apply(as_row(w) < 0, -u, u)))


@overload
def svd(
    a: TensorLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    a: TensorLike,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    hermitian: bool = False,
) -> Tensor: ...
def svd(
    a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """Factorise as `U @ diag(S) @ Vh`. Using a vector that is not unique gives a NaN gradient."""
    x = common.matrices("svd", a, square=hermitian)
    if hermitian:
        return _hermitian_svd(x, compute_uv)
    if not compute_uv:
        return svdvals(x)
    m, n = x.shape[-2:]
    is_complex, wide = x.dtype.kind == "c", m < n
    full, flip = bool(full_matrices) and m != n, wide and not is_complex
    u, s, v, *rest = svd_op.apply(adjoint(x) if wide else x, full=full, flip=flip)
    if is_complex and v.size:
        phase = common.phase_making_real(v[..., :1, :])
        u, v = u * phase, v * phase
    if full:
        u = concatenate([u, *rest], axis=-1)
    return SVDResult(v, s, adjoint(u)) if wide else SVDResult(u, s, adjoint(v))
