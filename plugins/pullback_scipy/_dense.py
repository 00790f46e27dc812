"""The three functions of `pullback_scipy.linalg` that the package also exports by itself.

They let infinities and NaNs through, and keep NumPy's arrays on the CPU under any default device.
"""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback_scipy import linalg
from pullback_scipy.linalg import _functions, _solves

# Release 0.1.0 pickled these two ops by their place here.
exponential, substitute = _functions.exponential, _solves.substitute


def expm(a: Any) -> pb.Tensor:
    """Give the exponential of a square matrix, or of each in a stack."""
    with pb.device("cpu"):
        return linalg.expm(a)


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> pb.Tensor:
    """Solve `a @ x = b` from one triangle of `a`, as `scipy.linalg.solve_triangular` does."""
    with pb.device("cpu"):
        return linalg.solve_triangular(a, b, trans, lower, unit_diagonal, check_finite=False)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> pb.Tensor:
    """Solve `a @ x = b` from a Cholesky factor: `cho_solve((pb.linalg.cholesky(a), True), b)`."""
    with pb.device("cpu"):
        return linalg.cho_solve(c_and_lower, b, check_finite=False)
