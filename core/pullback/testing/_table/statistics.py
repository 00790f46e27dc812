"""Cases for reductions, scans, sorting, sampled functions, counts and sets."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.tensor import Tensor
from pullback._ops.arrays.quantiles import INTERPOLATING, PICKING
from pullback.testing._table import Row, booleans, complexes, integers, reals
from pullback.testing._table.arrays import POSITIVE, M, T, V, Z, reading

WEIGHTS = reals(4, low=0.5)
RISING = reals(4, low=0.5, high=1, then=lambda x: x.cumsum() - 2)
WITH_ZEROS = reals(2, 5, then=lambda x: x * [[1, 0, 1, 1, 1], [0, 1, 0, 1, 1]])
GAPS = np.array([[0, np.nan, 0, 0], [0, 0, 0, 0], [np.nan, 0, np.nan, 0]])


def with_nans(name: str, *args: Any, **kwargs: Any) -> Row:
    def call(xp: Namespace, x: Tensor) -> Any:
        return getattr(xp, name)(x + GAPS.astype(x.dtype), *args, **kwargs)

    return Row(call, M).but(name=name, data_dependent=name.startswith("nanarg"))


def masked(name: str, **kwargs: Any) -> Row:
    return Row(lambda xp, x: getattr(xp, name)(x, 1, where=GAPS == 0, **kwargs), M).but(name=name)


CASES = [
    *(
        case
        for name in ("sum", "prod", "max", "min", "mean", "var", "std", "ptp", "median")
        for case in (Row(name, V), Row(name, T, (2, 0), keepdims=True))
    ),
    *(Row(name, Z, 1) for name in ("sum", "prod", "mean", "var", "std", "cumsum", "cumprod")),
    *(Row(name, WITH_ZEROS, 1) for name in ("prod", "cumprod")),
    *(masked(name, initial=0.5) for name in ("sum", "prod", "max", "min")),
    *(masked(name) for name in ("mean", "var", "std")),
    *(Row(name, booleans(3, 4), 1) for name in ("any", "all", "count_nonzero", "sum", "mean")),
    *(Row(name, M, 0, keepdims=True) for name in ("argmax", "argmin")),
    Row("std", M, 0, ddof=1),
    Row("average", M, 1, WEIGHTS, True),
    Row("cumsum", M),
    Row("cumulative_sum", M, axis=1, include_initial=True),
    Row("cumulative_prod", V, include_initial=True),
    *(
        with_nans(f"nan{name}", 1)
        for name in (
            "sum", "prod", "cumsum", "cumprod", "mean", "var", "std", "max", "min", "argmax",
            "argmin", "median",
        )
    ),
    with_nans("nanquantile", [0.3, 1.0], 1),
    with_nans("nanpercentile", 40, 0, keepdims=True),
    # Sorting
    Row("sort", M, 0),
    Row("sort", complexes(5)),
    Row("sort_complex", V),
    Row("argsort", M, None),
    Row(lambda xp, x: xp.partition(x, 2)[..., 2], M),
    Row(lambda xp, x: xp.argpartition(x, 2)[..., 2], M),
    # NumPy has had these two only since 2.6.
    Row("top_k", M, 2)
    .but(reference=lambda x, k: (-np.sort(-x)[..., :k], np.argsort(-x, stable=True)[..., :k]))
    .unlike_numpy(),
    Row("minmax", M, 0).but(reference=lambda x, axis: (x.min(axis), x.max(axis))),
    Row("lexsort", integers(3, 8)),
    Row("searchsorted", RISING, M, "right"),
    reading("digitize", M, RISING),
    *(Row("quantile", M, [0, 0.3, 0.5], 1, method=name) for name in PICKING | INTERPOLATING),
    Row("quantile", M, reals(2, low=0.1, high=0.9), 0).unlike_numpy("integer"),
    Row("percentile", T, 35, (0, 2), keepdims=True),
    reading(lambda xp, x, w: xp.quantile(x, 0.4, 1, method="inverted_cdf", weights=w), M, WEIGHTS),
    # Sampled functions
    Row("diff", M, 2, 1, reals(), reals(3, 1)),
    Row("ediff1d", M, reals(2), reals()),
    Row("gradient", M),
    Row("gradient", M, reals(low=0.5), RISING, edge_order=2),
    Row("trapezoid", M, RISING),
    Row("trapezoid", M, None, reals(), 0),
    Row("interp", M, RISING, reals(4)),
    Row("interp", M, RISING, complexes(4), 3.0, -1.0),
    Row("interp", V, RISING, reals(4), period=3.5),
    Row("unwrap", reals(3, 4, low=-9, high=9)),
    # Counts and sets
    # With no data, NumPy ignores that the weights are floating.
    Row("bincount", integers(5), V, 4).but(data_dependent=True, without=("empty",)),
    reading("histogram", V, 3),
    reading("histogram", reals(4), 2, None, None, WEIGHTS),
    reading("histogram", V, 2, density=True),
    reading("histogram_bin_edges", M, "sturges"),
    reading("histogram2d", V, V, (2, 3), None, None, V),
    reading("histogramdd", reals(6, 2), 2, density=True),
    reading("unique", M),
    reading("unique", integers(6, 2, high=2), True, True, True, 0),
    *(reading(f"unique_{name}", integers(3, 4)) for name in ("all", "counts", "inverse")),
    Row("isin", integers(3, 4, high=6), integers(3, high=6)),
    *(reading(name, V, POSITIVE) for name in ("union1d", "setdiff1d", "setxor1d")),
    reading("intersect1d", integers(6, high=6), integers(5, high=6), return_indices=True),
]  # fmt: skip
