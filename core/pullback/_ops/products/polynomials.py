"""NumPy's `poly*` functions. Coefficients come highest power first."""

from __future__ import annotations

import warnings
from typing import Any, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import eye, zeros_like
from pullback._ops.arrays.diagonals import trace
from pullback._ops.arrays.joining import concatenate, stack
from pullback._ops.arrays.sorting import sort
from pullback._ops.common import floating, reshaped, tensors, viewable
from pullback._ops.converting import copy
from pullback._ops.linalg.common import holds, real_part, select
from pullback._ops.linalg.eigen import comes_out_real, eigvals
from pullback._ops.linalg.least_squares import lstsq
from pullback._ops.linalg.norms import norm
from pullback._ops.linalg.solving import inv
from pullback._ops.products.convolution import convolve
from pullback._registry.backend import Array

__all__ = [
    "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval",
    "roots", "vander",
]  # fmt: skip


def _coefficients(caller: str, *given: TensorLike) -> list[Tensor]:
    return [x if x.ndim else reshaped(x, (1,)) for x in viewable(caller, *given)]


def _trimmed(p: Tensor, tolerance: float = 0) -> Tensor:
    """Drop leading zeros as NumPy does, unless they carry a gradient."""
    while len(p) > 1 and not p.requires_grad and holds(abs(p[0]) <= tolerance, when_mapped=False):
        p = p[1:]
    return p


def _lengthened(p: Tensor, length: int) -> Tensor:
    return concatenate([prim.filled((max(length - len(p), 0),), 0, p.dtype, p.device), p])


def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """Evaluate a polynomial by Horner's rule."""
    coefficients, points = tensors("polyval", p, x)
    if not len(coefficients):
        return zeros_like(points)
    result = prim.zeros_for(points) + coefficients[0]
    for i in range(1, len(coefficients)):
        result = result * points + coefficients[i]
    return layout.like(result, points)


def polyadd(a1: TensorLike, a2: TensorLike) -> Tensor:
    """Add two polynomials."""
    p, q = _coefficients("polyadd", a1, a2)
    return _lengthened(p, len(q)) + _lengthened(q, len(p))


def polysub(a1: TensorLike, a2: TensorLike) -> Tensor:
    """Subtract the second polynomial from the first."""
    p, q = _coefficients("polysub", a1, a2)
    return _lengthened(p, len(q)) - _lengthened(q, len(p))


def polymul(a1: TensorLike, a2: TensorLike) -> Tensor:
    """Multiply two polynomials. Tracked leading zeros are kept."""
    p, q = _coefficients("polymul", a1, a2)
    return convolve(_trimmed(p), _trimmed(q))


def polydiv(u: TensorLike, v: TensorLike) -> tuple[Tensor, Tensor]:
    """Give the quotient and the remainder. Tracked leading zeros of the remainder are kept."""
    rest, divisor = map(floating, _coefficients("polydiv", u, v))
    rest = prim.cast(rest, np.result_type(rest.dtype, divisor.dtype))
    zero = prim.filled((1,), 0, rest.dtype, rest.device)
    quotient, n = [], len(divisor)
    dividend, rest = rest, rest[: n - 1]
    for i in range(n - 1, len(dividend)):  # long division, bringing down one term at a time
        rest = concatenate([rest, dividend[i : i + 1]])
        quotient.append(rest[:1] / divisor[0])
        rest = rest[1:] - quotient[-1] * divisor[1:]
    return concatenate(quotient or [zero]), copy(_trimmed(rest, 1e-8) if len(rest) else zero)


def _order(caller: str, m: int) -> int:
    if m < 0:
        raise ValueError(f"{caller}: the order cannot be negative, and it is {m}")
    return int(m)


def polyder(p: TensorLike, m: int = 1) -> Tensor:
    """Differentiate a polynomial `m` times."""
    (x,) = _coefficients("polyder", p)
    for _ in range(_order("polyder", m)):
        x = x[:-1] * np.arange(len(x) - 1, 0, -1)
    return x


def polyint(p: TensorLike, m: int = 1, k: TensorLike | None = None) -> Tensor:
    """Integrate a polynomial `m` times, with the constants `k`."""
    m = _order("polyint", m)
    x, constants = _coefficients("polyint", p, 0.0 if k is None else k)
    if 1 != len(constants) < m:
        raise ValueError(f"polyint: k must be one constant, or at least {m} of them")
    for i in range(m):
        x = concatenate([x / np.arange(len(x), 0, -1), constants[i % len(constants), None]])
    return x


