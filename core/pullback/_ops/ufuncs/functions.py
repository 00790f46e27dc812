"""NumPy's elementwise functions that are not ufuncs."""

from __future__ import annotations

import operator

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._base.mode import get_mode
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering, Value
from pullback._graph.lowering import takes_complex
from pullback._graph.markers import stop_gradient
from pullback._graph.op import op
from pullback._graph.operands import gather
from pullback._graph.tensor import Tensor, TensorLike, as_array, never_scalar
from pullback._ops import indexing, layout
from pullback._ops.approximations import elementary
from pullback._ops.approximations.lowering import lowers_as
from pullback._ops.common import floating
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.arithmetic import imag, real
from pullback._ops.ufuncs.exponential import arctan2
from pullback._ops.ufuncs.logic import isinf, isnan, signbit, trunc
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.series import bessel_i, sinc_derivative
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives import roots
from pullback._primitives.basic import make_complex
from pullback._registry.backend import Array
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

__all__ = [
    "angle", "around", "fix", "i0", "isclose", "iscomplex", "isneginf", "isposinf",
    "isreal", "nan_to_num", "real_if_close", "round", "sinc",
]  # fmt: skip

_EXACT_POWERS_OF_TEN = 22

_sinc = prim.elementwise("sinc", "x").backward(x=lambda g, x: g * sinc_derivative.apply(x, order=1))
lowers_as(_sinc, elementary.sinc)
roots.has_series(_sinc, -(np.pi**2) / 4, (), (3 / 2,))


@op(name="round", kind="elementwise", pure=True, trusted=True)
def _round(x: Array, *, decimals: int, xp: Namespace) -> Array:
    return xp.round(x, decimals)


_round.backward(x=None)


@_round.lower
@takes_complex
def _(build: Lowering, out: ArrayType, x: Expr, decimals: int) -> Expr:
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if x.dtype.kind not in "fc" or abs(decimals) > _EXACT_POWERS_OF_TEN:
        raise NotFusable("it rounds integers, or to very many decimals")
    there, back = ("multiply", "divide")[:: 1 if decimals >= 0 else -1]

    def rounded(part: Expr) -> Expr:
        scale = 10.0 ** abs(decimals)
        return build.ufunc(back, build.ufunc("rint", build.ufunc(there, part, scale)), scale)

    return rounded(x) if x.dtype.kind == "f" else build.from_parts(*map(rounded, build.parts(x)))


@op(name="isclose", kind="elementwise", pure=True, trusted=True)
def _isclose(
    a: Array, b: Array, rtol: Array, atol: Array, *, equal_nan: bool, xp: Namespace
) -> Array:
    return xp.asarray(xp.isclose(a, b, rtol, atol, equal_nan))


@_isclose.lower
@takes_complex
def _(build: Lowering, out: ArrayType, *operands: Value, equal_nan: bool) -> Expr:
    (a, b, rtol, atol), ufunc = operands, build.ufunc
    if getattr(b, "dtype", out.dtype).kind not in "fc":
        raise NotFusable("it compares with a number or with integers")
    bound = ufunc("add", atol, ufunc("multiply", rtol, ufunc("absolute", b)))
    is_near = ufunc("less_equal", ufunc("absolute", ufunc("subtract", a, b)), bound)
    is_near = ufunc("logical_and", is_near, ufunc("isfinite", b))
    if equal_nan:
        both = ufunc("logical_and", ufunc("not_equal", a, a), ufunc("not_equal", b, b))
        is_near = ufunc("logical_or", is_near, both)
    return ufunc("logical_or", is_near, ufunc("equal", a, b))


def sinc(x: TensorLike) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    return _sinc.apply(floating(x))


def i0(x: TensorLike) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    x = floating(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 takes real values, not complex ones")
    return as_array(bessel_i.apply(x, order=0, scaled=False))


def angle(z: TensorLike, deg: bool = False) -> Tensor:
    """The argument of a complex number. At the origin its gradient is 0."""
    z = asarray(z)
    radians = arctan2(imag(z) if z.dtype.kind == "c" else 0, real(z))
    return radians * (180 / np.pi) if deg else radians


def round(a: TensorLike, decimals: int = 0, out: TensorLike | None = None) -> Tensor:
    """Round to a number of decimals, with halves going to the even neighbour."""
    decimals = operator.index(decimals)
    rounded = _round.apply(a, decimals=decimals)
    if adopted := get_mode().adopted:
        rounded = adopted[0]._watch_rounding(rounded, decimals)
    return deliver(rounded, out)


around = round


def fix(x: TensorLike, out: TensorLike | None = None) -> Tensor:
    """Round towards zero."""
    return trunc(x, out=out)


def nan_to_num(
    x: TensorLike,
    copy: bool | None = True,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
) -> Tensor:
    """Replace NaN and the infinities. What is replaced passes nothing back."""
    x = asarray(x)

    def clean(part: Tensor) -> Tensor:
        largest = float(np.finfo(part.dtype).max)
        cleaned = where(isnan(part), nan, part)
        cleaned = where(part == np.inf, largest if posinf is None else posinf, cleaned)
        cleaned = where(part == -np.inf, -largest if neginf is None else neginf, cleaned)
        return prim.cast(cleaned, part.dtype)

    if x.dtype.kind == "c":
        result = make_complex.apply(clean(real(x)), clean(imag(x)))
    else:
        result = clean(x) if x.dtype.kind == "f" else prim.copy.apply(x)
    if not copy:
        return indexing.overwrite(x, result)
    return layout.like(result, x) if result.shape else result[()]


def isclose(
    a: TensorLike,
    b: TensorLike,
    rtol: TensorLike = 1e-05,
    atol: TensorLike = 1e-08,
    equal_nan: bool = False,
) -> Tensor:
    """Where `abs(a - b) <= atol + rtol * abs(b)`."""
    (a, b), _ = gather((a, b), "isclose")
    return _isclose.apply(a, b, rtol, atol, equal_nan=bool(equal_nan))


def isposinf(x: TensorLike, out: TensorLike | None = None) -> Tensor:
    """Where `x` is positive infinity."""
    return deliver(isinf(x) & ~signbit(x), out, broadcasts=True)


def isneginf(x: TensorLike, out: TensorLike | None = None) -> Tensor:
    """Where `x` is negative infinity."""
    return deliver(isinf(x) & signbit(x), out, broadcasts=True)


def iscomplex(x: TensorLike) -> Tensor:
    """Where the imaginary part is not zero."""
    return imag(x) != 0


def isreal(x: TensorLike) -> Tensor:
    """Where the imaginary part is zero."""
    return imag(x) == 0


def real_if_close(a: TensorLike, tol: float = 100) -> Tensor:
    """The real part, if every imaginary part is under `tol` machine epsilons (or `tol` <= 1)."""
    z = never_scalar(asarray(a))
    if z.dtype.kind != "c":
        return z
    limit = tol * float(np.finfo(z.dtype).eps) if tol > 1 else tol
    return real(z) if (abs(imag(stop_gradient(z))) < limit).all() else z
