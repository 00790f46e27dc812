"""Derivatives whose closed forms cancel near a point, and which a series gives there.

Each op takes the order of the derivative as a setting, so its rule is the same op at the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.lowering import lowers_as_written
from pullback._ops.ufuncs.arithmetic import sign
from pullback._primitives import roots
from pullback._registry.backend import AnyBackend, Array


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial with these coefficients, the constant one first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total *= x
        total += coefficient
    return total


def patch(
    values: Array,
    where: Array,
    formula: Callable[..., Any],
    backend: AnyBackend,
    *inputs: Array,
) -> Array:
    """Replace fresh `values` by `formula(*inputs)` at some positions. All have one shape."""
    if not backend.on_host:  # a device would have to be waited for, to count them
        return backend.namespace.where(where, formula(*inputs), values)
    if not values.shape:
        return formula(*inputs) if where else values
    if where.any():
        values[where] = formula(*(x[where] for x in inputs))
    return values


def of_one_shape(a: Array, b: Array, xp: Namespace) -> tuple[Array, Array]:
    shape = np.broadcast_shapes(a.shape, b.shape)
    return xp.broadcast_to(a, shape), xp.broadcast_to(b, shape)


def at_least_single(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _terms_within(radius: float) -> int:
    """How many terms of the exponential series give full precision."""
    return next(k for k in range(4, 170) if radius**k / math.factorial(k) < 1e-18)


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def sinc_derivative(x: Array, *, order: int, backend: AnyBackend) -> Array:
    xp, radius = backend.namespace, 0.4 * order
    t = at_least_single(x) * math.pi
    powers = range(order % 2, _terms_within(radius) + 1, 2)
    series = [(-1) ** ((k + order) // 2) / ((k + order + 1) * math.factorial(k)) for k in powers]
    with np.errstate(all="ignore"):
        sine, cosine = xp.sin(t), xp.cos(t)
        values = sine / t
        for n in range(1, order + 1):  # from the n-th derivative of t * sinc = sin
            wave = cosine if n % 2 else sine
            values = ((wave if n % 4 < 2 else -wave) - n * values) / t
        values = patch(
            values, abs(t) < radius, lambda t: horner(series, t * t) * t ** (order % 2), backend, t
        )
    return (values * math.pi**order).astype(x.dtype, copy=False)


sinc_derivative.backward(x=lambda g, x, order: g * sinc_derivative.apply(x, order=order + 1))


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def exprel_derivative(x: Array, *, order: int, backend: AnyBackend) -> Array:
    """A derivative of `(exp(x) - 1) / x`."""
    xp, t, radius = backend.namespace, at_least_single(x), 0.5 * order
    series = [1 / ((k + order + 1) * math.factorial(k)) for k in range(_terms_within(radius))]
    with np.errstate(all="ignore"):
        growth, values = xp.exp(t), xp.expm1(t) / t
        for n in range(1, order + 1):
            values = (growth - n * values) / t
        values = xp.where(xp.isinf(growth), growth, values)
        values = patch(values, abs(t) < radius, lambda t: horner(series, t), backend, t)
    return values.astype(x.dtype, copy=False)


exprel_derivative.backward(x=lambda g, x, order: g * exprel_derivative.apply(x, order=order + 1))


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True)
def bessel_i(x: Array, *, order: int, scaled: bool, backend: AnyBackend) -> Array:
    """The modified Bessel function of a whole order, times `exp(-abs(x))` if it is `scaled`.

    NumPy has only order 0 and CuPy only 0 and 1, but their derivatives need all the others.
    """
    xp, reach = backend.namespace, 20 + order * order / 2
    t = abs(x).astype(np.float64)
    near = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(int(reach) + 16)]
    far = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 24):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order * order) / (8 * k))

    def asymptotic(t: Array) -> Array:
        values = horner(far, 1 / t) / xp.sqrt(t)
        return values if scaled else values * xp.exp(t / 2) * xp.exp(t / 2)

    with np.errstate(all="ignore"):
        values = horner(near, t * t / 4) * (t / 2) ** order
        values = patch(values * xp.exp(-t) if scaled else values, t > reach, asymptotic, backend, t)
        return (xp.copysign(values, x) if order % 2 else values).astype(x.dtype, copy=False)


@bessel_i.backward
def _(g: Tensor, out: Tensor, x: Operand, order: int, scaled: bool) -> Any:
    slope = bessel_i.apply(x, order=order + 1, scaled=scaled)
    if order:
        slope = (slope + bessel_i.apply(x, order=order - 1, scaled=scaled)) * 0.5
    return g * (slope - sign(x) * out if scaled else slope)


def _bessel_i_of_root(x: Tensor, order: int, scaled: bool) -> Tensor | None:
    if order or scaled:
        return None
    out = bessel_i.apply(roots.without_roots(x), order=0, scaled=False)
    return prim.where.apply(
        x == 0, roots.series_at_zero.apply(x * x / 4, upper=(), lower=(1,)), out
    )


roots.restate(bessel_i, _bessel_i_of_root)
