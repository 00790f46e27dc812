"""Loops for code that runs both on NumPy's arrays and, traced, on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
Values: TypeAlias = Any
"""A NumPy array or a tensor."""


class Loop(Protocol):
    """`pb.while_loop` or `python_loop`."""

    def __call__(self, cond: Callable[[T], Any], body: Callable[[T], T], init: T) -> T: ...


def python_loop(cond: Callable[[T], Any], body: Callable[[T], T], init: T) -> T:
    while cond(init):
        init = body(init)
    return init


def repeat(loop: Loop, count: Values, body: Callable[[Values, T], T], init: T) -> T:
    """`fori_loop`, from 0."""
    return loop(lambda s: s[0] < count, lambda s: (s[0] + 1, body(*s)), (np.int64(0), init))[1]
