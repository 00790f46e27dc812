"""A tensor's operator that meets a library's object takes its stand-in, even outside a block."""

from __future__ import annotations

from typing import Any

from pullback._adopt.tables import converter_of
from pullback._graph.tensor import Tensor


def operate(x: Tensor, name: str, other: object) -> Any:
    """Give `other.name(x)` as the stand-in for `other` has it, or else NotImplemented."""
    convert = converter_of[other.__class__]
    method = None if convert is None else getattr(convert(other), name, None)
    return NotImplemented if method is None else method(x)
