"""Ratios of gamma functions.

The slope of each is its value times a difference of digammas. That difference cancels at large
arguments, is `inf - inf` where two poles cancel, and is infinite where the ratio has a zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback._compiler.algebra.symbolic import Symbolic, require, routine
from pullback._graph.op import op
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.gamma import psi_gap
from pullback._ops.special.declaring import kernel_of, special, special_of_two
from pullback._ops.special.digamma import (
    asymptotic_series,
    digamma_derivative,
    polygamma_values,
    psi,
)
from pullback._ops.ufuncs.arithmetic import real
from pullback._ops.ufuncs.exponential import cos, sin
from pullback._ops.ufuncs.logic import rint
from pullback._ops.ufuncs.regions import in_double, piecewise
from pullback._ops.ufuncs.series import of_one_shape, patch
from pullback._ops.ufuncs.ufunc import Binary
from pullback._primitives.basic import choose_where
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.types import ArrayType

gamma = special("gamma", x=lambda g, out, x: g * (out * psi(x)))

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@op(kind="elementwise", pure=True, trusted=True)
def digamma_gap(z: Array, step: Array, *, order: int, backend: AnyBackend) -> Array:
    """`psi(z + step) - psi(z)`, or a derivative of it in `z`, for float64."""
    xp = backend.namespace

    def derivative(x: Array) -> Array:
        return polygamma_values(x, order, backend) if order else kernel_of("psi", backend)(x)

    def integrated(z: Array, step: Array) -> Array:
        points = xp.stack([z + step * float(1 + node) / 2 for node in _NODES])
        slopes = polygamma_values(points, order + 1, backend)
        return step * sum(slopes[i] * float(weight / 2) for i, weight in enumerate(_WEIGHTS))

    with np.errstate(all="ignore"):
        z, step = of_one_shape(z, step, xp)
        to_pole = z
        if mirrors := not backend.on_host or (z <= 0).any():
            # The poles of the two terms cancel if the step is whole. The mirror image has none.
            mirrored = (step == xp.rint(step)) & (z < 0.5) & (z + step < 0.5)
            z = xp.where(mirrored, 1 - z - step, z)
            to_pole = xp.where(z > 0, z, abs(z - xp.rint(z)))
        gaps = derivative(z + step) - derivative(z)
        gaps = patch(gaps, abs(step) < to_pole / 256, integrated, backend, z, step)
        return xp.where(mirrored, -gaps, gaps) if mirrors and not order % 2 else gaps


@digamma_gap.lower
def _(build: Lowering, out: ArrayType, z: Expr, step: Expr, order: int) -> Expr:
    start = Symbolic(build, z)
    end = start + start.beside(step)
    require((start > 0) & (end > 0) & (end < math.inf))
    return routine(build, psi_gap, (z, step), order=order, series=asymptotic_series(order))[0]


def _gap_step(g: Tensor, z: Tensor, step: Tensor, order: int) -> Tensor:
    return g * digamma_derivative.apply(z + step, order=order + 1)


digamma_gap.backward(
    z=lambda g, z, step, order: g * digamma_gap.apply(z, step, order=order + 1), step=_gap_step
)


def _gap(z: Tensor, step: Tensor) -> Tensor:
    return digamma_gap.apply(z, step, order=0)


def _is_near_pole(z: Tensor) -> Tensor:
    """Higher orders cancel next to a pole as the first does on it."""
    return (real(z) < 0.5) & (abs(z - rint(real(z))) < 0.02)


def _is_whole(x: Tensor) -> Tensor:
    return x == rint(x)


def _wave(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """`sin` or `cos` of `pi * z`, with the whole turns taken off before they can round."""
    nearest = rint(real(z))
    return function(math.pi * (z - nearest)) * (1 - 2 * (nearest % 2))


def _across_zero(z: Tensor, envelope: Tensor, log_slope: Tensor) -> Tensor:
    """The slope in `z` of `envelope * sin(pi * z) / pi`, given that of `log(envelope)`.

    By reflection, `1 / gamma(z)` has that form with the envelope `gamma(1 - z)`.
    """
    return envelope * (_wave(cos, z) + _wave(sin, z) * log_slope / math.pi)


def _rule(slope: Callable[..., Any], g: Tensor, *operands: Any) -> Tensor:
    return g * prim.cast(slope(*in_double(g, *operands)), g.dtype)


def _rgamma_slope(out: Tensor, x: Tensor) -> Any:
    return piecewise(
        _is_near_pole(x),
        lambda out, x: _across_zero(x, gamma(1 - x), -psi(1 - x)),
        lambda out, x: -out * psi(choose_where(x == math.inf, 2, x)),
        out,
        x,
    )


def _poch_slope(out: Tensor, z: Tensor, m: Tensor) -> Any:
    def near_zero(out: Tensor, z: Tensor, m: Tensor) -> Tensor:
        # gamma(1 - z) * gamma(z + m), of which one may overflow and the other vanish.
        return _across_zero(z, beta(1 - z, z + m) * gamma(1 + m), psi(z + m) - psi(1 - z))

    is_zero = _is_near_pole(z) & ~(_is_whole(m) & (z + m < 0.5))
    return piecewise(is_zero, near_zero, lambda out, z, m: out * _gap(z, m), out, z, m)


def _beta_slope(out: Tensor, a: Tensor, b: Tensor) -> Any:
    def near_zero(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
        low, high, rest = choose_where(a < b, a, b), choose_where(a < b, b, a), 1 - a - b
        envelope = beta(rest, high) * math.pi / _wave(sin, low)
        return _across_zero(a + b, envelope, psi(a) - psi(rest))

    is_zero = _is_near_pole(a + b) & ~_is_whole(a) & ~_is_whole(b)
    return piecewise(is_zero, near_zero, lambda out, a, b: out * _log_beta_slope(a, b), out, a, b)


def _log_beta_slope(a: Tensor, b: Tensor) -> Tensor:
    return -_gap(a, b)


def _binom_n(out: Tensor, n: Tensor, k: Tensor) -> Any:
    def near_zero(out: Tensor, n: Tensor, k: Tensor) -> Tensor:
        return _across_zero(n - k + 1, beta(k - n, n + 1), psi(n + 1) - psi(k - n))

    is_zero = _is_near_pole(n - k + 1) & ~(_is_whole(k) & (n < -0.5))
    return piecewise(is_zero, near_zero, lambda out, n, k: -out * _gap(n + 1, -k), out, n, k)


def _binom_k(out: Tensor, n: Tensor, k: Tensor) -> Any:
    def near_zero(out: Tensor, n: Tensor, k: Tensor) -> Tensor:
        is_low = k < n - k  # the function is even about n / 2
        low = choose_where(is_low, k, n - k)
        slope = _across_zero(low + 1, beta(-low, n + 1), psi(n - low + 1) - psi(-low))
        return choose_where(is_low, slope, -slope)

    is_zero = _is_near_pole(k + 1) | _is_near_pole(n - k + 1)
    return piecewise(is_zero, near_zero, lambda out, n, k: out * _gap(k + 1, n - 2 * k), out, n, k)


rgamma = special("rgamma", x=lambda g, out, x: _rule(_rgamma_slope, g, out, x))
poch = special_of_two(
    "poch",
    "z m",
    z=lambda g, out, z, m: _rule(_poch_slope, g, out, z, m),
    m=lambda g, out, z, m: _rule(lambda out, z, m: out * psi(z + m), g, out, z, m),
)
binom = special_of_two(
    "binom",
    "n k",
    n=lambda g, out, n, k: _rule(_binom_n, g, out, n, k),
    k=lambda g, out, n, k: _rule(_binom_k, g, out, n, k),
)
beta: Binary = special_of_two(
    "beta",
    "a b",
    a=lambda g, out, a, b: _rule(_beta_slope, g, out, a, b),
    b=lambda g, out, a, b: _rule(_beta_slope, g, out, b, a),
)
betaln = special_of_two(
    "betaln",
    "a b",
    a=lambda g, a, b: _rule(_log_beta_slope, g, a, b),
    b=lambda g, a, b: _rule(_log_beta_slope, g, b, a),
)
