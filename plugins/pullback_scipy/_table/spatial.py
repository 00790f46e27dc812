"""`scipy.spatial`."""

from __future__ import annotations

import numpy as np

from pullback_scipy._table import reals, row

_A, _B, _POINT, _WEIGHTS = reals(4, 3), reals(2, 3), reals(3), reals(3, low=0.5)
_WEIGHTED = (
    "braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine", "euclidean",
    "sqeuclidean",
)  # fmt: skip

CASES = [
    *(
        row("spatial.distance.cdist", _A, _B, metric)
        for metric in ("euclidean", "cityblock", "seuclidean", "mahalanobis")
    ),
    row("spatial.distance.pdist", _A),
    row("spatial.distance.pdist", _A, "cosine", w=[1, 0, 2]),
    row("spatial.distance.squareform", reals(6)),
    row("spatial.distance.squareform", reals(3, 3), checks=False),
    row("spatial.distance_matrix", _A, _B, 3),
    *(row(f"spatial.distance.{name}", _POINT, _POINT, _WEIGHTS) for name in _WEIGHTED),
    row("spatial.distance.minkowski", _POINT, _POINT, reals(low=1.2, high=3), _WEIGHTS),
    row("spatial.distance.seuclidean", _POINT, _POINT, _WEIGHTS),
    row(
        "spatial.distance.mahalanobis",
        _POINT,
        _POINT,
        reals(3, 3, then=lambda a: a + 7 * np.eye(3)),
    ),
]
