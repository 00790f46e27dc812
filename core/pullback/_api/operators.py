"""The operators of `Tensor`, and of the Python numbers that a transform has wrapped."""

from __future__ import annotations

import functools
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode
from pullback._graph.markers import stop_gradient
from pullback._graph.operands import NotAnArrayError, Operand
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, Weak, handle, is_scalar
from pullback._graph.views import View
from pullback._graph.yielding import needs_graph
from pullback._ops import indexing
from pullback._ops.products.matrix import matmul
from pullback._ops.ufuncs import arithmetic, logic
from pullback._ops.ufuncs.ufunc import Binary
from pullback._speedups import twin

Function = Callable[..., Any]

UNARY = {
    "neg": arithmetic.negative,
    "pos": arithmetic.positive,
    "abs": arithmetic.absolute,
    "invert": logic.invert,
}
ARITHMETIC: dict[str, Function] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "pow": arithmetic.power.compute,  # it chooses among ops
    "mod": arithmetic.remainder,
    "floordiv": logic.floor_divide,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.left_shift,
    "rshift": logic.right_shift,
    "matmul": matmul,
}
ORDERINGS: dict[str, Function] = {
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": logic.greater,
    "ge": logic.greater_equal,
}
EQUALITIES = {"eq": logic.equal, "ne": logic.not_equal}
_multiply = arithmetic.multiply.compute
_NUMERIC = (Tensor, int, float, complex, list, tuple, range, numbers.Rational)
_OPERANDS = {Tensor, View, *PYTHON_SCALARS}
_LOGICAL = ("and", "or", "xor", "rand", "ror", "rxor", "invert")
"""On Python's bools these give a bool. Other operators take a bool as an integer."""


def _opts_out(operand: Any) -> bool:
    """NumPy's sign that an object, such as a sparse matrix, has reflected operators of its own."""
    return getattr(operand, "__array_ufunc__", True) is None or (
        issubclass(type(operand), Tensor) and operand.__array_priority__ > Tensor.__array_priority__
    )


def _by_stand_in(x: Tensor, name: str, other: object) -> Any:
    """Take over from an operand, such as SciPy's sparse matrix, that would drop the gradient."""
    return x._operate(f"__{name}__", other) if needs_graph(x) else NotImplemented


def _deferring(name: str, function: Function) -> Function:
    """Give the other operand its turn if it asks for that, or is nothing like an array."""

    def method(x: Tensor, other: object) -> Any:
        if type(other) in _OPERANDS:
            return function(x, other)
        try:
            return NotImplemented if _opts_out(other) else function(x, other)
        except NotAnArrayError:
            return _by_stand_in(x, f"r{name}", other)

    return method


def _operator(function: Function, adapt: Callable[[Function], Function]) -> Function:
    if not isinstance(function, Binary):
        return adapt(function)
    # Between tensors and Python numbers, the method must do no more than apply the op.
    return twin(adapt(function.op.apply), "operator", function.op)


def _repeats(count: Tensor, other: object) -> bool:
    """`[0] * n` is a longer list if `n` is an integer of Python's or NumPy's."""
    return type(other) in (list, tuple, str) and isinstance(count, numbers.Integral)


def _multiplying(function: Function) -> Function:
    method = _deferring("mul", function)

    def multiplied(x: Tensor, other: Any) -> Any:
        if type(other) in _OPERANDS:
            return function(x, other)
        return other * int(x) if _repeats(x, other) else method(x, other)

    return multiplied


def _reflected_multiply(x: Tensor, other: Any) -> Any:
    if type(other) is not float and _repeats(x, other):
        return other * int(x)
    try:
        return _multiply(other, x)
    except NotAnArrayError:
        return _by_stand_in(x, "mul", other)


