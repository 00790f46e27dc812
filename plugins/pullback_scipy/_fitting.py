"""SciPy's optimisers over nested parameters, with exact derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, ConvergenceError, scipy
from pullback_scipy._packing import Packing

_WITHOUT_GRADIENTS = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
_WITH_HESSIANS = ("dogleg", "trust-exact")


def minimize_vector(f: Callable[[Any], Any], start: Array, method: str, **options: Any) -> Any:
    """Call SciPy with the derivatives that the method uses."""

    def value_and_gradient(x: Array) -> tuple[float, Array]:
        value, gradient = pb.value_and_grad(f)(x)
        return value.item(), gradient.numpy().copy()

    name, minimize = method.lower(), scipy("optimize").minimize
    if name in _WITH_PRODUCTS:
        options["hessp"] = lambda x, v: pb.hvp(f, (x,), (v,)).numpy().copy()
    elif name in _WITH_HESSIANS:
        options["hess"] = lambda x: pb.hessian(f)(x).numpy().copy()
    with pb.device("cpu"):
        if name in _WITHOUT_GRADIENTS:
            return minimize(
                lambda x: pb.asarray(f(pb.tensor(x))).item(), start, method=method, **options
            )
        return minimize(value_and_gradient, start, method=method, jac=True, **options)


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "L-BFGS-B",
    *,
    bounds: tuple[Any, Any] | None = None,
    tol: float | None = None,
    callback: Callable[[Any], Any] | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Minimise `fun(x, *args)` by `scipy.optimize.minimize`, or raise `ConvergenceError`.

    The result is SciPy's, with `x` as NumPy arrays in the structure of `x0`. To differentiate the
    minimiser, use `argmin`.

    Args:
        bounds: `(lower, upper)`, each one number or a tree like `x0`.
        callback: Gets the parameters after each iteration.
    """
    packing = Packing("minimize", x0)
    result = minimize_vector(
        lambda x: fun(packing.unpack(x), *args),
        packing.vector.numpy().copy(),
        method,
        bounds=None if bounds is None else _bounds(packing, bounds),
        tol=tol,
        callback=None if callback is None else lambda x, *_: callback(packing.unpack(x)),
        options=options,
    )
    return _converged("minimize", result, packing, result.fun)


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    bounds: tuple[Any, Any] = (-np.inf, np.inf),
    **options: Any,
) -> Any:
    """Minimise the squares of `fun(x, *args)`, which may be nested, or raise `ConvergenceError`.

    The bounds and the result are as in `minimize`. The options are those of
    `scipy.optimize.least_squares`.
    """
    packing = Packing("least_squares", x0)

    def residuals(x: pb.Tensor) -> pb.Tensor:
        return Packing("least_squares", fun(packing.unpack(x), *args)).vector

    with pb.device("cpu"):
        result = scipy("optimize").least_squares(
            lambda x: residuals(pb.tensor(x)).numpy().copy(),
            packing.vector.numpy().copy(),
            jac=lambda x: pb.jacobian(residuals)(x).numpy().copy(),
            bounds=_bounds(packing, bounds),
            **options,
        )
    return _converged("least_squares", result, packing, result.cost)


def _bounds(packing: Packing, bounds: tuple[Any, Any]) -> Any:
    if not isinstance(bounds, tuple) or len(bounds) != 2:
        raise TypeError("bounds must be the tuple (lower, upper), each a number or a tree like x0")
    template = packing.unpack(packing.vector.numpy())

    def spread(side: Any) -> Array:
        if np.isscalar(side):
            return np.full(packing.vector.size, side, float)
        tree = pb.tree.map(lambda x, limit: np.broadcast_to(limit, x.shape), template, side)
        return packing.pack(tree, "a bound").numpy().copy()

    return scipy("optimize").Bounds(*map(spread, bounds))


def _converged(caller: str, result: Any, packing: Packing, value: float) -> Any:
    result.x = packing.unpack(result.x)
    if not result.success or not np.isfinite(value):
        reason = f"the objective is {value}" if result.success else result.message
        raise ConvergenceError(
            f"{caller} did not converge: {reason} (this error's .result has the last point)", result
        )
    return result
