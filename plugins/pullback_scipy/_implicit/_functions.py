"""`root`, `fixed_point` and `argmin`: each states its problem as a system of equations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import Tensor
from pullback_scipy._callback import Witness
from pullback_scipy._closures import ClosedFunction
from pullback_scipy._implicit._problem import MOST_DENSE_UNKNOWNS, NEWTON, Problem, usual_method
from pullback_scipy._implicit._solution import solved
from pullback_scipy._operands import device_of
from pullback_scipy._packing import Packing, narrowed

_MOST_STEPS = 1000
_MOST_PRODUCTS = 50_000
_DENSE_METHODS = ("hybr", "lm", "bfgs", "dogleg", "trust-exact", "slsqp")


def root(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "hybr",
    *,
    tol: float = 1e-8,
    options: dict[str, Any] | None = None,
) -> Any:
    """Give an `x` near `x0` at which `fun(x, *args)` is zero.

    It is differentiable in `args` and in what `fun` closes over. `x0` and `args` may be nested, and
    `fun` returns the structure of `x0`.

    Args:
        method: One of `scipy.optimize.root`, or "newton" for Newton's method as a compiled loop.
            The default becomes "newton" under `vmap`, on a GPU and for over 500 unknowns.
        tol: The most relative error in `x`.
        options: SciPy's. For "newton", `maxiter` limits the steps, and `inner_maxiter` the products
            with the Jacobian in each linear solve.
    """
    unknowns = Packing("root", x0, device_of(x0, args, default="cpu"))

    def residual(x: Tensor, *args: Any) -> Tensor:
        return unknowns.pack(fun(unknowns.unpack(x), *args), "the residual")

    return narrowed(_solve(unknowns, residual, args, method, tol, options), (x0, args))


def fixed_point(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    tol: float = 1e-8,
    maxiter: int = 1000,
    method: str = "iteration",
    inner_maxiter: int | None = None,
) -> Any:
    """Iterate `x = fun(x, *args)` from `x0` to its limit, which is differentiable as `root` is.

    Args:
        method: "newton" takes Newton's steps, for a map that contracts slowly or not at all.
        inner_maxiter: The most products with the Jacobian in each linear solve.
    """
    if method not in ("iteration", NEWTON):
        raise ValueError(f'fixed_point: method must be "iteration" or "newton", not {method!r}')
    unknowns = Packing("fixed_point", x0, device_of(x0, args, default="cpu"))

    def residual(x: Tensor, *args: Any) -> Tensor:
        return unknowns.pack(fun(unknowns.unpack(x), *args), "the iterate") - x

    options = {"maxiter": maxiter, "inner_maxiter": inner_maxiter}
    return narrowed(_solve(unknowns, residual, args, method, tol, options), (x0, args))


def argmin(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "BFGS",
    *,
    tol: float = 1e-8,
    options: dict[str, Any] | None = None,
) -> Any:
    """Give a strict local minimiser of `fun(x, *args)`, which is differentiable as `root` is.

    The method and options are those of `scipy.optimize.minimize`, or "newton" as for `root`. There
    are no constraints.
    """
    unknowns = Packing("argmin", x0, device_of(x0, args, default="cpu"))

    def objective(x: Tensor, *args: Any) -> Any:
        return fun(unknowns.unpack(x), *args)

    return narrowed(_solve(unknowns, objective, args, method, tol, options), (x0, args))


def _solve(
    unknowns: Packing,
    fun: Callable[..., Any],
    args: tuple[Any, ...],
    method: str,
    tol: float,
    options: dict[str, Any] | None,
) -> Any:
    caller, start, method = unknowns.caller, unknowns.vector, method.lower()
    if not start.size:
        raise ValueError(f"{caller}: x0 is empty, so there is nothing to solve for")
    if not 0 < tol < 1:
        raise ValueError(f"{caller}: tol must be between 0 and 1, not {tol}")
    is_usual = method == usual_method(caller) and not options
    if start.size > MOST_DENSE_UNKNOWNS and method in _DENSE_METHODS and not is_usual:
        raise ValueError(
            f"{caller}: {method} holds a dense matrix, and takes at most {MOST_DENSE_UNKNOWNS:,} "
            f'unknowns, not {start.size:,}. Pass method="newton".'
        )

    def attempt(function: ClosedFunction) -> Tensor:
        problem = problem_of(unknowns, function, method, tol, options)
        with function.running():
            return solved(problem, start, [*function.parameters, *function.data])

    function = ClosedFunction(caller, fun, [start], args)
    try:
        return unknowns.unpack(attempt(function))
    except np.linalg.LinAlgError:
        if not function.is_traced:
            raise
    # The function may catch that error, as when a matrix is not positive. Its trace cannot.
    return unknowns.unpack(attempt(ClosedFunction(caller, fun, [start], args, trace=False)))


def problem_of(
    unknowns: Packing,
    function: ClosedFunction,
    method: str,
    tol: float = 1e-8,
    options: dict[str, Any] | None = None,
) -> Problem:
    caller, size, tracked = unknowns.caller, unknowns.vector.size, len(function.parameters)
    is_own = method == NEWTON or caller == "fixed_point"
    steps, products = _limits(caller, size, options if is_own else None)
    return Problem(
        caller, function.closed, size, unknowns.device, tracked, tracked + len(function.data),
        method, float(tol), steps, products, None if is_own else options,
        Witness(caller, function.closed, is_traced=function.closed.is_pure),
    )  # fmt: skip


def _limits(caller: str, size: int, options: dict[str, Any] | None) -> list[int]:
    """Give the most steps of a search, and the most products in a linear solve."""
    limits = {"maxiter": _MOST_STEPS, "inner_maxiter": min(4 * size + 200, _MOST_PRODUCTS)}
    for name, value in (options or {}).items():
        if name not in limits:
            raise ValueError(f'{caller}: "newton" has the options {[*limits]}, and not {name!r}')
        if value is not None:
            limits[name] = operator.index(value)
    return [*limits.values()]
