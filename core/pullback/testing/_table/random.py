"""The ops behind `pb.random`, as functions of their keys. NumPy has no reference for them."""

from typing import Any

import numpy as np

from pullback._ops.random import draws
from pullback._ops.special.incomplete_gamma import quantile_slope
from pullback.testing._case import Case, integers, reals

KEY = integers(2, high=2**50, dtype=np.uint64)
FLOAT = np.dtype(np.float64)
SHAPES = reals(4, low=0.3, high=4)
DISTRIBUTION = reals(4, low=0.1, then=lambda p: p / p.sum())


def _unmapped(draw: Any, *parameters: list[float]) -> Case:
    """A batch shares its rounds of rejection, so has a loop's distribution but other numbers."""
    key = np.array([1, 2], np.uint64)
    return Case(lambda: draw(key, *map(np.array, parameters))).but(name=draw.name)


CASES = [
    Case(draws.advance, KEY),
    Case(draws.fold, KEY, integers()).but(without=("0-d",)),
    Case(draws.uniform, KEY, shape=(2, 3), dtype=FLOAT),
    Case(draws.normal, KEY, shape=(2, 3), dtype=FLOAT),
    Case(draws.integers, KEY, shape=(5,), low=-3, span=10, dtype=np.dtype(np.int64)),
    Case(draws.integers_between, KEY, integers(4), integers(4, low=5, high=50)),
    Case(draws.permutation, KEY, shape=(2, 5)),
    # `pb.random` hands these their parameters in double precision.
    # The derivative of a gamma draw is that of its quantile, which is not the sampler's own.
    Case(draws.gamma, KEY, SHAPES).but(order=0, without=["single"]),
    Case(quantile_slope, SHAPES, SHAPES).but(order=2, without=["single"]),
    Case(draws.probabilities, DISTRIBUTION, nonzero=2).but(without=["single"]),
    _unmapped(draws.poisson, [0.5, 3.0, 40.0]),
    _unmapped(draws.binomial, [1.0, 7.0, 90.0], [0.5, 0.1, 0.8]),
]
