"""Initialisers. Each fills a tensor in place, unrecorded, and returns it."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_choice

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_",
    "ones_", "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_",
    "zeros_",
]  # fmt: skip

_Source: TypeAlias = pb.random.Generator | None
_GAINS = {
    **dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "sigmoid"), 1.0),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale that keeps the variance through a nonlinearity. `param` is a leaky slope."""
    check_choice("nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def constant_(tensor: Tensor, val: Any) -> Tensor:
    """Fill with `val`."""
    with pb.no_grad():
        tensor[...] = val
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with 1 on its diagonal, and 0 elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not a tensor of shape {tensor.shape}")
    return constant_(tensor, np.eye(tensor.shape[0], tensor.shape[1], dtype=tensor.dtype))


def _draw(kind: str, like: Tensor, generator: _Source) -> Any:
    dtype = np.promote_types(like.dtype, np.float32)
    return getattr(generator or pb.random, kind)(like.shape, dtype, device=like.device)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: _Source = None) -> Tensor:
    """Draw uniformly from `a` to `b`."""
    return constant_(tensor, a + (b - a) * _draw("random", tensor, generator))


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: _Source = None
) -> Tensor:
    """Draw from a normal distribution."""
    return constant_(tensor, mean + std * _draw("standard_normal", tensor, generator))


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: _Source = None,
) -> Tensor:
    """Draw from the part of a normal distribution between `a` and `b`. Needs SciPy."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, not a={a}, b={b}, std={std}")
    scale = -std if a > mean else std  # work in the lower tail, where probabilities keep digits
    low, high = (math.erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (a, b))
    share = low + (high - low) * (generator or pb.random).random(tensor.shape, device=tensor.device)
    return constant_(tensor, pb.clip(mean + scale * pb.special.ndtri(share), a, b))


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"this initialiser needs two axes or more, not shape {tensor.shape}")
    outputs, inputs, *window = tensor.shape
    taps = math.prod(window)
    return {"fan_in": max(inputs * taps, 1), "fan_out": max(outputs * taps, 1)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: _Source = None) -> Tensor:
    """Draw uniformly, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: _Source = None) -> Tensor:
    """Draw normally, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    check_choice("mode", mode, fans)
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Source = None,
) -> Tensor:
    """Draw uniformly, with variance `gain**2 / fan`. `a` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Source = None,
) -> Tensor:
    """Draw normally, with variance `gain**2 / fan`. `a` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: _Source = None) -> Tensor:
    """Make the rows or the columns orthonormal, whichever are fewer. Later axes are flattened."""
    columns = _fans(tensor)["fan_in"]
    if not tensor.size:
        return tensor
    noise = _draw("standard_normal", tensor, generator).reshape(-1, columns)
    is_wide = len(noise) < columns
    q, r = pb.linalg.qr(noise.T if is_wide else noise)
    q = q * pb.sign(pb.diagonal(r))  # QR's own signs would bias the distribution
    return constant_(tensor, gain * (q.T if is_wide else q).reshape(tensor.shape))
