"""The entry point. Each hook imports what it needs, since every pullback program loads this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pullback as pb

pb.require_interface("1.1")


@pb.hookimpl
def pullback_ops() -> list[pb.Op]:
    from pullback_scipy import (
        _callback,
        _checked,
        _colouring,
        _cosines,
        _eigenpairs,
        _factors,
        _pattern,
    )  # fmt: skip
    from pullback_scipy._implicit import _searches, _solution
    from pullback_scipy._ode import _events, _flow
    from pullback_scipy.integrate import _ivp, _leibniz
    from pullback_scipy.linalg import (
        _banded,
        _eigen,
        _equations,
        _functions,
        _lu,
        _orthogonal,
        _solves,
        _toeplitz,
        _tridiagonal,
    )  # fmt: skip
    from pullback_scipy.signal import _recursion
    from pullback_scipy.sparse.linalg import _direct, _iterative
    from pullback_scipy.sparse.linalg._eigen import arpack
    from pullback_scipy.spatial import _gaps
    from pullback_scipy.special import _bessel, _lambert
    from pullback_scipy.stats import _quantiles

    return [
        # Checks
        _callback.witnessed, _checked.checked_op, _colouring.complete,
        # Dense matrices
        _banded.banded_solve, _eigen.hermitian_signs, _eigen.pencil_order, _equations.riccati,
        _equations.schur_form, _equations.sylvester_op, _functions.exponential,
        _functions.logarithm, _functions.square_root, _lu.factorise, _lu.row_order,
        _orthogonal.column_order, _orthogonal.unitary_factor, _solves.substitute,
        _toeplitz.levinson, _tridiagonal.tridiagonal_pairs,
        # Sparse matrices
        _direct.incomplete_solve, _eigenpairs.bordered_solve, _eigenpairs.eigenvalues,
        _eigenpairs.eigenvectors, _factors.solve, _iterative.iterate, _pattern.product_op, arpack,
        # Roots
        _searches.observed, _searches.searched, _solution.implicit, _solution.solution,
        _solution.traced_solution, _solution.verified,
        # Integrals and differential equations
        _events.crossings, _events.transversal, _flow.adjoint, _flow.flow, _ivp.steps,
        _leibniz.integral,
        # Signals, distances, special functions and distributions
        _cosines.orthogonal, _recursion.recursion, _gaps.power_sums, _gaps.slopes,
        _bessel.spherical, _lambert.lambert, _quantiles.draw, _quantiles.quantile,
    ]  # fmt: skip


@pb.hookimpl
def pullback_cases() -> list[pb.testing.Case]:
    from pullback_scipy._table import cases_by_module

    return [case for cases in cases_by_module().values() for case in cases]


@pb.hookimpl
def pullback_stand_ins(module: str) -> Mapping[Any, Any] | None:
    if module.partition(".")[0] != "scipy" or "._" in module:
        return None
    from pullback_scipy._stand_ins import StandIns

    return StandIns(module)
