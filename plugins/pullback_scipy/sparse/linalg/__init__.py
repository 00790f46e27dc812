"""Solves and eigenvalues of sparse matrices and linear operators, as in `scipy.sparse.linalg`."""

from typing import Any as _Any

from pullback_scipy.sparse._adopted import left_to_scipy
from pullback_scipy.sparse._formats import matrix_power
from pullback_scipy.sparse.linalg._adopted import STAND_INS
from pullback_scipy.sparse.linalg._direct import (
    factorized,
    inv,
    spilu,
    splu,
    spsolve,
    spsolve_triangular,
)
from pullback_scipy.sparse.linalg._eigen import eigsh
from pullback_scipy.sparse.linalg._functions import expm, expm_multiply, norm
from pullback_scipy.sparse.linalg._iterative import bicg, bicgstab, cg, cgs, gmres, minres, tfqmr
from pullback_scipy.sparse.linalg._operators import LinearOperator, aslinearoperator

__all__ = [
    "LinearOperator", "aslinearoperator", "bicg", "bicgstab", "cg", "cgs", "eigsh", "expm",
    "expm_multiply", "factorized", "gmres", "inv", "matrix_power", "minres", "norm", "spilu",
    "splu", "spsolve", "spsolve_triangular", "tfqmr",
]  # fmt: skip


def _stand_ins() -> dict[_Any, _Any]:
    return left_to_scipy("sparse.linalg", __all__) | STAND_INS
