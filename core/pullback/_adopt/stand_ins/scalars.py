"""`math` and `cmath`. Code relies on errors such as that of `math.sqrt(-1)`, so those stay."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import pullback as pb
from pullback._adopt.calls import always, is_constant, is_tensor
from pullback._api.adopted import as_number
from pullback._graph.markers import stop_gradient
from pullback._graph.tensor import Tensor
from pullback._graph.tracer import is_compiling

Function = Callable[..., Any]


def _can_look(args: Iterable[Any]) -> bool:
    """Whether the values are at hand: not one for each example, and not yet to be computed."""
    nodes = (x._plain()._node for x in args if is_tensor(x))
    return not is_compiling() and not any(node and node.levels for node in nodes)


def _value(x: Any) -> Any:
    return stop_gradient(x).item() if is_tensor(x) else x


def _as_python(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_as_python, result))
    return as_number(result, "math")


def _scalar(original: Function, function: Function, dtype: type = float) -> Function:
    """Give the stand-in that computes `original` as `function` does."""
    what = f"{original.__module__}.{original.__name__}()"

    @always
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if all(not is_tensor(x) or is_constant(x) for x in args):
            return original(*args, **kwargs)
        if _can_look(args):
            plain = original(*map(_value, args), **kwargs)
            if isinstance(plain, int):  # a test or a step, which has no gradient to lose
                return plain
        operands = [as_number(x, what, dtype) if is_tensor(x) else dtype(x) for x in args]
        return _as_python(function(*operands, **kwargs))

    return stand_in


def _late(name: str) -> Function:
    return lambda *args: operator.attrgetter(name)(pb)(*args)


def _log(x: Any, base: Any = None) -> Any:
    return pb.log(x) if base is None else pb.log(x) / pb.log(base)


def _hypot(*coordinates: Any) -> Any:
    return functools.reduce(pb.hypot, coordinates) if coordinates[1:] else abs(*coordinates)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = abs(a - b)
    is_near = gap <= pb.maximum(rel_tol * pb.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (is_near & pb.isfinite(gap))


def _step(name: str) -> Function:
    return lambda x: getattr(pb, name)(x).astype(int)


_IN_BOTH: dict[str, Function] = {
    **{name: _late(name) for name in "cos cosh exp log10 sin sinh sqrt tan tanh".split()},  # noqa: SIM905
    **{f"a{name}": _late(f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: _late(name) for name in ("isfinite", "isinf", "isnan")},
    "isclose": _isclose,
    "log": _log,
}
_REAL: dict[str, Function] = {
    **{
        name: _late(name)
        for name in "cbrt copysign degrees exp2 expm1 fmod frexp log1p log2 modf radians".split()  # noqa: SIM905
    },
    **{name: _late(f"special.{name}") for name in ("erf", "erfc", "gamma")},
    **{name: _step(name) for name in ("ceil", "floor", "trunc")},
    "atan2": _late("arctan2"),
    "fabs": abs,
    "fma": lambda x, y, z: x * y + z,
    "hypot": _hypot,
    "ldexp": lambda x, i: x * 2.0**i,
    "lgamma": _late("special.gammaln"),
    "pow": operator.pow,
    "remainder": lambda x, y: x - y * pb.rint(x / y),
}


def _of_iterables(original: Function, function: Function) -> Function:
    @always
    def stand_in(*iterables: Any, **kwargs: Any) -> Any:
        lists = [list(each) for each in iterables]
        items = [*(x for each in lists for x in each), *kwargs.values()]
        if all(not is_tensor(x) or is_constant(x) for x in items):
            return original(*lists, **kwargs)
        return _as_python(function(*lists, **kwargs))

    return stand_in


def _fsum(terms: list[Any]) -> Any:
    """The value is exactly rounded, as `math.fsum`'s is, wherever the terms can be looked at."""
    total = pb.sum(pb.asarray(terms, np.float64))
    if not _can_look(terms) or not math.isfinite(exact := math.fsum(map(_value, terms))):
        return total
    return exact + (total - stop_gradient(total))


def _polar(z: Tensor) -> tuple[Any, Any]:
    return abs(z), pb.angle(z)


_OF_ITERABLES: dict[str, Function] = {
    "dist": lambda p, q: _hypot(*[a - b for a, b in zip(p, q, strict=True)]),
    "fsum": _fsum,
    "prod": math.prod,
    "sumprod": lambda p, q: sum(a * b for a, b in zip(p, q, strict=True)),
}

MATH = {
    name: make(getattr(math, name), function)
    for make, functions in ((_scalar, _IN_BOTH | _REAL), (_of_iterables, _OF_ITERABLES))
    for name, function in functions.items()
    if hasattr(math, name)  # some came after Python 3.11
}
CMATH = {
    **{
        name: _scalar(getattr(cmath, name), function, complex)
        for name, function in (_IN_BOTH | {"phase": _late("angle"), "polar": _polar}).items()
    },
    "rect": _scalar(cmath.rect, lambda r, phi: r * pb.exp(1j * phi)),
}
