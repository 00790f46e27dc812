"""The logarithm of the gamma function, its derivatives, and zeta."""

from __future__ import annotations

import math
import operator

import numpy as np

from pullback import _primitives as prim
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.common import floating
from pullback._ops.converting import asarray
from pullback._ops.special.declaring import special, special_of_two, unwidened
from pullback._ops.special.digamma import digamma_derivative, psi
from pullback._ops.special.gamma_ratios import gamma
from pullback._ops.ufuncs.selection import where
from pullback._ops.ufuncs.ufunc import Binary, deliver, unless_nan
from pullback._registry.backend import AnyBackend, Array

gammaln = special("gammaln", x=lambda g, x: g * psi(x))
loggamma = special("loggamma", x=lambda g, out, x: unless_nan(g, out) * psi(x))
gammasgn = special("gammasgn", x=None)
hurwitz_zeta: Binary = special_of_two(
    "zeta", "x q", q=lambda g, x, q: -g * x * hurwitz_zeta(x + 1.0, q)
)


def zeta(x: TensorLike, q: TensorLike | None = None, out: TensorLike | None = None) -> Tensor:
    """The Hurwitz zeta function, or Riemann's. It has a derivative in `q` alone."""
    return deliver(riemann_zeta.apply(x), out) if q is None else hurwitz_zeta(x, q, out=out)


@op(kind="elementwise", pure=True, trusted=True)
def riemann_zeta(x: Array, *, backend: AnyBackend) -> Array:
    return unwidened("zeta", backend, x)


def polygamma(n: TensorLike, x: TensorLike) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    x = floating(x)
    if isinstance(n, int | np.integer) and 0 <= n <= 20:
        return digamma_derivative.apply(x, order=int(n)) if n else psi(x)
    n = prim.cast(asarray(n, device=x.device), x.dtype)
    higher = (-1.0) ** (n + 1) * gamma(n + 1) * hurwitz_zeta(n + 1, x)
    return where(n == 0, psi(x), higher)


def multigammaln(a: TensorLike, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`, for `a > (d - 1) / 2`."""
    a, d = floating(a), operator.index(d)
    halves = asarray(np.arange(d) / 2, a.dtype, device=a.device)
    a = a * prim.cast(where(a > (d - 1) / 2, 1, math.nan), a.dtype)
    return gammaln(a[..., None] - halves).sum(-1) + d * (d - 1) / 4 * math.log(math.pi)
