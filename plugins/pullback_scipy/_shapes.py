"""Small helpers for axes and for sums of terms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

from pullback import Tensor


def along(axis: int, ndim: int, value: Any, others: Any) -> list[Any]:
    """Give one entry for each axis: `value` for this one, and `others` for the rest."""
    entries = [others] * ndim
    entries[axis] = value
    return entries


def trailing(x: Tensor, ndim: int) -> Tensor:
    """Add axes of length 1 at the end."""
    return x if x.ndim == ndim else x.reshape(x.shape + (1,) * (ndim - x.ndim))


def total(terms: Iterable[Tensor]) -> Tensor:
    """`sum` with no 0 to start from, which would be one more op."""
    return functools.reduce(operator.add, terms)
