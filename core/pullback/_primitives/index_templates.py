"""An index as ops hold it: a template of ints, slices, None and ARRAY, and the arrays as inputs.

An Ellipsis stays in a template only where it stands for no axes and parts two arrays.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor
from pullback._primitives import basic


class _Placeholder(enum.Enum):
    ARRAY = "array"


ARRAY = _Placeholder.ARRAY


def fill_in(template: tuple[Any, ...], arrays: Sequence[Any]) -> tuple[Any, ...]:
    if not arrays:
        return template
    if len(arrays) == len(template):
        return tuple(arrays)
    rest = iter(arrays)
    return tuple([next(rest) if item is ARRAY else item for item in template])


class Batched:
    """An index for one example, rewritten for a whole batch.

    With arrays, the batch axis is indexed by an array too. NumPy then puts all the arrays' axes
    first, which may not be where the example has them.
    """

    def __init__(
        self, mapped: Sequence[bool], x: Tensor, arrays: Sequence[Tensor], index: tuple[Any, ...]
    ) -> None:
        size = basic.batch_size(mapped, (x, *arrays))
        self.x = basic.with_batch_axis(x, mapped[0], size)
        advanced = [i for i, item in enumerate(index) if item is ARRAY or type(item) is int]
        rank = max((a.ndim - has for a, has in zip(arrays, mapped[1:], strict=True)), default=0)
        self.ndim = self.x.ndim - 1 - len(advanced) + index.count(None) + rank
        """The number of axes that the index selects from one example."""
        self.index: tuple[Any, ...] = (slice(None), *index)
        self.arrays: list[Tensor] = []
        self._axes = tuple(range(self.ndim + 1))
        if arrays:
            numbers = convert(np.arange(size).reshape(size, *(1,) * rank), x.device)
            self.index = (ARRAY, *index)
            self.arrays = [numbers, *basic.align_batch(mapped[1:], arrays)]
            before = advanced[0] if advanced[-1] - advanced[0] == len(advanced) - 1 else 0
            own, rest = self._axes[1 : rank + 1], self._axes[rank + 1 :]
            self._axes = (0, *rest[:before], *own, *rest[before:])

    def to_example_order(self, selection: Tensor) -> Tensor:
        return basic.transpose.apply(selection, axes=self._axes)

    def to_index_order(self, value: Tensor) -> Tensor:
        return basic.untranspose(value, self._axes)
