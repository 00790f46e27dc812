"""Exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from pullback import _primitives as prim
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor
from pullback._ops.ufuncs.arithmetic import sqrt
from pullback._ops.ufuncs.regions import levelling_off
from pullback._ops.ufuncs.slopes import divide_or_zero, hypot_slope, log_slope, tanh_slope
from pullback._ops.ufuncs.ufunc import Binary, Unary, beside, binary, unary
from pullback._primitives import roots

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "exp", "exp2", "expm1", "hypot",
    "log", "log1p", "log2", "log10", "sin", "sinh", "tan", "tanh",
]  # fmt: skip

LOG_2, LOG_10 = math.log(2), math.log(10)

exp = unary("exp", lambda g, out: g * out)
exp2 = unary("exp2", lambda g, out: g * LOG_2 * out)
expm1 = unary("expm1", lambda g, x: g * exp(x))  # out + 1 cancels for negative x
log = unary("log", lambda g, x: log_slope.apply(g, x))
log2 = unary("log2", lambda g, x: log_slope.apply(g / LOG_2, x))
log10 = unary("log10", lambda g, x: log_slope.apply(g / LOG_10, x))
log1p = unary("log1p", lambda g, x: log_slope.apply(g, 1 + x))

sin = unary("sin", lambda g, x: g * cos.compute(x))
cos: Unary = unary("cos", lambda g, x: -g * sin.compute(x))
tan = unary("tan", lambda g, out: g * (1 + out * out))
sinh = unary("sinh", lambda g, x: g * cosh(x))
cosh: Unary = unary("cosh", lambda g, x: g * sinh(x))
tanh = unary("tanh", lambda g, out: tanh_slope.apply(g, out))


def _arctan_slope(g: Tensor, x: Tensor) -> Tensor:
    x = prim.cast(x, np.promote_types(x.dtype, np.float32))  # 256 squared overflows float16
    return prim.cast(g / (1 + x * x), g.dtype)


# (1 - x) * (1 + x) keeps the digits that 1 - x * x loses next to 1.
arcsin = asin = unary("arcsin", lambda g, x: g / sqrt((1 - x) * (1 + x)))
arccos = acos = unary("arccos", lambda g, x: -g / sqrt((1 - x) * (1 + x)))
arctan = atan = unary("arctan", levelling_off(_arctan_slope))
arctanh = atanh = unary("arctanh", lambda g, x: log_slope.apply(g, (1 - x) * (1 + x)))
arccosh = acosh = unary("arccosh", levelling_off(lambda g, x: g / (sqrt(x - 1) * sqrt(x + 1))))
arcsinh = asinh = unary(
    "arcsinh", lambda g, x: g / (sqrt(1 + x * x) if x.dtype.kind == "c" else hypot(x, 1))
)

hypot: Binary = binary(
    "hypot",
    a=lambda g, out, a, b: g * hypot_slope.apply(a, b, out),
    b=lambda g, out, a, b: g * hypot_slope.apply(b, a, out),
)
roots.is_length(hypot.op, lambda a, b: a * a + b * b)

roots.has_series(cos.op, -1 / 4, (), (1 / 2,))
roots.has_series(cosh.op, 1 / 4, (), (1 / 2,))
roots.has_series(sin.op, -1 / 4, (), (3 / 2,), slope=1)
roots.has_series(sinh.op, 1 / 4, (), (3 / 2,), slope=1)
roots.has_series(arcsin.op, 1, (1 / 2, 1 / 2), (3 / 2,), slope=1)
roots.has_series(arcsinh.op, -1, (1 / 2, 1 / 2), (3 / 2,), slope=1)
roots.has_series(arctan.op, -1, (1 / 2, 1), (3 / 2,), slope=1)
roots.has_series(arctanh.op, 1, (1 / 2, 1), (3 / 2,), slope=1)
roots.near_zero(tan.op, lambda x: sin(x) / cos(x))
roots.near_zero(tanh.op, lambda x: sinh(x) / cosh(x))


def _over_squared_radius(g: Tensor, top: Operand, other: Operand) -> Tensor:
    radius = hypot(top := beside(top, g), other)  # its square would overflow or vanish
    return g * divide_or_zero.apply(hypot_slope.apply(top, other, radius), radius)


arctan2 = atan2 = binary(
    "arctan2",
    a=lambda g, a, b: _over_squared_radius(g, b, a),
    b=lambda g, a, b: _over_squared_radius(-g, a, b),
)
