"""Functions of general square matrices. No rule uses eigenvectors, so all hold at ties."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, magnitude, scipy
from pullback_scipy._unsupported import refuses
from pullback_scipy.linalg._equations import on_both_sides
from pullback_scipy.linalg._operands import check_matrices, operands, over_batches, square_matrix

_PADE_DEGREE = 13
_PADE_RADIUS = 5.37
"""Up to this 1-norm, that approximant is exact to double precision (Higham, 2005)."""


def _frechet(f: Callable[[Tensor], Tensor], a: Tensor, direction: Tensor) -> Tensor:
    """The derivative of `f` at `a` along E is the upper right block of `f([[a, E], [0, a]])`."""
    size, scale = a.shape[-1], magnitude(direction, (-2, -1))
    top = pb.concatenate([a, direction / scale], axis=-1)
    bottom = pb.concatenate([pb.zeros_like(a), a], axis=-1)
    return f(pb.concatenate([top, bottom], axis=-2))[..., :size, size:] * scale


@pb.op(name="scipy.expm", pure=True, holomorphic=True, fixed_shape=True)
def exponential(a: Array, *, xp: Any) -> Array:
    """Scaling and squaring. CuPy's own takes no stack, and overflows on a stiff matrix."""
    if not a.size:
        return a.copy()
    norms = abs(a).sum(axis=-2, keepdims=True).max(axis=-1, keepdims=True)
    squarings = xp.ceil(xp.log2(xp.where(xp.isfinite(norms), norms / _PADE_RADIUS, 1).clip(1)))
    scaled = a * 0.5**squarings
    square, identity = scaled @ scaled, xp.eye(a.shape[-1], dtype=a.dtype)

    def series(parity: int) -> Any:
        terms = (
            math.comb(_PADE_DEGREE, k) / math.perm(2 * _PADE_DEGREE, k) * identity
            for k in reversed(range(parity, _PADE_DEGREE + 1, 2))
        )
        return functools.reduce(lambda total, term: total @ square + term, terms)

    even, odd = series(0), scaled @ series(1)
    found: Array = xp.linalg.solve(even - odd, even + odd)
    for done in range(int(squarings.max())):
        found = xp.where(squarings > done, found @ found, found)
    return found


@exponential.kernel("numpy")
def _(a: Array) -> Array:
    return np.asarray(scipy("linalg").expm(a))


exponential.tangent(lambda tangents, out, a: _frechet(exponential, a, tangents[0]))
exponential.backward(a=lambda g, a: _frechet(exponential, a.mT, g))
exponential.batch(lambda mapped, a: exponential(a))


def expm(A: Any) -> Tensor:
    """Give the exponential of a square matrix."""
    return exponential(square_matrix("expm", A))


