"""Gradient clipping, and weights that are computed from other parameters."""

from pullback_nn.utils import parametrizations, parametrize
from pullback_nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from pullback_nn.utils._suffixed import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parametrizations", "parametrize",
    "remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm",
]  # fmt: skip
