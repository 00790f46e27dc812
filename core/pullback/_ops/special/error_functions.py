"""The error function, the normal distribution and their kin."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback._graph.op import op
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.lowering import lowers_as_written
from pullback._ops.special.declaring import kernel_of, special
from pullback._ops.ufuncs.arithmetic import imag, real
from pullback._ops.ufuncs.exponential import exp
from pullback._ops.ufuncs.regions import levelling_off, piecewise
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.series import at_least_single, horner, patch
from pullback._primitives import roots
from pullback._registry.backend import AnyBackend, Array

ERF_SLOPE = 2 / math.sqrt(math.pi)
ROOT_2_PI = math.sqrt(2 * math.pi)


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def tail_derivative(x: Array, *, of: str, order: int, backend: AnyBackend) -> Array:
    """A derivative of erfcx or dawsn, whose recurrence cancels where they fall off as 1 / x."""
    t = at_least_single(x)
    turn, source = (1, ERF_SLOPE) if of == "erfcx" else (-1, 1)
    series, coefficient = [], source / 2
    for k in range(24):  # the function is the sum of coefficient * x**-(2k + 1)
        series.append(coefficient * math.perm(2 * k + order, order))
        coefficient *= -turn * (k + 0.5)

    def asymptotic(t: Array) -> Array:
        return horner(series, 1 / t / t) * (-1) ** order * (1 / t) ** (order + 1)  # type: ignore[no-any-return]

    with np.errstate(all="ignore"):
        earlier = kernel_of(of, backend)(t.astype(np.result_type(t.dtype, np.float64)))
        values = turn * (2 * t * earlier - source)
        for n in range(1, order):
            earlier, values = values, turn * 2 * (t * values + n * earlier)
        if x.dtype.kind != "c":
            values = patch(values, (t if turn > 0 else abs(t)) > 8, asymptotic, backend, t)
        return values.astype(x.dtype, copy=False)


tail_derivative.backward(
    x=lambda g, x, of, order: g * tail_derivative.apply(x, of=of, order=order + 1)
)


@lowers_as_written
@op(kind="elementwise", pure=True, trusted=True, holomorphic=True)
def inverse_mills_ratio(x: Array, *, backend: AnyBackend) -> Array:
    """The normal density over its integral, neither of which is representable far to the left."""
    with np.errstate(all="ignore"):
        scaled = kernel_of("erfcx", backend)(at_least_single(x) * -math.sqrt(0.5))
        return (2 / ROOT_2_PI / scaled).astype(x.dtype, copy=False)


def _mills_rule(g: Tensor, out: Tensor, x: Tensor) -> Any:
    # -out * (x + out) cancels on the left, and the slope of erfcx overflows on the right.
    def near(out: Tensor, x: Tensor) -> Tensor:
        left = real(x) < 0
        slope = tail_derivative.apply(where(left, x, 0) * -math.sqrt(0.5), of="erfcx", order=1)
        return out * where(left, out * slope / ERF_SLOPE, -(x + out))

    def far(out: Tensor, x: Tensor) -> Tensor:
        u = (1 / x) ** 2
        return where(real(x) < 0, u * (1 - 6 * u) - 1, 0)

    return g * piecewise(abs(real(x)) - 2 * abs(imag(x)) > 1e4, far, near, out, x)


inverse_mills_ratio.backward(x=_mills_rule)

erf = special("erf", x=levelling_off(lambda g, x: g * ERF_SLOPE * exp(-(x * x))), scalar="erf({x})")
erfc = special(
    "erfc", x=levelling_off(lambda g, x: g * -ERF_SLOPE * exp(-(x * x))), scalar="erfc({x})"
)
erfi = special("erfi", x=lambda g, x: g * ERF_SLOPE * exp(x * x))
erfcx = special("erfcx", x=lambda g, x: g * tail_derivative.apply(x, of="erfcx", order=1))
dawsn = special("dawsn", x=lambda g, x: g * tail_derivative.apply(x, of="dawsn", order=1))
erfinv = special("erfinv", x=lambda g, out: g / ERF_SLOPE * exp(out * out))
erfcinv = special("erfcinv", x=lambda g, out: g / -ERF_SLOPE * exp(out * out))
ndtr = special(
    "ndtr",
    x=levelling_off(lambda g, x: g / ROOT_2_PI * exp(x * x * -0.5)),
    scalar="0.5 * erfc({x} * -0.7071067811865476)",
)
ndtri = special("ndtri", x=lambda g, out: g * ROOT_2_PI * exp(out * out * 0.5))
log_ndtr = special("log_ndtr", x=lambda g, x: g * inverse_mills_ratio.apply(x))
roots.has_series(erf.op, -1, (1 / 2,), (3 / 2,), slope=ERF_SLOPE)
