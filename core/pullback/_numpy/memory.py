"""`np.shares_memory` for tensors: whether a write to one would show in the other."""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback._graph.tensor import Tensor
from pullback._graph.views import links_of

__all__ = ["may_share_memory", "shares_memory"]


def may_share_memory(a: Any, b: Any, /, max_work: int | None = None) -> bool:
    """Whether both are tensors, and views of one base."""
    return isinstance(a, Tensor) and isinstance(b, Tensor) and links_of(a)[1] is links_of(b)[1]


def shares_memory(a: Any, b: Any, /, max_work: int | None = None) -> bool:
    """Whether both are tensors that have an element in common."""
    return may_share_memory(a, b) and bool(pb.isin(_positions(a), _positions(b)).any())


def _positions(tensor: Tensor) -> Tensor:
    """Number the real and the imaginary parts of the base's elements, and view the numbers."""
    links, base = links_of(tensor)
    numbers = pb.arange(1.0, base.size + 1, device=base.device).reshape(base.shape)
    numbers = numbers * (1 - 1j) if base.dtype.kind == "c" else numbers
    for link in reversed(links):
        numbers = link.op.apply(numbers, *link.arrays, **link.settings)
    return pb.stack([numbers.real, numbers.imag]) if numbers.dtype.kind == "c" else numbers
