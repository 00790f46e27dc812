"""Roots of smooth functions, and the smooth functions that are made of them.

A norm `n` is the root of a smooth radicand `r`, and so are `abs`, `hypot` and `std`. Where it is 0
it has a kink, at which its rule takes it for a constant. By the chain rule `(n / s) ** 2` is then
a constant too, although it is the smooth `r / s**2`. So ops say here how they treat a multiple of
a root, and `_engine.smoothing` adds what the chain rule misses:

    is_root   its result is a power of a smooth radicand
    passes    its result is a multiple of a root if an input is: `n / s`, `n[i]`
    cancels   it may raise a root to a whole power of the radicand: `n * n`
    restate   it does these things once it is written with other ops: `dot(n, n)`, `cos(n)`
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.markers import identity, source, stop_gradient
from pullback._graph.op import Op, op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor
from pullback._primitives.basic import choose_where, stretched
from pullback._registry.backend import Array

NO_ORIGIN = -1


class Multiple(NamedTuple):
    """A tensor in the form `factor * radicand**exponent`, of which only the power has kinks."""

    factor: Tensor
    """Of the tensor's shape. The other two tensors broadcast to it."""
    radicand: Tensor
    """0 at the kinks, with the derivatives that it has there, and 1 elsewhere."""
    origin: Tensor
    """Which element of which root each one is, so that `n[i] * n[j]` is a square if `i == j`."""
    exponent: Fraction


Operand: TypeAlias = Any
"""A `Multiple`, a tensor or a Python number."""


class Passage(NamedTuple):
    rule: Callable[..., Multiple | None]
    """`rule(*operands, **settings)` gives the result, if it is a multiple."""
    inputs: slice
    """The inputs that it takes as multiples."""


FIRST, EVERY = slice(1), slice(None)
PASSAGES: dict[Op, Passage] = {}
ROOTS: dict[Op, Callable[..., tuple[Tensor, Fraction] | None]] = {}
CANCELLATIONS: dict[Op, Callable[..., Tensor | None]] = {}
RESTATEMENTS: dict[Op, Callable[..., Tensor | None]] = {}


def is_root(root: Op, rule: Callable[..., tuple[Tensor, Fraction] | None]) -> None:
    """`rule(*inputs, **settings)` gives the radicand and the exponent."""
    ROOTS[root] = rule


def passes(passing: Op, rule: Callable[..., Multiple | None], inputs: slice = EVERY) -> None:
    PASSAGES[passing] = Passage(rule, inputs)


def scales(linear: Op) -> None:
    """The op is elementwise, and linear in its first input."""
    passes(
        linear,
        lambda x, *rest, **settings: x._replace(factor=linear.apply(x.factor, *rest, **settings)),
        FIRST,
    )


def moves(moving: Op, data: slice = FIRST) -> None:
    """The op moves or copies the elements of its first inputs, and the others are indices."""

    def rule(*operands: Operand, **settings: Any) -> Multiple:
        parts = _alike(*operands[data])
        indices = operands[len(parts) :]

        def moved(field: int) -> Any:
            fields = [stretched(part[field], part.factor.shape) for part in parts]  # type: ignore[arg-type]
            return moving.apply(*fields, *indices, **settings)

        return Multiple(moved(0), moved(1), moved(2), parts[0].exponent)

    passes(moving, rule, data)


def cancels(cancelling: Op, rule: Callable[..., Tensor | None]) -> None:
    """`rule(*operands)` gives the term that the chain rule misses, which is 0 in value."""
    CANCELLATIONS[cancelling] = rule


def restate(restated: Op, rule: Callable[..., Tensor | None]) -> None:
    """`rule(*inputs, **settings)` gives the same result by ops that say how they treat a root."""
    RESTATEMENTS[restated] = rule


@op(kind="elementwise", pure=True, trusted=True)
def unrooted(x: Array, *, xp: Namespace) -> Array:
    """The same tensor, which no longer counts as a multiple, so that nothing is added twice."""
    return x


unrooted.backward(x=lambda g: g)
unrooted.lower(prim.unchanged)


def multiple_of(root: Tensor, radicand: Tensor, exponent: Fraction, first: int) -> Multiple:
    """Give a root itself as a multiple, with its elements numbered from `first`."""
    kink = root == 0
    origin = np.arange(first, first + root.size).reshape(root.shape)
    return Multiple(
        choose_where(kink, 1, unrooted.apply(root)),
        choose_where(kink, unrooted.apply(radicand), 1),
        convert(origin, root.device),
        exponent,
    )


