"""The steps of a sweep, and the dtypes that NumPy would compute them in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]

CHEAP = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.absolute, np.conjugate,
    np.maximum, np.minimum, np.equal, np.not_equal, np.less, np.less_equal, np.greater,
    np.greater_equal, np.invert, np.bitwise_and, np.bitwise_or, np.logical_and, np.logical_or,
    np.logical_not,
})  # fmt: skip
"""These take about as long as their operands take to read."""


class Step(NamedTuple):
    """Values are numbered: the inputs, and then the result of each step."""

    function: Any
    """A ufunc, `np.where`, or the dtype to cast to."""
    operands: tuple[int, ...]


class Typed(NamedTuple):
    """A step, with the dtypes that its operands are cast to, and then that of its result."""

    function: Any
    operands: tuple[int, ...]
    dtypes: tuple[DType, ...]

    @property
    def is_cheap(self) -> bool:
        return self.function in CHEAP or not isinstance(self.function, np.ufunc)


def with_types(steps: Sequence[Step], inputs: Sequence[Any]) -> list[Typed]:
    # Python's numbers go by their class, and take the dtype of their neighbours.
    kinds = [
        getattr(x, "dtype", None) or (np.dtype(bool) if type(x) is bool else type(x))
        for x in inputs
    ]
    typed = []
    for function, operands in steps:
        given = [kinds[n] for n in operands]
        if isinstance(function, np.ufunc):
            dtypes = function.resolve_dtypes((*given, None))
        elif function is np.where:
            result = np.result_type(*(x() if isinstance(x, type) else x for x in given[1:]))
            dtypes = np.dtype(bool), result, result, result
        else:
            dtypes = function, function
        typed.append(Typed(function, operands, dtypes))
        kinds.append(dtypes[-1])
    return typed
