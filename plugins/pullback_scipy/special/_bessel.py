"""Derivatives of Bessel functions, and the spherical ones, from their recurrences in the order."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor, special
from pullback_scipy._common import Array, on_cpu, scipy


def _derivative(bessel: Callable[..., Tensor], sign: int, v: Any, z: Any, n: int) -> Tensor:
    """The slope of order `v` is half of order `v - 1`, plus `sign` times half of order `v + 1`."""
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, and is {n}")
    v = np.asarray(v) if isinstance(v, list | tuple) else v
    terms = (math.comb(n, k) * sign**k / 2**n * bessel(v - n + 2 * k, z) for k in range(n + 1))
    return pb.asarray(sum(terms, next(terms)))


def jvp(v: Any, z: Any, n: int = 1) -> Tensor:
    """The `n`-th derivative of `jv` in `z`."""
    return _derivative(special.jv, -1, v, z, n)


def yvp(v: Any, z: Any, n: int = 1) -> Tensor:
    """The `n`-th derivative of `yv` in `z`."""
    return _derivative(special.yv, -1, v, z, n)


def ivp(v: Any, z: Any, n: int = 1) -> Tensor:
    """The `n`-th derivative of `iv` in `z`."""
    return _derivative(special.iv, 1, v, z, n)


def kvp(v: Any, z: Any, n: int = 1) -> Tensor:
    """The `n`-th derivative of `kv` in `z`."""
    slope = _derivative(special.kv, 1, v, z, n)
    return -slope if n % 2 else slope


@pb.op(name="scipy.spherical_bessel", kind="elementwise", pure=True, holomorphic=True)
def spherical(n: Array, z: Array, *, letter: str) -> Array:
    return np.asarray(getattr(scipy("special"), f"spherical_{letter}n")(n, z), z.dtype)


_SIGNS = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}


def _slope(n: Tensor, z: Tensor, letter: str) -> Tensor:
    """This form of the recurrence does not divide by `z`."""
    down, up = _SIGNS[letter]
    share = (n / (2 * n + 1)).astype(z.real.dtype)
    below, above = (spherical(order, z, letter=letter) for order in (abs(n - 1), n + 1))
    slope = pb.where(n == 0, 0, down * share * below) + up * (1 - share) * above
    return pb.where(n < 0, math.nan, slope)[()]


spherical.backward(n=None, z=lambda g, n, z, letter: g * _slope(n, z, letter))


@np.errstate(invalid="ignore")
def _spherical(letter: str, n: Any, z: Any, derivative: bool) -> Tensor:
    n, z = (on_cpu(f"special.spherical_{letter}n", x) for x in (n, z))
    n = n.astype(np.int64)
    return _slope(n, z, letter) if derivative else spherical(n, z, letter=letter)


def spherical_jn(n: Any, z: Any, derivative: bool = False) -> Tensor:
    """The spherical Bessel function of the first kind, or its derivative."""
    return _spherical("j", n, z, derivative)


def spherical_yn(n: Any, z: Any, derivative: bool = False) -> Tensor:
    """The spherical Bessel function of the second kind, or its derivative."""
    return _spherical("y", n, z, derivative)


def spherical_in(n: Any, z: Any, derivative: bool = False) -> Tensor:
    """The modified spherical Bessel function of the first kind, or its derivative."""
    return _spherical("i", n, z, derivative)


def spherical_kn(n: Any, z: Any, derivative: bool = False) -> Tensor:
    """The modified spherical Bessel function of the second kind, or its derivative."""
    return _spherical("k", n, z, derivative)
