"""Bessel functions."""

from __future__ import annotations

import functools
import math

import numpy as np

from pullback import _primitives as prim
from pullback._graph.op import op
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.lowering import lowers_as_written
from pullback._ops.special.declaring import kernel_of, special, special_of_two
from pullback._ops.ufuncs.arithmetic import real, sign
from pullback._ops.ufuncs.regions import in_double
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.series import bessel_i, horner, of_one_shape, patch
from pullback._ops.ufuncs.ufunc import Binary, Unary, beside
from pullback._primitives import roots
from pullback._primitives.basic import surely_nowhere
from pullback._registry.backend import AnyBackend, Array


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True)
def bessel_j_over_power(x: Array, *, order: int, backend: AnyBackend) -> Array:
    """`jv(order, x) / x**order`, which is smooth at 0. `jv` itself is slow, and CuPy lacks it."""
    t = x.astype(np.float64, copy=False)
    series = [
        (-0.25) ** k / (2**order * math.factorial(k) * math.factorial(k + order))
        for k in range(9 + 2 * order)
    ]
    with np.errstate(all="ignore"):
        values = kernel_of("j1", backend)(t) / t
        earlier = kernel_of("j0", backend)(t) if order > 1 else None
        for n in range(1, order):  # stable only where x is past the order
            earlier, values = values, (2 * n * values - earlier) / (t * t)
        values = patch(values, abs(t) < order, lambda t: horner(series, t * t), backend, t)
    return values.astype(x.dtype, copy=False)


bessel_j_over_power.backward(
    x=lambda g, x, order: -g * x * bessel_j_over_power.apply(x, order=order + 1)
)


def _real(x: Tensor, name: str) -> Tensor:
    if x.dtype.kind == "c":
        raise TypeError(f"{name} of a complex value has no derivative in pullback. Use iv.")
    return x


def _i1_slope(x: Tensor, scaled: bool) -> Tensor:
    return ((i0e if scaled else i0)(x) + bessel_i.apply(x, order=2, scaled=scaled)) * 0.5


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True)
def hankel_series(v: Array, u: Array, *, order: int, backend: AnyBackend) -> Array:
    """A derivative of the series in `u = 1 / x` of `kve(v, x) * sqrt(2 * x / pi)`."""

    def partial_sum(count: int, v: Array, u: Array) -> Array:
        total = backend.namespace.full_like(u, order == 0)
        term: Array | int = 1
        for k in range(1, count + order):
            term = term * (4 * v * v - (2 * k - 1) ** 2) / (8 * k) * (u if k > order else 1)
            total = total + term * math.perm(k, order)
        return total

    v, u = of_one_shape(v, u, backend.namespace)
    return patch(partial_sum(1, v, u), u != 0, functools.partial(partial_sum, 24), backend, v, u)


hankel_series.backward(
    v=None, u=lambda g, v, u, order: g * hankel_series.apply(v, u, order=order + 1)
)


def _scaled_slope(near: Tensor, turn: int, out: Tensor, v: Operand, x: Tensor) -> Tensor:
    """Mend `near`, the slope of `kve` for a `turn` of 1, or of `ive` for -1, far from 0.

    Both fall off as `abs(x) ** -0.5`, so there it is a small difference of large terms.
    """
    v = real(beside(v, out))
    is_far = (real(x) if turn > 0 else abs(x)) > 25 + v * v / 2
    if surely_nowhere(is_far):
        return near
    x = where(is_far, x, math.inf)
    u = turn * sign(real(x)) / x
    ratio = hankel_series.apply(v, u, order=1) / hankel_series.apply(v, u, order=0)
    return where(is_far, -out / x * (0.5 + u * ratio), near)


def _of_any_order(function: Binary, turn: int, g: Tensor, v: Operand, x: Tensor) -> Tensor:
    v, x = in_double(g, v, x)  # for a high order, the series starts far out
    v = real(v)
    out, neighbours = function(v, x), (function(v - 1, x) + function(v + 1, x)) * 0.5
    near = out - neighbours if turn > 0 else neighbours - sign(x) * out
    return g * prim.cast(_scaled_slope(near, turn, out, v, x), g.dtype)


# Neighbouring orders, not the forms that divide by x, wherever the function is finite at 0.
i0: Unary = special("i0", x=lambda g, x: g * i1(x))
i1: Unary = special("i1", x=lambda g, x: g * _i1_slope(x, False))
i0e: Unary = special(
    "i0e", x=lambda g, out, x: g * _scaled_slope(i1e(x) - sign(x) * out, -1, out, 0, x)
)
i1e: Unary = special(
    "i1e", x=lambda g, out, x: g * _scaled_slope(_i1_slope(x, True) - sign(x) * out, -1, out, 1, x)
)
j0: Unary = special("j0", x=lambda g, x: -g * j1(x))
j1: Unary = special("j1", x=lambda g, x: g * (j0(x) - bessel_j_over_power.apply(x, order=1)))
y0: Unary = special("y0", x=lambda g, x: -g * y1(x))
y1: Unary = special("y1", x=lambda g, out, x: g * (y0(x) - out / x))
k0: Unary = special("k0", x=lambda g, x: -g * k1(x))
k1: Unary = special("k1", x=lambda g, out, x: -g * (k0(x) + out / x))
k0e: Unary = special("k0e", x=lambda g, out, x: g * _scaled_slope(out - k1e(x), 1, out, 0, x))
k1e: Unary = special(
    "k1e", x=lambda g, out, x: g * _scaled_slope(out - k0e(x) - out / x, 1, out, 1, x)
)
roots.has_series(i0.op, 1 / 4, (), (1,))
roots.has_series(j0.op, -1 / 4, (), (1,))
roots.has_series(i1.op, 1 / 4, (), (2,), slope=1 / 2)
roots.has_series(j1.op, -1 / 4, (), (2,), slope=1 / 2)

jv: Binary = special_of_two(
    "jv", "v x", x=lambda g, v, x: g * ((jv(v - 1.0, x) - jv(v + 1.0, x)) * 0.5)
)
yv: Binary = special_of_two(
    "yv", "v x", x=lambda g, v, x: g * ((yv(v - 1.0, x) - yv(v + 1.0, x)) * 0.5)
)
iv: Binary = special_of_two(
    "iv", "v x", x=lambda g, v, x: g * ((iv(v - 1.0, x) + iv(v + 1.0, x)) * 0.5)
)
kv: Binary = special_of_two(
    "kv", "v x", x=lambda g, v, x: g * ((kv(v - 1.0, x) + kv(v + 1.0, x)) * -0.5)
)
ive: Binary = special_of_two(
    "ive", "v x", x=lambda g, v, x: _of_any_order(ive, -1, g, v, _real(x, "ive"))
)
kve: Binary = special_of_two("kve", "v x", x=lambda g, v, x: _of_any_order(kve, 1, g, v, x))

jn = jv
