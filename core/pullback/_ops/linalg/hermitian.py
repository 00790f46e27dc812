"""Eigenvalues and eigenvectors of symmetric and Hermitian matrices.

The rules treat each eigenvector on its own. So one whose eigenvalue stands apart has derivatives
of every order, whatever ties there are among the others, and a tied one that is used gives NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.linalg import common
from pullback._ops.linalg.common import adjoint, as_row, column_dots, hermitian_part, select
from pullback._registry.backend import Array


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@common.takes_stacks
@op(name="linalg.eigh_resolvent", pure=True, trusted=True, fixed_shape=True)
def resolvent(
    x: Array, basis: Array, gaps: Array, a: Array, w: Array, v: Array, *, xp: Namespace
) -> Any:
    """Apply the pseudo-inverse of `w[j] * I - a` to column j of `x`.

    The constants `basis` and `gaps` give the value. Its derivative is in terms of `a` and of the
    column's own eigenpair in `w` and `v`, with no other eigenvector in it.
    """
    return basis @ (gaps * (common.raw_adjoint(basis) @ x))


@resolvent.backward
def _(
    g: Tensor, out: Tensor, x: Tensor, basis: Tensor, gaps: Tensor, a: Operand, w: Operand, v: Any
) -> Any:
    z = resolvent.apply(g, basis, gaps, a, w, v)
    for_v = -(z * column_dots(x, v) + out * column_dots(g, v))
    return z, None, None, hermitian_part(z @ adjoint(out)), -column_dots(z, out), for_v


@common.takes_stacks
@op(name="linalg.eigh", pure=True, trusted=True, fixed_shape=True)
def eigh_op(a: Array, *, triangle: str, xp: Namespace) -> Any:
    return common.raw_eigh(a, triangle, xp)


@eigh_op.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, live: Any) -> Any:
    w, v = as_row(out[0]), out[1]
    gaps, tied = common.inverse_gaps(stop_gradient(w))
    used = common.used_columns(live[1])
    either = common.either(None if live[0] is None else as_row(live[0]), used)
    x = common.undefined(tied, g[1], used)
    z = resolvent.apply(x, stop_gradient(v), gaps, a, select(used, w), select(used, v))
    v = select(either, v)
    return hermitian_part((v * as_row(g[0]) + select(used, z)) @ adjoint(v))


@eigh_op.tangent
def _(
    tangents: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, triangle: str
) -> tuple[Tensor, ...]:
    w, v = as_row(out[0]), out[1]
    gaps, tied = common.inverse_gaps(stop_gradient(w))
    moved = hermitian_part(tangents[0]) @ v
    turned = resolvent.apply(moved, stop_gradient(v), gaps, a, w, v)
    return common.from_row(common.real_part(column_dots(v, moved))), common.undefined(tied, turned)


@common.takes_stacks
@op(name="linalg.eigvalsh", pure=True, trusted=True, fixed_shape=True)
def eigvalsh_op(a: Array, *, triangle: str, xp: Namespace) -> Array:
    return common.raw_eigh(a, triangle, xp, vectors=False)[0]


@eigvalsh_op.backward
def _(g: Tensor, a: Tensor, live: Tensor | None, triangle: str) -> Any:
    v = select(None if live is None else as_row(live), eigh_op.apply(a, triangle=triangle)[1])
    return hermitian_part((v * as_row(g)) @ adjoint(v))


@eigvalsh_op.tangent
def _(tangents: Sequence[Tensor], out: Tensor, a: Tensor, triangle: str) -> Any:
    v = eigh_op.apply(a, triangle=triangle)[1]
    return common.from_row(common.real_part(column_dots(v, hermitian_part(tangents[0]) @ v)))


def _triangle(name: str) -> str:
    if str(name).upper() not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {name!r}')
    return name.upper()


def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues and their vectors. Using a vector of a tied value gives a NaN gradient.

    For a function of the matrix that is right at ties, see `sqrtmh`, `logmh`, `expmh`, `powmh`.
    """
    triangle = _triangle(UPLO)
    w, v = eigh_op.apply(common.matrices("eigh", a, square=True), triangle=triangle)
    if v.dtype.kind == "c":
        pivot = v[..., :1, :] if triangle == "L" else v[..., -1:, :]
        v = prim.multiply.apply(v, common.phase_making_real(pivot))
    return EighResult(w, v)


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """The eigenvalues of a symmetric or Hermitian matrix, in ascending order."""
    x = common.matrices("eigvalsh", a, square=True)
    return eigvalsh_op.apply(x, triangle=_triangle(UPLO))  # type: ignore[no-any-return]
