"""Cases for `pullback.linalg`."""

from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._registry.backend import Array
from pullback.testing._table import Row, complexes, reals


def _adjoint(a: Any) -> Any:
    return a.conj().swapaxes(-1, -2)


def _dominant(a: Any) -> Any:
    """Well conditioned, with eigenvalues and singular values far apart."""
    return a / 4 + np.eye(*a.shape[-2:]) * np.arange(2, 2 + 2 * a.shape[-1], 2)


def _singular(a: Any) -> Any:
    return a[:, :1] * a[:1]


def symmetric(name: str, **options: Any) -> Any:
    """Finite differences must stay among the Hermitian matrices."""
    return lambda xp, a: getattr(xp.linalg, name)((a + _adjoint(a)) / 2, **options)


def _spectral(function: Any) -> Any:
    def reference(a: Any, *args: Any) -> Any:
        w, v = np.linalg.eigh((a + _adjoint(a)) / 2)
        return (v * function(w, *args)[..., None, :]) @ _adjoint(v)

    return reference


def _from_triangle(a: Any, b: Any, lower: bool = False, unit_diagonal: bool = False) -> Any:
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unit_diagonal else a
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


def real_matrix(*shape: int) -> Any:
    return reals(*shape, then=_dominant)


def complex_matrix(*shape: int) -> Any:
    return complexes(*shape, then=_dominant)


def _projectors(xp: Namespace, a: Any) -> tuple[Array, Array]:
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return s, u[:, :1] * vh[:1]


# Libraries differ in the sign or phase of each vector, so these four cancel it.


def _eigh(xp: Namespace, a: Any, UPLO: str = "L") -> Any:
    w, v = symmetric("eigh", UPLO=UPLO)(xp, a)
    return w, v * v[..., :1, :].conj()


def _eig(xp: Namespace, a: Any) -> tuple[Array, Array]:
    w, v = xp.linalg.eig(a)
    order = xp.argsort(w.real)
    return w[order], (v * v[:1].conj())[:, order]


def _svd(xp: Namespace, a: Any) -> Any:
    u, s, vh = xp.linalg.svd(a)
    return s, u * u[..., :1, :].conj(), vh * vh[..., :1].conj()


def _qr(xp: Namespace, a: Any) -> Any:
    q, r = xp.linalg.qr(a)
    diagonal = xp.linalg.diagonal(r)
    return q * diagonal[..., None, :], r * diagonal[..., None].conj()


_SYMMETRIC: list[tuple[str, Any, dict[str, Any]]] = [
    ("cholesky", real_matrix(2, 3, 3), {}),
    ("cholesky", complex_matrix(3, 3), {"upper": True}),
    ("eigvalsh", complex_matrix(2, 3, 3), {}),
    ("pinv", real_matrix(3, 3), {"hermitian": True}),
]

CASES = [
    *(Row(symmetric(n, **options), a).but(name=f"linalg.{n}") for n, a, options in _SYMMETRIC),
    Row("linalg.solve", real_matrix(3, 3), complexes(2, 3, 4)),
    Row("linalg.solve", complex_matrix(2, 3, 3), reals(3)),
    Row("linalg.solve_triangular", real_matrix(2, 3, 3), reals(3), lower=True).but(
        reference=_from_triangle
    ),
    Row("linalg.solve_triangular", complex_matrix(3, 3), reals(2, 3, 2), unit_diagonal=True).but(
        reference=_from_triangle
    ),
    Row("linalg.inv", complex_matrix(2, 3, 3)),
    Row("linalg.tensorinv", real_matrix(4, 4), 1),
    Row("linalg.tensorsolve", real_matrix(3, 3), reals(3), (0,)),
    Row("linalg.matrix_power", reals(2, 3, 3), 5),
    Row("linalg.matrix_power", complex_matrix(2, 2), -2),
    Row("linalg.matrix_power", reals(2, 2), 0),
    Row("linalg.det", complexes(2, 3, 3)),
    Row("linalg.det", reals(4, 4, then=_singular)),
    Row("linalg.slogdet", real_matrix(2, 3, 3)),
    Row("linalg.slogdet", complex_matrix(3, 3)),
    Row(_qr, complex_matrix(2, 4, 3)).but(name="linalg.qr"),
    Row(_qr, real_matrix(2, 4)).but(name="linalg.qr").unlike_numpy("stacked"),
    Row(_eigh, real_matrix(2, 3, 3)).but(name="linalg.eigh"),
    Row(_eigh, complex_matrix(3, 3), "U").but(name="linalg.eigh"),
    Row(_eig, complex_matrix(3, 3)).but(name="linalg.eig"),
    Row(_svd, real_matrix(2, 2, 3)).but(name="linalg.svd"),
    Row(_projectors, complex_matrix(2, 3)).but(name="linalg.svd"),
    Row("linalg.svdvals", complex_matrix(2, 3, 4)),
    Row("linalg.pinv", complex_matrix(2, 4, 3)),
    Row("linalg.pinv", real_matrix(3, 4), 0.5),
    Row("linalg.lstsq", complex_matrix(4, 2), reals(4, 3)).but(data_dependent=True),
    Row("linalg.lstsq", real_matrix(2, 3), reals(2)),
    Row(lambda xp, a, b: xp.linalg.lstsq(a, b, 0.5)[0], real_matrix(4, 3), reals(4)),
    Row("linalg.matrix_rank", reals(3, 3, then=_singular)),
    Row("linalg.norm", complexes(2, 3, 4)),
    *(Row("linalg.norm", reals(2, 3, low=0.5), p, 1) for p in (0, 1, 3, -1.5, np.inf, -np.inf)),
    *(Row("linalg.norm", real_matrix(2, 3), p, (1, 0), True) for p in (1, 2, -2, -np.inf, "nuc")),
    Row("linalg.vector_norm", reals(2, 3, 4), axis=(0, 2)).unlike_numpy("stacked"),
    Row("linalg.matrix_norm", complexes(2, 3, 4), ord=np.inf),
    Row("linalg.cond", real_matrix(2, 3, 3)),
    # NumPy 2.2 gives this one a complex dtype.
    Row("linalg.cond", complex_matrix(3, 3), "fro").but(
        reference=lambda a, p: np.linalg.cond(a, p).real
    ),
    Row("linalg.multi_dot", [reals(2), reals(2, 4), reals(4, 3), reals(3, 2)]),
    Row("linalg.matmul", reals(2, 3), reals(3)),
    Row("linalg.tensordot", reals(2, 3), reals(3), axes=1),
    Row("linalg.vecdot", reals(2, 3), reals(3)),
    Row("linalg.outer", reals(2), reals(3)),
    Row("linalg.cross", reals(2, 3), reals(3)),
    Row("linalg.diagonal", reals(2, 3, 4), offset=1),
    Row("linalg.trace", reals(2, 3, 4)),
    Row("linalg.matrix_transpose", reals(2, 3, 4)),
    Row("linalg.sqrtmh", complex_matrix(2, 3, 3)).but(reference=_spectral(np.sqrt)),
    Row("linalg.logmh", real_matrix(3, 3)).but(reference=_spectral(np.log)),
    Row("linalg.expmh", reals(3, 3)).but(reference=_spectral(np.exp)),
    Row("linalg.powmh", real_matrix(3, 3), -0.5).but(reference=_spectral(np.power)),
]