def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are the first `N` powers of `x`, by default highest first."""
    (points,) = tensors("vander", x)
    count = points.size if N is None else N
    if points.ndim != 1 or count < 0:
        raise ValueError(f"vander: needs one axis and N >= 0, not shape {points.shape} and N={N}")
    return _powers(prim.cast(points, np.promote_types(points.dtype, int)), count, increasing)


def _powers(x: Tensor, count: int, increasing: bool = False) -> Tensor:
    columns = [prim.filled(x.shape, 1, x.dtype, x.device)]
    for _ in range(count - 1):
        columns.append(columns[-1] * x)
    return stack(columns if increasing else columns[::-1], axis=-1)[..., :count]


@overload
def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: float | None = None,
    *,
    w: TensorLike | None = None,
) -> Tensor: ...
@overload
def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: TensorLike | None = None,
    cov: bool | str = False,
) -> Any: ...
def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: TensorLike | None = None,
    cov: bool | str = False,
) -> Any:
    """Fit a polynomial by least squares."""
    points, values = map(floating, tensors("polyfit", x, y))
    count = _order("polyfit", deg) + 1
    if points.ndim != 1 or not points.size or values.ndim > 2 or values.shape[:1] != points.shape:
        raise TypeError(
            f"polyfit: needs shapes (m,) and (m,) or (m, k), not {points.shape} and {values.shape}"
        )
    rcond = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    design, trailing = vander(points, count), (1,) * (values.ndim - 1)
    if w is not None:
        weights = convert(w, points.device)
        if weights.shape != points.shape:
            raise TypeError(f"polyfit: w has shape {weights.shape}, but x has {points.shape}")
        design, values = (
            design * weights[:, None],
            values * reshaped(weights, (len(points), *trailing)),
        )
    scale = norm(design, axis=0)
    design = design / scale
    solution, residuals, rank, singular_values = lstsq(design, values, rcond)
    solution = solution / reshaped(scale, (count, *trailing))
    if full:
        return solution, residuals, rank, singular_values, rcond
    if holds(rank != count, when_mapped=False):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return solution
    spread = reshaped(inv(design.T @ design) / (scale[:, None] * scale), (count, count, *trailing))
    if cov == "unscaled":
        return solution, spread
    if len(points) <= count:
        raise ValueError("polyfit: scaling the covariance needs more points than coefficients")
    return solution, spread * (residuals / (len(points) - count))


def poly(seq_of_zeros: TensorLike) -> Tensor:
    """The monic polynomial with these roots, or the characteristic polynomial of a matrix."""
    x = floating(_coefficients("poly", seq_of_zeros)[0])
    if x.ndim == 2 and x.shape[0] == x.shape[1] != 0:
        return _characteristic(x)
    if x.ndim != 1:
        raise ValueError(f"poly: needs a sequence or a square matrix, not shape {x.shape}")
    zero = prim.filled((1,), 0, x.dtype, x.device)
    p = zero + 1
    for i in range(len(x)):
        p = concatenate([p, zero]) - x[i] * concatenate([zero, p])
    if x.dtype.kind == "c" and not x.requires_grad:  # a tracked imaginary part has a derivative
        paired = reductions.all(sort(x) == sort(prim.conj(x)))
        p = layout.laid_out(real_part(p)) if holds(paired, when_mapped=False) else p
    return p if len(x) else p[0]


def _characteristic(a: Tensor) -> Tensor:
    """Take the values from the eigenvalues, which is accurate, and the derivatives from the
    Faddeev-LeVerrier recurrence, which holds at repeated eigenvalues.
    """
    values = prim.cast(poly(eigvals(stop_gradient(a))), a.dtype)
    if not a.requires_grad:
        return layout.laid_out(values)
    identity = eye(len(a), dtype=a.dtype, device=a.device)
    coefficients, adjugate = [values[0]], identity
    for k in range(1, len(a) + 1):
        step = a @ adjugate
        estimate = trace(step) / -k
        coefficients.append(values[k] + (estimate - stop_gradient(estimate)))
        adjugate = step + coefficients[-1] * identity
    return stack(coefficients)


def _roots_of(p: Array, xp: Namespace) -> Array:
    if p.ndim > 1:
        return xp.stack([_roots_of(row, xp) for row in p])
    (nonzero,) = xp.nonzero(p)
    first, last = (int(nonzero[0]), int(nonzero[-1])) if len(nonzero) else (len(p) - 1,) * 2
    found = xp.zeros(len(p) - 1 - first, np.result_type(p.dtype, np.complex64))
    if last > first:
        companion = xp.eye(last - first, k=-1, dtype=p.dtype)
        companion[0] = -p[first + 1 : last + 1] / p[first]
        found[: last - first] = xp.linalg.eigvals(companion)
    return found


@op(name="linalg.roots", pure=True, trusted=True, holomorphic=True)
def roots_op(p: Array, *, xp: Namespace) -> Array:
    return _roots_of(p, xp)


def _root_sensitivities(out: Tensor, p: Tensor) -> Tensor:
    """Differentiate p(root) = 0, which holds for zero coefficients and for roots at zero too."""
    count = p.shape[-1]
    powers = _powers(out, count)
    degrees = convert(np.arange(count - 1, 0, -1), p.device, p.dtype)
    terms = powers[..., 1:] * (p[..., :-1] * degrees)[..., None, :]
    slope = reductions.sum(terms, axis=-1, keepdims=True)
    # Rounding splits a multiple root, which has no derivative, by the square root of eps or more.
    noise = reductions.sum(abs(terms), axis=-1, keepdims=True) * float(np.finfo(p.dtype).eps) ** 0.5
    return -powers / prim.where.apply(abs(slope) <= 4 * noise, float("nan"), slope)


@roots_op.backward
def _(g: Tensor, out: Tensor, p: Tensor, live: Tensor | None) -> Any:
    terms = g[..., None] * _root_sensitivities(out, p)
    return reductions.sum(select(None if live is None else live[..., None], terms), axis=-2)


roots_op.tangent(
    lambda tangents, out, p: reductions.sum(
        _root_sensitivities(out, p) * tangents[0][..., None, :], axis=-1
    )
)
roots_op.batch(lambda mapped, p: roots_op.apply(p))


def roots(p: TensorLike) -> Tensor:
    """The roots of a polynomial. A multiple root has the gradient NaN."""
    x = floating(_coefficients("roots", p)[0])
    if x.ndim != 1:
        raise ValueError(f"roots: needs coefficients with one axis, not shape {x.shape}")
    found: Tensor = roots_op.apply(x)
    return real_part(found) if comes_out_real(x, found) else found