def _value(x: Operand) -> Any:
    return choose_where(x.radicand == 0, 0, x.factor) if type(x) is Multiple else x


def _alike(*operands: Operand) -> list[Multiple]:
    """Give all as multiples with the exponent of the first that is one."""
    model = next(x for x in operands if type(x) is Multiple)
    device = model.factor.device

    def without_kinks(x: Operand) -> Multiple:
        return Multiple(
            x if isinstance(x, Tensor) else convert(x, device, model.factor.dtype),
            prim.filled((), 1, model.radicand.dtype, device),
            prim.filled((), NO_ORIGIN, model.origin.dtype, device),
            model.exponent,
        )

    return [
        x if type(x) is Multiple and x.exponent == model.exponent else without_kinks(_value(x))
        for x in operands
    ]


def _chosen(condition: Operand, a: Operand, b: Operand) -> Multiple:
    a, b = _alike(a, b)
    factor, radicand, origin = (choose_where(condition, a[i], b[i]) for i in range(3))
    return Multiple(factor, radicand, origin, a.exponent)


def extreme(beats: Callable[[Any, Any], Tensor], a: Operand, b: Operand) -> Multiple:
    """`maximum` or `minimum`. Of two zeros, it takes the one that it would take nearby."""
    a, b = _alike(a, b)
    x, y = _value(a), _value(b)
    slopes = [choose_where(each.radicand == 0, each.factor, 0) for each in (a, b)]
    return _chosen(beats(x, y) | ((x == y) & beats(*slopes)), a, b)


def _summed(sum_op: Op, a: Operand, b: Operand) -> Multiple | None:
    """A sum is a multiple where both terms are, or the other is 0, as a spring's length may be."""
    x, other = (a, b) if type(a) is Multiple else (b, a)
    if type(other) is Multiple:
        if a.exponent != b.exponent:
            return None
        holds, factors = _at_one_kink(a, b), (a.factor, b.factor)
    elif isinstance(other, Tensor) or not other:
        holds, factors = other == 0, (x.factor, 0) if x is a else (0, x.factor)
    else:
        return None
    total = sum_op.apply(_value(a), _value(b))
    return _chosen(holds, x._replace(factor=sum_op.apply(*factors)), total)


def _at_one_kink(a: Multiple, b: Multiple) -> Tensor:
    if a.radicand is b.radicand:
        return a.radicand == 0
    return (a.radicand == 0) & (b.radicand == 0) & (a.origin == b.origin) & (a.origin != NO_ORIGIN)


def _raised(x: Tensor, exponent: float | Fraction) -> Tensor:
    return x if exponent == 1 else x ** float(exponent)


def missed_by_product(a: Operand, b: Operand) -> Tensor | None:
    if type(a) is not Multiple or type(b) is not Multiple or (a.exponent + b.exponent) % 1:
        return None
    power = _raised(a.radicand, a.exponent + b.exponent)
    return choose_where(_at_one_kink(a, b), a.factor * b.factor * power, 0)


def product(a: Operand, b: Operand) -> Multiple | None:
    if type(a) is not Multiple or type(b) is not Multiple:
        x, scale = (a, b) if type(a) is Multiple else (b, a)
        return x._replace(factor=x.factor * scale)
    factor, exponent = a.factor * b.factor, a.exponent + b.exponent
    if a.radicand is b.radicand:
        return a._replace(factor=factor, exponent=exponent) if exponent % 1 else None
    if a.exponent != b.exponent:
        return None
    radicand = a.radicand * b.radicand
    if not exponent % 1:
        cancelled = _at_one_kink(a, b)
        factor = factor * choose_where(cancelled, _raised(a.radicand, exponent), 1)
        radicand = choose_where(cancelled, 1, radicand)
    origin = choose_where(b.radicand == 0, NO_ORIGIN, a.origin)
    return Multiple(factor, radicand, choose_where(a.radicand == 0, origin, b.origin), a.exponent)


