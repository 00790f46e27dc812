"""Roots, fixed points and minimisers, differentiated by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, ConvergenceError, scipy
from pullback_scipy._fitting import minimize_vector
from pullback_scipy._packing import Arguments, Packing

Residual: TypeAlias = Callable[[Any, Any], Any]
"""A function of the unknowns and the parameters, both vectors, that is zero at the solution."""

_NEWTON_STEPS = 4


@pb.op(name="scipy.root", pure=True)
def solution(start: Array, p: Array, *, residual: Residual, search: Callable[..., Array]) -> Array:
    with pb.device("cpu"):
        return search(start.copy(), pb.tensor(p))


def _through_solution(g: pb.Tensor, out: pb.Tensor, p: pb.Tensor, residual: Residual) -> Any:
    jacobian = pb.jacobian(residual)(out, p)
    try:
        multipliers = pb.linalg.solve(jacobian.T, -g)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "the Jacobian is singular at this solution, so the solution has no derivative"
        ) from None
    return pb.vjp(lambda p: residual(out, p), p)[1](multipliers)[0]


solution.backward(start=None, p=_through_solution)


def _refine(
    caller: str, residual: Residual, x: Array, p: pb.Tensor, tol: float, found: Any
) -> Array:
    """Accept a point only if Newton's step from it is small: a search's verdict can be wrong."""
    for _ in range(_NEWTON_STEPS):
        value = residual(pb.tensor(x), p).numpy()
        if not value.any():
            return x
        jacobian = pb.jacobian(residual)(x, p).numpy()
        if not (np.isfinite(value).all() and np.isfinite(jacobian).all()):
            break
        try:
            step = np.linalg.solve(jacobian, value)
        except np.linalg.LinAlgError:
            break
        x = x - step
        if (abs(step) <= tol * (tol + abs(x).max())).all():
            return x
    raise ConvergenceError(
        f"{caller} did not converge to an isolated solution: the largest residual is "
        f"{abs(value).max():.3g}. Try another start or method, or a larger tol.",
        found,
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
    """Give the `x` near `x0` at which `fun(x, *args)` is zero, differentiable in `args`.

    `x0` and `args` may be nested, and `fun` returns the structure of `x0`. The method and options
    are those of `scipy.optimize.root`, and `tol` bounds the relative error of `x`.
    """
    unknowns, arguments = Packing("root", x0), Arguments("root", args)

    def residual(x: pb.Tensor, p: pb.Tensor) -> pb.Tensor:
        return unknowns.pack(fun(unknowns.unpack(x), *arguments.unpack(p)), "the residual")

    def search(start: Array, p: pb.Tensor) -> Array:
        def jacobian(x: Array) -> Any:
            return pb.jacobian(residual)(x, p).numpy().copy()

        found = scipy("optimize").root(
            lambda x: residual(pb.tensor(x), p).numpy().copy(),
            start,
            method=method,
            jac=jacobian if method.lower() in ("hybr", "lm") else None,
            options=options,
        )
        return _refine("root", residual, found.x, p, tol, found)

    return _solve(unknowns, arguments, residual, search)


def fixed_point(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    tol: float = 1e-8,
    maxiter: int = 1000,
) -> Any:
    """Iterate `x = fun(x, *args)` from `x0` to its limit, which is differentiable in `args`."""
    unknowns, arguments = Packing("fixed_point", x0), Arguments("fixed_point", args)

    def residual(x: pb.Tensor, p: pb.Tensor) -> Any:
        return unknowns.pack(fun(unknowns.unpack(x), *arguments.unpack(p)), "the iterate") - x

    def search(x: Array, p: pb.Tensor) -> Array:
        for _ in range(maxiter):
            step = residual(pb.tensor(x), p).numpy()
            x = x + step
            if not np.isfinite(x).all():
                break
            if abs(step).max() <= tol * (tol + abs(x).max()):
                return _refine("fixed_point", residual, x, p, tol, None)
        raise ConvergenceError(
            f"fixed_point did not converge within {maxiter} iterations. Raise maxiter, or if the "
            "map is no contraction, find the root of fun(x) - x."
        )

    return _solve(unknowns, arguments, residual, search)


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
    unknowns, arguments = Packing("argmin", x0), Arguments("argmin", args)

    def objective(x: pb.Tensor, p: pb.Tensor) -> Any:
        return fun(unknowns.unpack(x), *arguments.unpack(p))

    residual = pb.grad(objective)

    def search(start: Array, p: pb.Tensor) -> Array:
        found = minimize_vector(lambda x: objective(x, p), start, method, tol=tol, options=options)
        x = _refine("argmin", residual, found.x, p, tol, found)
        try:
            np.linalg.cholesky(pb.jacobian(residual)(x, p).numpy())
        except np.linalg.LinAlgError:
            raise ConvergenceError(
                "argmin stopped where the Hessian is not positive definite, which is no strict "
                "minimum. Try another start, or add a regulariser.",
                found,
            ) from None
        return x

    return _solve(unknowns, arguments, residual, search)


def _solve(unknowns: Packing, arguments: Arguments, residual: Residual, search: Any) -> Any:
    if not unknowns.vector.size:
        raise ValueError("x0 is empty, so there is nothing to solve for")
    found = solution(unknowns.vector, arguments.vector, residual=residual, search=search)
    return unknowns.unpack(found)
