"""One system on NumPy arrays: SciPy searches, and a dense Jacobian confirms the answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import nudged
from pullback_scipy._common import Array, ConvergenceError, scipy
from pullback_scipy._fitting import minimize_vector
from pullback_scipy._implicit._newton import BESIDE_ZERO
from pullback_scipy._implicit._problem import NEWTON, Problem, usual_method

_NEWTON_STEPS = 8
_LARGEST_DRIFT = 0.01
_WORST_CONDITION = 1e14


def search(problem: Problem, start: Array, inputs: Sequence[Tensor]) -> tuple[Array, Any]:
    """Give a point, and SciPy's result."""
    method = usual_method(problem.caller) if problem.method == NEWTON else problem.method
    if problem.is_minimum:
        return _minimise(problem, method, start, inputs)
    residual, jacobian = _on_arrays(problem, inputs)
    if problem.method == "iteration":
        return _iterate(problem, residual, start), None
    method = "hybr" if method == "iteration" else method
    found = scipy("optimize").root(
        residual,
        start,
        method=method,
        jac=jacobian if method in ("hybr", "lm") else None,
        options=problem.options,
    )
    return found.x, found


def _on_arrays(problem: Problem, inputs: Sequence[Tensor]) -> list[Callable[[Array], Array]]:
    """Give the residual and its Jacobian, as functions of the unknowns alone."""

    def of_unknowns(function: Callable[..., Tensor]) -> Callable[[Array], Array]:
        return lambda x: np.array(function(pb.tensor(x), *inputs).numpy())

    return [of_unknowns(problem.residual), of_unknowns(pb.jacobian(problem.residual))]


def _minimise(
    problem: Problem, method: str, start: Array, inputs: Sequence[Tensor]
) -> tuple[Array, Any]:
    found = minimize_vector(
        lambda x: problem.function(x, *inputs),
        start,
        method,
        tol=problem.tol,
        options=problem.options,
    )
    if not np.isfinite(found.fun):  # its gradient can be finite all the same, as that of log is
        raise ConvergenceError(
            f"argmin stopped where the objective is {found.fun}. Try another start or method.",
            found,
        )
    return found.x, found


def _iterate(problem: Problem, step_from: Callable[[Array], Array], x: Array) -> Array:
    for _ in range(problem.most_steps):
        x = x + (step := step_from(x))
        if not np.isfinite(x).all():
            break
        if abs(step).max() <= problem.tol * max(abs(x).max(), problem.tol):
            return x
    raise unsettled(problem)


def unsettled(problem: Problem) -> ConvergenceError:
    if problem.method == "iteration":
        return ConvergenceError(
            f"fixed_point did not converge within {problem.most_steps} iterations. Raise maxiter, "
            'or if the map contracts slowly or not at all, pass method="newton".'
        )
    return ConvergenceError(
        f"{problem.caller} did not converge. Newton's method met a value that is not finite, or a "
        "Jacobian that is singular or too ill-conditioned for an iterative solve, or it took over "
        f"{problem.most_steps} steps. Try another start, scale or precondition the equations, or "
        "raise maxiter or inner_maxiter."
    )


def confirm(problem: Problem, x: Array, inputs: Sequence[Tensor], result: Any) -> Array:
    """Accept a point only if Newton's step from it is small: a search's verdict can be wrong."""
    residual, jacobian = _on_arrays(problem, inputs)
    tol, is_differentiated = problem.tol, problem.tracked > 0
    reason = f"Newton's method does not settle there to tol={tol:g}"
    for steps_left in reversed(range(_NEWTON_STEPS)):
        value, slope = residual(x), jacobian(x)
        if not value.any() and np.isfinite(x).all() and not is_differentiated:
            break
        inverse = _inverse(slope)
        if inverse is None or not np.isfinite(value).all():
            reason = "the Jacobian there is singular or not finite, so it has no derivative"
            raise _failure(problem, reason, value, result)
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
        raise _failure(problem, reason, value, result)
    if is_differentiated:
        # A kink's gradient is a convention. Beside a lasso's corner, the residual is far from 0.
        beside = np.where(x == 0, BESIDE_ZERO, nudged(x, tol))
        if (abs(inverse @ residual(beside)) > tol**0.5 * (abs(x).max() + tol**0.5)).any():
            reason = "the residual jumps there, as the slope of abs does at 0"
            raise _failure(problem, reason, value, result)
    if problem.is_minimum and not _is_positive_definite(slope):
        reason = "the Hessian there is not positive definite, so it is no strict minimum"
        raise _failure(problem, reason, value, result)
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


def _failure(problem: Problem, reason: str, value: Array, result: Any) -> ConvergenceError:
    return ConvergenceError(
        f"{problem.caller} found no isolated solution. It stopped at a point whose largest "
        f"residual is {abs(value).max():.3g}, and {reason}. Try another start, method or tol.",
        result,
    )
