"""The regularised incomplete beta functions and their logarithms. See `incomplete`.

An upper tail is the lower one of the mirror image, `(b, a, 1 - x)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback._graph.op import op
from pullback._graph.operands import Operand, convert, gather
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.special.declaring import SCIPY, kernel_of, special_of_many
from pullback._ops.special.gamma_ratios import betaln, digamma_gap
from pullback._ops.special.incomplete import (
    either_tail,
    log_weight,
    on_doubles,
    power_density,
    times_slope,
)
from pullback._ops.special.tail_integrals import (
    beta_tail,
    beta_tail_values,
)
from pullback._ops.ufuncs.exponential import exp, expm1, log, log1p
from pullback._ops.ufuncs.regions import in_double
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.series import patch
from pullback._ops.ufuncs.ufunc import Ufunc
from pullback._registry.backend import AnyBackend, Array

_GAUSS_RULE = np.polynomial.legendre.leggauss(8)


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    low = x < 0.5  # work from the nearer end
    a, b, x = where(low, a, b), where(low, b, a), where(low, x, 1 - x)
    return power_density(x, a - 1, (b - 1) * log1p(-x) - betaln(a, b))


class _NearBetaTail:
    """The slopes of the logarithm of the near tail, for float64.

    The attributes are those of the image in which that tail is the lower one. At the ends of the
    domain the tail is 0, and the slopes are those of a harmless point.
    """

    def __init__(self, a: Tensor, b: Tensor, x: Tensor) -> None:
        self.lower = lower = x * (b + 1) < (1 - x) * (a + 1)
        self.is_edge = (x == 0) | (x == 1)
        x = where(self.is_edge, 0.5, x)
        a, b = where(self.is_edge, 1, a), where(self.is_edge, 1, b)
        self.a, self.b = where(lower, a, b), where(lower, b, a)
        self.x, self.y = where(lower, x, 1 - x), where(lower, 1 - x, x)
        log_x, log_y = log(x), log1p(-x)
        self.log_x, self.log_y = where(lower, log_x, log_y), where(lower, log_y, log_x)
        self.integral = self._integral(0, 0)
        self.total = 1 + self.x * (a + b) * self.integral

    def _integral(self, *orders: int) -> Tensor:
        return beta_tail.apply(self.a + 1, self.b, self.log_x - self.log_y, powers=(*orders, 0))

    def by_shapes(self) -> tuple[Tensor, Tensor]:
        """Give the slopes in the caller's `a` and `b`."""
        a, b, share = self.a, self.b, self.x / self.total
        by_a = self.log_x + digamma_gap.apply(a + 1, b - 1, order=0)
        by_b = self.log_y + digamma_gap.apply(b, a, order=0)
        by_a = by_a + share * (self.integral + (a + b) * self._integral(1, 0))
        by_b = by_b + share * (self.integral + (a + b) * self._integral(0, 1))
        return where(self.lower, by_a, by_b), where(self.lower, by_b, by_a)

    def by_x(self) -> Tensor:
        """Give the size of the slope, which is negative for an upper tail."""
        return self.a / self.x / (self.y * self.total)


def _beta_rules(lower: bool) -> dict[str, Callable[..., Tensor]]:
    def by_shape(which: int) -> Callable[..., Tensor]:
        def rule(g: Tensor, out: Tensor, a: Operand, b: Operand, x: Operand) -> Tensor:
            value, a, b, x = in_double(g, out, a, b, x)
            near, other = _NearBetaTail(a, b, x), (betaincc if lower else betainc)(a, b, x)
            tail = where(near.is_edge, 0, where(near.lower == lower, value, -other))
            return times_slope(g, out, tail * near.by_shapes()[which])

        return rule

    def by_x(g: Tensor, out: Tensor, a: Operand, b: Operand, x: Operand) -> Tensor:
        return times_slope(g if lower else -g, out, _beta_density(*in_double(g, a, b, x)))

    return {"a": by_shape(0), "b": by_shape(1), "x": by_x}


def _log_beta_near_one(backend: AnyBackend, a: Array, b: Array, x: Array) -> Any:
    """The logarithm of a near tail over 0.95, with the digits that the other tail is made of.

    There `a` is below 0.3 and `x` below 0.5, and each term here is a multiple of `a`.
    """
    xp = backend.namespace
    if upper := getattr(backend.special, "betaincc", None):
        return xp.log1p(-upper(a, b, x))
    p, q, u = (xp.asarray(each)[..., None] for each in (a, b, x))
    n = xp.arange(1.0, 65.0)
    series = xp.sum(xp.cumprod((n - q) * u / n, -1) / (p + n), -1)
    # log(gamma(a + b + 1) / gamma(b + 1) / gamma(a + 1)) / a, as a mean of its slope.
    nodes, weights = (xp.asarray(each) for each in _GAUSS_RULE)
    digamma, t = kernel_of("psi", backend), 1 + p * (nodes + 1) / 2
    slope = (digamma(q + t) - digamma(t)) @ weights / 2
    return a * (xp.log(x) + slope) - xp.log1p(a / b) + xp.log1p(a * series)


