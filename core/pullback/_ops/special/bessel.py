"""Bessel functions, exponential and elliptic integrals, and hypergeometric functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback._graph.tensor import Tensor
from pullback._ops import roots
from pullback._ops.special.declaring import (
    kernel_of,
    special,
    special_of_many,
    special_of_two,
)
from pullback._ops.ufuncs.arithmetic import sign
from pullback._ops.ufuncs.exponential import exp
from pullback._ops.ufuncs.series import bessel_i, horner, patch
from pullback._ops.ufuncs.slopes import log_slope
from pullback._ops.ufuncs.ufunc import Binary, Ufunc, Unary
from pullback._registry.backend import Array, Backend
from pullback._registry.op import op


@op(kind="elementwise", pure=True)
def bessel_j_over_power(x: Array, *, order: int, backend: Backend) -> Array:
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
        values = patch(values, abs(t) < order, t, lambda t: horner(series, t * t), backend)
    return values.astype(x.dtype, copy=False)


bessel_j_over_power.backward(
    x=lambda g, x, order: -g * x * bessel_j_over_power.apply(x, order=order + 1)
)


def _real(x: Tensor, name: str) -> Tensor:
    if x.dtype.kind == "c":
        raise TypeError(f"{name} of a complex value has no derivative in pullback. Use iv.")
    return x


def _i1_slope(x: Tensor, scaled: bool) -> Any:
    return ((i0e if scaled else i0)(x) + bessel_i.apply(x, order=2, scaled=scaled)) * 0.5


# Neighbouring orders, not the forms that divide by x, wherever the function is finite at 0.
i0: Unary = special("i0", x=lambda g, x: g * i1(x))
i1: Unary = special("i1", x=lambda g, x: g * _i1_slope(x, False))
i0e: Unary = special("i0e", x=lambda g, out, x: g * (i1e(x) - sign(x) * out))
i1e: Unary = special("i1e", x=lambda g, out, x: g * (_i1_slope(x, True) - sign(x) * out))
j0: Unary = special("j0", x=lambda g, x: -g * j1(x))
j1: Unary = special("j1", x=lambda g, x: g * (j0(x) - bessel_j_over_power.apply(x, order=1)))
y0: Unary = special("y0", x=lambda g, x: -g * y1(x))
y1: Unary = special("y1", x=lambda g, out, x: g * (y0(x) - out / x))
k0: Unary = special("k0", x=lambda g, x: -g * k1(x))
k1: Unary = special("k1", x=lambda g, out, x: -g * (k0(x) + out / x))
k0e: Unary = special("k0e", x=lambda g, out, x: g * (out - k1e(x)))
k1e: Unary = special("k1e", x=lambda g, out, x: g * (out - k0e(x) - out / x))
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
    "ive",
    "v x",
    x=lambda g, out, v, x: (
        g * ((ive(v - 1.0, x) + ive(v + 1.0, x)) * 0.5 - sign(_real(x, "ive")) * out)
    ),
)
kve: Binary = special_of_two(
    "kve", "v x", x=lambda g, out, v, x: g * (out - (kve(v - 1.0, x) + kve(v + 1.0, x)) * 0.5)
)

jn = jv

expi = special("expi", x=lambda g, x: g * (exp(x) / x))
exp1 = special("exp1", x=lambda g, x: log_slope.apply(-g * exp(-x), x))

hyp1f1: Ufunc[Tensor] = special_of_many(
    "hyp1f1", "a b x", x=lambda g, a, b, x: g * (a / b) * hyp1f1(a + 1, b + 1, x)
)
hyp2f1: Ufunc[Tensor] = special_of_many(
    "hyp2f1", "a b c x", x=lambda g, a, b, c, x: g * (a * b / c) * hyp2f1(a + 1, b + 1, c + 1, x)
)

# The forms in terms of each other divide by m.
ellipk = special("ellipk", m=lambda g, m: g * (math.pi / 8) * hyp2f1(1.5, 1.5, 2.0, m))
ellipe = special("ellipe", m=lambda g, m: g * (-math.pi / 8) * hyp2f1(0.5, 1.5, 2.0, m))
