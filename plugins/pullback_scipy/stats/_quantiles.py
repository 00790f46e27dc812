"""Quantiles and draws of a standard distribution, whose values are SciPy's.

Each is a point that keeps its tail's probability as the shapes move, so the implicit function
theorem gives its derivatives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy

if TYPE_CHECKING:
    from pullback_scipy.stats._univariate import Continuous

Shapes = tuple[Tensor, ...]


def _by_shapes(by_q: Tensor, tail: Callable[..., Tensor], shapes: Shapes) -> Shapes:
    if not shapes:
        return ()
    _, pull = pb.vjp(tail, *(pb.broadcast_to(shape, by_q.shape) for shape in shapes))
    return tuple(pull(-by_q))


@pb.op(name="scipy.quantile", kind="elementwise", pure=True)
def quantile(q: Array, *shapes: Array, of: Continuous, upper: bool) -> Array:
    distribution = getattr(scipy("stats"), of.name)
    return np.asarray((distribution.isf if upper else distribution.ppf)(q, *shapes), q.dtype)


@quantile.backward
def _(g: Tensor, out: Tensor, shapes: Shapes, of: Continuous, upper: bool) -> Any:
    by_q = (-g if upper else g) / of._density(out, *shapes).value()
    return by_q, *_by_shapes(by_q, lambda *shapes: of._tail(out, upper, *shapes), shapes)


@pb.op(name="scipy.draw")
def draw(like: Array, *shapes: Array, of: Continuous, random_state: Any) -> Array:
    """`like` gives only the result's type."""
    distribution = getattr(scipy("stats"), of.name)
    drawn = distribution.rvs(*shapes, size=like.shape, random_state=random_state)
    return np.asarray(drawn, like.dtype)


draw.shape(lambda like, *shapes, **_: (like.shape, like.dtype))


@draw.backward
def _(g: Tensor, out: Tensor, shapes: Shapes, of: Continuous) -> Any:
    def smaller_tail(*shapes: Tensor) -> Tensor:
        below = of._tail(out, False, *shapes)
        return pb.where(below < 0.5, below, -of._tail(out, True, *shapes))

    # A draw that has rounded to an end of the support, as at a tiny shape, moves no further.
    _, is_first, is_last = of._beyond(out, *shapes)
    moved = _by_shapes(g / of._density(out, *shapes).value(), smaller_tail, shapes)
    return None, *(pb.where(is_first | is_last, 0, each) for each in moved)
