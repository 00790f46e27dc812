"""SciPy's optimisers over nested parameters, with exact derivatives."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback_scipy._colouring import sparse_jacobian
from pullback_scipy._common import Array, ConvergenceError, running, scipy
from pullback_scipy._packing import Packing, check_tuple, narrowed

_WITHOUT_GRADIENTS = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
_WITH_HESSIANS = ("dogleg", "trust-exact")
_WITH_CONSTRAINTS = ("slsqp", "trust-constr", "cobyla", "cobyqa")
_WITH_BOUNDS = ("l-bfgs-b", "tnc", "nelder-mead", "powell", *_WITH_CONSTRAINTS)

# No minimum has an objective lower by this share, within this share of each parameter.
_CLEAR_FALL, _SHORT_STEP = 1e-3, 0.01


def minimize_vector(f: Callable[[Any], Any], start: Array, method: str, **options: Any) -> Any:
    """Call SciPy with the derivatives that the method uses."""

    def value_and_gradient(x: Array) -> tuple[float, Array]:
        value, gradient = pb.value_and_grad(f)(x)
        return value.item(), gradient.numpy().copy()

    @functools.lru_cache(maxsize=1)  # a method takes many products at each point
    def products_at(point: bytes) -> Any:
        return pb.vjp(pb.grad(f), np.frombuffer(point))[1]

    name, minimize = method.lower(), scipy("optimize").minimize
    if name in _WITH_PRODUCTS:
        options["hessp"] = lambda x, v: products_at(x.tobytes())(v)[0].numpy().copy()
    elif name in _WITH_HESSIANS:
        options["hess"] = lambda x: pb.hessian(f)(x).numpy().copy()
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
    constraints: Sequence[dict[str, Any]] = (),
    tol: float | None = None,
    callback: Callable[[Any], Any] | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Minimise `fun(x, *args)` by `scipy.optimize.minimize`, or raise `ConvergenceError`.

    The result is SciPy's, with `x` as NumPy arrays in the structure of `x0`. To differentiate the
    minimiser, use `argmin`.

    Args:
        bounds: `(lower, upper)`, each one number or a tree like `x0`.
        constraints: Each is `{"type": "eq" or "ineq", "fun": c}`, and holds `c(x)` at zero, or at
            zero or more. Its Jacobian is exact too.
        callback: Gets the parameters after each iteration.
    """
    check_tuple("minimize", args)
    for name, given, methods in (
        ("bounds", bounds, _WITH_BOUNDS),
        ("constraints", constraints, _WITH_CONSTRAINTS),
    ):
        if given and method.lower() not in methods:  # SciPy would warn, and ignore them
            raise ValueError(f"minimize: {method} takes no {name}. Take one of {methods}.")
    packing = Packing("minimize", x0)
    if not packing.vector.size:
        raise ValueError("minimize: x0 is empty, so there is nothing to solve for")
    box = _bounds(packing, (-np.inf, np.inf) if bounds is None else bounds)

    def objective(x: pb.Tensor) -> Any:
        return fun(packing.unpack(x), *args)

    with _fitting("minimize"):
        result = minimize_vector(
            objective,
            packing.vector.numpy().copy(),
            method,
            bounds=None if bounds is None else box,
            constraints=[_constraint(packing, constraint) for constraint in constraints],
            tol=tol,
            callback=None if callback is None else lambda x, *_: callback(packing.unpack(x)),
            options=options,
        )
        is_plain = not constraints and tol is None and not _sets_tolerance(options or {})
        flaw = _flaw(result, result.fun, box, objective if is_plain else None)
    return _converged(result, packing, x0, flaw)


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    bounds: tuple[Any, Any] = (-np.inf, np.inf),
    sparse: bool = False,
    **options: Any,
) -> Any:
    """Minimise the squares of `fun(x, *args)`, which may be nested, or raise `ConvergenceError`.

    The bounds and the result are as in `minimize`. With `sparse`, the Jacobian comes from
    `sparse_jacobian`. The options are those of `scipy.optimize.least_squares`.
    """
    check_tuple("least_squares", args)
    if "jac" in options or "jac_sparsity" in options:
        raise TypeError("least_squares works out the Jacobian. For a sparse one, pass sparse=True.")
    packing = Packing("least_squares", x0)

    def residuals(x: pb.Tensor) -> pb.Tensor:
        return Packing("least_squares", fun(packing.unpack(x), *args)).vector

    def jacobian(x: Array) -> Any:
        if sparse:
            return sparse_jacobian(residuals, x).to_scipy()
        return pb.jacobian(residuals)(x).numpy().copy()

    def cost(x: pb.Tensor) -> Any:
        return pb.sum(residuals(x) ** 2) / 2

    box = _bounds(packing, bounds)
    with _fitting("least_squares"):
        result = scipy("optimize").least_squares(
            lambda x: residuals(pb.tensor(x)).numpy().copy(),
            packing.vector.numpy().copy(),
            jac=jacobian,
            bounds=box,
            **options,
        )
        is_plain = options.get("loss", "linear") == "linear" and not _sets_tolerance(options)
        flaw = _flaw(result, result.cost, box, cost if is_plain else None)
    return _converged(result, packing, x0, flaw)


