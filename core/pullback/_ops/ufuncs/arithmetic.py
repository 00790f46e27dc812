"""Arithmetic, powers and the parts of a complex number."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, is_scalar
from pullback._graph.views import view
from pullback._ops import layout
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.logic import floor_divide, rint
from pullback._ops.ufuncs.slopes import divide_or_zero, power_log
from pullback._ops.ufuncs.ufunc import Binary, Unary, beside, binary, unary, unless_nan
from pullback._ops.viewing import broadcast_to
from pullback._primitives import roots
from pullback._primitives.basic import imaginary_part, make_complex
from pullback._primitives.partial import Masked
from pullback._registry.backend import Array

__all__ = [
    "abs", "absolute", "add", "conj", "conjugate", "divide", "fabs", "fmod", "imag", "mod",
    "multiply", "negative", "positive", "pow", "power", "real", "reciprocal", "remainder", "sign",
    "sqrt", "square", "subtract", "true_divide",
]  # fmt: skip

add = Binary(prim.add)
subtract = Binary(prim.subtract)
multiply = Binary(prim.multiply)
divide = true_divide = Binary(prim.divide)
negative = Unary(prim.negative)
conjugate = conj = Unary(prim.conjugate)
positive = unary("positive", lambda g: g, holomorphic=False)
positive.op.lower(prim.unchanged)
square = unary("square", lambda g, x: g * x * 2)
sqrt = unary("sqrt", lambda g, out: g / out * 0.5)
reciprocal = unary("reciprocal", lambda g, out: -(g * out) * out)
remainder = mod = binary("remainder", a=unless_nan, b=lambda g, a, b: -g * floor_divide(a, b))
fmod = binary("fmod", a=unless_nan, b=lambda g, out, a, b: g * rint((out - a) / b))


def _power(a: TensorLike, b: TensorLike) -> Any:
    if (type(b) is int or type(b) is float) and isinstance(a, Tensor) and a.dtype.kind == "f":
        if b == 2:
            return square.compute(a)
        if b == 0.5 and a.itemsize > 2:  # as NumPy does, with sqrt's answers at -0 and -inf
            return sqrt.compute(a)
    return power.op.apply(a, b)


def _power_base(g: Tensor, a: Tensor, b: Any) -> Any:
    a = prim.cast(a, g.dtype)
    if type(b) in PYTHON_SCALARS:
        return None if b == 0 else g if b == 1 else g * (a if b == 2 else _power(a, b - 1)) * b
    b = prim.cast(b, g.dtype)
    # a**0 is flat, but 0 * 0**-1 is NaN.
    return g * (b * _power(prim.where.apply((a == 0) & (b == 0), 1, a), b - 1))


def _power_exponent(g: Tensor, out: Tensor, a: Any, b: Tensor) -> Any:
    if type(a) in (int, float) and 0 < a < math.inf:
        return g * out * math.log(a)
    return g * power_log.apply(beside(a, g), prim.cast(b, g.dtype), order=1)


power = pow = Binary(
    prim.elementwise("power", "a", "b").backward(a=_power_base, b=_power_exponent), _power
)


def real(val: TensorLike) -> Tensor:
    """The real part. It is a view, as in NumPy."""
    z = asarray(val)
    if z.dtype.kind != "c":
        return z
    if is_scalar(z):
        return prim.real.apply(z)
    return view(z, prim.real, lambda z, new, _: make_complex.apply(new, imaginary_part.apply(z)))


def imag(val: TensorLike) -> Tensor:
    """The imaginary part. Of a complex tensor it is a view, as in NumPy."""
    z = asarray(val)
    if z.dtype.kind != "c":
        zeros = prim.copy.apply(prim.zeros_for(z))
        if is_scalar(z):
            return zeros
        return broadcast_to(layout.like(zeros, z, "A"), z.shape)  # read-only, as NumPy's is
    if is_scalar(z):
        return imaginary_part.apply(z)
    return view(z, imaginary_part, lambda z, new, _: make_complex.apply(prim.real.apply(z), new))


def _sign_rule(g: Tensor, out: Tensor, x: Tensor) -> Tensor | None:
    """A real sign is a step. A complex one turns with the angle."""
    if x.dtype.kind != "c":
        return None
    return 1j * out * divide_or_zero.apply(imaginary_part.apply(g * conj(out)), absolute(x))


sign = unary("sign", _sign_rule, holomorphic=False)
absolute = abs = unary("absolute", lambda g, x: g * sign.compute(x), holomorphic=False)
fabs = unary("fabs", lambda g, x: g * sign.compute(x))

for _size in (absolute, fabs):
    roots.is_root(_size.op, lambda x: (roots.squared_size(x), Fraction(1, 2)))
roots.scales(positive.op)
roots.scales(imaginary_part)
roots.passes(square.op, lambda x: roots.power(x, 2))
roots.cancels(square.op, lambda x: roots.missed_by_power(x, 2))
roots.passes(power.op, roots.power, roots.FIRST)
roots.cancels(power.op, roots.missed_by_power)


@op(pure=True, trusted=True, scalar="sqrt({x})")
def flat_sqrt(x: Array, *, xp: Namespace) -> Array:
    """`sqrt` of a sum of squares. Like a norm, it has gradient 0 at 0."""
    return xp.sqrt(x)


@op(pure=True, trusted=True, scalar="pow({x}, 1 / {degree})")
def flat_root(x: Array, degree: float, *, xp: Namespace) -> Array:
    """`x ** (1 / degree)`, with gradient 0 where that is 0."""
    return x ** (1 / degree)


flat_sqrt.backward(x=lambda g, out: Masked(divide_or_zero.apply(g, out) * 0.5, out != 0))
flat_root.backward(
    x=lambda g, out, x, degree: Masked(g * divide_or_zero.apply(out, x) / degree, out != 0),
    degree=None,
)
roots.is_root(flat_sqrt, lambda x: (x, Fraction(1, 2)))
roots.is_root(flat_root, lambda x, degree: (x, 1 / Fraction(degree)) if degree > 1 else None)
