"""`numpy.linalg`, from the standard's extension of that name."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pullback._standard.array import Array
from pullback._standard.elementwise import UFUNCS, promoted, where
from pullback._standard.place import Place
from pullback._standard.shapes import broadcast_to, tril

__all__ = [
    "cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "qr", "slogdet",
    "solve", "svd",
]  # fmt: skip


def _call(name: str, *arrays: Any, square: bool = True, **options: Any) -> Any:
    a, *rest, _ = promoted(*arrays, 1.0)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise np.linalg.LinAlgError(f"{name} takes {'square ' * square}matrices, not {a.shape}")
    try:
        return a.place.call(f"linalg.{name}", a, *rest, **options)
    except a.place.backend.linalg_error as error:
        raise np.linalg.LinAlgError(str(error)) from error


@functools.lru_cache(16)
def _fails_in_silence(name: str, place: Place) -> bool:
    """Whether the library answers a matrix that it cannot factor with NaN, as JAX does."""
    zero = place.asarray(np.zeros((1, 1)))
    try:
        _call(name, *[zero] * (2 if name == "solve" else 1))
    except np.linalg.LinAlgError:
        return False
    return True


def _is_finite(a: Array) -> bool:
    return bool(a.place.call("all", UFUNCS["isfinite"](a)))


def _factored(name: str, failure: str, *arrays: Array) -> Any:
    found = _call(name, *arrays)
    is_suspect = _fails_in_silence(name, found.place) and not _is_finite(found)
    if is_suspect and all(map(_is_finite, arrays)):
        raise np.linalg.LinAlgError(failure)
    return found


def _adjoint(a: Array) -> Any:
    return a.conj().swapaxes(-1, -2)


def _hermitian(a: Any, triangle: str = "L") -> Any:
    """NumPy reads one triangle, and the standard may read both."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return a
    below = tril(a if triangle.upper() == "L" else _adjoint(a), -1)
    return where(a.place.eye(a.shape[-1], dtype=bool), a.real, below + _adjoint(below))


def det(a: Array) -> Any:
    return _call("det", a)


def slogdet(a: Array) -> Any:
    return _call("slogdet", a)


def inv(a: Array) -> Any:
    return _factored("inv", "Singular matrix", a)


def solve(a: Array, b: Array) -> Any:
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if a.shape[-1:] != b.shape[-2:-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not fit")
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return _factored("solve", "Singular matrix", a, b)


def cholesky(a: Array) -> Any:
    return _factored("cholesky", "Matrix is not positive definite", _hermitian(a))


def eigh(a: Array, UPLO: str = "L") -> Any:
    return _call("eigh", _hermitian(a, UPLO))


def eigvalsh(a: Array, UPLO: str = "L") -> Any:
    return _call("eigvalsh", _hermitian(a, UPLO))


def _finite(a: Array) -> Array:
    if not _is_finite(a):  # LAPACK can crash on these
        raise np.linalg.LinAlgError("Array must not contain infs or NaNs")
    return a


def eig(a: Array) -> Any:
    return _call("eig", _finite(a))


def eigvals(a: Array) -> Any:
    return _call("eigvals", _finite(a))


def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return _call("svd", a, square=False, full_matrices=False)[1]
    return _call("svd", a, square=False, full_matrices=bool(full_matrices))


def lstsq(a: Array, b: Any, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    u, s, vh = svd(a, False)
    kept = s > s[:1] * (float(np.finfo(s.dtype).eps) * max(a.shape) if rcond is None else rcond)
    x = _adjoint(vh) / where(kept, s, np.inf) @ (_adjoint(u) @ b)
    residuals = (abs(a @ x - b) ** 2).sum(0).ravel()
    is_unique = a.shape[0] > a.shape[1] and kept.all()
    return x, residuals if is_unique else residuals[:0], kept.sum(), s


def qr(a: Array, mode: str = "reduced") -> Any:
    if mode == "raw":
        return _reflectors(promoted(a, 1.0)[0].copy())
    q, r = _call("qr", a, square=False, mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else (q, r)


def _reflectors(a: Any) -> tuple[Any, Any]:
    """Householder's QR in LAPACK's packed form, which the standard does not give."""
    scales = a.place.zeros((*a.shape[:-2], min(a.shape[-2:])), a.dtype)
    for k in range(scales.shape[-1]):
        column = a[..., k:, k : k + 1].copy()
        head = column[..., :1, :]
        is_done = (column[..., 1:, :] == 0).all(-2, keepdims=True) & (head.imag == 0)
        largest = where(is_done, 1, abs(column).max(-2, keepdims=True))
        length = largest * (abs(column / largest) ** 2).sum(-2, keepdims=True) ** 0.5
        pivot = where(is_done, head, -UFUNCS["copysign"](length, head.real))
        scale = (pivot - head) / where(is_done, 1, pivot)
        vector = column / where(is_done, 1, head - pivot)
        vector[..., :1, :] = 1
        rest = a[..., k:, k + 1 :]
        rest -= scale.conj() * vector * (_adjoint(vector) @ rest)
        vector[..., :1, :] = pivot
        a[..., k:, k : k + 1], scales[..., k] = vector, scale[..., 0, 0]
    return a.swapaxes(-1, -2), scales