@contextlib.contextmanager
def _fitting(caller: str) -> Iterator[None]:
    try:
        with running(caller):
            yield
    except pb.errors.TrackingError as error:
        error.add_note(f"{caller} gives NumPy arrays. To differentiate or map a fit, use argmin.")
        raise


def _bounds(packing: Packing, bounds: tuple[Any, Any]) -> Any:
    if not isinstance(bounds, tuple) or len(bounds) != 2 or any(side is None for side in bounds):
        raise TypeError(
            "bounds must be the tuple (lower, upper), each a number or a tree like x0. For no "
            "bound, give -np.inf or np.inf."
        )
    sides = [packing.spread(side, "a bound") for side in bounds]
    if np.isnan(sides).any():  # SciPy would take it for no bound
        raise ValueError(f"{packing.caller}: a bound is NaN. For none, give -np.inf or np.inf.")
    return scipy("optimize").Bounds(*sides)


def _constraint(packing: Packing, constraint: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(constraint, dict) or constraint.keys() != {"type", "fun"}:
        raise TypeError('constraints must be a list of {"type": "eq" or "ineq", "fun": function}')

    def values(x: pb.Tensor) -> pb.Tensor:
        return Packing("minimize", constraint["fun"](packing.unpack(x))).vector

    return {
        "type": constraint["type"],
        "fun": lambda x: values(pb.tensor(x)).numpy().copy(),
        "jac": lambda x: pb.jacobian(values)(x).numpy().copy(),
    }


def _sets_tolerance(options: dict[str, Any]) -> bool:
    return any(name.endswith("tol") for name in options)


def _flaw(
    result: Any, value: float, box: Any, objective: Callable[[Any], Any] | None
) -> str | None:
    """Say why the result is no minimum. SciPy also reports success when a search has stalled.

    Args:
        objective: To try one short step downhill with. None where that would prove nothing.
    """
    if not result.success:
        return str(result.message)
    if not np.isfinite(value):
        return f"the objective is {value}"
    x, gradient = result.x, result.get("grad", result.get("jac"))
    if gradient is None:
        return None
    is_held = ((x <= box.lb) & (gradient > 0)) | ((x >= box.ub) & (gradient < 0))
    gradient = np.where(is_held | (box.lb == box.ub), 0, gradient)
    if not np.isfinite(gradient).all():
        return "the gradient is NaN or infinite"
    fall = _CLEAR_FALL * max(abs(value), 1)
    with np.errstate(all="ignore"):
        step = -fall * gradient / (gradient @ gradient)
        if objective is not None and (abs(step) <= _SHORT_STEP * np.maximum(abs(x), 1)).all():
            lower = pb.asarray(objective(pb.tensor(np.clip(x + step, box.lb, box.ub)))).item()
            if lower < value - fall / 2:
                return "it stalled on a slope. Try another start or method, or set bounds"
    return None


def _converged(result: Any, packing: Packing, x0: Any, flaw: str | None) -> Any:
    result.x = narrowed(packing.unpack(result.x), x0)
    if flaw is None:
        return result
    raise ConvergenceError(
        f"{packing.caller} did not converge: {flaw} (this error's .result has the last point)",
        result,
    )
