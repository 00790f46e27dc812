"""The tails of the gamma and beta densities as integrals, with every derivative of those.

In `log(x)`, or in the log-odds of `x`, both densities are log-concave. So on the side of `x` that
faces away from the mode, the density relative to its value at `x` is `exp(-drop(v))` for a rising,
convex `drop`. One fixed rule integrates that to rounding whatever the parameters are, where a
series or a continued fraction takes `sqrt(a)` terms and must look at values to stop. A derivative
only puts factors into the integrand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._base.annotations import HostArray
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback._compiler.algebra.symbolic import Symbolic
from pullback._graph.op import op
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.lowering import SYMBOLIC_BACKEND
from pullback._ops.common import AnyOp
from pullback._ops.special.logistic import expit
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.types import ArrayType


@functools.cache
def _rule(count: int) -> tuple[HostArray, HostArray]:
    """Gauss-Legendre nodes and weights on [0, 1], drawn towards 0, where the integrands bend."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    t = (nodes + 1) / 2
    return t * (0.4 + 0.6 * t), weights * (0.2 + 0.6 * t)


def _lowers_as_written(integral: AnyOp) -> AnyOp:
    """Have the op fuse as its forward on whole arrays, so that the nodes become a loop."""

    @integral.lower
    def _(build: Lowering, out: ArrayType, *inputs: Expr, **settings: Any) -> Any:
        assert integral.forward is not None
        symbols = (Symbolic(build, build.broadcast(x, out.shape)) for x in inputs)
        return integral.forward(*symbols, backend=SYMBOLIC_BACKEND, **settings).expr

    return integral


def _integrate(
    integrand: Callable[..., tuple[Array, Any]],
    slope: Array,
    curvature: Array,
    parameters: tuple[Array, ...],
    order: int,
    backend: AnyBackend,
) -> Array:
    """Integrate `factor * exp(-drop)` from 0 to infinity.

    Args:
        integrand: Gives `drop` and `factor` from `v` and the parameters.
        slope, curvature: Those of `drop` at 0.
        order: The power of `v` at which `factor` may grow.
    """
    order = max(order, 1)  # so that in compiled code a value and its slopes share their terms
    xp, depth = backend.namespace, 38 + 3 * order
    # The integral ends where the drop is `depth`. Solve a parabola, then correct it in logarithms.
    reach = 2 * depth / (slope + xp.hypot(slope, math.sqrt(2 * depth) * xp.sqrt(curvature)))
    for _ in range(2):
        drop, further = (integrand(v, *parameters)[0] for v in (reach, reach * 1.05))
        reach = reach * (depth / drop) ** (math.log(1.05) / xp.log(further / drop))

    rule = _rule(32 + 2 * order)
    if isinstance(reach, Symbolic):
        column = -1, *[1] * len(reach.shape)
        points, shares = (reach.beside(reach.build.array(x.reshape(column))) for x in rule)
        drop, factor = integrand(reach * points, *parameters)
        return (xp.exp(-drop) * shares * factor).reduce("sum", 0) * reach

    nodes, weights = (xp.asarray(x) for x in rule)
    columns = [xp.broadcast_to(x, reach.shape).reshape((-1, 1)) for x in (reach, *parameters)]
    block, sums = 512 if backend.on_host else 1 << 17, []  # each element makes a row of nodes
    for start in range(0, max(reach.size, 1), block):
        end, *rest = (column[start : start + block] for column in columns)
        drop, factor = integrand(end * nodes, *rest)
        sums.append((xp.exp(-drop) * factor) @ weights)
    return xp.concatenate(sums).reshape(reach.shape) * reach


def _product(*factors: tuple[Callable[[], Array], int]) -> Any:
    return math.prod(base() ** power for base, power in factors if power)


def gamma_tail_values(
    a: Array, x: Array, lower: Array, powers: tuple[int, int], backend: AnyBackend
) -> Array:
    xp = backend.namespace

    def integrand(v: Array, a: Array, x: Array, side: Array) -> tuple[Array, Any]:
        v = side * v
        growth = xp.expm1(v)
        return x * growth - a * v, _product((lambda: v, powers[0]), (lambda: -growth, powers[1]))

    with np.errstate(all="ignore"):
        side = xp.where(lower, -1.0, 1.0)
        return _integrate(integrand, side * (x - a), x, (a, x, side), sum(powers), backend)


