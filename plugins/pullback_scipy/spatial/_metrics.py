"""Each metric between the rows of two matrices, before the root that it may end with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import tensor_like
from pullback_scipy._shapes import total
from pullback_scipy.spatial._gaps import by_features, power_sums

Radical = tuple[Tensor, Any]
"""Values, and the degree of the root to take of them."""


def rooted(x: Tensor, degree: Any) -> Tensor:
    """As for a norm, the gradient at 0 is 0, and the power that undoes the root is smooth."""
    if isinstance(degree, Tensor):
        return pb.where(x == 0, 0, pb.where(x == 0, 1, x) ** (1 / degree))
    if degree == 1:
        return x
    root = (
        pb.get_op("flat_sqrt").apply(x) if degree == 2 else pb.get_op("flat_root").apply(x, degree)
    )
    return root  # type: ignore[no-any-return]


def _per_feature(a: Tensor, values: Any, name: str) -> Tensor:
    found = tensor_like(a, values)
    if found.shape != a.shape[1:]:
        raise ValueError(f"{name} must have one entry for each of the {a.shape[1]} features")
    return checked(found, found >= 0, ValueError, f"{name} must not be negative")


def _weighted_sum(term: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, w: Any) -> Tensor:
    if w is None:
        return total(term(u, v).sum(0) for u, v in by_features(a, b))
    parts = by_features(a, b, _per_feature(a, w, "w")[None])
    return total((weight * term(u, v)).sum(0) for u, v, weight in parts)


def _powers(a: Tensor, b: Tensor, p: Any, w: Any) -> Tensor:
    # A weight's own root has no derivative at 0, so only constants are moved into the points.
    if isinstance(p, Tensor) or p not in (1, 2) or isinstance(w, Tensor):
        return _weighted_sum(lambda u, v: abs(u - v) ** p, a, b, w)
    if w is not None:
        scale = _per_feature(a, w, "w") ** (1 / p)
        a, b = a * scale, b * scale
    return power_sums.apply(a, b, power=int(p))  # type: ignore[no-any-return]


def minkowski(a: Tensor, b: Tensor, p: Any = 2, w: Any = None) -> Radical:
    if isinstance(p, Tensor):
        p = checked(p, (p > 0) & (p < np.inf), ValueError, "a tensor p must be positive and finite")
    elif not p > 0:
        raise ValueError("p must be greater than 0")
    elif p == np.inf:
        return chebyshev(a, b, w)
    return _powers(a, b, p, w), p


def euclidean(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    return _powers(a, b, 2, w), 2


def sqeuclidean(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    return _powers(a, b, 2, w), 1


def cityblock(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    return _powers(a, b, 1, w), 1


def chebyshev(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    if w is not None:
        a, b = (pb.where(_per_feature(a, w, "w") > 0, x, 0) for x in (a, b))
    return functools.reduce(pb.maximum, (abs(u - v).max(0) for u, v in by_features(a, b))), 1


def cosine(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    """Half the squared distance between unit vectors, which keeps its digits at small angles."""
    weights = 1 if w is None else _per_feature(a, w, "w")
    a, b = (x / pb.sqrt((weights * x * x).sum(axis=1, keepdims=True)) for x in (a, b))
    return _powers(a, b, 2, w) / 2, 1


def correlation(a: Tensor, b: Tensor, w: Any = None, centered: bool = True) -> Radical:
    if centered:
        weights = None if w is None else _per_feature(a, w, "w")
        a, b = (x - pb.average(x, 1, weights, keepdims=True) for x in (a, b))
    return cosine(a, b, w)


def seuclidean(a: Tensor, b: Tensor, V: Any) -> Radical:
    deviation = pb.sqrt(_per_feature(a, V, "V"))
    return euclidean(a / deviation, b / deviation)


def mahalanobis(a: Tensor, b: Tensor, VI: Any) -> Radical:
    inverse = pb.atleast_2d(tensor_like(a, VI))
    if inverse.shape != a.shape[1:] * 2:
        raise ValueError(f"VI must have the shape {a.shape[1:] * 2}, not {inverse.shape}")
    parts = by_features(a, b, a @ inverse, b @ inverse)
    return total(((u - v) * (s - t)).sum(0) for u, v, s, t in parts), 2


def braycurtis(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    return _powers(a, b, 1, w) / _powers(a, -b, 1, w), 1


def canberra(a: Tensor, b: Tensor, w: Any = None) -> Radical:
    def term(u: Tensor, v: Tensor) -> Tensor:
        size = abs(u) + abs(v)
        return abs(u - v) / pb.where(size == 0, 1, size)

    return _weighted_sum(term, a, b, w), 1


_ALIASES: dict[Callable[..., Radical], str] = {
    braycurtis: "", canberra: "", chebyshev: "chebychev cheby cheb ch", cityblock: "cblock cb c",
    correlation: "co", cosine: "cos", euclidean: "euclid eu e", mahalanobis: "mahal mah",
    minkowski: "mi m pnorm", seuclidean: "se s", sqeuclidean: "sqe sqeuclid",
}  # fmt: skip
METRICS = {name: f for f, others in _ALIASES.items() for name in (f.__name__, *others.split())}