def missed_by_power(a: Operand, b: Operand) -> Tensor | None:
    if type(a) is not Multiple or getattr(b, "dtype", np.dtype(type(b))).kind == "c":
        return None
    if not isinstance(b, Tensor):
        if not 0 < b < math.inf or (exponent := a.exponent * Fraction(b)) % 1:
            return None
        return choose_where(a.radicand == 0, a.factor**b * _raised(a.radicand, exponent), 0)
    b = prim.cast(stop_gradient(b), np.result_type(b.dtype, a.radicand.dtype))
    exponents = b * float(a.exponent.numerator) / float(a.exponent.denominator)
    cancelled = (a.radicand == 0) & (b > 0) & (exponents % 1 == 0)
    b, exponents = (choose_where(cancelled, each, 1) for each in (b, exponents))
    return choose_where(cancelled, a.factor**b * a.radicand**exponents, 0)


def power(a: Multiple, b: Operand) -> Multiple | None:
    if type(b) not in (int, float) or not 0 < b < math.inf:
        return None
    exponent = a.exponent * Fraction(b)
    return a._replace(factor=a.factor**b, exponent=exponent) if exponent % 1 else None


@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def series_at_zero(
    x: Array, *, upper: tuple[float, ...], lower: tuple[float, ...], xp: Namespace
) -> Array:
    """The hypergeometric series with these parameters, for an `x` that is 0."""
    return xp.ones_like(x)


series_at_zero.lower(lambda build, out, x, upper, lower: 1)


@series_at_zero.backward
def _(g: Tensor, x: Tensor, upper: tuple[float, ...], lower: tuple[float, ...]) -> Any:
    higher = series_at_zero.apply(
        x, upper=tuple(a + 1 for a in upper), lower=tuple(b + 1 for b in lower)
    )
    return g * (higher * (math.prod(upper) / math.prod(lower)))


def near_zero(function: Op, formula: Callable[..., Tensor]) -> None:
    """Restate an elementwise op by a formula that holds round a last input of 0."""

    def rule(*inputs: Any) -> Tensor:
        out = function.apply(*map(without_roots, inputs))
        return choose_where(inputs[-1] == 0, formula(*inputs), out)

    restate(function, rule)


def has_series(
    function: Op,
    scale: float,
    upper: tuple[float, ...],
    lower: tuple[float, ...],
    slope: float = 0,
) -> None:
    """The function is `pFq(upper; lower; scale * x**2)`, times `slope * x` if it is odd."""

    def formula(x: Tensor) -> Tensor:
        series = series_at_zero.apply(x * x * scale, upper=upper, lower=lower)
        return series * x * slope if slope else series

    near_zero(function, formula)


def squared_size(x: Tensor) -> Tensor:
    """`abs(x) ** 2`, without the root."""
    if np.result_type(getattr(x, "dtype", x)).kind != "c":
        return x * x
    return x.real * x.real + x.imag * x.imag


def is_length(length: Op, radicand: Callable[..., Tensor]) -> None:
    """The op is the square root of a sum of squares, and so is even in each input."""
    is_root(length, lambda *inputs, **settings: (radicand(*inputs, **settings), Fraction(1, 2)))

    def rule(*inputs: Any, **settings: Any) -> Tensor:
        out = length.apply(*map(without_roots, inputs), **settings)
        regular = (out > 0) & (out < math.inf)
        scale = choose_where(regular, stop_gradient(out), 1)  # keeps the squares in range
        total = choose_where(regular, radicand(*(x / scale for x in inputs), **settings), 1)
        return choose_where(regular, total**0.5 * scale, out)

    restate(length, rule)


def without_roots(x: Operand) -> Operand:
    return unrooted.apply(x) if isinstance(x, Tensor) and x.dtype.kind in "fc" else x


for _linear in (prim.negative, prim.divide, prim.conjugate, prim.real, prim.astype, prim.copy):
    scales(_linear)
for _moving in (prim.reshape, prim.transpose, prim.broadcast_to, prim.getitem, prim.transfer):
    moves(_moving)
moves(prim.setitem, slice(2))
moves(prim.concatenate_op, EVERY)
for _marker in (identity, source):
    passes(_marker, lambda x, **settings: x)
for _sum in (prim.add, prim.subtract):
    passes(_sum, functools.partial(_summed, _sum))
passes(prim.where, _chosen, slice(1, 3))
passes(prim.multiply, product)
cancels(prim.multiply, missed_by_product)
