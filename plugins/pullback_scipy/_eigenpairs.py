"""Derivatives of a few eigenpairs of `A @ v = w * M @ v`, for sparse Hermitian matrices.

Any solver finds the pairs, as constants. The ops here hand them on, with rules in terms of those
pairs alone. A first derivative of an eigenvalue needs no solve.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._factors import Factorised
from pullback_scipy._pattern import Pattern, product, sampled_product

_TIED = 256
"""A gap of fewer units in the last place of the matrix's elements may be nothing but rounding."""


class Pencil(NamedTuple):
    """The patterns of `A` and `M`."""

    a: Pattern
    m: Pattern


def _hermitian_samples(left: Tensor, right: Tensor, pattern: Pattern) -> Tensor:
    """The Hermitian part of `left @ right.conj().T`, at the pattern's places."""
    there = sampled_product(left, pb.conj(right), pattern)
    return 0.5 * (there + sampled_product(right, pb.conj(left), pattern))


@pb.op(name="scipy.eigenvalues", pure=True, fixed_shape=True)
def eigenvalues(a: Array, m: Array, w: Array, v: Array, *, pencil: Pencil) -> Array:
    return w.copy()


@pb.op(name="scipy.eigenvectors", pure=True, fixed_shape=True)
def eigenvectors(a: Array, m: Array, w: Array, v: Array, *, pencil: Pencil) -> Array:
    return v.copy()


@eigenvalues.backward
def _(g: Tensor, out: Tensor, a: Tensor, m: Tensor, w: Tensor, v: Tensor, *, pencil: Pencil) -> Any:
    vectors = eigenvectors(a, m, w, v, pencil=pencil)
    weighted, flipped = vectors * g, pb.conj(vectors)
    for_m = sampled_product(weighted * -out, flipped, pencil.m)
    return sampled_product(weighted, flipped, pencil.a), for_m, None, None


@eigenvectors.backward
def _(g: Tensor, out: Tensor, a: Tensor, m: Tensor, w: Tensor, v: Tensor, *, pencil: Pencil) -> Any:
    values, border = eigenvalues(a, m, w, v, pencil=pencil), product(m, out, pencil.m)
    found = bordered_solve(a, m, values, border, v, pb.pad(g, ((0, 1), (0, 0))), pencil=pencil)
    z, stretch = found[:-1], found[-1].real
    for_m = _hermitian_samples(z * values - 0.5 * stretch * out, out, pencil.m)
    return _hermitian_samples(-z, out, pencil.a), for_m, None, None


def _tie() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "an eigenvalue is repeated, so its vector has no derivative, and it has no second one. "
        "Leave that pair out of the result, or break the symmetry that repeats it."
    )


def _pinned(shifted: Any, sizes: Any, pin: int, rounding: float) -> Factorised:
    """Factorise a matrix with one null vector, made regular on the diagonal (Nelson's method)."""
    spring = scipy("sparse").coo_array(([sizes.max() or 1.0], ([pin], [pin])), shape=shifted.shape)
    try:
        factors = Factorised((shifted + spring).tocsc())
        x = np.random.default_rng(0).normal(size=(shifted.shape[0], 1))
        for _ in range(2):  # inverse iteration, towards the nearest other eigenvector
            before, x = x / np.linalg.norm(x), factors.solve(x / np.linalg.norm(x), False)
    except np.linalg.LinAlgError:
        raise _tie() from None
    if np.linalg.norm(before) <= _TIED * rounding * np.linalg.norm(sizes @ abs(x)):
        raise _tie()
    return factors


@pb.op(name="scipy.bordered_solve", pure=True, fixed_shape=True)
def bordered_solve(
    a: Array, m: Array, w: Array, border: Array, null: Array, b: Array, *, pencil: Pencil
) -> Array:
    """Solve `[[A - w M, u], [u^H, 0]] @ x = b`, with a `w`, a `u` and a `b` for each column.

    The constant null vectors of `A - w M` serve to find it with no dense row. A column whose `b` is
    zero takes no work, so an eigenpair that the result does not use may be tied.
    """
    found, rounding = np.zeros_like(b), float(np.finfo(w.dtype).eps)
    wide = np.result_type(b, np.float64)
    first, second = (
        p.holding(x.astype(wide)).tocsc(copy=True) for p, x in zip(pencil, (a, m), strict=True)
    )
    for j in np.flatnonzero(b.any(axis=0)):
        u, v, top = (x.astype(wide) for x in (border[:, j], null[:, j], b[:-1, j]))
        sizes = abs(first) + abs(w[j]) * abs(second)
        factors = _pinned(first - w[j] * second, sizes, int(abs(v).argmax()), rounding)
        found[-1, j] = last = np.vdot(v, top) / np.vdot(v, u)
        z = factors.solve((top - last * u)[:, None], False)[:, 0]
        found[:-1, j] = z + v * (b[-1, j] - np.vdot(u, z)) / np.vdot(u, v)
    return found


@bordered_solve.backward
def _(
    g: Tensor,
    out: Tensor,
    a: Tensor,
    m: Tensor,
    w: Tensor,
    border: Tensor,
    null: Tensor,
    *,
    pencil: Pencil,
) -> Any:
    for_b = bordered_solve(a, m, w, border, null, g, pencil=pencil)
    x, y = out[:-1], for_b[:-1]
    for_w = pb.sum(pb.conj(y) * product(m, x, pencil.m), axis=0).real
    for_border = -(y * pb.conj(out[-1]) + x * pb.conj(for_b[-1]))
    for_a, for_m = _hermitian_samples(-y, x, pencil.a), _hermitian_samples(y * w, x, pencil.m)
    return for_a, for_m, for_w, for_border, None, for_b
