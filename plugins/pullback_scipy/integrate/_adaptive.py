"""`quad` and its kin: from the user's function and options to an `integral`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import ArrayType
from pullback_scipy._callback import LatestResult, Witness
from pullback_scipy._closures import ClosedFunction
from pullback_scipy._common import on_device, scipy
from pullback_scipy._ode._switches import smoothness
from pullback_scipy._operands import device_of
from pullback_scipy._packing import as_tuple, narrowed
from pullback_scipy._unsupported import refuses, unsupported
from pullback_scipy.integrate._leibniz import Integrand, Request, integral
from pullback_scipy.integrate._sampling import Samples

_Function: TypeAlias = Callable[..., Any]

_TOLERANCE = 1.49e-8
_PROBES = np.array([0.47, 0.003, 0.11, 0.23, 0.35, 0.59, 0.71, 0.83, 0.997])
"""Shares of the range. A function that branches shows at these what it closes over."""


def _integrate(
    caller: str,
    f: _Function,
    limits: tuple[Any, Any],
    args: tuple[Any, ...],
    run: Callable[[Samples, float, float], Sequence[Any]],
    rtol: float,
    points: Sequence[float] | None,
    **weighting: Any,
) -> tuple[Tensor, Tensor, Sequence[Any] | None]:
    """Give the value, the two parts of its error, and outside `vmap` and `jit` SciPy's result."""
    device = device_of(limits, args, default="cpu")
    a, b = (_limit(caller, x, device) for x in limits)
    if weighting and (a.requires_grad or b.requires_grad):
        raise pb.errors.RuleError(
            f"{caller} has no derivative in its limits if it has a weight. Write the weight into "
            "the function."
        )
    function, result = _closed(caller, f, a, b, args)
    program = function.closed.program
    request = Request(
        caller, device, run, min(max(rtol, 1e-11), 1e-6), [*(() if points is None else points)],
        weighting, (a.requires_grad, b.requires_grad), program is not None,
        0 if program is None else smoothness(program),
        Witness(caller, function.closed, is_traced=program is not None), LatestResult(),
    )  # fmt: skip
    integrand = Integrand(request, function.closed, result, len(function.parameters))
    marks = pb.stack([a, b])  # until the samples give more
    inputs = marks, *function.parameters, *function.data
    with function.running():
        value, error, _ = integral(a, b, *inputs, integrand=integrand)
    return *narrowed((value, error), (limits, args)), request.latest.get()


def _limit(caller: str, value: Any, device: str) -> Tensor:
    limit = on_device(caller, value, device)
    if limit.size != 1 or limit.dtype.kind == "c":
        raise ValueError(
            f"{caller}: a limit must be one real number, not {limit.dtype} of shape {limit.shape}. "
            "For many limits, use pb.vmap."
        )
    return limit.astype(np.float64).reshape(())


def _closed(
    caller: str, f: _Function, a: Tensor, b: Tensor, args: tuple[Any, ...]
) -> tuple[ClosedFunction, ArrayType]:
    probes: list[Tensor] = []
    result = ArrayType((), np.float64)

    def in_double(x: Tensor, *args: Any) -> Tensor:
        nonlocal result
        for probe in probes:
            f(probe, *args)
        value = pb.asarray(f(x, *args))
        result = ArrayType(value.shape, np.result_type(value.dtype, np.float64))
        return value.astype(result.dtype, copy=False)

    low = pb.where(pb.isfinite(a), a, pb.where(pb.isfinite(b), b, 0) + 10 * pb.sign(a))
    high = pb.where(pb.isfinite(b), b, pb.where(pb.isfinite(a), a, 0) + 10 * pb.sign(b))
    inside = low + (high - low) * _PROBES
    function = ClosedFunction(caller, in_double, [inside[0]], args)
    if not function.is_traced:
        probes.extend(inside[1:])
        function = ClosedFunction(caller, in_double, [inside[0]], args, trace=False)
        probes.clear()
    return function, result


def _piece_by_piece(integrate: _Function, a: Any, b: Any, points: Any) -> tuple[Any, ...]:
    """Break points that are tensors become limits, whose derivatives allow for a jump there."""
    inner = pb.sort(pb.clip(pb.reshape(points, -1), pb.minimum(a, b), pb.maximum(a, b)))
    edges = itertools.pairwise([a, *pb.where(pb.less(b, a), inner[::-1], inner), b])
    values, errors = zip(*(integrate(low, high) for low, high in edges), strict=True)
    return sum(values), sum(errors)


def _has_tensors(tree: Any) -> bool:
    return any(isinstance(x, Tensor) for x in pb.tree.flatten(tree)[0])


def _with_details(caller: str, value: Tensor, error: Tensor, found: Any) -> tuple[Any, ...]:
    if found is None:
        raise unsupported(caller, "full_output", True, "Under vmap and jit, leave it out.")
    return value, error, *found[2:]


