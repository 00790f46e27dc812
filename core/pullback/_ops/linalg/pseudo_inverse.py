"""The ops behind `pinv` and `lstsq`: inverting a matrix, and dropping its small singular values.

The rule of the pseudo-inverse holds among matrices of one rank. So a cutoff that drops more than
rounding first maps `a` to such a matrix, `kept`, which leaves `rest = a - kept`. With `dual` the
adjoint of the pseudo-inverse of `kept`, a change in `a` moves `kept` by the `z` that solves

    z = (the part of the change that keeps the rank) + rest @ z^H @ dual + dual @ z^H @ rest.

No singular vector is in that, so its derivatives of every order hold at ties and at zeros.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor
from pullback._ops.linalg import common
from pullback._ops.linalg.common import adjoint, as_row, raw_adjoint, select
from pullback._ops.products.matrix import swap
from pullback._registry.backend import Array


def default_cutoff(a: Any) -> float:
    """The relative size below which a singular value of `a` may be nothing but rounding."""
    return float(max(a.shape[-2:]) * np.finfo(a.dtype).eps)


def inverted_svd(a: Array, cutoff: float | None, xp: Namespace) -> tuple[Array, Array, Array]:
    """Give V / S and U^H, whose product is the pseudo-inverse, and the rank."""
    u, s, vh = xp.linalg.svd(common.finite(a, xp), False)
    kept = s > s[..., :1] * (default_cutoff(a) if cutoff is None else cutoff)
    return raw_adjoint(vh) / xp.where(kept, s, np.inf)[..., None, :], raw_adjoint(u), kept.sum(-1)


@common.takes_stacks
@op(name="linalg.constant_svd", pure=True, trusted=True, fixed_shape=True)
def constant_svd(a: Array, *, xp: Namespace) -> tuple[Array, ...]:
    """The SVD with no derivative. Its rule is written with the pseudo-inverse."""
    return tuple(xp.linalg.svd(common.finite(a, xp), False))


@common.takes_stacks
@op(name="linalg.pinv", pure=True, trusted=True, fixed_shape=True)
def pinv_op(a: Array, *, cutoff: float | None, xp: Namespace) -> Array:
    scaled, uh, _ = inverted_svd(a, cutoff, xp)
    return scaled @ uh


def _pull_pinv(g: Tensor, out: Tensor, a: Tensor) -> Any:
    if a.shape[-2] < a.shape[-1]:  # so that every square product has the shorter side
        return adjoint(_pull_pinv(adjoint(g), adjoint(out), adjoint(a)))
    dual, gh = adjoint(out), adjoint(g)
    gram, mixed = out @ dual, out @ gh
    inside = mixed - mixed @ (out @ a) - adjoint(mixed)
    return (gh - a @ mixed) @ gram + dual @ inside


pinv_op.backward(a=_pull_pinv)


@common.takes_stacks
@op(name="linalg.truncate_resolvent", pure=True, trusted=True, fixed_shape=True)
def resolvent(
    x: Array, rest: Array, dual: Array, u: Array, vh: Array, ratios: Array, *, xp: Namespace
) -> Array:
    """Solve `z = x + rest @ z^H @ dual + dual @ z^H @ rest`. The last three inputs give the value.

    In the singular basis, that ties each element to its mirror image by the ratio of a dropped
    value to a kept one.
    """
    inside = raw_adjoint(u) @ x @ raw_adjoint(vh)
    return x + u @ (ratios * (raw_adjoint(inside) + ratios * inside) / (1 - ratios * ratios)) @ vh


@resolvent.backward
def _(
    g: Tensor, out: Tensor, rest: Tensor, dual: Tensor, u: Operand, vh: Operand, ratios: Operand
) -> Any:
    y = resolvent.apply(g, rest, dual, u, vh, ratios)
    for_rest, for_dual = (y @ (adjoint(x) @ out) + out @ (adjoint(x) @ y) for x in (dual, rest))
    return y, for_rest, for_dual, None, None, None


@common.takes_stacks
@op(name="linalg.truncate", pure=True, trusted=True, fixed_shape=True)
def truncate_op(
    a: Array, dropped: Array, u: Array, vh: Array, ratios: Array, *, xp: Namespace
) -> Array:
    """For no fewer rows than columns. The inputs after `a` are constants."""
    return a - dropped


@truncate_op.backward
def _(g: Tensor, out: Tensor, a: Tensor, u: Tensor, vh: Tensor, ratios: Tensor) -> Any:
    inverse = pinv_op.apply(out, cutoff=negligible_cutoff(out))
    y = resolvent.apply(g, a - out, adjoint(inverse), u, vh, ratios)
    outside = y - out @ (inverse @ y)
    return y - outside + outside @ (inverse @ out), None, None, None, None


def negligible_cutoff(a: Tensor) -> float:
    """The cutoff up to which what is dropped counts as zero already."""
    return 16 * default_cutoff(a)


def truncated(a: Tensor, cutoff: Operand) -> Any:
    """Remove the singular values that are at most `cutoff` times the largest."""
    if a.shape[-2] < a.shape[-1]:
        return swap(truncated(swap(a), cutoff))
    u, s, vh = constant_svd.apply(stop_gradient(a))
    drops = as_row((s <= s[..., :1] * cutoff) | (s <= s[..., :1] * negligible_cutoff(a)))
    small = select(drops, as_row(s))
    ratios = swap(small) / prim.where.apply(drops, np.inf, as_row(s))
    return truncate_op.apply(a, (u * small) @ vh, u, vh, ratios + swap(ratios))