def _log_beta_values(a: Array, b: Array, x: Array, lower: Any, backend: AnyBackend) -> Array:
    xp, is_lower = backend.namespace, x * (b + 1) < (1 - x) * (a + 1)
    p, q, u, v = (xp.where(is_lower, *pair) for pair in ((a, b), (b, a), (x, 1 - x), (1 - x, x)))
    n = a + b
    integral = (1 + u * n * beta_tail_values(p + 1, q, u, v, (0, 0, 0), backend)) / p
    weights = [log_weight(*pair, backend) for pair in ((p, n * u), (q, n * v), (n, n))]
    near = xp.asarray(weights[0] + weights[1] - weights[2] + xp.log(integral))

    def at_an_edge(a: Array, b: Array, x: Array, lower: Array) -> Array:
        value = kernel_of("betainc", backend)(a, b, x)
        return xp.where(lower, xp.log(value), xp.log1p(-value))

    near = patch(near, near > -0.05, partial(_log_beta_near_one, backend), backend, p, q, u)
    is_inside = (a > 0) & (b > 0) & (n < math.inf) & (x > 0) & (x < 1)
    values = either_tail(near, is_lower == lower, backend)
    return patch(values, ~is_inside, at_an_edge, backend, a, b, x, lower)


@op(name="betaincc", kind="elementwise", pure=True, trusted=True)
@on_doubles
def _betaincc(a: Array, b: Array, x: Array, *, backend: AnyBackend) -> Array:
    if kernel := getattr(backend.special, "betaincc", None):
        return kernel(a, b, x)  # type: ignore[no-any-return]
    xp = backend.namespace  # CuPy has none
    return xp.exp(_log_beta_values(a, b, x, xp.zeros(x.shape, bool), backend))


betainc: Ufunc[Tensor] = special_of_many("betainc", "a b x", **_beta_rules(lower=True))
betaincc: Ufunc[Tensor] = Ufunc(_betaincc.backward(**_beta_rules(lower=False)), module=SCIPY)


@op(kind="elementwise", pure=True, trusted=True)
@on_doubles
def log_incomplete_beta(
    a: Array, b: Array, x: Array, lower: Array, *, backend: AnyBackend
) -> Array:
    return _log_beta_values(a, b, x, lower != 0, backend)


def _log_beta_by_shape(which: int) -> Callable[..., Tensor]:
    def rule(g: Tensor, out: Tensor, a: Operand, b: Operand, x: Operand, lower: Tensor) -> Tensor:
        value, a, b, x = in_double(g, out, a, b, x)
        near = _NearBetaTail(a, b, x)
        share = where(near.lower == lower, 1, -expm1(-value))
        return times_slope(g, out, where(near.is_edge, 0, share * near.by_shapes()[which]))

    return rule


def _log_beta_by_x(g: Tensor, out: Tensor, a: Any, b: Any, x: Any, lower: Tensor) -> Tensor:
    value, a, b, x = in_double(g, out, a, b, x)
    near = _NearBetaTail(a, b, x)
    own = where(near.is_edge, math.inf, near.by_x())
    size = where(near.lower == lower, own, _beta_density(a, b, x) / exp(value))
    return times_slope(g, out, where(lower, size, -size))


log_incomplete_beta.backward(
    a=_log_beta_by_shape(0), b=_log_beta_by_shape(1), x=_log_beta_by_x, lower=None
)


def log_betainc(
    a: TensorLike, b: TensorLike, x: TensorLike, complement: TensorLike | None = None
) -> Tensor:
    """`log(betainc(a, b, x))`, which keeps its digits where that underflows or rounds to 1.

    Pass `1 - x` as `complement` if you have it to more digits. The smaller of the two is then used,
    and gets the gradient. So `log_betainc(b, a, 1 - x, x)` is the logarithm of `betaincc(a, b, x)`.
    """
    given, device = gather((a, b, x, 1 if complement is None else complement), "log_betainc")
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in given), 1.0)
    a, b, x, y = (convert(each, device, dtype) for each in given)
    if complement is None:
        return log_incomplete_beta.apply(a, b, x, convert(True, device))
    low = ~(y < x)
    return log_incomplete_beta.apply(where(low, a, b), where(low, b, a), where(low, x, y), low)
