"""The rows of `scipy.sparse` and its submodules. A sparse result is compared as a dense one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback_scipy._table import Case, complexes, reals, row

_PLACES = np.array([2, 0, 1, 0, 2, 0, 1]), np.array([2, 0, 1, 1, 0, 0, 2])
"""Out of order, and one place comes twice."""
_DIAGONAL = 4 * (_PLACES[0] == _PLACES[1]) * (1 + _PLACES[0])
_REAL, _COMPLEX = (
    numbers(7, low=0.2, high=1, then=lambda v: v + _DIAGONAL) for numbers in (reals, complexes)
)
_FORMATS = ("coo", "csc", "csr", "dia", "dok", "lil")
_FAMILIES = ("array", "matrix")


def _dense(found: Any) -> Any:
    if isinstance(found, tuple | list):
        return [*map(_dense, found)]
    found = found.toarray() if hasattr(found, "toarray") else found
    return np.asarray(found) if isinstance(found, np.matrix) else found


def _row(name: str, f: Callable[..., Any], *args: Any) -> Case:
    """`f` takes the module `sparse`, and then the arguments."""
    case = row(lambda sp, *args: _dense(f(sp.sparse, *args)), *args)
    return case.but(name=f"sparse.{name}", without=("empty", "0-d", "broadcast"))


def _of_matrix(name: str, f: Callable[..., Any], *args: Any, values: Any = _REAL) -> Case:
    """`f` takes the module, a `csr_array` of 3 by 3, and then the arguments."""
    return _row(name, lambda s, v, *rest: f(s, s.csr_array((v, _PLACES)), *rest), values, *args)


def _filled(s: Any, x: Any, block: Any) -> Any:
    found = []
    for a in s.lil_matrix((3, 4), dtype=x.dtype), s.dok_array((3, 4), dtype=x.dtype):
        a[0, 1] = x[0]
        a[0, 1] += x[1]
        a[np.ix_([2, 0], [1, 3])] += block
        a[1, :3] = x
        a[:, 2] = 0
        found.append(a.tocsr())
    return found


def _hermitian(a: Any) -> Any:
    return a + a.conj().T


def _modes(found: Any) -> Any:
    """The values, and what the vectors are whatever their signs."""
    return found[0], found[1] * found[1][:1].conj()


def _iterative(name: str, is_hermitian: bool = False, **options: Any) -> Case:
    def solve(s: Any, a: Any, b: Any) -> Any:
        rtol = 100 * float(np.finfo(b.dtype).eps)
        return getattr(s.linalg, name)(
            _hermitian(a) if is_hermitian else a, b, rtol=rtol, **options
        )[0]

    values = _REAL if name == "minres" else _COMPLEX
    return _of_matrix(f"linalg.{name}", solve, reals(3), values=values).but(tolerance=10)


def _matrix_free(s: Any, a: Any, d: Any, b: Any) -> Any:
    shifted = s.linalg.LinearOperator((3, 3), lambda x: a @ x + d * x, dtype=b.dtype)
    inverse = s.linalg.LinearOperator((3, 3), s.linalg.spilu(a.tocsc()).solve, dtype=b.dtype)
    return s.linalg.gmres(shifted, b, M=inverse, rtol=100 * float(np.finfo(b.dtype).eps))[0]


def _from_a_start(s: Any, a: Any, d: Any, b: Any, x0: Any) -> Any:
    rtol = 100 * float(np.finfo(b.dtype).eps)
    return s.linalg.gmres(a, b, x0, M=s.diags_array(d), rtol=rtol)[0]


def _incomplete(s: Any, b: Any) -> Any:
    """It has no derivative in its matrix."""
    return s.linalg.spilu(s.csc_array(((_DIAGONAL + 1).astype(b.dtype), _PLACES))).solve(b)


def _near_a_shift(s: Any, a: Any, d: Any, sigma: Any, v0: Any) -> Any:
    return _modes(s.linalg.eigsh(_hermitian(a), 2, s.diags_array(d), sigma=sigma, v0=v0))


def _kinds(s: Any, a: Any) -> Any:
    tests = [getattr(s, f"isspmatrix_{name}") for name in _FORMATS]
    matrices = a, s.csr_matrix(a), s.lil_matrix(a)
    answers = [[test(x) for test in (*tests, s.isspmatrix, s.issparse)] for x in matrices]
    families = [[isinstance(x, kind) for kind in (s.sparray, s.spmatrix)] for x in matrices]
    return a @ np.hstack([answers, families]).astype(a.dtype)


_CLASSES = [
    _row(
        "the formats",
        lambda s, x: [getattr(s, f"{a}_{b}")(x) for a in _FORMATS for b in _FAMILIES],
        reals(2, 2),
    ),
    _row("coo_matrix", lambda s, v: s.coo_matrix((v, _PLACES), (3, 4)).tocsc().data, _COMPLEX),
    _row("csc_array", lambda s, v: s.csc_array((v, [1, 0, 1], [0, 2, 2, 3])), reals(3)),
    _row("dia_array", lambda s, x: s.dia_array((x, [-1, 1]), (3, 4)), reals(2, 3)),
    _row("lil_matrix", _filled, reals(3), reals(2, 2)),
    _of_matrix("issparse", _kinds),
    _of_matrix("indexing", lambda s, a: (a[0, 0], a[1, 0], a[[2, 0]][:, 1:], a[[0, 1], [1, 0]])),
    _of_matrix("sums", lambda s, a: (a.sum(), a.sum(0), s.csr_matrix(a).mean(1), a.diagonal(1))),
    _of_matrix("max", lambda s, a: (a.max(), a.max(axis=0), (-a).min(axis=1))),
    _of_matrix(
        "arithmetic", lambda s, a, x: (a - a.T / x[0], a * x, a * a.T, a**2), reals(3, low=1)
    ),
    _of_matrix("products", lambda s, a, x: (a @ a, a @ x, x.T @ a), reals(3, 2), values=_COMPLEX),
]
_BUILDING = [
    _row("diags", lambda s, x, y: s.diags([y, x, y], [-1, 0, 2], (3, 4)), reals(3), reals()),
    _row("diags_array", lambda s, x: s.diags_array(x, offsets=1), complexes(2)),
    _row("spdiags", lambda s, x: s.spdiags(x, [0, 1], 3, 3), reals(2, 3)),
    _of_matrix(
        "eye",
        lambda s, a: [
            a + x.astype(a.dtype) for x in (s.eye(3, k=1), s.eye_array(3), s.identity(3))
        ],
    ),
    _of_matrix("kron", lambda s, a, x: (s.kron(a, x), s.kronsum(a, x)), reals(2, 2)),
    _of_matrix("bmat", lambda s, a: (s.bmat([[a, None], [a, a.T]]), s.block_array([[a], [a]]))),
    _of_matrix("hstack", lambda s, a: (s.hstack([a, a[:, :1]]), s.vstack([a, a[:1]]))),
    _of_matrix("block_diag", lambda s, a, x: s.block_diag([a, x]), reals(1, 2)),
    _of_matrix("tril", lambda s, a: (s.tril(a), s.triu(a, 1), s.find(a)[2])),
    _of_matrix("csgraph.laplacian", lambda s, a: s.csgraph.laplacian(a, True, True)),
    _of_matrix("csgraph.laplacian", lambda s, a: s.csgraph.laplacian(a, use_out_degree=True)),
    _row("csgraph.laplacian", lambda s, x: s.csgraph.laplacian(x, True), reals(3, 3, low=0.1)),
]
_SOLVING = [
    _of_matrix("linalg.spsolve", lambda s, a, b: s.linalg.spsolve(a, b), reals(3, 1)),
    _of_matrix("linalg.inv", lambda s, a: s.linalg.inv(a.tocsc())),
    _of_matrix(
        "linalg.splu",
        lambda s, a, b: (s.linalg.splu(a.tocsc()).solve(b, "H"), s.linalg.factorized(a.tocsc())(b)),
        complexes(3),
        values=_COMPLEX,
    ),
    _of_matrix(
        "linalg.spsolve_triangular",
        lambda s, a, b: s.linalg.spsolve_triangular(s.tril(a, format="csr"), b, unit_diagonal=True),
        reals(3),
    ),
    _iterative("cg", True),
    _iterative("minres", True, shift=0.5),
    *map(_iterative, ("bicg", "bicgstab", "cgs", "tfqmr")),
    _of_matrix("linalg.gmres", _matrix_free, reals(3, low=0), reals(3)).but(tolerance=10),
    _of_matrix("linalg.gmres", _from_a_start, reals(3, low=1), reals(3), reals(3)).but(
        tolerance=10
    ),
    _row("linalg.spilu", _incomplete, complexes(3)),
    _of_matrix(
        "linalg.aslinearoperator",
        lambda s, a, x: ((op := s.linalg.aslinearoperator(a)).H @ op - op.T * 2) @ x,
        reals(3),
        values=_COMPLEX,
    ),
    _of_matrix("linalg.eigsh", _near_a_shift, reals(3, low=1, high=1.2), reals(), reals(3)),
    _of_matrix(
        "linalg.eigsh", lambda s, a: _modes(s.linalg.eigsh(_hermitian(a), 1)), values=_COMPLEX
    ),
    _of_matrix("linalg.norm", lambda s, a: [s.linalg.norm(a, *x) for x in [(), (1,), (3, 1)]]),
    _of_matrix("linalg.matrix_power", lambda s, a: s.linalg.matrix_power(a / 9, 3)),
    _of_matrix("linalg.expm", lambda s, a: s.linalg.expm(a.tocsc() / -9)),
    _of_matrix("linalg.expm_multiply", lambda s, a, b: s.linalg.expm_multiply(a / -3, b), reals(3)),
]
CASES = [*_CLASSES, *_BUILDING, *_SOLVING]
