"""Polynomials and the fitted rational functions, on symbols."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pullback._compiler.algebra.symbolic import Symbolic
from pullback._ops.approximations.coefficients import FITS


def polynomial(coefficients: Sequence[float], x: Symbolic) -> Symbolic:
    """The constant term is the first."""
    highest = x.constant(coefficients[-1])
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], highest)


def fitted(name: str, x: Symbolic) -> Symbolic:
    origin, top, bottom = FITS[name, 8 * x.dtype.itemsize]
    return polynomial(top, x - origin) / polynomial(bottom, x - origin)
