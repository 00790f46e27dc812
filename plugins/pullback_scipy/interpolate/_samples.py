"""What the interpolants share: taking samples and points, and finding a point's interval."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import floating
from pullback_scipy._shapes import trailing
from pullback_scipy.linalg._banded import solve_banded


class Interpolant:
    """It has only some of the methods of SciPy's class."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"{type(self).__name__} has no attribute {name!r} for tensors. For one of SciPy's "
                "that needs no gradient, build the object from detach()ed values."
            )


def samples(x: Any, y: Any, axis: int, least: int) -> tuple[Tensor, Tensor, int]:
    """Give copies of the abscissae and of the values, with their axis first, and that axis."""
    x, y = floating(x, y)
    if x.ndim != 1 or x.dtype.kind == "c" or not y.ndim:
        raise ValueError("`x` must be real and 1-dimensional, and `y` must have an axis.")
    axis = normalize_axis_index(axis, y.ndim)
    if len(x) != y.shape[axis] or len(x) < least:
        raise ValueError(
            f"`x` and axis {axis} of `y` must be equal in length, which is at least {least}, and "
            f"their shapes are {x.shape} and {y.shape}."
        )
    return x.copy(), pb.moveaxis(y, axis, 0).copy(), axis


def finite(x: Tensor, name: str) -> Tensor:
    return checked(x, pb.isfinite(x), ValueError, f"`{name}` must contain only finite values.")


def increasing(x: Tensor) -> Tensor:
    return checked(x, x[1:] > x[:-1], ValueError, "`x` must be a strictly increasing sequence.")


def query(points: Any, *held: Tensor) -> list[Tensor]:
    """Give real points, and what an interpolant holds. One made on the CPU follows its points."""
    if isinstance(points, Tensor) and held[0].device == "cpu" != points.device:
        held = tuple(x.to(points.device) for x in held)
    found = floating(points, *held)
    if found[0].dtype.kind == "c":
        raise TypeError("the points at which to interpolate must be real")
    return found


def interval(edges: Tensor, x: Tensor) -> Tensor:
    """Each interval has its left edge. The first and the last go on for ever."""
    return pb.searchsorted(edges[1:-1], x, side="right")


def in_place_of(y: Tensor, rank: int, axis: int) -> Tensor:
    """Move the leading axes, of the points, to where the samples had their axis."""
    return pb.moveaxis(y, range(rank), range(axis, axis + rank)) if axis and rank else y


def wrapped(x: Tensor, start: Tensor, end: Tensor) -> Tensor:
    return start + (x - start) % (end - start)


def within(y: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return pb.where(trailing((x >= low) & (x <= high), y.ndim), y, np.nan)


def extrapolation(value: Any) -> bool | str:
    return "periodic" if isinstance(value, str) and value == "periodic" else bool(value)


def solved(band: Tensor, right: Tensor) -> Tensor:
    """Solve a system with as many diagonals above the main one as below it."""
    if not right.size:
        return right
    width, columns = len(band) // 2, right.reshape(len(right), -1)
    x = solve_banded((width, width), band.to("cpu"), columns.to("cpu"), check_finite=False)
    return x.to(right.device).reshape(right.shape)
