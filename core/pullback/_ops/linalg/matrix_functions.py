"""Functions of a symmetric or Hermitian matrix, with derivatives that hold at tied eigenvalues.

In the eigenbasis a derivative of order k weighs products of the directions by the function's
divided differences of order k (the Daleckii-Krein formula). Those are smooth through ties.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.linalg import common
from pullback._ops.linalg.common import hermitian_part, matrices, raw_adjoint, takes_stacks
from pullback._ops.linalg.solving import matrix_power
from pullback._registry.backend import Array

Function = str | float
"""Either "exp", "log", or the exponent of a power."""

NEAR = 0.02
"""Points closer than this, relative to the function's scale, take a Taylor series."""
TERMS = 10


def _taylor_coefficient(function: Function, order: int, x: Array, xp: Namespace) -> Array:
    if function == "exp":
        return xp.exp(x) / math.factorial(order)
    if isinstance(function, str):
        return (-1) ** (order + 1) / order * x**-order if order else xp.log(x)
    return math.prod((function - i) / (i + 1) for i in range(order)) * x ** (function - order)


def _series(function: Function, points: Sequence[Array], xp: Namespace) -> Array:
    """The divided difference at points that are close together, with no cancellation."""
    order, centre = len(points) - 1, (points[0] + points[-1]) / 2
    scale = 1 if function == "exp" else xp.where(centre == 0, 1, centre)
    # Sums of all the products of m offsets, which are the divided differences of the monomials.
    sums = [xp.ones_like(centre), *[xp.zeros_like(centre)] * TERMS]
    for point in points:
        offset = (point - centre) / scale
        for m in range(1, TERMS + 1):
            sums[m] = sums[m] + offset * sums[m - 1]
    total, ratio = sums[0], 1.0
    exponent = 0 if isinstance(function, str) else function  # log differentiates like a power 0
    for m in range(1, TERMS + 1):
        factor = 1 if function == "exp" else exponent - (order + m - 1)
        ratio *= factor / (order + m)
        total = total + ratio * sums[m]
    return total * _taylor_coefficient(function, order, centre, xp)


def _divided_difference(function: Function, points: Sequence[Array], xp: Namespace) -> Array:
    """For arrays of points, in ascending order at each position."""
    if len(points) == 1:
        return _taylor_coefficient(function, 0, points[0], xp)
    spread = points[-1] - points[0]
    upper, lower = (_divided_difference(function, p, xp) for p in (points[1:], points[:-1]))
    result = (upper - lower) / spread
    near = spread <= NEAR * (1 if function == "exp" else abs(points[0]))
    result[near] = _series(function, [point[near] for point in points], xp)
    return result


def _derivative(function: Function, w: Array, directions: Sequence[Array], xp: Namespace) -> Array:
    """The derivative at diag(w)."""
    order = len(directions)
    if order == 1:
        pair = w[..., :, None], w[..., None, :]
        weights = _divided_difference(function, [xp.minimum(*pair), xp.maximum(*pair)], xp)
        return weights * directions[0]
    n, rows = w.shape[-1], []
    grid = xp.indices((n,) * order)
    chain = ",".join(["...a", *(f"...{chr(97 + i)}{chr(98 + i)}" for i in range(order - 1))])
    labels = "".join(chr(97 + i) for i in range(order))
    for row in range(n):  # a row at a time takes n times less memory
        positions = xp.sort(xp.concatenate([xp.full_like(grid[:1], row), grid]), axis=0)
        weights = _divided_difference(function, [w[..., i] for i in positions], xp)
        contract = functools.partial(xp.einsum, f"...{labels},{chain}->...{labels[-1]}", weights)
        orderings = itertools.permutations(directions)
        rows.append(sum(contract(first[..., row, :], *rest) for first, *rest in orderings))
    return xp.stack(rows, axis=-2)


@takes_stacks
@op(name="linalg.hermitian_function", pure=True, trusted=True, fixed_shape=True)
def hermitian_function(a: Array, *directions: Array, function: Function, xp: Namespace) -> Array:
    """A function of a Hermitian matrix, differentiated once along each Hermitian direction."""
    w, v = common.raw_eigh(a, "L", xp)
    if function != "exp":  # rounding can push a zero eigenvalue of a covariance just below zero
        w = xp.where((w < 0) & (w >= -common.noise_level(w) * w[..., -1:]), 0, w)
    vh = raw_adjoint(v)
    if not (directions and a.shape[-1]):
        values = (v * _taylor_coefficient(function, 0, w, xp)[..., None, :]) @ vh
        return values + sum(directions) if directions else values
    with np.errstate(all="ignore"):
        return v @ _derivative(function, w, [vh @ x @ v for x in directions], xp) @ vh


@hermitian_function.backward
def _(
    g: Tensor, out: Tensor, a: Tensor, *directions: Tensor, function: Function
) -> tuple[Tensor, ...]:
    g = hermitian_part(g)
    others = (directions[:i] + directions[i + 1 :] for i in range(len(directions)))
    return tuple(
        hermitian_function.apply(a, *rest, g, function=function) for rest in (directions, *others)
    )


def _apply(caller: str, a: TensorLike, function: Function) -> Tensor:
    x = hermitian_part(matrices(caller, a, square=True))
    if isinstance(function, float) and function.is_integer():
        return matrix_power(x, int(function))
    return hermitian_function.apply(x, function=function)  # type: ignore[no-any-return]


def sqrtmh(a: TensorLike) -> Tensor:
    """The square root of the Hermitian part of `a`, which must be positive semidefinite."""
    return _apply("sqrtmh", a, 0.5)


def logmh(a: TensorLike) -> Tensor:
    """The logarithm of the Hermitian part of `a`, which must be positive definite."""
    return _apply("logmh", a, "log")


def expmh(a: TensorLike) -> Tensor:
    """The exponential of the Hermitian part of `a`."""
    return _apply("expmh", a, "exp")


def powmh(a: TensorLike, exponent: float) -> Tensor:
    """A constant real power of the Hermitian part of `a`. An exponent of -0.5 whitens."""
    return _apply("powmh", a, float(exponent))
