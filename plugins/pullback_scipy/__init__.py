"""SciPy's solvers, differentiable to any order, and SciPy's modules under their own names.

Each solver is an op whose forward calls SciPy, and whose rule is another solve. In reading order:

- `_dense`, `_sparse` and `_factors`: linear algebra, where the pattern is plainest.
- `_packing`: nested parameters as one vector. `_fitting`: `minimize` and `least_squares`.
- `_closures`: the user's function, with its tensors made arguments. `_callback`: SciPy's calls.
- `_implicit`: roots and fixed points. `_ode`: differential equations. Each lists its files.
- `_sparsity` and `_colouring`: a Jacobian's pattern, and then its values.
- The public modules, such as `stats`, which `_stand_ins` hands to `pb.adopt`.
- `_common`, `_operands`, `_reals`, `_shapes`, `_checked`, `_looping`, `_unsupported`: shared.
- `_plugin`: the hooks. `_table`: the samples for `pullback check`. `_listing`: the manual's list.

Every pullback program imports this package for its entry point, so names load on first use.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from pullback_scipy._colouring import sparse_hessian, sparse_jacobian
    from pullback_scipy._common import ConvergenceError
    from pullback_scipy._dense import cho_solve, expm, solve_triangular
    from pullback_scipy._fitting import least_squares, minimize
    from pullback_scipy._implicit._functions import argmin, fixed_point, root
    from pullback_scipy._ode._events import Event, Occurrences
    from pullback_scipy._ode._odeint import odeint
    from pullback_scipy._sparse import SparseMatrix, spsolve
    from pullback_scipy._sparsity import jacobian_sparsity

__all__ = [
    "ConvergenceError", "Event", "Occurrences", "SparseMatrix", "argmin", "cho_solve", "expm",
    "fixed_point", "jacobian_sparsity", "least_squares", "minimize", "odeint", "root",
    "solve_triangular", "sparse_hessian", "sparse_jacobian", "spsolve",
]  # fmt: skip

_MODULES = {
    "_colouring": ("sparse_hessian", "sparse_jacobian"),
    "_common": ("ConvergenceError",),
    "_dense": ("cho_solve", "expm", "solve_triangular"),
    "_ode._events": ("Event", "Occurrences"),
    "_fitting": ("least_squares", "minimize"),
    "_implicit._functions": ("argmin", "fixed_point", "root"),
    "_ode._odeint": ("odeint",),
    "_sparse": ("SparseMatrix", "spsolve"),
    "_sparsity": ("jacobian_sparsity",),
}


def __getattr__(name: str) -> _typing.Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(_importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