@_lowers_as_written
@op(kind="elementwise", pure=True, trusted=True)
def gamma_tail(
    a: Array, x: Array, lower: Array, *, orders: tuple[int, int], backend: AnyBackend
) -> Array:
    """An incomplete gamma integral over `x**a * exp(-x)`, or its derivative of `orders` in `a, x`.

    It is for float64, and for the tail that does not hold `a`.
    """
    return gamma_tail_values(a, x, lower, orders, backend)


def _gamma_tail_rule(i: int, j: int) -> Callable[..., Tensor]:
    def rule(g: Tensor, a: Tensor, x: Tensor, lower: Tensor, orders: tuple[int, int]) -> Tensor:
        return g * gamma_tail.apply(a, x, lower, orders=(orders[0] + i, orders[1] + j))

    return rule


gamma_tail.backward(a=_gamma_tail_rule(1, 0), x=_gamma_tail_rule(0, 1), lower=None)


def beta_tail_values(
    a: Array, b: Array, x: Array, y: Array, powers: tuple[int, int, int], backend: AnyBackend
) -> Array:
    """`y` is `1 - x`, to its own precision."""
    xp = backend.namespace

    def integrand(v: Array, a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Any]:
        # For the point t whose log-odds lie v below those of x: log(t / x) and log((1 - t) / y).
        growth = xp.expm1(v)
        left, right = -xp.log1p(y * growth), -xp.log1p(-x * (growth / (1 + growth)))
        bases = (lambda: left), (lambda: right), (lambda: -x * xp.expm1(left))
        return -a * left - b * right, _product(*zip(bases, powers, strict=True))

    with np.errstate(all="ignore"):
        slope, curvature = a * y - b * x, (a + b) * x * y
        return _integrate(integrand, slope, curvature, (a, b, x, y), sum(powers), backend)


@_lowers_as_written
@op(kind="elementwise", pure=True, trusted=True)
def beta_tail(
    a: Array, b: Array, odds: Array, *, powers: tuple[int, int, int], backend: AnyBackend
) -> Array:
    """The lower incomplete beta integral over `x**a * (1 - x)**b`, where `odds` is `logit(x)`.

    It is for float64, and for `x` below `a / (a + b)`. The first two `powers` are orders of
    derivative in `a` and `b`. The third is that of a factor `x - t`, which those in `odds` bring.
    """
    with np.errstate(over="ignore"):
        x, y = (1 / (1 + backend.namespace.exp(u)) for u in (-odds, odds))
    return beta_tail_values(a, b, x, y, powers, backend)


def _beta_tail_rule(i: int, j: int) -> Callable[..., Tensor]:
    def rule(g: Tensor, a: Tensor, b: Tensor, odds: Tensor, powers: tuple[int, ...]) -> Tensor:
        return g * beta_tail.apply(a, b, odds, powers=(powers[0] + i, powers[1] + j, powers[2]))

    return rule


def _beta_tail_odds(
    g: Tensor, out: Tensor, a: Tensor, b: Tensor, odds: Tensor, powers: tuple[int, int, int]
) -> Tensor:
    # Each logarithm has the slope x - t, whose own slope is (x - t) * (1 - x - t).
    i, j, k = powers
    slope = (a + b + k) * beta_tail.apply(a, b, odds, powers=(i, j, k + 1))
    if i:
        slope = slope + i * beta_tail.apply(a, b, odds, powers=(i - 1, j, k + 1))
    if j:
        slope = slope + j * beta_tail.apply(a, b, odds, powers=(i, j - 1, k + 1))
    return g * (slope + k * (1 - 2 * expit(odds)) * out if k else slope)


beta_tail.backward(a=_beta_tail_rule(1, 0), b=_beta_tail_rule(0, 1), odds=_beta_tail_odds)
