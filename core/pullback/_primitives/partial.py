"""Gradients that are not written out in full.

A rule returns one of these in place of a tensor. The engine then adds it up at the cost of the
part and not of the whole, and keeps NaN from coming back through positions that were not used.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from pullback._base.trees import register
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor


class _Partial:
    __slots__ = ("g",)
    g: Tensor

    def _take(self) -> Tensor:
        """Hand `g` over, so that its memory may be reused."""
        g = self.g
        del self.g
        return g


class _Indexed(_Partial):
    __slots__ = ("arrays", "index")

    def __init__(self, g: Tensor, index: tuple[Any, ...], arrays: tuple[Tensor, ...]) -> None:
        self.g, self.index, self.arrays = g, index, arrays

    def _with_g(self, g: Tensor) -> Self:
        return type(self)(g, self.index, self.arrays)


class Selected(_Indexed):
    """Zeros, with `g` added at the index."""

    __slots__ = ()


class Cleared(_Indexed):
    """`g`, with zeros at the index."""

    __slots__ = ()


def as_mask(condition: Any, beside: Tensor) -> Tensor:
    is_mask = type(condition) is Tensor and condition._value.dtype.kind == "b"
    if is_mask and condition._device is beside._device:
        return condition  # type: ignore[no-any-return]
    return convert(condition, beside._device, np.dtype(bool))


class Masked(_Partial):
    """`g` where `mask` holds, and zeros elsewhere."""

    __slots__ = ("mask",)

    def __init__(self, g: Tensor, mask: Any) -> None:
        self.g, self.mask = g, as_mask(mask, g)


class Product:
    """The real matrix `left @ right`, of low rank.

    A weight that many steps share gets one from each, and they add up in one matrix product.
    """

    __slots__ = ("left", "right")

    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.left, self.right = left, right


# As containers, these can be results of a compiled backward.
register(
    Selected,
    lambda x: ((x.g, *x.arrays), x.index),
    lambda index, xs: Selected(xs[0], index, tuple(xs[1:])),
)
register(Product, lambda x: ((x.left, x.right), None), lambda _, xs: Product(*xs))
