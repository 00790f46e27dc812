"""`scipy.optimize`'s root finders, differentiated by the implicit function theorem.

SciPy itself searches. The root has derivatives in `args` and in whatever the function closes over,
and none in the start or the bracket, on which it does not depend. The function is last called at
the differentiable root, because code often reads what that call has left on an object.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import ArrayType
from pullback_scipy._common import on_device, scipy
from pullback_scipy._implicit._searches import as_solution, search
from pullback_scipy._operands import device_of
from pullback_scipy._packing import as_tuple, narrowed

__all__ = [
    "bisect", "brenth", "brentq", "fixed_point", "fsolve", "newton", "ridder", "root",
    "root_scalar", "toms748",
]  # fmt: skip

_Function: TypeAlias = Callable[..., Any]

_XTOL, _RTOL = 2e-12, 4 * float(np.finfo(float).eps)
_COUNT, _FLAG = ArrayType((), np.int64), ArrayType((), np.bool_)
_SCALAR_FIELDS = {"iterations": _COUNT, "function_calls": _COUNT, "converged": _FLAG}
_LEEWAY = 1e-4
"""How far off a root may be for a derivative, as a share of it, unless the user allows more."""
_Roots = collections.namedtuple("_Roots", ("root", "converged", "zero_der"))


def _starts(caller: str, args: tuple[Any, ...], *given: Any) -> list[Tensor]:
    """Give those that are not None, in double precision."""
    device = device_of(given, args, default="cpu")
    tensors = [on_device(caller, x, device) for x in given if x is not None]
    return [x.astype(pb.result_type(np.float64, *tensors)) for x in tensors]


def _like(x: Tensor) -> ArrayType:
    return ArrayType(x.shape, x.dtype)


def _leeway(size: Tensor, atol: float | None, rtol: float | None) -> Tensor:
    return max(_LEEWAY, 10 * (rtol or 0)) * size + 10 * (atol or _XTOL)


def _part(f: _Function, n: int) -> _Function:
    """One result of a function that gives its derivatives along with its value."""
    return lambda *xs: f(*xs)[n]


# One unknown


def _scalar_root(
    caller: str,
    run: _Function,
    given: Sequence[Any],
    functions: dict[str, Any],
    args: tuple[Any, ...],
    tolerances: tuple[float | None, float | None],
) -> tuple[Tensor, Any]:
    starts = [x.reshape(()) for x in _starts(caller, args, *given)]
    fields = {"root": _like(starts[0]), **_SCALAR_FIELDS}
    found, result = search(caller, run, starts, functions, args, fields)
    leeway = _leeway(abs(found["root"]), *tolerances)
    x = as_solution(caller, found["root"], leeway, functions["f"], args)
    functions["f"](x, *args)
    result.root = narrowed(x, (given, args))[()]
    return result.root, result


def _bracketed(
    caller: str, f: _Function, a: Any, b: Any, args: Any, full_output: bool, **options: Any
) -> Any:
    def run(a: float, b: float, f: _Function) -> Any:
        method = getattr(scipy("optimize"), caller)
        return method(lambda x: f(x).item(), a, b, full_output=True, **options)[1]

    tolerances = options["xtol"], options["rtol"]
    x, result = _scalar_root(caller, run, (a, b), {"f": f}, as_tuple(args), tolerances)
    return (x, result) if full_output else x


def _bracketing(name: str, method: str) -> _Function:
    def find(
        f: _Function,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: float = _XTOL,
        rtol: float = _RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        options = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter, "disp": disp}
        return _bracketed(name, f, a, b, args, full_output, **options)

    find.__name__ = find.__qualname__ = name
    find.__doc__ = f"Find a zero of `f(x, *args)` between `a` and `b`, by {method}."
    return find


bisect = _bracketing("bisect", "bisection")
brentq = _bracketing("brentq", "Brent's method")
brenth = _bracketing("brenth", "Brent's method with hyperbolic extrapolation")
ridder = _bracketing("ridder", "Ridders' method")


def toms748(
    f: _Function,
    a: Any,
    b: Any,
    args: Any = (),
    k: int = 1,
    xtol: float = _XTOL,
    rtol: float = _RTOL,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """Find a zero of `f(x, *args)` between `a` and `b`, by the method of Alefeld, Potra and Shi."""
    options = {"k": k, "xtol": xtol, "rtol": rtol, "maxiter": maxiter, "disp": disp}
    return _bracketed("toms748", f, a, b, args, full_output, **options)


def newton(
    func: _Function,
    x0: Any,
    fprime: _Function | None = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    fprime2: _Function | None = None,
    x1: Any = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """Find a zero of `func(x, *args)` by the secant, Newton's or Halley's method.

    With an array `x0`, each element is an equation of its own.
    """
    functions, args = {"f": func, "fprime": fprime, "fprime2": fprime2}, (*args,)
    options = {"tol": tol, "maxiter": maxiter, "rtol": rtol, "disp": disp, "full_output": True}

    def run(x0: Any, x1: Any = None, *, f: _Function, **slopes: _Function) -> Any:
        return scipy("optimize").newton(f, x0, x1=x1, **slopes, **options)

    if pb.size(x0) > 1:
        roots = _elementwise_roots(run, x0, functions, args, tol)
        return roots if full_output else roots.root
    x, result = _scalar_root(
        "newton", lambda *xs, **fs: run(*xs, **fs)[1], (x0, x1), functions, args, (tol, rtol)
    )
    return (x, result) if full_output else x


def _elementwise_roots(
    run: _Function, x0: Any, functions: dict[str, Any], args: tuple[Any, ...], tol: float
) -> _Roots:
    """Each equation is divided by its slope, which makes the Jacobian all but the identity."""

    def with_slopes(x0: Any, *, f: _Function, **others: _Function) -> Any:
        roots = run(x0, f=f, **others)
        with np.errstate(all="ignore"):
            step = 1e-7 * abs(roots.root) + tol
            slopes = (f(roots.root + step) - f(roots.root)) / step
        return roots._asdict() | {
            "slopes": np.where(np.isfinite(slopes) & (slopes != 0), slopes, 1)
        }

    def scaled(x: Tensor, slopes: Tensor, *args: Any) -> Any:
        return functions["f"](x, *args) / slopes

    (start,) = _starts("newton", args, x0)
    fields = dict.fromkeys(("root", "slopes"), _like(start))
    fields |= dict.fromkeys(("converged", "zero_der"), ArrayType(start.shape, np.bool_))
    found, result = search("newton", with_slopes, [start], functions, args, fields)
    leeway = _leeway(abs(found["root"]), tol, 0)
    x = as_solution("newton", found["root"], leeway, scaled, (found["slopes"], *args))
    functions["f"](x, *args)
    return _Roots(narrowed(x, (x0, args)), result["converged"], result["zero_der"])


def root_scalar(
    f: _Function,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: _Function | bool | None = None,
    fprime2: _Function | bool | None = None,
    x0: Any = None,
    x1: Any = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Find a zero of `f(x, *args)` by any of the methods for one unknown. It is `result.root`."""
    functions: dict[str, Any] = {"f": f, "fprime": fprime or None, "fprime2": fprime2 or None}
    if joined := 3 if fprime2 is True else 2 if fprime is True else 0:
        functions |= {name: _part(f, n) for n, name in enumerate([*functions][:joined])}
    a, b = (None, None) if bracket is None else bracket[:2]
    given = {name: x for name, x in {"a": a, "b": b, "x0": x0, "x1": x1}.items() if x is not None}
    if not given:
        raise ValueError("root_scalar needs a bracket, or a starting point x0")
    settings = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter, "options": options}

    def run(*starts: Any, **functions: _Function) -> Any:
        points = dict(zip(given, starts, strict=True))
        ends = None if bracket is None else (points.pop("a"), points.pop("b"))
        root_scalar = scipy("optimize").root_scalar
        return root_scalar(method=method, bracket=ends, **points, **functions, **settings)

    asked = settings | (options or {})
    tolerances: Any = asked["xtol"] or (1.48e-8 if bracket is None else None), asked["rtol"]
    starts = [*given.values()]
    return _scalar_root("root_scalar", run, starts, functions, as_tuple(args), tolerances)[1]


