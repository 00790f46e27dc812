"""Exponential and elliptic integrals, and hypergeometric functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback._graph.tensor import Tensor
from pullback._ops.special.declaring import alike, special, special_of_many
from pullback._ops.ufuncs.arithmetic import real
from pullback._ops.ufuncs.exponential import exp
from pullback._ops.ufuncs.regions import piecewise
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.slopes import log_slope
from pullback._ops.ufuncs.ufunc import Ufunc, Unary

expi = special("expi", x=lambda g, x: g * (exp(x) / where(x == math.inf, 1, x)))
exp1 = special("exp1", x=lambda g, x: log_slope.apply(-g * exp(-x), x))


def _hypergeometric_rule(function: Ufunc[Tensor], g: Tensor, *operands: Any) -> Tensor:
    """An upper parameter of 0 ends the series, even where the lower one is 0 by then too."""
    *upper, lower, x = operands
    *upper, lower = (real(p) for p in alike(g, *upper, lower))
    product = math.prod(upper)
    ended = product == 0
    upper = [where(ended, 0, p + 1) for p in upper]
    higher = function(*upper, where(math.prod(upper) == 0, 1, lower + 1), x)
    return g * (product / where(ended, 1, lower)) * higher


hyp1f1: Ufunc[Tensor] = special_of_many(
    "hyp1f1", "a b x", x=lambda g, a, b, x: _hypergeometric_rule(hyp1f1, g, a, b, x)
)
hyp2f1: Ufunc[Tensor] = special_of_many(
    "hyp2f1", "a b c x", x=lambda g, a, b, c, x: _hypergeometric_rule(hyp2f1, g, a, b, c, x)
)


def _elliptic_rule(closed: Callable[[Tensor], Any], a: float, scale: float) -> Callable[..., Any]:
    """The closed form divides by `m`, and SciPy's series gives up far from 0."""

    def slope(m: Tensor) -> Any:
        is_far = (abs(m) > 0.5) & (m != 1)
        return piecewise(is_far, closed, lambda m: scale * hyp2f1(a, 1.5, 2.0, m), m, harmless=0.25)

    return lambda g, m: g * piecewise(m == -math.inf, lambda m: 0, slope, m, harmless=0.25)


ellipk: Unary = special(
    "ellipk",
    m=_elliptic_rule(lambda m: (ellipe(m) / (1 - m) - ellipk(m)) / m / 2, 1.5, math.pi / 8),
)
ellipe: Unary = special(
    "ellipe", m=_elliptic_rule(lambda m: (ellipe(m) - ellipk(m)) / m / 2, 0.5, -math.pi / 8)
)