@refuses("method")
def expm_frechet(
    A: Any, E: Any, method: str | None = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    """Give the exponential of `A` if `compute_expm`, and its derivative along `E`."""
    matrix, direction = operands("expm_frechet", A, E, finite=check_finite)
    check_matrices("expm_frechet", matrix, direction)
    if matrix.shape[-1] != direction.shape[-1]:
        raise ValueError(
            f"expm_frechet: A and E differ in shape, {matrix.shape} and {direction.shape}"
        )
    matrix, direction = pb.broadcast_arrays(matrix, direction)
    derivative = _frechet(exponential, matrix, direction)
    return (exponential(matrix), derivative) if compute_expm else derivative


def _cos_and_sin(a: Tensor) -> tuple[Tensor, Tensor]:
    turned = exponential(1j * a)
    if a.dtype.kind != "c":
        return turned.real, turned.imag
    back = exponential(-1j * a)
    return 0.5 * (turned + back), -0.5j * (turned - back)


def _cosh_and_sinh(a: Tensor) -> tuple[Tensor, Tensor]:
    grown, shrunk = exponential(a), exponential(-a)
    return 0.5 * (grown + shrunk), 0.5 * (grown - shrunk)


def cosm(A: Any) -> Tensor:
    """Give the cosine of a square matrix."""
    return _cos_and_sin(square_matrix("cosm", A))[0]


def sinm(A: Any) -> Tensor:
    """Give the sine of a square matrix."""
    return _cos_and_sin(square_matrix("sinm", A))[1]


def tanm(A: Any) -> Tensor:
    """Give the tangent of a square matrix."""
    return pb.linalg.solve(*_cos_and_sin(square_matrix("tanm", A)))


def coshm(A: Any) -> Tensor:
    """Give the hyperbolic cosine of a square matrix."""
    return _cosh_and_sinh(square_matrix("coshm", A))[0]


def sinhm(A: Any) -> Tensor:
    """Give the hyperbolic sine of a square matrix."""
    return _cosh_and_sinh(square_matrix("sinhm", A))[1]


def tanhm(A: Any) -> Tensor:
    """Give the hyperbolic tangent of a square matrix."""
    return pb.linalg.solve(*_cosh_and_sinh(square_matrix("tanhm", A)))


def _in_precision_of(a: Array, found: Array) -> Array:
    """A real matrix with a negative eigenvalue has a complex root or logarithm."""
    return found.astype(np.result_type(a, np.complex64) if found.dtype.kind == "c" else a.dtype)


@pb.op(name="scipy.sqrtm", pure=True, holomorphic=True)
def square_root(a: Array) -> Array:
    return _in_precision_of(a, scipy("linalg").sqrtm(a))


square_root.backward(a=lambda g, out: on_both_sides(out.T, g, (False, False)))


@pb.op(name="scipy.logm", pure=True, holomorphic=True)
def logarithm(a: Array) -> Array:
    if not a.size:
        return a.copy()
    if not np.isfinite(a).all() or not np.linalg.slogdet(a)[0]:
        raise np.linalg.LinAlgError("a matrix that is singular or not finite has no logarithm")
    wide = a.astype(np.result_type(a, np.float64))  # SciPy holds any result to double precision
    return _in_precision_of(a, scipy("linalg").logm(wide))


def _logarithm_along(direction: Tensor, out: Tensor, a: Tensor) -> Tensor:
    """Turning `a` in the complex plane adds only a constant, so turn it away from the branch cut.

    The block matrix has each eigenvalue twice, and rounding could part a pair across the cut.
    """
    if out.dtype.kind == "c" and out.size:
        angles = pb.linalg.eigvals(out).imag
        # As a whole number it has no derivative, which eigenvalues lack at a tie.
        microradians = ((angles.max() + angles.min()) / 2 * 1e6).astype(np.int32)
        turn = pb.exp(-1e-6j * microradians).astype(out.dtype)
        a, direction = turn * a, turn * direction
    return _frechet(logarithm, a, direction)


logarithm.tangent(lambda tangents, out, a: _logarithm_along(tangents[0], out, a))
logarithm.backward(a=lambda g, out, a: _logarithm_along(g, out, a.mT))


def sqrtm(A: Any) -> Tensor:
    """Give the principal square root of a square matrix. A singular one has no derivative."""
    root: Tensor = over_batches(square_root, [2], square_matrix("sqrtm", A, cpu=True))
    return root


def logm(A: Any) -> Tensor:
    """Give the principal logarithm of a square matrix."""
    found: Tensor = over_batches(logarithm, [2], square_matrix("logm", A, cpu=True))
    return found


def fractional_matrix_power(A: Any, t: Any) -> Tensor:
    """Give a real power of a square matrix, which must be regular unless `t` is a whole number."""
    if not isinstance(t, Tensor) and t == int(t):
        return pb.linalg.matrix_power(square_matrix("fractional_matrix_power", A), int(t))
    matrix = square_matrix("fractional_matrix_power", A, cpu=True)
    return exponential(t * over_batches(logarithm, [2], matrix))
