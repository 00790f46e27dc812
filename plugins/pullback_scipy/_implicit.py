"""Roots, fixed points and minimisers, differentiated by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import Callback, Function, Witness, nudged, witnessed
from pullback_scipy._common import Array, ConvergenceError, scipy
from pullback_scipy._fitting import minimize_vector
from pullback_scipy._packing import Packing, narrowed

Search: TypeAlias = Callable[["Equations", Array, Any], tuple[Array, Any]]
"""`search(equations, start, parameters)` gives a point, and SciPy's account of finding it."""

MOST_UNKNOWNS = 10_000
_NEWTON_STEPS = 8
_LARGEST_DRIFT = 0.01
_WORST_CONDITION = 1e14
_BESIDE_ZERO = 1e-100


class Equations:
    """`residual(x, p, *data)` is zero at the solution `x`. Both `x` and `p` are vectors."""

    def __init__(
        self, caller: str, residual: Callable[..., Any], search: Search, tol: float, is_traced: bool
    ):
        self.caller, self.search, self.tol = caller, search, tol
        self.objective = residual
        residual = pb.grad(residual) if caller == "argmin" else residual
        self.residual = Callback(residual, jit=False)
        self.jacobian = Callback(pb.jacobian(residual), jit=False)
        self.witness = Witness(caller, residual, is_traced=is_traced)


# Not pure: to solve again later would see what the function closes over as it is by then.
@pb.op(name="scipy.root")
def solution(start: Array, p: Array, *data: Array, equations: Equations) -> Array:
    equations.witness.confirm()
    with pb.device("cpu"), np.errstate(all="ignore"):
        x, account = equations.search(equations, start.copy(), (p, *data))
        x = _confirmed(equations, x, (p, *data), account)
    equations.witness.observe([(x, p, *data), (nudged(x), nudged(p), *data)])
    return x


@solution.backward
def _(g: pb.Tensor, out: pb.Tensor, p: pb.Tensor, data: Any, equations: Equations) -> Any:
    if not p.size:  # only the start is tracked, and the solution does not depend on it
        return [None] * (2 + len(data))
    g = witnessed(g, witness=equations.witness)
    multipliers = pb.linalg.solve(equations.jacobian.function(out, p, *data).T, -g)
    pull = pb.vjp(lambda p: equations.residual.function(out, p, *data), p)[1]
    return None, *pull(multipliers), *[None] * len(data)


def _confirmed(equations: Equations, x: Array, parameters: Any, account: Any) -> Array:
    """Accept a point only if Newton's step from it is small: a search's verdict can be wrong."""
    residual = equations.residual.on_arrays(*parameters)
    jacobian = equations.jacobian.on_arrays(*parameters)
    tol, is_differentiated = equations.tol, parameters[0].size > 0
    reason = f"Newton's method does not settle there to tol={tol:g}"
    for steps_left in reversed(range(_NEWTON_STEPS)):
        value, slope = residual(x), jacobian(x)
        if not value.any() and np.isfinite(x).all() and not is_differentiated:
            break
        inverse = _inverse(slope)
        if inverse is None or not np.isfinite(value).all():
            reason = "the Jacobian there is singular or not finite, so it has no derivative"
            raise _failure(equations, reason, value, account)
        step = inverse @ value
        x = x - step
        if (abs(step) <= tol * (tol + abs(x).max())).all():
            # Within its error, the point must fix the Jacobian. At a multiple root it does not, nor
            # where a small unknown is still far off. The diagonal does not depend on their units.
            beside = np.where(x == 0, 0, nudged(x, tol))
            drift = abs(np.einsum("ij,ji->i", inverse, jacobian(beside) - slope)).sum()
            if drift <= (tol**0.5 if steps_left else _LARGEST_DRIFT):
                break
            reason = "the Jacobian there is singular or jumps, so it has no derivative"
    else:
        raise _failure(equations, reason, value, account)
    if is_differentiated:
        # A kink's gradient is a convention. Beside a lasso's corner, the residual is far from 0.
        beside = np.where(x == 0, _BESIDE_ZERO, nudged(x, tol))
        if (abs(inverse @ residual(beside)) > tol**0.5 * (abs(x).max() + tol**0.5)).any():
            reason = "the residual jumps there, as the slope of abs does at 0"
            raise _failure(equations, reason, value, account)
    if equations.caller == "argmin" and not _is_positive_definite(slope):
        reason = "the Hessian there is not positive definite, so it is no strict minimum"
        raise _failure(equations, reason, value, account)
    return x


def _inverse(matrix: Array) -> Array | None:
    """Give the inverse, or None if it is singular to working precision in balanced units."""
    rows = abs(matrix).max(axis=1, keepdims=True)
    columns = abs(matrix / rows).max(axis=0, keepdims=True)
    balanced = matrix / rows / columns
    try:
        inverse = np.linalg.inv(balanced)
    except np.linalg.LinAlgError:
        return None
    condition = np.linalg.norm(balanced, 1) * np.linalg.norm(inverse, 1)
    return inverse / columns.T / rows.T if condition < _WORST_CONDITION else None