# Systems


def _system_root(
    caller: str,
    run: _Function,
    start: Tensor,
    functions: dict[str, Any],
    args: tuple[Any, ...],
    fields: dict[str, ArrayType],
    tol: float | None,
) -> tuple[Tensor, Any]:
    def residual(x: Tensor, *args: Any) -> Tensor:
        return pb.asarray(functions["f"](x, *args))

    def square_residual(x: Tensor, *args: Any) -> Tensor:
        """With more equations than unknowns, the sum of their squares has no slope."""
        if (value := residual(x, *args)).size == x.size:
            return value
        return pb.vjp(lambda x: residual(x, *args), x)[1](value)[0]  # type: ignore[no-any-return]

    found, result = search(caller, run, [start], functions, args, {"x": _like(start), **fields})
    # The start gives the units, where the root is at zero.
    size = pb.max(abs(found["x"])) + _LEEWAY**0.5 * pb.max(abs(start))
    return as_solution(caller, found["x"], _leeway(size, 0, tol), square_residual, args), result


def fsolve(
    func: _Function,
    x0: Any,
    args: Any = (),
    fprime: _Function | None = None,
    full_output: bool | int = 0,
    col_deriv: bool | int = 0,
    xtol: float = 1.49012e-8,
    maxfev: int = 0,
    band: tuple[int, int] | None = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: Any = None,
) -> Any:
    """Find a zero of the system `func(x, *args)` near `x0`, by MINPACK's hybrid method."""
    options = col_deriv, xtol, maxfev, band, epsfcn, factor, diag

    def run(x0: Any, f: _Function, fprime: _Function | None = None) -> Any:
        found = scipy("optimize").fsolve(f, x0, (), fprime, full_output, *options)
        if not full_output:
            return {"x": found}
        return found[1] | {"x": found[0], "status": found[2], "message": found[3]}

    (start,) = _starts("fsolve", args := as_tuple(args), x0)
    start = start.reshape(-1)
    fields = {"status": _COUNT, "nfev": _COUNT} if full_output else {}
    functions = {"f": func, "fprime": fprime}
    x, result = _system_root("fsolve", run, start, functions, args, fields, xtol)
    solution, residual = narrowed(x, (x0, args)), func(x, *args)
    if not full_output:
        return solution
    info = {name: result[name] for name in result if name not in ("x", "status", "message")}
    info["fvec"] = pb.reshape(residual, -1)
    return solution, info, result["status"], result["message"]


