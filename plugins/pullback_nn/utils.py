"""Gradient clipping. No value is read on the host, so it compiles with the rest of a step."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

import pullback as pb
from pullback import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    distinct = {id(p): p for p in ([parameters] if isinstance(parameters, Tensor) else parameters)}
    return [p.grad for p in distinct.values() if p.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Give its old value."""
    norm_type = float(norm_type)
    if not norm_type > 0:
        raise ValueError(f"norm_type must be positive, not {norm_type}")
    gradients = [g for g in _gradients(parameters) if g.size]
    if not gradients:
        return pb.tensor(0.0, np.float32)
    with pb.no_grad():
        sizes = (abs(g).astype(np.promote_types(g.real.dtype, "f4"), copy=False) for g in gradients)
        if norm_type == math.inf:
            norm = pb.stack([x.max().to(gradients[0].device) for x in sizes]).max()
        else:
            powers = [(x**norm_type).sum().to(gradients[0].device) for x in sizes]
            norm = sum(powers[1:], powers[0]) ** (1 / norm_type)
        if error_if_nonfinite and not pb.isfinite(norm):
            raise RuntimeError(f"the gradients' norm is {norm.item()}, so they cannot be clipped")
        scale = pb.minimum(max_norm / (norm + 1e-6), 1.0)
        for g in gradients:
            g *= scale.to(g.device).astype(g.dtype, copy=False)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip each element of the gradients to the range from `-clip_value` to `clip_value`."""
    with pb.no_grad():
        for g in _gradients(parameters):
            g[...] = pb.clip(g, -clip_value, clip_value)