def _is_positive_definite(matrix: Array) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


def _failure(equations: Equations, reason: str, value: Array, account: Any) -> ConvergenceError:
    return ConvergenceError(
        f"{equations.caller} found no isolated solution. It stopped at a point whose largest "
        f"residual is {abs(value).max():.3g}, and {reason}. Try another start, method or tol.",
        account,
    )


def root(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "hybr",
    *,
    tol: float = 1e-8,
    options: dict[str, Any] | None = None,
) -> Any:
    """Give an `x` near `x0` at which `fun(x, *args)` is zero, differentiable in `args`.

    `x0` and `args` may be nested, and `fun` returns the structure of `x0`. The method and options
    are those of `scipy.optimize.root`, and `tol` bounds the relative error of `x`.
    """
    unknowns = Packing("root", x0)

    def residual(x: Tensor, *args: Any) -> pb.Tensor:
        return unknowns.pack(fun(unknowns.unpack(x), *args), "the residual")

    def search(equations: Equations, start: Array, parameters: Any) -> tuple[Array, Any]:
        uses_jacobian = method.lower() in ("hybr", "lm")
        found = scipy("optimize").root(
            equations.residual.on_arrays(*parameters),
            start,
            method=method,
            jac=equations.jacobian.on_arrays(*parameters) if uses_jacobian else None,
            options=options,
        )
        return found.x, found

    return narrowed(_solve(unknowns, args, residual, search, tol), (x0, args))


def fixed_point(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    tol: float = 1e-8,
    maxiter: int = 1000,
) -> Any:
    """Iterate `x = fun(x, *args)` from `x0` to its limit, which is differentiable in `args`."""
    unknowns = Packing("fixed_point", x0)

    def residual(x: Tensor, *args: Any) -> Tensor:
        return unknowns.pack(fun(unknowns.unpack(x), *args), "the iterate") - x

    def search(equations: Equations, x: Array, parameters: Any) -> tuple[Array, Any]:
        step_from = equations.residual.on_arrays(*parameters)
        for _ in range(maxiter):
            x = x + (step := step_from(x))
            if not np.isfinite(x).all():
                break
            if abs(step).max() <= tol * max(abs(x).max(), tol):
                return x, None
        raise ConvergenceError(
            f"fixed_point did not converge within {maxiter} iterations. Raise maxiter, or if the "
            "map is no contraction, find the root of fun(x) - x."
        )

    return narrowed(_solve(unknowns, args, residual, search, tol), (x0, args))


def argmin(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "BFGS",
    *,
    tol: float = 1e-8,
    options: dict[str, Any] | None = None,
) -> Any:
    """Give a strict local minimiser of `fun(x, *args)`, differentiable in `args`.

    The method and options are those of `scipy.optimize.minimize`. There are no constraints.
    """
    unknowns = Packing("argmin", x0)

    def objective(x: Tensor, *args: Any) -> Any:
        return fun(unknowns.unpack(x), *args)

    def search(equations: Equations, start: Array, parameters: Any) -> tuple[Array, Any]:
        fixed = [pb.tensor(array) for array in parameters]
        found = minimize_vector(
            lambda x: equations.objective(x, *fixed), start, method, tol=tol, options=options
        )
        if not np.isfinite(found.fun):  # its gradient can be finite all the same, as that of log is
            raise ConvergenceError(
                f"argmin stopped where the objective is {found.fun}. Try another start or method.",
                found,
            )
        return found.x, found

    return narrowed(_solve(unknowns, args, objective, search, tol), (x0, args))


def _solve(unknowns: Packing, args: Any, fun: Any, search: Search, tol: float) -> Any:
    caller, size = unknowns.caller, unknowns.vector.size
    if not 0 < size <= MOST_UNKNOWNS:
        raise ValueError(
            f"{caller} uses a dense Jacobian, and takes 1 to {MOST_UNKNOWNS:,} unknowns, not "
            f"{size:,}. For a large system, take Newton steps with sparse_jacobian and spsolve."
        )
    if not 0 < tol < 1:
        raise ValueError(f"{caller}: tol must be between 0 and 1, not {tol}")
    function = Function(caller, fun, [unknowns.vector], args)
    closed, parameters = function.closed, Packing(caller, function.parameters)
    dtypes = [x.dtype for x in function.parameters]

    def packed(x: Tensor, p: Tensor, *data: Tensor) -> Any:
        return closed(x, *map(pb.astype, parameters.unpack(p), dtypes), *data)

    equations = Equations(caller, packed, search, tol, function.is_traced)
    with function.running():
        x = solution(unknowns.vector, parameters.vector, *function.data, equations=equations)
    return unknowns.unpack(x)