def quad(
    func: _Function,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: bool | int = 0,
    epsabs: float = _TOLERANCE,
    epsrel: float = _TOLERANCE,
    limit: int = 50,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    """Integrate `func(x, *args)` from `a` to `b`, and give the value and an estimate of its error.

    The value has derivatives in the limits, `args`, `points` and whatever `func` closes over.
    """
    options: dict[str, Any] = {"epsabs": epsabs, "epsrel": epsrel, "limit": limit}
    options["complex_func"] = complex_func
    if _has_tensors(points) and weight is None:
        if full_output:
            raise unsupported("quad", "full_output", True, "Leave it out, or give plain points.")
        return _piece_by_piece(functools.partial(quad, func, args=args, **options), a, b, points)
    if any(getattr(x, "requires_grad", False) for x in pb.tree.flatten(wvar)[0]):
        raise pb.errors.RuleError(
            "quad has no derivative in wvar. Write the weight into the function."
        )
    weighting = {}
    if weight is not None:
        weighting = {"weight": weight, "wvar": pb.tree.map(float, wvar), "wopts": wopts}
        weighting |= {"maxp1": maxp1, "limlst": limlst}

    def number(x: Tensor, *args: Any) -> Tensor:
        value = pb.asarray(func(x, *args))
        if value.size != 1 or (value.dtype.kind == "c" and not complex_func):
            raise TypeError(
                f"quad: the function must give one real number, not {value.dtype} of shape "
                f"{value.shape}. Pass complex_func=True, or for an array use quad_vec."
            )
        return value.reshape(()).astype(complex if complex_func else float, copy=False)

    def run(samples: Samples, a: float, b: float) -> Any:
        scipys = functools.partial(scipy("integrate").quad, points=points, **options, **weighting)
        # SciPy's complex integrals lose their sign if the limits fall.
        sign, ends = (-1, (b, a)) if b < a else (1, (a, b))
        samples.rehearse(lambda f: scipys(f, *ends, full_output=True), 0.0)
        value, *rest = scipys(samples, *ends, full_output=full_output)
        return sign * value, *rest

    breaks = None if weighting else points
    value, parts, found = _integrate(
        "quad", number, (a, b), as_tuple(args), run, epsrel, breaks, **weighting
    )
    error = parts[0] + 1j * parts[1] if complex_func else parts[0]
    return _with_details("quad", value[()], error, found) if full_output else (value[()], error)


@refuses("workers")
def quad_vec(
    f: _Function,
    a: Any,
    b: Any,
    epsabs: float = 1e-200,
    epsrel: float = 1e-8,
    norm: str | _Function = "2",
    cache_size: float = 100e6,
    limit: int = 10000,
    workers: int = 1,
    points: Any = None,
    quadrature: str | None = None,
    full_output: bool = False,
    *,
    args: Any = (),
) -> tuple[Any, ...]:
    """Integrate `f(x, *args)`, which may give an array. It has the derivatives that `quad` has."""
    options: dict[str, Any] = {"epsabs": epsabs, "epsrel": epsrel, "norm": norm, "limit": limit}
    options |= {"cache_size": cache_size, "quadrature": quadrature}
    if _has_tensors(points):
        if full_output:
            raise unsupported("quad_vec", "full_output", True, "Give plain points.")
        return _piece_by_piece(functools.partial(quad_vec, f, args=args, **options), a, b, points)

    def run(samples: Samples, a: float, b: float) -> Any:
        scipys = scipy("integrate").quad_vec
        return scipys(samples, a, b, points=points, full_output=full_output, **options)

    value, parts, found = _integrate("quad_vec", f, (a, b), as_tuple(args), run, epsrel, points)
    if full_output:
        return _with_details("quad_vec", value[()], parts[0], found)
    return value[()], parts[0]


@refuses("full_output")
def nquad(
    func: _Function,
    ranges: Sequence[Any],
    args: Sequence[Any] | None = None,
    opts: Any = None,
    full_output: bool = False,
) -> tuple[Any, ...]:
    """Integrate over several variables, the first innermost. The error is the outermost one's."""
    options = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts

    def over(level: int, *outer: Any) -> tuple[Any, ...]:
        (a, b), own = (x(*outer) if callable(x) else x for x in (ranges[level], options[level]))
        inner = (lambda *xs: over(level - 1, *xs)[0]) if level else func
        return quad(inner, a, b, outer, **own)

    return over(len(ranges) - 1, *(args or ()))


def _between(low: Any, high: Any, count: int) -> _Function:
    """The limits are functions of so many outer variables, the outermost first, or numbers."""
    return lambda *outer: [x(*outer[:count][::-1]) if callable(x) else x for x in (low, high)]


def dblquad(
    func: _Function,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Sequence[Any] = (),
    epsabs: float = _TOLERANCE,
    epsrel: float = _TOLERANCE,
) -> tuple[Any, ...]:
    """Integrate `func(y, x)` for `x` from `a` to `b`, and `y` from `gfun(x)` to `hfun(x)`."""
    ranges = _between(gfun, hfun, 1), (a, b)
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


def tplquad(
    func: _Function,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Sequence[Any] = (),
    epsabs: float = _TOLERANCE,
    epsrel: float = _TOLERANCE,
) -> tuple[Any, ...]:
    """Integrate `func(z, y, x)` as `dblquad` does, for `z` from `qfun(x, y)` to `rfun(x, y)`."""
    ranges = _between(qfun, rfun, 2), _between(gfun, hfun, 1), (a, b)
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})
