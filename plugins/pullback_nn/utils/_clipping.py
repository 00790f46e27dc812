"""Gradient clipping. No value is read on the host, so it compiles with the rest of a step."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._precision import widened, working_dtype


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    distinct = {id(p): p for p in ([parameters] if isinstance(parameters, Tensor) else parameters)}
    return [p.grad for p in distinct.values() if p.grad is not None]


def _joint_norm(gradients: list[Tensor], order: float) -> Tensor:
    device = gradients[0].device

    def from_sizes(sizes: Iterable[Tensor]) -> Tensor:
        powers = [(x**order).sum().to(device) for x in sizes]
        return sum(powers[1:], powers[0]) ** (1 / order)

    if order <= 2:
        return from_sizes(abs(widened(g)) for g in gradients)
    peak = pb.stack([abs(widened(g)).max().to(device) for g in gradients]).max()
    if order == math.inf:
        return peak
    unit = pb.where((peak > 0) & (peak < math.inf), peak, 1)  # high powers soon leave the range
    return unit * from_sizes(abs(widened(g)) / unit.to(g.device) for g in gradients)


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
        norm = _joint_norm(gradients, norm_type)
        if error_if_nonfinite and not pb.isfinite(norm):
            raise RuntimeError(f"the gradients' norm is {norm.item()}, so they cannot be clipped")
        scale = pb.minimum(max_norm / (norm + 1e-6), 1.0)
        for g in gradients:
            g *= scale.to(g.device).astype(working_dtype(g.dtype), copy=False)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip each element of the gradients to the range from `-clip_value` to `clip_value`."""
    with pb.no_grad():
        for g in _gradients(parameters):
            g[...] = pb.clip(widened(g), -clip_value, clip_value)
