"""Distances, as in `scipy.spatial.distance`. Where one is zero, so is its gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import Array
from pullback_scipy._operands import floating, tensors
from pullback_scipy._unsupported import refuses, unsupported
from pullback_scipy.spatial import _metrics
from pullback_scipy.spatial._metrics import METRICS, Radical, rooted

__all__ = [
    "braycurtis", "canberra", "cdist", "chebyshev", "cityblock", "correlation", "cosine",
    "euclidean", "mahalanobis", "minkowski", "pdist", "seuclidean", "sqeuclidean", "squareform",
]  # fmt: skip


def _points(rank: int, options: dict[str, Any], *given: Any) -> list[Tensor]:
    found = floating(*given, *(x for x in options.values() if isinstance(x, Tensor)))[: len(given)]
    if any(x.ndim != rank or x.shape[-1] != found[0].shape[-1] for x in found):
        raise ValueError(
            f"The points must be {rank}-dimensional arrays, with the same number of features, "
            f"and their shapes are {[x.shape for x in found]}."
        )
    if any(x.dtype.kind == "c" for x in found):
        raise TypeError("The points must be real. Stack their real and imaginary parts.")
    return found


def _between(sets: list[Tensor], metric: Any, options: dict[str, Any]) -> Radical:
    """Compare the first set with the last. What a metric needs of the data, it has from all."""
    known = METRICS.get(metric.lower()) if isinstance(metric, str) else None
    if known is None:
        names = sorted({f.__name__ for f in METRICS.values()})
        raise unsupported("A distance", "metric", metric, f"Take a function, or one of {names}.")
    if known is _metrics.seuclidean and options.get("V") is None:
        options = options | {"V": pb.concatenate(sets).var(axis=0, ddof=1)}
    if known is _metrics.mahalanobis and options.get("VI") is None:
        data = pb.concatenate(sets)
        if len(data) <= data.shape[1]:
            raise ValueError("The covariance is singular: there are no more points than features.")
        options = options | {"VI": pb.linalg.inv(pb.atleast_2d(pb.cov(data.T)))}
    return known(sets[0], sets[-1], **options)


def _by_name(metric: Any) -> Any:
    """SciPy's own functions, and ours, stand for their names."""
    is_known = str(getattr(metric, "__module__", "")).endswith("scipy.spatial.distance")
    return metric.__name__ if is_known else metric


@refuses(out="Use the result.")
def cdist(
    XA: Any, XB: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any
) -> Tensor:
    """Give the distance from each row of `XA` to each row of `XB`."""
    a, b = _points(2, kwargs, XA, XB)
    if callable(metric := _by_name(metric)):
        found = [metric(u, v, **kwargs) for u in a for v in b]
        return pb.asarray(found, a.dtype, device=a.device).reshape(len(a), len(b))
    return rooted(*_between([a, b], metric, kwargs))


def _above_diagonal(n: int) -> Array:
    return np.flatnonzero(~np.tri(n, dtype=bool))


@refuses(out="Use the result.")
def pdist(X: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any) -> Tensor:
    """Give the distance from each row to each later one."""
    (x,) = _points(2, kwargs, X)
    if callable(metric := _by_name(metric)):
        found = [metric(u, v, **kwargs) for i, u in enumerate(x) for v in x[i + 1 :]]
        return pb.asarray(found, x.dtype, device=x.device)
    square, degree = _between([x], metric, kwargs)
    return rooted(square.ravel()[_above_diagonal(len(x))], degree)


def squareform(X: Any, force: str = "no", checks: bool = True) -> Tensor:
    """Turn the result of `pdist` into a symmetric matrix, or such a matrix back."""
    (x,) = tensors(X)
    if x.ndim not in {"tomatrix": [1], "tovector": [2]}.get(force.lower(), [1, 2]):
        raise ValueError(f"squareform with force={force!r} does not take the shape {x.shape}")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ValueError("The matrix argument must be square.")
        if checks:
            is_valid = (x == x.T).all() & (x.diagonal() == 0).all()
            message = "Distance matrix 'X' must be symmetric, and its diagonal zero."
            x = checked(x, is_valid, ValueError, message)
        return x.ravel()[_above_diagonal(len(x))]
    n = math.isqrt(2 * len(x)) + 1
    if n * (n - 1) != 2 * len(x):
        raise ValueError(f"Incompatible vector size: {len(x)} is not a number of pairs.")
    upper = pb.zeros(n * n, x.dtype, device=x.device)
    upper[_above_diagonal(n)] = x
    return upper.reshape(n, n) + upper.reshape(n, n).T


def _one(metric: str, u: Any, v: Any, **options: Any) -> Tensor:
    pair = [x[None] for x in _points(1, options, u, v)]
    return rooted(*_between(pair, metric, options))[0, 0]


def braycurtis(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give `sum(abs(u - v)) / sum(abs(u + v))`."""
    return _one("braycurtis", u, v, w=w)


def canberra(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give `sum(abs(u - v) / (abs(u) + abs(v)))`."""
    return _one("canberra", u, v, w=w)


def chebyshev(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give the largest gap in a feature whose weight is not zero."""
    return _one("chebyshev", u, v, w=w)


def cityblock(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give `sum(abs(u - v))`."""
    return _one("cityblock", u, v, w=w)


def correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Tensor:
    """Give 1 less the correlation coefficient."""
    return _one("correlation", u, v, w=w, centered=centered)


def cosine(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give 1 less the cosine of the angle between the vectors."""
    return _one("cosine", u, v, w=w)


def euclidean(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give the 2-norm of `u - v`."""
    return _one("euclidean", u, v, w=w)


def mahalanobis(u: Any, v: Any, VI: Any) -> Tensor:
    """Give the root of `(u - v) @ VI @ (u - v)`."""
    return _one("mahalanobis", u, v, VI=VI)


def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Tensor:
    """Give the `p`-norm of `u - v`."""
    return _one("minkowski", u, v, p=p, w=w)


def seuclidean(u: Any, v: Any, V: Any) -> Tensor:
    """Give the 2-norm of `(u - v) / sqrt(V)`."""
    return _one("seuclidean", u, v, V=V)


def sqeuclidean(u: Any, v: Any, w: Any = None) -> Tensor:
    """Give `sum((u - v) ** 2)`."""
    return _one("sqeuclidean", u, v, w=w)
