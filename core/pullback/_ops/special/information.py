"""Entropies, divergences, losses and power transforms."""

from __future__ import annotations

import math
from typing import Any

from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor
from pullback._ops.special.declaring import alike, special, special_of_two
from pullback._ops.ufuncs.arithmetic import absolute, power, real
from pullback._ops.ufuncs.exponential import hypot, log, log1p
from pullback._ops.ufuncs.regions import piecewise
from pullback._ops.ufuncs.selection import clip, relu, where
from pullback._ops.ufuncs.series import exprel_derivative
from pullback._ops.ufuncs.slopes import divide_or_zero, hypot_slope, log_slope
from pullback._ops.ufuncs.ufunc import unless_nan
from pullback._primitives import roots


def _weight_over(g: Tensor, x: Operand, y: Operand) -> Tensor:
    """The slope of `x * log(y)` in `y`. With no weight it is flat, even where `log(y)` is not."""
    x, y = alike(g, x, y)
    return log_slope.apply(g * x, where((x == 0) & ((y == 0) | (real(y) < 0)), 1, y))


def _log_ratio(g: Tensor, x: Operand, y: Operand) -> Any:
    x, y = alike(g, x, y)
    # The quotient may overflow, and the difference of logarithms cancels where x is near y.
    return piecewise(
        abs(x - y) < y / 2, lambda x, y: log1p((x - y) / y), lambda x, y: log(x) - log(y), x, y
    )


xlogy = special_of_two(
    "xlogy",
    "x y",
    x=lambda g, y: g * log(*alike(g, y)),
    y=_weight_over,
    scalar="{x} == 0 && {y} == {y} ? 0 : {x} * log({y})",
)
xlog1py = special_of_two(
    "xlog1py",
    "x y",
    x=lambda g, y: g * log1p(*alike(g, y)),
    y=lambda g, x, y: _weight_over(g, x, 1 + y),
    scalar="{x} == 0 && {y} == {y} ? 0 : {x} * log1p({y})",
)
entr = special("entr", x=lambda g, x: -g * (log(x) + 1))
rel_entr = special_of_two(
    "rel_entr",
    "x y",
    x=lambda g, x, y: g * (_log_ratio(g, x, y) + 1),
    y=lambda g, x, y: _weight_over(-g, x, y),
)
kl_div = special_of_two(
    "kl_div",
    "x y",
    x=lambda g, x, y: g * _log_ratio(g, x, y),
    y=lambda g, x, y: g - _weight_over(g, x, y),
)


def _huber_residual(g: Tensor, delta: Operand, r: Tensor) -> Tensor:
    (delta,) = alike(g, delta)
    return g * clip(r, -delta, delta)


def _pseudo_huber_delta(g: Tensor, delta: Operand, r: Operand) -> Tensor:
    delta, r = alike(g, delta, r)
    radius = hypot(delta, r)
    excess = r * divide_or_zero.apply(r, radius + delta)  # radius - delta, without cancelling
    return g * excess * divide_or_zero.apply(excess, radius)


huber = special_of_two(
    "huber",
    "delta r",
    delta=lambda g, delta, r: g * relu(absolute(*alike(g, r)) - delta),
    r=_huber_residual,
)
pseudo_huber = special_of_two(
    "pseudo_huber",
    "delta r",
    delta=_pseudo_huber_delta,
    r=lambda g, delta, r: g * delta * hypot_slope.apply(*alike(g, r, delta), hypot(delta, r)),
)
roots.near_zero(huber.op, lambda delta, r: r * r * where(delta > 0, 0.5, 0.0))
roots.near_zero(
    pseudo_huber.op, lambda delta, r: delta * divide_or_zero.apply(r * r, hypot(delta, r) + delta)
)

exprel = special("exprel", x=lambda g, x: g * exprel_derivative.apply(x, order=1))
exp10 = special("exp10", x=lambda g, out: g * math.log(10) * out)


def _boxcox_lambda(g: Tensor, log_x: Tensor, lmbda: Tensor) -> Any:
    """It is `log(x) * exprel(lmbda * log(x))`, and `-1 / lmbda` where `x**lmbda` is 0."""
    return g * piecewise(
        log_x * lmbda == -math.inf,
        lambda log_x, lmbda: (1 / lmbda) ** 2,
        lambda log_x, lmbda: log_x * log_x * exprel_derivative.apply(lmbda * log_x, order=1),
        log_x,
        lmbda,
    )


# Taking off the integer 1 would wrap an unsigned `lmbda` of 0.
boxcox = special_of_two(
    "boxcox",
    "x lmbda",
    x=lambda g, out, x, lmbda: unless_nan(g, out) * power(x, lmbda - 1.0),
    lmbda=lambda g, x, lmbda: _boxcox_lambda(g, log(*alike(g, x)), lmbda),
)
boxcox1p = special_of_two(
    "boxcox1p",
    "x lmbda",
    x=lambda g, out, x, lmbda: unless_nan(g, out) * power(1 + x, lmbda - 1.0),
    lmbda=lambda g, x, lmbda: _boxcox_lambda(g, log1p(*alike(g, x)), lmbda),
)