def _comparing(compare: Function, function: Function) -> Function:
    """A comparison has no gradient, so pandas may make it, and keep its labels."""

    def compared(x: Tensor, other: object) -> Any:
        if hasattr(other, "__pandas_priority__"):
            is_mapped = x._node is not None and x._node.levels
            if x.device.backend.on_host and get_mode().tracer is None and not is_mapped:
                return compare(stop_gradient(x).numpy()[()], other)
        return NotImplemented if _opts_out(other) else function(x, other)

    return compared


def _equality(method: Function) -> Function:
    def compared(x: Tensor, other: object) -> Any:
        if adopted := get_mode().adopted:
            adopted[0]._check_equality(x, other, sys._getframe(1))
        numeric = isinstance(other, _NUMERIC) or any(
            hasattr(other, a) for a in ("dtype", "__array__")
        )
        return method(x, other) if numeric else NotImplemented

    return compared


def _reflected(name: str, function: Function) -> Function:
    if isinstance(function, Binary):
        return twin(_reflected(name, function.op.apply), "reflected operator", function.op)

    def method(x: Tensor, other: object) -> Any:
        try:
            return function(other, x)
        except NotAnArrayError:
            return _by_stand_in(x, name, other)

    return method


def _in_place(function: Function) -> Function:
    return lambda x, other: indexing.update(x, function, other)


def _divmod(a: Tensor, b: Any) -> tuple[Tensor, Tensor]:
    return logic.floor_divide(a, b), arithmetic.remainder(a, b)


def _round(x: Tensor, ndigits: int | None = None) -> Tensor:
    """With no `ndigits`, a scalar rounds to an integer that is as weak as Python's."""
    rounded = x.round(ndigits or 0)
    if ndigits is None and is_scalar(x) and x.dtype.kind == "f":
        return _weakened(rounded.astype(int))
    return rounded


def _weakened(tensor: Tensor) -> Tensor:
    tensor.__class__ = Weak
    return tensor


def _counted(operand: Any) -> Operand:
    is_bool = type(operand) is Weak and operand.dtype == bool
    return _weakened(operand.astype(int)) if is_bool else operand


def _staying_weak(name: str, function: Function) -> Function:
    """Python numbers give a Python number."""

    def method(*operands: Any) -> Any:
        if not all(type(x) is Weak or type(x) in PYTHON_SCALARS for x in operands):
            return function(*operands)
        result = function(*(operands if name in _LOGICAL else map(_counted, operands)))
        return tuple(map(_weakened, result)) if type(result) is tuple else _weakened(result)

    return method


def attach() -> None:
    plain = {name: getattr(function, "compute", function) for name, function in ARITHMETIC.items()}
    comparing = {
        name: functools.partial(_comparing, getattr(operator, name))
        for name in (*ORDERINGS, *EQUALITIES)
    }
    operators: dict[str, Function] = {
        **{name: ufunc.compute for name, ufunc in UNARY.items()},
        **{
            name: _operator(f, functools.partial(_deferring, name))
            for name, f in ARITHMETIC.items()
        },
        **{name: _operator(function, comparing[name]) for name, function in ORDERINGS.items()},
        **{name: _equality(_operator(f, comparing[name])) for name, f in EQUALITIES.items()},
        **{f"r{name}": _reflected(name, function) for name, function in ARITHMETIC.items()},
        "mul": _operator(arithmetic.multiply, _multiplying),
        "rmul": twin(_reflected_multiply, "reflected operator", prim.multiply),
        "divmod": _deferring("divmod", _divmod),
        "rdivmod": _reflected("divmod", _divmod),
        "round": _round,
    }
    for name, function in operators.items():
        setattr(Tensor, f"__{name}__", function)
        setattr(Weak, f"__{name}__", _staying_weak(name, function))
    for name, function in plain.items():
        setattr(Tensor, f"__i{name}__", _in_place(function))
        setattr(Weak, f"__i{name}__", _staying_weak(name, function))
    Weak._narrowed = lambda x, dtype: prim.narrow.apply(handle(x), dtype=dtype)  # type: ignore[assignment, misc]
