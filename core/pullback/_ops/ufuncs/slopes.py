"""Ops that only rules apply.

Each is one node in place of several, or is right at a point where the textbook formula is not.
`head` is the gradient that the calling rule was given.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering, Value
from pullback._graph.lowering import takes_complex
from pullback._graph.op import op
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.lowering import lowers_as_written
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.types import ArrayType


def _nowhere(condition: Any, backend: AnyBackend) -> bool:
    """Whether a correction can be skipped. On a device, looking costs more than correcting."""
    if type(condition) is bool:
        return not condition
    return backend.on_host and not backend.namespace.count_nonzero(condition)


@op(pure=True, trusted=True, holomorphic=True, scalar="{head} * (1 - {y} * {y})")
def tanh_slope(head: Array, y: Array, *, xp: Namespace) -> Array:
    return (1 - y * y) * head


tanh_slope.backward(
    head=lambda g, y: tanh_slope.apply(g, y), y=lambda g, head, y: (g * head) * (-2 * y)
)


@op(pure=True, trusted=True, holomorphic=True, scalar="{head} * ({y} * (1 - {y}))")
def expit_slope(head: Array, y: Array, *, xp: Namespace) -> Array:
    return (1 - y) * y * head


expit_slope.backward(
    head=lambda g, y: expit_slope.apply(g, y), y=lambda g, head, y: (g * head) * (1 - 2 * y)
)


@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def log_slope(head: Array, x: Array, *, backend: AnyBackend) -> Array:
    """`head / x`, and NaN where a real logarithm is."""
    if x.dtype.kind == "c" or _nowhere(outside := x < 0, backend):
        return head / x
    return head / backend.namespace.where(outside, math.nan, x)


log_slope.backward(head=lambda g, x: log_slope.apply(g, x), x=lambda g, out, x: -(g * out) / x)


@log_slope.lower
@takes_complex
def _(build: Lowering, out: ArrayType, head: Value, x: Value) -> Expr:
    if getattr(x, "dtype", out.dtype).kind == "c":
        return build.ufunc("divide", head, x)
    return build.ufunc("divide", head, build.where(build.ufunc("less", x, 0), math.nan, x))


@op(pure=True, trusted=True, holomorphic=True, scalar="{b} == 0 ? 0 : {a} / {b}")
def divide_or_zero(a: Array, b: Array, *, backend: AnyBackend) -> Array:
    """`a / b`, but 0 to every order where `b` is 0: the value that a norm's kink is given."""
    if _nowhere(zero := b == 0, backend):
        return a / b
    where = backend.namespace.where
    return where(zero, 0, a / where(zero, 1, b))


divide_or_zero.backward(
    a=lambda g, b: divide_or_zero.apply(g, b),
    b=lambda g, out, b: -divide_or_zero.apply(g * out, b),
)


@op(
    pure=True,
    trusted=True,
    scalar="{radius} == 0 ? 0 : fabs({a}) == {radius} ? "
    "(fabs({b}) == {radius} ? 0.7071067811865476 : 1) * ({a} < 0 ? -1 : 1) : {a} / {radius}",
)
def hypot_slope(a: Array, b: Array, radius: Array, *, backend: AnyBackend) -> Array:
    """`a / radius`, where that is `hypot(a, b)`: 0 at the origin, and the limit at infinity."""
    if _nowhere((radius == 0) | (radius == math.inf), backend):
        return a / radius
    xp = backend.namespace
    a, b = (x + xp.zeros_like(radius) for x in (a, b))
    limit = xp.sign(a) * xp.where(abs(b) == radius, math.sqrt(0.5), xp.ones_like(radius))
    with np.errstate(all="ignore"):
        return xp.where(abs(a) == radius, limit, a / radius)


hypot_slope.backward(
    a=lambda g, radius: divide_or_zero.apply(g, radius),
    b=None,
    radius=lambda g, out, radius: -divide_or_zero.apply(g * out, radius),
)


@op(pure=True, trusted=True, scalar="{x} == {peak} && {peak} > 0 ? 0 : {x} - {peak}")
def excess_over_peak(x: Array, peak: Array, *, backend: AnyBackend) -> Array:
    """`x - peak`, and 0 where both are `inf`, so that infinite terms of a sum of `exp` tie."""
    if _nowhere(infinite := peak == math.inf, backend):
        return x - peak
    with np.errstate(invalid="ignore"):
        return backend.namespace.where(infinite & (x == peak), 0, x - peak)


excess_over_peak.backward(x=lambda g: g, peak=lambda g: -g)


@op(pure=True, trusted=True, scalar="{a} == {b} ? {head} / 2 : {head}")
def share_ties(head: Array, a: Array, b: Array, *, backend: AnyBackend) -> Array:
    tied = a == b
    if getattr(tied, "shape", ()) == head.shape and _nowhere(tied, backend):
        return head
    return backend.namespace.where(tied, head * 0.5, head)


share_ties.backward(head=lambda g, a, b: share_ties.apply(g, a, b), a=None, b=None)


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def power_log(a: Array, b: Array, *, order: int, xp: Namespace) -> Array:
    """`a**b * log(a)**order`, with its limit of 0 where the power vanishes."""
    with np.errstate(all="ignore"):
        power = xp.power(a, b)
        return power * xp.log(xp.where(power == 0, 1, a)) ** order if order else power


def _power_log_base(g: Tensor, a: Operand, b: Operand, order: int) -> Tensor:
    slope = b * power_log.apply(a, b - 1, order=order)
    return g * (slope + order * power_log.apply(a, b - 1, order=order - 1) if order else slope)


power_log.backward(
    a=_power_log_base, b=lambda g, a, b, order: g * power_log.apply(a, b, order=order + 1)
)


@op(kind="elementwise", pure=True, trusted=True)
def vanishing(x: Array, *, xp: Namespace) -> Array:
    """Zeros that have the derivative of `x`. `x - x.detach()` would be NaN at infinity."""
    return xp.zeros_like(x)


vanishing.backward(x=lambda g: g)
vanishing.lower(takes_complex(lambda build, out, x: 0))
