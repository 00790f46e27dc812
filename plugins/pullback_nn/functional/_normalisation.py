"""Normalisation over a batch, a layer, groups of channels, or one vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import Sizes, on_device_of
from pullback_nn._precision import warn_if_widened, widened, widening


def _moments(x: Tensor, average: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Give `x` less its mean, that mean, and the variance."""
    mean = average(x)
    centred = x + -mean  # the gradient of a difference would negate all of `x`
    return centred, mean, average(pb.square(centred))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    warn_if_widened(x, weight)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _scaled(
    centred: Tensor, variance: Tensor, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """For a weight that is no larger than the variance, so that one factor serves for both."""
    warn_if_widened(centred, weight)
    return _affine(centred, (1 if weight is None else weight) / pb.sqrt(variance + eps), bias)


def _last_axes(x: Tensor, normalized_shape: Sizes) -> tuple[int, ...]:
    shape = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    if not shape or x.shape[-len(shape) :] != tuple(shape):
        raise ValueError(f"the input's shape must end in {tuple(shape)}, but it is {x.shape}")
    return tuple(range(-len(shape), 0))


def _by_channel(x: Tensor, *vectors: Any) -> list[Any]:
    """Shape values for each channel so that they broadcast against (batch, channels, ...)."""
    if x.ndim < 2:
        raise ValueError(f"the input must be (batch, channels, ...), not of shape {x.shape}")
    for vector in vectors:
        if vector is not None and vector.shape != x.shape[1:2]:
            raise ValueError(f"axis 1 must have {len(vector)} channels, but the shape is {x.shape}")
    shape = (x.shape[1],) + (1,) * (x.ndim - 2)
    return [None if vector is None else vector.reshape(shape) for vector in vectors]


@widening()
def layer_norm(
    input: Any, normalized_shape: Sizes, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardise over the last axes."""
    x = pb.asarray(input, like=weight)
    axes = _last_axes(x, normalized_shape)
    centred, _, variance = _moments(x, lambda x: x.mean(axes, keepdims=True))
    return _affine(centred * (1 / pb.sqrt(variance + eps)), weight, bias)


@widening()
def rms_norm(
    input: Any, normalized_shape: Sizes, weight: Any = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last axes.

    `eps` defaults to the dtype's, and for float16 to float32's.
    """
    x = pb.asarray(input, like=weight)
    power = pb.square(x).mean(_last_axes(x, normalized_shape), keepdims=True)
    eps = float(pb.finfo(x.dtype).eps) if eps is None else eps
    return _affine(x * (1 / pb.sqrt(power + eps)), weight, None)


@widening()
def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each example over each group of channels."""
    x = pb.asarray(input, like=weight)
    weight, bias = _by_channel(x, weight, bias)
    if x.shape[1] % num_groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {num_groups} groups")
    split = len(x), num_groups, x.shape[1] // num_groups

    def average(x: Tensor) -> Tensor:
        """Each channel's first, and for each channel in the end, so that no layout needs a copy."""
        channels = x.mean(tuple(range(2, x.ndim)), keepdims=True)
        groups = channels.reshape(split).mean(2, keepdims=True)
        return pb.broadcast_to(groups, split).reshape(channels.shape)

    centred, _, variance = _moments(x, average)
    return _scaled(centred, variance, eps, weight, bias)


def _track(running: Tensor | None, seen: Tensor, momentum: float | Tensor) -> None:
    if running is not None:
        with pb.no_grad():
            kept = (1 - momentum) * widened(running)
            running[...] = kept + momentum * seen.detach().reshape(running.shape)


@widening(but=("running_mean", "running_var", "momentum"))
def batch_norm(
    input: Any,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel. Training uses the batch's statistics, and updates the running."""
    x = pb.asarray(input, like=running_mean if weight is None else weight)
    mean, variance, weight, bias = _by_channel(x, running_mean, running_var, weight, bias)
    if not training:
        if mean is None or variance is None:
            raise ValueError("batch_norm needs running_mean and running_var unless it is training")
        return _scaled(x - mean, widened(variance), eps, weight, bias)
    count = x.size // x.shape[1]
    if count < 2:
        raise ValueError(
            f"batch_norm needs more than one value per channel to train, but the input has shape "
            f"{x.shape}. Use a larger batch, or call eval()."
        )
    axes = 0, *range(2, x.ndim)
    centred, mean, variance = _moments(x, lambda x: x.mean(axes, keepdims=True))
    _track(running_mean, mean, momentum)
    _track(running_var, variance.detach() * (count / (count - 1)), momentum)
    return _scaled(centred, variance, eps, weight, bias)


@widening(but=("running_mean", "running_var"))
def instance_norm(
    input: Any,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each example, by its own statistics or by the running ones."""
    x = pb.asarray(input, like=running_mean if weight is None else weight)
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    *_, weight, bias = _by_channel(x, running_mean, running_var, weight, bias)
    count = math.prod(x.shape[2:])
    if count < 2:
        raise ValueError(f"instance_norm needs more than one value per channel, not {x.shape}")
    centred, mean, variance = _moments(x, lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True))
    if running_mean is not None or running_var is not None:
        _track(running_mean, mean.detach().mean(0), momentum)
        _track(running_var, variance.detach().mean(0) * (count / (count - 1)), momentum)
    return _scaled(centred, variance, eps, weight, bias)


@widening()
def normalize(input: Any, p: float = 2.0, dim: Sizes | None = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    x = pb.asarray(input)
    axis: Any = tuple(dim) if isinstance(dim, Sequence) else dim
    length = pb.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p)
    return x / pb.where(length < eps, eps, length)


@widening()
def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    first = pb.asarray(x1)
    a, b = pb.broadcast_arrays(first, on_device_of(x2, first))
    return (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim)
