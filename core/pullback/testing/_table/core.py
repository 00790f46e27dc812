"""Indexing, writing, views and transfers, which no backend may lack."""

from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.tensor import Tensor
from pullback._primitives.basic import narrow, transfer
from pullback.testing._case import Case
from pullback.testing._table import Row, booleans, complexes, integers, reals


def _assigned(index: Any) -> Any:
    def assign(xp: Namespace, x: Any, value: object) -> Any:
        x[index] = value
        return x * x

    return assign


def _assigned_at(xp: Namespace, x: Any, index: Any, value: object) -> Any:
    x[:, index] = value
    return x * x


def _through_views(xp: Namespace, x: Any, value: object) -> Any:
    column = x.T[1]
    column *= value
    x[0] += column[1]
    return x * x, column


def _narrowed(x: Tensor) -> Tensor:
    return narrow(x, dtype=np.dtype(np.int8))


def _transferred(x: Tensor) -> Tensor:
    """To the CPU and back, and from the device to itself, which `to` would not bother with."""
    return transfer(x.to("cpu").to(x.device), source=x.device, device=x.device)


CASES = [
    Row(lambda xp, x: x[1:, ::-2] * x[0, 1], reals(3, 4)).but(name="slice"),
    Row(lambda xp, x: x[None, ..., 1], complexes(2, 3)).but(name="slice"),
    Row(lambda xp, x, i: x[i] * x[i], reals(3, 2), integers(5)).but(name="gather"),
    Row(lambda xp, x, i: x[:, i, i], reals(2, 3, 3), integers(4, 1)).but(name="gather"),
    Row(lambda xp, x, i: x[i, :, 0], reals(3, 2, 4), integers(5)).but(name="gather"),
    Row(lambda xp, x, m: x[m], reals(5), booleans(5)).but(name="mask", data_dependent=True),
    Row(_assigned(np.s_[1:, 0]), reals(3, 2), reals(2)).but(name="assign"),
    Row(_assigned(np.s_[1:, :2]), reals(3, 4), reals()).but(name="assign"),
    Row(_assigned(np.s_[..., 1]), complexes(3, 2), reals()).but(name="assign"),
    Row(_assigned([2, 0, 2]), reals(4, 2), reals(3, 1)).but(name="assign"),
    Row(_assigned_at, reals(2, 3), integers(5), reals(2, 5)).but(name="scatter"),
    Row(_through_views, reals(3, 2), reals(3)).but(name="views"),
    Row("reshape", reals(2, 6), (3, -1)),
    Row("reshape", reals(2, 6), (3, 4), order="F"),
    Row("transpose", reals(2, 3, 4), (1, -1, 0)),
    Row("broadcast_to", reals(3, 1), (2, 3, 4)),
    Row("astype", reals(3), np.complex128),
    Row("copy", reals(2, 3), order="F"),
    Case(_narrowed, np.array([-128, 5, 127])).but(name="narrow", reference=np.int8),
    Case(_transferred, reals(2, 3)).but(name="transfer", reference=np.copy),
]
