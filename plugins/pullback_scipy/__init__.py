"""SciPy's solvers, differentiable to any order.

Every pullback program loads this module as a plugin, so the rest loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

import pullback as pb

if TYPE_CHECKING:
    from pullback_scipy._colouring import sparse_hessian, sparse_jacobian
    from pullback_scipy._common import ConvergenceError
    from pullback_scipy._dense import cho_solve, expm, solve_triangular
    from pullback_scipy._fitting import least_squares, minimize
    from pullback_scipy._implicit import argmin, fixed_point, root
    from pullback_scipy._ode import odeint
    from pullback_scipy._sparse import SparseMatrix, spsolve
    from pullback_scipy._sparsity import jacobian_sparsity

__all__ = [
    "ConvergenceError", "SparseMatrix", "argmin", "cho_solve", "expm", "fixed_point",
    "jacobian_sparsity", "least_squares", "minimize", "odeint", "root", "solve_triangular",
    "sparse_hessian", "sparse_jacobian", "spsolve",
]  # fmt: skip

_MODULES = {
    "_colouring": ("sparse_hessian", "sparse_jacobian"),
    "_common": ("ConvergenceError",),
    "_dense": ("cho_solve", "expm", "solve_triangular"),
    "_fitting": ("least_squares", "minimize"),
    "_implicit": ("argmin", "fixed_point", "root"),
    "_ode": ("odeint",),
    "_sparse": ("SparseMatrix", "spsolve"),
    "_sparsity": ("jacobian_sparsity",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


@pb.hookimpl
def pullback_ops() -> list[pb.Op]:
    from pullback_scipy import _dense, _implicit, _ode, _sparse

    return [
        _dense.exponential, _dense.substitute, _implicit.solution, _ode.flow, _ode.adjoint,
        _sparse.solve,
    ]  # fmt: skip
