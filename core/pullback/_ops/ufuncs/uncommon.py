"""The rest of NumPy's ufuncs."""

from __future__ import annotations

import math

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.operands import Operand, convert, gather
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.approximations import elementary
from pullback._ops.approximations.lowering import lowers_as
from pullback._ops.special.logistic import expit
from pullback._ops.ufuncs.arithmetic import power, remainder, sign
from pullback._ops.ufuncs.logic import floor_divide, trunc
from pullback._ops.ufuncs.slopes import excess_over_peak
from pullback._ops.ufuncs.ufunc import Binary, Ufunc, Unary, beside, binary, unary
from pullback._primitives.partial import Masked
from pullback._registry.backend import Array

__all__ = [
    "bitwise_count", "cbrt", "copysign", "deg2rad", "degrees", "divmod", "float_power", "frexp",
    "gcd", "heaviside", "lcm", "ldexp", "logaddexp", "logaddexp2", "modf", "nextafter", "rad2deg",
    "radians", "spacing",
]  # fmt: skip

bitwise_count = unary("bitwise_count")
gcd = binary("gcd")
lcm = binary("lcm")
spacing = unary("spacing")

cbrt = unary("cbrt", lambda g, out: g / out / out / 3)


def _scaling(name: str, factor: float) -> Unary:
    return unary(name, lambda g: g * factor, scalar=f"{{x}} * {factor!r}")


deg2rad, radians = _scaling("deg2rad", math.pi / 180), _scaling("radians", math.pi / 180)
rad2deg, degrees = _scaling("rad2deg", 180 / math.pi), _scaling("degrees", 180 / math.pi)

copysign = binary("copysign", a=lambda g, out, a: g * (sign(a) * sign(out)), b=None)
heaviside = binary(
    "heaviside",
    a=None,
    b=lambda g, a: Masked(g, a == 0),
    scalar="{a} == 0 ? {b} : {a} < 0 ? 0 : {a} > 0 ? 1 : {a}",
)
nextafter = binary("nextafter", a=lambda g: g, b=None)
ldexp: Binary = binary("ldexp", a=lambda g, b: ldexp(g, b), b=None)


def _log_sum(name: str, log_base: float, scalar: str) -> Binary:
    def share(g: Tensor, own: Tensor, other: Operand) -> Tensor:
        # From the difference, since `exp(own - out)` loses digits as the inputs grow. A term of
        # -inf has no share, even in a sum of nothing else.
        gap = excess_over_peak.apply(
            beside(own, g), prim.where.apply(own == -math.inf, 0, beside(other, g))
        )
        return g * expit(gap if log_base == 1 else gap * log_base)

    return binary(
        name, a=lambda g, a, b: share(g, a, b), b=lambda g, a, b: share(g, b, a), scalar=scalar
    )


logaddexp = _log_sum(
    "logaddexp",
    1,
    "{a} == {b} ? {a} + 0.6931471805599453 : fmax({a}, {b}) + log1p(exp(-fabs({a} - {b})))",
)
logaddexp2 = _log_sum(
    "logaddexp2",
    math.log(2),
    "{a} == {b} ? {a} + 1 : fmax({a}, {b}) + log1p(exp2(-fabs({a} - {b}))) * 1.4426950408889634",
)


def _float_power(a: TensorLike, b: TensorLike) -> Tensor:
    (a, b), device = gather((a, b), "float_power")
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)), np.float64)
    return power(convert(a, device, dtype), convert(b, device, dtype))


def _divmod(a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    return floor_divide(a, b), remainder(a, b)


@op(kind="elementwise", pure=True, trusted=True)
def fractional_part(x: Array, *, xp: Namespace) -> Array:
    return xp.modf(x)[0]


@op(kind="elementwise", pure=True, trusted=True)
def binary_exponent(x: Array, *, xp: Namespace) -> Array:
    return xp.frexp(x)[1]


fractional_part.backward(x=lambda g: g)
lowers_as(fractional_part, elementary.fractional_part)
lowers_as(ldexp.op, elementary.ldexp)


def _modf(x: TensorLike) -> tuple[Tensor, Tensor]:
    fraction = fractional_part.apply(x)
    return fraction, trunc(convert(x, fraction.device, fraction.dtype))


def _frexp(x: TensorLike) -> tuple[Tensor, Tensor]:
    (x,), _ = gather((x,), "frexp")
    exponent = binary_exponent.apply(x)
    return ldexp(x, -exponent), exponent


float_power = Binary(None, _float_power)
divmod = Ufunc(None, _divmod, nout=2)
modf = Ufunc(None, _modf, nout=2)
frexp = Ufunc(None, _frexp, nout=2)
