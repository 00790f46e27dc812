"""The regularised incomplete gamma functions and their logarithms. See `incomplete`."""

from __future__ import annotations

import math
from typing import Any

from pullback._graph.op import op
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.special.declaring import kernel_of, special_of_two
from pullback._ops.special.digamma import psi
from pullback._ops.special.gamma_functions import gammaln
from pullback._ops.special.incomplete import (
    either_tail,
    log_weight,
    on_doubles,
    power_density,
    times_slope,
)
from pullback._ops.special.tail_integrals import (
    gamma_tail,
    gamma_tail_values,
)
from pullback._ops.ufuncs.exponential import exp, expm1, log
from pullback._ops.ufuncs.regions import in_double
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.series import patch
from pullback._ops.ufuncs.ufunc import Binary
from pullback._registry.backend import AnyBackend, Array


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    far = x == math.inf
    x = where(far, 1, x)
    return where(far, 0, power_density(x, a - 1, -x - gammaln(a)))


class _NearGammaTail:
    """The slopes of the logarithm of the near tail, for float64.

    At the ends of the domain the tail is 0, and the slopes are those of a harmless point.
    """

    def __init__(self, a: Tensor, x: Tensor) -> None:
        self.lower = x < a + 1
        self.is_edge = (x == 0) | (x == math.inf) | (a == math.inf)
        self.a, self.x = where(self.is_edge, 1, a), where(self.is_edge, where(self.lower, 1, 3), x)
        self.shifted, self.weight = self.a + self.lower, where(self.lower, self.x, 1)
        self.total = self._integral(0, 0) + self.lower

    def _integral(self, *orders: int) -> Tensor:
        return self.weight * gamma_tail.apply(self.shifted, self.x, self.lower, orders=orders)

    def by_a(self) -> Tensor:
        return log(self.x) - psi(self.shifted) + self._integral(1, 0) / self.total

    def by_x(self) -> Tensor:
        ratio = self.a / self.x
        return where(self.lower, ratio / self.total, ratio - 1 + self._integral(0, 1) / self.total)


def quantile_slope(a: Tensor, x: Tensor) -> Tensor:
    """How `x` moves with `a` while `gammainc(a, x)` stays as it is, for float64."""
    near = _NearGammaTail(a, x)
    over_density = near.x * where(near.lower, -near.total / near.a, near.total)
    return where(near.is_edge, 0, over_density * near.by_a())


def _gamma_rules(lower: bool) -> dict[str, Any]:
    def by_a(g: Tensor, out: Tensor, a: Operand, x: Operand) -> Tensor:
        value, a, x = in_double(g, out, a, x)
        near, other = _NearGammaTail(a, x), (gammaincc if lower else gammainc)(a, x)
        tail = where(near.is_edge, 0, where(near.lower == lower, value, -other))
        return times_slope(g, out, tail * near.by_a())

    def by_x(g: Tensor, out: Tensor, a: Operand, x: Operand) -> Tensor:
        return times_slope(g if lower else -g, out, _gamma_density(*in_double(g, a, x)))

    return {"a": by_a, "x": by_x}


gammainc: Binary = special_of_two("gammainc", "a x", **_gamma_rules(lower=True))
gammaincc: Binary = special_of_two("gammaincc", "a x", **_gamma_rules(lower=False))


@op(kind="elementwise", pure=True, trusted=True)
@on_doubles
def log_incomplete_gamma(a: Array, x: Array, *, lower: bool, backend: AnyBackend) -> Array:
    xp = backend.namespace
    own, other = (kernel_of(name, backend) for name in ("gammainc", "gammaincc"))
    if not lower:
        own, other = other, own

    def integrated(a: Array, x: Array) -> Array:
        is_lower = x < a + 1
        integral = gamma_tail_values(a + is_lower, x, is_lower, (0, 0), backend)
        integral = xp.where(is_lower, (1 + x * integral) / a, integral)
        return either_tail(log_weight(a, x, backend) + xp.log(integral), is_lower == lower, backend)

    tail = own(a, x)
    values = patch(xp.log(tail), tail > 0.9, lambda a, x: xp.log1p(-other(a, x)), backend, a, x)
    # The library is quicker than the integral, but it underflows, and loses digits at a large `a`.
    is_hard = (a > 100) | ((tail < 1e-290) & ((x < a + 1) == lower))
    is_inside = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    return patch(values, is_hard & is_inside, integrated, backend, a, x)


def _log_gamma_by_a(g: Tensor, out: Tensor, a: Operand, x: Operand, lower: bool) -> Tensor:
    value, a, x = in_double(g, out, a, x)
    near = _NearGammaTail(a, x)
    share = where(near.lower == lower, 1, -expm1(-value))
    return times_slope(g, out, where(near.is_edge, 0, share * near.by_a()))


def _log_gamma_by_x(g: Tensor, out: Tensor, a: Operand, x: Operand, lower: bool) -> Tensor:
    value, a, x = in_double(g, out, a, x)
    near, sign = _NearGammaTail(a, x), 1 if lower else -1
    own = where(near.is_edge, math.inf if lower else -1, near.by_x())
    other = sign * _gamma_density(a, x) / exp(value)
    return times_slope(g, out, where(near.lower == lower, own, other))


log_incomplete_gamma.backward(a=_log_gamma_by_a, x=_log_gamma_by_x)


def log_gammainc(a: TensorLike, x: TensorLike) -> Tensor:
    """`log(gammainc(a, x))`, which keeps its digits where that underflows or rounds to 1."""
    return log_incomplete_gamma.apply(a, x, lower=True)


def log_gammaincc(a: TensorLike, x: TensorLike) -> Tensor:
    """`log(gammaincc(a, x))`, which keeps its digits where that underflows or rounds to 1."""
    return log_incomplete_gamma.apply(a, x, lower=False)
