"""Distances between points, as in `scipy.spatial`."""

from typing import Any as _Any

from pullback import Tensor as _Tensor
from pullback_scipy.spatial import distance

__all__ = ["distance", "distance_matrix"]


def distance_matrix(x: _Any, y: _Any, p: _Any = 2, threshold: int = 1000000) -> _Tensor:
    """Give the `p`-norm of each `x[i] - y[j]`. `threshold` only ever chose SciPy's loop."""
    return distance.cdist(x, y, "minkowski", p=p)
