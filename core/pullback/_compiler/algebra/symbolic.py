"""A lowering rule's values with NumPy's operators, so that a formula reads as it is printed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from pullback._compiler.algebra.expr import Builder, DType, Expr

if TYPE_CHECKING:
    from pullback._compiler.algebra.lowering import Lowering, Value

Operand: TypeAlias = "Symbolic | float"
S = TypeVar("S", bound="Symbolic")


def _operator(name: str) -> Callable[[Any, Operand], Any]:
    return lambda x, y: x.ufunc(name, y)


def _reflected(name: str) -> Callable[[Any, float], Any]:
    return lambda x, y: x.beside(x.build.ufunc(name, y, x.expr))


def value_of(x: Operand) -> Value:
    return x.expr if isinstance(x, Symbolic) else x


class Symbolic:
    """A real array that compiled code will compute."""

    __hash__ = object.__hash__
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to it

    def __init__(self, build: Lowering, expr: Expr) -> None:
        self.build, self.expr, self.shape, self.dtype = build, expr, expr.shape, expr.dtype

    if TYPE_CHECKING:

        def _binary(self, other: Operand, /) -> Self: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __and__ = __or__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
    else:
        __add__, __radd__ = _operator("add"), _reflected("add")
        __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
        __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
        __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
        __lt__, __le__ = _operator("less"), _operator("less_equal")
        __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
        __eq__, __ne__ = _operator("equal"), _operator("not_equal")
        __and__, __or__ = _operator("logical_and"), _operator("logical_or")

        def __pow__(self, exponent):
            if type(exponent) is not int or exponent <= 4:
                return self.ufunc("power", exponent)
            half = self ** (exponent // 2)
            return half * half * self if exponent % 2 else half * half

    def __neg__(self) -> Self:
        return self.ufunc("negative")

    def __abs__(self) -> Self:
        return self.ufunc("absolute")

    def __invert__(self) -> Self:
        return self.ufunc("logical_not")

    def __bool__(self) -> bool:
        raise TypeError("a lowering rule cannot branch on a value. Use `where`.")

    @property
    def real(self) -> Self:
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        return self.beside(self.build.cast(self.expr, dtype))

    def ufunc(self, name: str, *others: Operand) -> Self:
        return self.beside(self.build.ufunc(name, self.expr, *map(value_of, others)))

    def reduce(self, name: str, *axes: int) -> Self:
        return self.beside(self.build.reduce(name, self.expr, axes))

    def beside(self, expr: Expr) -> Self:
        """Wrap another value of the same rule."""
        return type(self)(self.build, expr)

    def constant(self, number: float) -> Self:
        """Give a number in this one's dtype."""
        return self.beside(self.build.cast(number, self.dtype))


def where(condition: S, a: Operand, b: Operand) -> S:
    return condition.beside(condition.build.where(condition.expr, value_of(a), value_of(b)))


def require(condition: Symbolic) -> None:
    condition.build.require(condition.expr)


def _function(name: str) -> Callable[..., Symbolic]:
    return lambda x, *others: x.ufunc(name, *others)


arctan2, copysign, hypot = map(_function, ("arctan2", "copysign", "hypot"))
cos, cosh, sin, sinh, tan = map(_function, ("cos", "cosh", "sin", "sinh", "tan"))
exp, expm1, log, log1p, sqrt = map(_function, ("exp", "expm1", "log", "log1p", "sqrt"))
floor, rint, trunc = map(_function, ("floor", "rint", "trunc"))
isfinite, isinf, isnan = map(_function, ("isfinite", "isinf", "isnan"))
maximum, minimum = map(_function, ("maximum", "minimum"))


def routine(
    build: Lowering, function: Callable[..., Any], operands: Sequence[Expr], **settings: Hashable
) -> list[Expr]:
    """Apply an elementwise function of `Symbolic`s, and give each of its results as one operation.

    So a long formula is built once, and no loop ends in the middle of it.
    """
    dtypes = tuple(x.dtype for x in operands)
    roots = _traced(type(build), function, dtypes, **settings)  # type: ignore[arg-type]
    return [build._build.apply("routine", *operands, dtype=x.dtype, text=x) for x in roots]


@functools.lru_cache(1024)
def _traced(
    lowering: type[Lowering],
    function: Callable[..., Any],
    dtypes: Sequence[DType],
    /,
    **settings: Hashable,
) -> list[Expr]:
    build = lowering(builder := Builder())
    inputs = (builder.make("input", (), (), dtype, n) for n, dtype in enumerate(dtypes))
    found = function(*(Symbolic(build, x) for x in inputs), **settings)
    assert not builder.required, "a routine cannot fail"
    return [x.expr for x in (found if isinstance(found, tuple) else [found])]
