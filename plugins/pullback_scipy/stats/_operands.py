"""A distribution's arguments, as tensors that are checked."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import scipy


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
    """Give NaN for invalid parameters, and so for the gradient. No axes make it a scalar."""
    if is_valid is False:
        result = result * math.nan
    elif is_valid is not True:
        result = result * pb.where(is_valid, 1, math.nan).astype(result.dtype, copy=False)
    return result if result.ndim else result[()]


def left_to_scipy(name: str, attribute: str, owner: Callable[[Any], Any] = lambda x: x) -> Any:
    """Give an attribute of SciPy's own distribution, or of what `owner` makes of that."""
    if attribute.startswith("_"):
        raise AttributeError(f"stats.{name} has no attribute {attribute!r}")

    def explained(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except pb.errors.TrackingError as error:
            way_out = "Draw with pb.random" if attribute == "rvs" else "Write it out"
            raise pb.errors.TrackingError(
                f"stats.{name}.{attribute} is left to SciPy, so it takes no tensor that is tracked "
                f"or mapped. {way_out}, or detach() the parameters."
            ) from error

    found = getattr(explained(owner, getattr(scipy("stats"), name)), attribute)
    return functools.partial(explained, found) if callable(found) else found
