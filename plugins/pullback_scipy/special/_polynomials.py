"""The classical orthogonal polynomials of whole degrees, by their three-term recurrences."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._reals import is_number, or_nan, scalar_if_0d
from pullback_scipy._unsupported import refuses, unsupported

Recurrence = Callable[[int, Tensor], tuple[Any, Any]]
"""From `k` and `x`, the factors of degrees `k` and `k - 1` in degree `k + 1`."""


def _recur(caller: str, n: Any, x: Any, step: Recurrence) -> Tensor:
    degrees, x = np.asarray(n), pb.asarray(x)
    if (degrees < 0).any() or (degrees % 1).any():
        raise unsupported(f"special.{caller}", "n", n, "A degree must be a whole number from 0.")
    x = x.astype(pb.result_type(x, 1.0), copy=False)
    earlier, current = pb.zeros_like(x), pb.ones_like(x)
    result = pb.ones_like(x, shape=np.broadcast_shapes(degrees.shape, x.shape))
    for k in range(int(degrees.max(initial=0))):
        own, other = step(k, x)
        earlier, current = current, own * current + other * earlier
        if (is_reached := degrees == k + 1).any():
            result = pb.where(is_reached, current, result)
    return scalar_if_0d(result)


def _parameter(alpha: Any, x: Any) -> Any:
    return alpha if is_number(alpha) else pb.asarray(alpha, like=x)


@refuses("out")
def eval_legendre(n: Any, x: Any, out: None = None) -> Tensor:
    """The Legendre polynomial."""
    return _recur("eval_legendre", n, x, lambda k, x: ((2 * k + 1) / (k + 1) * x, -k / (k + 1)))


@refuses("out")
def eval_chebyt(n: Any, x: Any, out: None = None) -> Tensor:
    """The Chebyshev polynomial of the first kind."""
    return _recur("eval_chebyt", n, x, lambda k, x: (2 * x if k else x, -1))


@refuses("out")
def eval_chebyu(n: Any, x: Any, out: None = None) -> Tensor:
    """The Chebyshev polynomial of the second kind."""
    return _recur("eval_chebyu", n, x, lambda k, x: (2 * x, -1))


@refuses("out")
def eval_hermite(n: Any, x: Any, out: None = None) -> Tensor:
    """The physicists' Hermite polynomial."""
    return _recur("eval_hermite", n, x, lambda k, x: (2 * x, -2 * k))


@refuses("out")
def eval_hermitenorm(n: Any, x: Any, out: None = None) -> Tensor:
    """The probabilists' Hermite polynomial."""
    return _recur("eval_hermitenorm", n, x, lambda k, x: (x, -k))


@refuses("out")
def eval_laguerre(n: Any, x: Any, out: None = None) -> Tensor:
    """The Laguerre polynomial."""
    return eval_genlaguerre(n, 0, x)


@refuses("out")
def eval_genlaguerre(n: Any, alpha: Any, x: Any, out: None = None) -> Tensor:
    """The generalised Laguerre polynomial, for `alpha > -1`."""
    alpha = _parameter(alpha, x)

    def step(k: int, x: Tensor) -> tuple[Any, Any]:
        return (2 * k + 1 + alpha - x) / (k + 1), -(k + alpha) / (k + 1)

    return or_nan(_recur("eval_genlaguerre", n, x, step), alpha > -1)


@refuses("out")
def eval_gegenbauer(n: Any, alpha: Any, x: Any, out: None = None) -> Tensor:
    """The Gegenbauer polynomial."""
    alpha = _parameter(alpha, x)

    def step(k: int, x: Tensor) -> tuple[Any, Any]:
        return 2 * (k + alpha) / (k + 1) * x, -(k + 2 * alpha - 1) / (k + 1)

    return or_nan(_recur("eval_gegenbauer", n, x, step), abs(alpha) < math.inf)
