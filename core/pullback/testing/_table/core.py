"""Indexing, writing and views."""

from typing import Any

import numpy as np

from pullback.testing._table import Case, booleans, complexes, integers, reals


def _assigned(index: Any) -> Any:
    def assign(xp: Any, x: Any, value: Any) -> Any:
        x[index] = value
        return x * x

    return assign


def _assigned_at(xp: Any, x: Any, index: Any, value: Any) -> Any:
    x[:, index] = value
    return x * x


def _through_views(xp: Any, x: Any, value: Any) -> Any:
    column = x.T[1]
    column *= value
    x[0] += column[1]
    return x * x, column


CASES = [
    Case(lambda xp, x: x[1:, ::-2] * x[0, 1], reals(3, 4)).but(name="slice"),
    Case(lambda xp, x: x[None, ..., 1], complexes(2, 3)).but(name="slice"),
    Case(lambda xp, x, i: x[i] * x[i], reals(3, 2), integers(5)).but(name="gather"),
    Case(lambda xp, x, i: x[:, i, i], reals(2, 3, 3), integers(4, 1)).but(name="gather"),
    Case(lambda xp, x, i: x[i, :, 0], reals(3, 2, 4), integers(5)).but(name="gather"),
    Case(lambda xp, x, m: x[m], reals(5), booleans(5)).but(name="mask", data_dependent=True),
    Case(_assigned(np.s_[1:, 0]), reals(3, 2), reals(2)).but(name="assign"),
    Case(_assigned(np.s_[1:, :2]), reals(3, 4), reals()).but(name="assign"),
    Case(_assigned(np.s_[..., 1]), complexes(3, 2), reals()).but(name="assign"),
    Case(_assigned([2, 0, 2]), reals(4, 2), reals(3, 1)).but(name="assign"),
    Case(_assigned_at, reals(2, 3), integers(5), reals(2, 5)).but(name="scatter"),
    Case(_through_views, reals(3, 2), reals(3)).but(name="views"),
    Case("reshape", reals(2, 6), (3, -1)),
    Case("reshape", reals(2, 6), (3, 4), order="F"),
    Case("transpose", reals(2, 3, 4), (1, -1, 0)),
    Case("broadcast_to", reals(3, 1), (2, 3, 4)),
    Case("astype", reals(3), np.complex128),
    Case("copy", reals(2, 3), order="F"),
]
