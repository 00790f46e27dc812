"""The real arguments of an elementwise function, and its result where they are invalid."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor


def floats(caller: str, *values: Any) -> list[Tensor]:
    """Give tensors of one floating dtype. Counts and Python numbers do not widen it."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    device = max(tensors, key=lambda x: (x.ndim, x.device != "cpu")).device if tensors else None
    given = [x if is_number(x) else _beside(x, device) for x in values]
    inexact = [x for x in given if not is_number(x) and x.dtype.kind in "fc"]
    dtype = np.promote_types(pb.result_type(*inexact, 1.0), np.float32)
    if dtype.kind == "c":
        raise TypeError(f"{caller} takes real values, and got complex ones")
    return [
        pb.asarray(x, dtype, device=device) if is_number(x) else x.astype(dtype, copy=False)
        for x in given
    ]


def _beside(value: Any, device: str | None) -> Tensor:
    """A tensor with axes stays where it is, so that two devices are an error."""
    return value if isinstance(value, Tensor) and value.ndim else pb.asarray(value, device=device)


def is_number(value: object) -> bool:
    return type(value) in (int, float, bool)


def is_whole(x: Any) -> Any:
    return x % 1 == 0 if is_number(x) else x == pb.floor(x)


def or_nan(result: Tensor, is_valid: Tensor | bool) -> Tensor:
    """Give NaN for invalid parameters, and so for the gradient."""
    if is_valid is False:
        result = result * math.nan
    elif is_valid is not True:
        result = result * pb.where(is_valid, 1, math.nan).astype(result.dtype, copy=False)
    return scalar_if_0d(result)


def scalar_if_0d(result: Tensor) -> Tensor:
    """SciPy's elementwise functions give a scalar, where `pb.where` gives a 0-d array."""
    return result if result.ndim else result[()]
