"""Solves by LU factors, whole or incomplete."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, batch_solves, check_system, on_cpu, scipy
from pullback_scipy._factors import Factors
from pullback_scipy._operands import tensors
from pullback_scipy._pattern import Pattern
from pullback_scipy._unsupported import refuses
from pullback_scipy.sparse._base import Sparse, as_sparse, issparse
from pullback_scipy.sparse._building import eye, tril, triu
from pullback_scipy.sparse._entries import Entries


def square(caller: str, A: Any) -> Sparse:
    matrix = as_sparse(A, "cpu")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{caller} needs a square matrix, not shape {matrix.shape}")
    return matrix


def _own(matrix: Sparse, ordering: str | None) -> Sparse:
    """Give a copy that no later write changes, and whose factors take this ordering."""
    own = matrix.copy()
    own._factors = Factors(own.rows, own.columns, own._pattern.shape, ordering)
    return own


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """Solve `A @ x = b`. Derivatives, and later solves with the same matrix, reuse the factors."""
    matrix = square("spsolve", A)
    matrix = matrix if permc_spec is None else _own(matrix, permc_spec)
    right = as_sparse(b, matrix.values.device).toarray() if issparse(b) else matrix._dense(b)
    if right.shape[1:] == (1,):
        right = right[:, 0]
    x = matrix._solve("spsolve", right)
    if issparse(b) and x.ndim == 2:
        return matrix._like(Entries.of_dense(x), matrix._result_format)
    return x


def inv(A: Any) -> Any:
    """Give the inverse, as a sparse matrix."""
    matrix = square("inv", A)
    inverse = matrix._solve("inv", np.eye(matrix.shape[0], dtype=np.float32))
    return matrix._like(Entries.of_dense(inverse), matrix._result_format)


def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """Solve `A @ x = b` from one triangle of `A`."""
    matrix, skipped = square("spsolve_triangular", A), int(unit_diagonal)
    triangle = tril(matrix, -skipped) if lower else triu(matrix, skipped)
    if unit_diagonal:
        with pb.device(matrix.values.device):
            triangle = triangle + eye(matrix.shape[0], dtype=matrix.dtype)
    return _own(triangle, "NATURAL")._solve("spsolve_triangular", b)


class Factorisation:
    """What `splu` and `spilu` give. It has `shape` and `solve`, and does not show its factors."""

    def __init__(self, size: int, solve: Callable[[Tensor, bool], Tensor]) -> None:
        self.shape, self._solve = (size, size), solve

    def solve(self, rhs: Any, trans: str = "N") -> Tensor:
        """Solve with the matrix, with its transpose ("T"), or with that one's conjugate ("H")."""
        if trans not in ("N", "T", "H"):
            raise ValueError(f'solve: trans must be "N", "T" or "H", not {trans!r}')
        (right,) = tensors(rhs)
        check_system("solve", self.shape, right.shape)
        if trans == "H":
            return pb.conj(self._solve(pb.conj(right), True))
        return self._solve(right, trans == "T")


@refuses("diag_pivot_thresh", "relax", "panel_size", "options")
def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: Any = None,
) -> Factorisation:
    """Give an object whose `solve` reuses the LU factors, which its first call computes."""
    matrix = _own(square("splu", A).asformat("coo"), permc_spec)
    flipped = matrix.T
    return Factorisation(
        matrix.shape[0], lambda b, transposed: (flipped if transposed else matrix)._solve("splu", b)
    )


def factorized(A: Any) -> Callable[[Any], Tensor]:
    """Give a function that solves `A @ x = b` for any `b`, with one factorisation."""
    return splu(A).solve


class _Incomplete:
    """A pattern and SciPy's options, with the incomplete factors of the values last seen."""

    def __init__(self, pattern: Pattern, options: dict[str, Any]) -> None:
        self._pattern, self._options = pattern, options
        self._last: tuple[Array, Any] | None = None

    def of(self, values: Array) -> Any:
        last = self._last
        if last is None or last[0].dtype != values.dtype or not np.array_equal(last[0], values):
            matrix = self._pattern.holding(values).tocsc(copy=True)
            lu = scipy("sparse.linalg").spilu(matrix, **self._options)
            last = self._last = values.copy(), lu
        return last[1]


@pb.op(name="scipy.spilu", pure=True, holomorphic=True, fixed_shape=True)
def incomplete_solve(values: Array, b: Array, *, factors: Any, transposed: bool) -> Array:
    """Solve with the `SuperLU` that `factors.of(values)` gives."""
    dtype = np.result_type(values, b, np.float32)
    lu = factors.of(values.astype(dtype, copy=False))
    return np.asarray(lu.solve(b.astype(dtype), "T" if transposed else "N"))


def _no_derivative(g: Tensor) -> Tensor:
    raise pb.errors.RuleError(
        "spilu has no derivative in its matrix, since the entries that it drops depend on their "
        "values. Pass it as the preconditioner M of an iterative solver, or use splu."
    )


batch_solves(incomplete_solve)
incomplete_solve.backward(
    values=_no_derivative,
    b=lambda g, values, factors, transposed: incomplete_solve(
        values, g, factors=factors, transposed=not transposed
    ),
)


def spilu(
    A: Any,
    drop_tol: float | None = None,
    fill_factor: float | None = None,
    drop_rule: str | None = None,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: Any = None,
) -> Factorisation:
    """Give a preconditioner, whose `solve` is approximate and has no gradient in `A`."""
    matrix = square("spilu", A)
    values = on_cpu("spilu", matrix.values).copy()
    factors = _Incomplete(
        matrix._pattern,
        {
            "drop_tol": drop_tol, "fill_factor": fill_factor, "drop_rule": drop_rule,
            "permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, "relax": relax,
            "panel_size": panel_size, "options": options,
        },
    )  # fmt: skip
    return Factorisation(
        matrix.shape[0],
        lambda b, transposed: incomplete_solve(
            values, on_cpu("spilu", b), factors=factors, transposed=transposed
        ),
    )
