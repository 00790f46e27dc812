"""Determinants, with derivatives of every order that hold at singular matrices."""

from __future__ import annotations

import cmath
import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.linalg.common import adjoint, matrices, per_matrix, raw_adjoint, takes_stacks
from pullback._ops.linalg.small import rules as small
from pullback._ops.linalg.solving import inv_op
from pullback._registry.backend import AnyBackend, Array


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@takes_stacks
@op(name="linalg.det", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def det_op(a: Array, *, xp: Namespace) -> Array:
    return xp.linalg.det(a)


@takes_stacks
@op(name="linalg.cofactors", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def cofactors(a: Array, *directions: Array, backend: AnyBackend) -> Array:
    """The gradient of the determinant, differentiated once along each direction."""
    xp = backend.namespace
    with np.errstate(all="ignore"):
        if not directions:
            # This product is accurate however ill-conditioned `a` is, if it stays in range and
            # both factors have the same tiny pivot. A GPU takes them from different libraries.
            determinant = xp.linalg.det(a)[..., None, None]
            if (abs(determinant) >= np.finfo(a.dtype).tiny).all():
                with contextlib.suppress(np.linalg.LinAlgError):  # inv may pivot unlike det
                    quick = xp.linalg.inv(a).swapaxes(-1, -2)
                    is_accurate = backend.on_host or _is_well_conditioned(a, quick)
                    quick *= determinant
                    if is_accurate and xp.isfinite(quick).all():
                        return quick
        return _cofactors_by_svd(a, directions, xp)


def _is_well_conditioned(a: Array, inverse_transposed: Array) -> bool:
    """Whether rounding each element of `a` leaves about two thirds of the determinant's digits."""
    condition = abs(a * inverse_transposed).sum(axis=(-2, -1))
    return bool((condition < a.shape[-1] * np.finfo(a.dtype).eps ** (-1 / 3)).all())


det_op.lower(small.det)
cofactors.lower(small.cofactors)
det_op.backward(a=lambda g, a: per_matrix(g) * cofactors.apply(a))


@cofactors.backward
def _(g: Tensor, out: Tensor, a: Tensor, *directions: Tensor) -> tuple[Tensor, ...]:
    # A higher derivative is symmetric in its directions, and `g` is one more of them.
    others = (directions[:i] + directions[i + 1 :] for i in range(len(directions)))
    return tuple(cofactors.apply(a, *rest, g) for rest in (directions, *others))


def _cofactors_by_svd(a: Array, directions: Sequence[Array], xp: Namespace) -> Array:
    """Work in the basis where `a` is diagonal, and never divide by a small singular value.

    For a derivative of order m, add z to the m smallest values. The answer is a polynomial in z of
    degree m at most, so its value at 0 is its mean over m + 1 points on a circle. At those the
    matrix is safely invertible.
    """
    dtype = np.result_type(*(x.dtype for x in (a, *directions)))
    order = len(directions) + 1
    kept = a.shape[-1] - order
    if kept < 0:
        return xp.zeros(np.broadcast_shapes(*(x.shape for x in (a, *directions))), dtype)
    finite = xp.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, a, 0))
    rotated = [raw_adjoint(u) @ direction @ raw_adjoint(vh) for direction in directions]
    large, small = s[..., :kept], s[..., kept:]
    unit = large[..., -1:] if kept else xp.full_like(s[..., :1], np.inf)
    unit = xp.where(unit > 0, unit, np.inf)
    inverse_large = xp.where(xp.isfinite(unit), unit / large, 0)

    total: Any = 0
    for step in range(order + 1):
        lifted = small / unit + 2 * cmath.exp(2j * cmath.pi * step / (order + 1))
        inverse = xp.concatenate([inverse_large, 1 / lifted], axis=-1)
        adjugate = _adjugate_at_identity([inverse[..., None] * x for x in rotated], a, xp)
        total = total + adjugate * (lifted.prod(axis=-1, keepdims=True) * inverse)[..., None, :]
    total = total if dtype.kind == "c" else total.real
    scale = xp.linalg.det(u) * xp.linalg.det(vh) * large.prod(axis=-1) / (order + 1)
    result = scale[..., None, None] * (raw_adjoint(vh) @ total @ raw_adjoint(u))
    return xp.where(finite, result.swapaxes(-1, -2), np.nan).astype(dtype)


def _adjugate_at_identity(directions: Sequence[Array], like: Array, xp: Namespace) -> Array:
    """Differentiate the adjugate once along each direction, by `x @ adj(x) = det(x) * I`."""
    identity = xp.eye(like.shape[-1], dtype=like.dtype)
    known: dict[tuple[int, ...], Array] = {(): identity}
    for size in range(1, len(directions) + 1):
        for subset in itertools.combinations(range(len(directions)), size):
            terms = [directions[i] @ known[tuple(j for j in subset if j != i)] for i in subset]
            determinant = terms[0].trace(axis1=-2, axis2=-1)[..., None, None]
            known[subset] = determinant * identity - sum(terms)
    return known[tuple(range(len(directions)))]


def det(a: TensorLike) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices too."""
    return det_op.apply(matrices("det", a, square=True))  # type: ignore[no-any-return]


@takes_stacks
@op(name="linalg.slogdet", pure=True, trusted=True, fixed_shape=True)
def slogdet_op(a: Array, *, xp: Namespace) -> Any:
    return tuple(xp.linalg.slogdet(a))


slogdet_op.lower(small.slogdet)


@slogdet_op.backward
def _(g: tuple[Tensor, Tensor], out: tuple[Tensor, Tensor], a: Tensor) -> Any:
    for_sign, weight = g
    if a.dtype.kind == "c":
        turn = for_sign * prim.conj(out[0])
        weight = weight + (turn - prim.conj(turn)) * 0.5
    return per_matrix(weight) * adjoint(inv_op.apply(a))


def slogdet(a: TensorLike) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return SlogdetResult(*slogdet_op.apply(matrices("slogdet", a, square=True)))