def root(
    fun: _Function,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: _Function | bool | None = None,
    tol: float | None = None,
    callback: _Function | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Find a zero of the system `fun(x, *args)` near `x0`. It is `result.x`.

    `callback` gets NumPy's arrays.
    """

    def run(x0: Any, f: _Function, jac: _Function | None = None) -> Any:
        return scipy("optimize").root(f, x0, (), method, jac, tol, callback, options)

    (start,) = _starts("root", args := as_tuple(args), x0)
    if method.lower() in ("hybr", "lm"):
        start = start.reshape(-1)
    value, slopes = (_part(fun, 0), _part(fun, 1)) if jac is True else (fun, jac or None)
    fields = {"success": _FLAG, "nfev": _COUNT}
    if method.lower() != "df-sane":
        fields["status"] = _COUNT
    xtol = (options or {}).get("xtol", tol)
    x, result = _system_root("root", run, start, {"f": value, "jac": slopes}, args, fields, xtol)
    result.update(x=narrowed(x, (x0, args)), fun=pb.reshape(value(x, *args), -1))
    return result


def fixed_point(
    func: _Function,
    x0: Any,
    args: Any = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Tensor:
    """Find an `x` near `x0` for which `func(x, *args)` is `x`."""

    def run(x0: Any, f: _Function) -> Any:
        return {"x": scipy("optimize").fixed_point(f, x0, (), xtol, maxiter, method)}

    def change(x: Tensor, *args: Any) -> Tensor:
        return pb.asarray(func(x, *args)) - x

    (start,) = _starts("fixed_point", args := (*args,), x0)
    x = search("fixed_point", run, [start], {"f": func}, args, {"x": _like(start)})[0]["x"]
    size = pb.max(abs(x)) + _LEEWAY**0.5 * pb.max(abs(start))
    x = as_solution("optimize.fixed_point", x, _leeway(size, 0, xtol), change, args)
    func(x, *args)
    found: Tensor = narrowed(x, (x0, args))
    return found
