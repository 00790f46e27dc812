"""Eigenvalues and eigenvectors of general matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays import reductions
from pullback._ops.arrays.gathering import take_along_axis
from pullback._ops.arrays.reductions import argmax
from pullback._ops.linalg import common
from pullback._ops.linalg.common import adjoint, as_row, column_dots, undefined
from pullback._ops.linalg.solving import inv_op
from pullback._ops.products.matrix import swap
from pullback._ops.ufuncs.arithmetic import imag, sqrt
from pullback._ops.ufuncs.selection import clip, maximum
from pullback._registry.backend import Array


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@common.takes_stacks
@op(name="linalg.eig", pure=True, trusted=True, fixed_shape=True)
def eig_op(a: Array, *, xp: Namespace) -> Any:
    """Always complex. The rules leave the vectors' scale free, and `eig` fixes it."""
    dtype = np.result_type(a.dtype, np.complex64)
    return tuple(x.astype(dtype, copy=False) for x in xp.linalg.eig(a))


def _left_vectors(v: Tensor) -> tuple[Any, Any]:
    """Give the left eigenvectors as columns, and which belong to a defective eigenvalue."""
    left = adjoint(inv_op.apply(v))
    size = reductions.max(abs(stop_gradient(left)), axis=-2, keepdims=True, initial=0)
    return left, size > float(np.finfo(v.dtype).eps) ** -0.75


def _tied(a: Tensor, w: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Which eigenvalues are no further from another than rounding can move them.

    Far from a normal matrix, that is much more than the resolution. The elements of `a` are
    rounded to its dtype, and the factorisation to double precision.
    """
    a, left, right = (abs(stop_gradient(x)) for x in (a, left, right))
    eps, row = float(np.finfo(a.dtype).eps), as_row(stop_gradient(w))
    least = common.resolution(row)
    reach = column_dots(left, a @ right) * (eps + 16 * float(np.finfo(np.float64).eps))
    reach = clip(reach, least, least / eps**0.5)  # a defective value moves by the root of eps
    near = abs(row - swap(row)) <= maximum(reach, swap(reach))
    return reductions.sum(near, axis=-2, keepdims=True) > 1


@eig_op.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], a: Tensor, live: Any) -> Any:
    w, v = out
    left, defective = _left_vectors(v)
    gaps, tied = common.inverse_gaps(as_row(w))[0], _tied(a, w, left, v)
    for_w = undefined(defective, as_row(g[0]), None if live[0] is None else as_row(live[0]))
    for_v = undefined(tied, g[1], common.used_columns(live[1]))
    return (left * for_w + left @ (prim.conj(gaps) * (adjoint(v) @ for_v))) @ adjoint(v)


@eig_op.tangent
def _(tangents: Sequence[Tensor], out: Sequence[Tensor], a: Tensor) -> tuple[Tensor, ...]:
    w, v = out
    left, defective = _left_vectors(v)
    gaps, tied = common.inverse_gaps(as_row(w))[0], _tied(a, w, left, v)
    moved = tangents[0] @ v
    turned = v @ (gaps * (adjoint(left) @ moved))
    return common.from_row(undefined(defective, column_dots(left, moved))), undefined(tied, turned)


def comes_out_real(source: Tensor, values: Tensor) -> bool:
    """Whether NumPy would give these eigenvalues of `source` a real dtype."""
    if source.dtype.kind == "c" or np.linalg.eigvals(np.empty((0, 0))).dtype.kind == "c":
        return False
    return common.holds(reductions.all(imag(values) == 0), when_mapped=False)


def eig(a: TensorLike) -> EigResult:
    """Eigenvalues, and unit eigenvectors whose largest element is real."""
    x = common.matrices("eig", a, square=True)
    w, v = eig_op.apply(x)
    if v.size:
        largest = argmax(abs(common.real_part(v)), axis=-2, keepdims=True)
        phase = common.phase_making_real(take_along_axis(v, largest, axis=-2))
        v = v * (phase / sqrt(common.real_part(column_dots(v, v))))
    v = layout.like_stacks(v, x)
    if comes_out_real(x, w):
        w, v = common.real_part(w), common.real_part(v)
    return EigResult(w, v)


def eigvals(a: TensorLike) -> Tensor:
    """The eigenvalues of a general matrix."""
    x = common.matrices("eigvals", a, square=True)
    w: Tensor = eig_op.apply(x)[0]
    return common.real_part(w) if comes_out_real(x, w) else w
