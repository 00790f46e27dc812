"""What the incomplete gamma and beta functions share.

Of the two tails at `x`, the *near* one faces away from the mode. It is the one that may underflow,
and the one that `tail_integrals` serves. The other is its complement. A lower tail is taken from
the integral at `a + 1`, by the recurrence, since that at a small `a` falls off too slowly.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._graph.tensor import Tensor
from pullback._ops.special.declaring import kernel_of
from pullback._ops.ufuncs.arithmetic import power
from pullback._ops.ufuncs.exponential import exp, log
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.series import horner
from pullback._ops.ufuncs.ufunc import unless_nan
from pullback._registry.backend import AnyBackend, Array

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def times_slope(g: Tensor, out: Tensor, slope: Tensor) -> Tensor:
    return unless_nan(g, out) * prim.cast(slope, g.dtype)


def power_density(x: Tensor, exponent: Tensor, log_rest: Tensor) -> Tensor:
    """`x**exponent * exp(log_rest)`, in logarithms for range.

    Towards 0 their derivatives cancel, so there a low power is taken as it is. A high one is 0 to
    many orders at 0, whatever the rest.
    """
    is_low = exponent < 16
    direct = (x == 0) | (is_low & (x < 1))
    logarithm = exponent * log(where(direct, 1, x)) + where(direct & ~is_low, 0, log_rest)
    return power(where(direct, x, 1), exponent) * exp(logarithm)


def on_doubles(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Give a kernel its inputs in float64 and of one shape, and its result their dtype."""

    @functools.wraps(kernel)
    def widened(*inputs: Array, backend: AnyBackend, **settings: Any) -> Array:
        xp = backend.namespace
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in inputs), 1.0)
        if dtype.kind == "c":
            raise TypeError("the incomplete gamma and beta functions take real values")
        wide = [xp.asarray(x, np.float64) for x in inputs]
        shape = np.broadcast_shapes(*(x.shape for x in wide))
        with np.errstate(all="ignore"):
            values = kernel(*(xp.broadcast_to(x, shape) for x in wide), backend=backend, **settings)
            return xp.asarray(values).astype(dtype, copy=False)

    return widened


def log_weight(a: Array, x: Array, backend: AnyBackend) -> Array:
    """`log(x**a * exp(-x) / gamma(a))`, whose terms cancel at a large `a`."""
    xp = backend.namespace
    stirling = xp.log(a / (2 * math.pi)) / 2 - horner(_STIRLING, 1 / a / a) / a
    peak = xp.where(a > 10, stirling, a * xp.log(a) - a - kernel_of("gammaln", backend)(a))
    log_ratio = xp.where(abs(x - a) < a / 2, xp.log1p((x - a) / a), xp.log(x) - xp.log(a))
    return peak + (a * log_ratio - (x - a))


def either_tail(near: Array, is_near: Array, backend: AnyBackend) -> Array:
    """Give the logarithm of the near tail, or from it that of the other."""
    xp = backend.namespace
    other = xp.where(near > -0.7, xp.log(-xp.expm1(near)), xp.log1p(-xp.exp(near)))
    return xp.where(is_near, near, other)
