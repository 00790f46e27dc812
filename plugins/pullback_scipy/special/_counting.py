"""Factorials and their kin, for real arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor, special
from pullback_scipy._checked import checked
from pullback_scipy._reals import floats, is_whole, or_nan, scalar_if_0d
from pullback_scipy._unsupported import refuses

_INEXACT = "A whole number has no gradient: pass SciPy's own function a Python int."


@refuses(exact=_INEXACT)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Tensor:
    """The number of ways to choose `k` of `N` things, and 0 if there are none."""
    n, k = floats("special.comb", N, k)
    if repetition:
        return scalar_if_0d(pb.where((k == 0) & (n == 0), 1, special.binom(n + k - 1, k)))
    return scalar_if_0d(pb.where((k <= n) & (k >= 0), special.binom(n, k), 0))


@refuses(exact=_INEXACT)
def perm(N: Any, k: Any, exact: bool = False) -> Tensor:
    """The number of ways to arrange `k` of `N` things, and 0 if there are none."""
    n, k = floats("special.perm", N, k)
    return scalar_if_0d(pb.where((k <= n) & (k >= 0), special.poch(n - k + 1, k), 0))


@refuses(exact=_INEXACT)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Tensor:
    """`gamma(n + 1)`. It is 0 below 0, unless `extend` is "complex"."""
    if extend == "complex":
        return special.gamma(pb.asarray(n) + 1)
    if extend != "zero":
        raise ValueError(f'special.factorial: extend is "zero" or "complex", not {extend!r}')
    (n,) = floats("special.factorial", n)
    return scalar_if_0d(pb.where(n < 0, 0, special.gamma(n + 1)))


def multigammaln(a: Any, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`."""
    if np.ndim(d) or d % 1:
        raise ValueError(f"special.multigammaln: d must be a whole number, not {d!r}")
    (a,) = floats("special.multigammaln", a)
    message = f"special.multigammaln: a must be above (d - 1) / 2, which is {(int(d) - 1) / 2}"
    a = checked(a, ~(a <= (int(d) - 1) / 2), ValueError, message)
    return special.multigammaln(a, int(d))


def diric(x: Any, n: Any) -> Tensor:
    """The Dirichlet kernel, `sin(n * x / 2) / (n * sin(x / 2))`, for a whole `n` above 0."""
    x, n = floats("special.diric", x, n)
    cycles, count = x / (2 * math.pi), pb.floor(n)
    turns = pb.rint(cycles)
    sign = 1 - 2 * (turns * (count - 1) % 2)
    value = sign * pb.sinc(count * (cycles - turns)) / pb.sinc(cycles - turns)
    return or_nan(value, (n > 0) & is_whole(n))
