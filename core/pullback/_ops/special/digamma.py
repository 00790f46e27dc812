"""The digamma function and its derivatives, which the rules of all gamma functions lead to."""

from __future__ import annotations

import math

import numpy as np

from pullback._graph.op import op
from pullback._ops.approximations.lowering import lowers_as_written
from pullback._ops.special.declaring import special
from pullback._ops.ufuncs.series import horner, patch
from pullback._registry.backend import AnyBackend, Array

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)


def asymptotic_series(order: int) -> tuple[float, ...]:
    """A derivative of `psi` in powers of `1 / x`, without its sign or its logarithm."""
    series = [*[0] * order, math.factorial(order - 1) if order else 0, math.factorial(order) / 2]
    for k, b in enumerate(_BERNOULLI):
        series += [b * math.factorial(2 * k + order + 1) / math.factorial(2 * k + 2), 0]
    return tuple(series[:-1])


def polygamma_values(x: Array, order: int, backend: AnyBackend) -> Array:
    """For an order of 1 or more. SciPy's takes no complex values, and several times as long."""
    xp, steps, scale = backend.namespace, 8 + order, float(math.factorial(order))
    series = asymptotic_series(order)[order + 2 :: 2]

    def right_of_zero(z: Array) -> Array:
        total: Array | float = 0.0
        for step in range(steps):  # move up to where Stirling's series holds
            total += (1 / (z + step)) ** (order + 1)
        u = 1 / (z + steps)
        tail = u**order * (scale / order + u * (scale / 2 + u * horner(series, u * u)))
        return (total * scale + tail) * (-1) ** (order + 1)  # type: ignore[no-any-return]

    def reflected(z: Array) -> Array:
        cotangent = np.polynomial.Polynomial([0, 1])  # each derivative is a polynomial in it
        for _ in range(order):
            cotangent = cotangent.deriv() * np.polynomial.Polynomial([-1, 0, -1])
        wave = horner(
            [float(c) for c in cotangent.coef.real], 1 / xp.tan(math.pi * (z - xp.rint(z.real)))
        )
        return (-1) ** order * right_of_zero(1 - z) - math.pi ** (order + 1) * wave  # type: ignore[no-any-return]

    z = x.astype(np.result_type(x.dtype, np.float64))
    with np.errstate(all="ignore"):
        values = patch(right_of_zero(z), z.real < 0, reflected, backend, z)
        return values.astype(x.dtype, copy=False)


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def digamma_derivative(x: Array, *, order: int, backend: AnyBackend) -> Array:
    return polygamma_values(x, order, backend)


digamma_derivative.backward(x=lambda g, x, order: g * digamma_derivative.apply(x, order=order + 1))

psi = digamma = special("psi", x=lambda g, x: g * digamma_derivative.apply(x, order=1))
