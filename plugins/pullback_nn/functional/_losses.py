"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_choice, check_probability, indices_below, on_device_of
from pullback_nn._plugin import checked_probabilities, weighted
from pullback_nn._precision import widening
from pullback_nn.functional._activations import log_softmax, logsigmoid


def _reduced(losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def _paired(input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Refuse to broadcast: (n, 1) against (n,) would train on a wrong loss in silence."""
    x = pb.asarray(input, like=target)
    y = on_device_of(target, x)
    if x.shape != y.shape:
        raise ValueError(
            f"the input has shape {x.shape} and the target {y.shape}. Reshape or broadcast one "
            "of them, so that they are equal."
        )
    return x, y if y.dtype.kind in "fc" else y.astype(x.dtype)


@widening()
def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    x, y = _paired(input, target)
    return _reduced(pb.square(x - y), reduction)


@widening()
def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    x, y = _paired(input, target)
    return _reduced(abs(x - y), reduction)


@widening()
def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if not delta > 0:
        raise ValueError(f"the width of the quadratic part must be positive, not {delta}")
    x, y = _paired(input, target)
    error = x - y
    size = abs(error)
    losses = pb.where(size < delta, 0.5 * error * error, delta * (size - delta / 2))
    return _reduced(losses, reduction)


@widening()
def smooth_l1_loss(
    input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The Huber loss, divided by its width `beta`."""
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def _log_from_minus_100(x: Tensor) -> Tensor:
    return pb.maximum(pb.where(x == 0, -100, pb.log(pb.where(x == 0, 1, x))), -100)


@widening()
def binary_cross_entropy(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """Of probabilities. Each logarithm stops at -100, where its gradient is 0."""
    x, y = _paired(input, target)
    x = checked_probabilities(x)
    losses = (y - 1) * _log_from_minus_100(1 - x) - y * _log_from_minus_100(x)
    return _reduced(losses if weight is None else losses * weight, reduction)


@widening()
def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    """Of logits, without overflow. `pos_weight` scales the term of the positive class."""
    x, y = _paired(input, target)
    positives = y if pos_weight is None else y * pos_weight
    losses = weighted(y - 1, logsigmoid(-x)) - weighted(positives, logsigmoid(x))
    return _reduced(losses if weight is None else weighted(weight, losses), reduction)


@widening()
def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`input` holds log-probabilities. The divergence proper is `reduction="batchmean"`."""
    x, y = _paired(input, target)
    shares = pb.exp(y) if log_target else y
    logs = pb.where(y == -math.inf, 0, y) if log_target else pb.log(pb.where(y == 0, 1, y))
    losses = weighted(shares, logs - x)
    if reduction == "batchmean":
        return _reduced(losses, "sum") / (len(x) if x.ndim else 1)
    return _reduced(losses, reduction)


def _class_axis(scores: Tensor) -> int:
    if not scores.ndim:
        raise ValueError("the input needs an axis of classes, but it is a scalar")
    return min(scores.ndim - 1, 1)


def _by_class(values: Any, scores: Tensor) -> Tensor:
    """Shape a value for each class so that it broadcasts against the scores."""
    axis, vector = _class_axis(scores), on_device_of(values, scores)
    if vector.shape != (scores.shape[axis],):
        raise ValueError(f"weight has shape {vector.shape}, for {scores.shape[axis]} classes")
    return vector.reshape((len(vector),) + (1,) * (scores.ndim - axis - 1))


def _of_classes(
    scores: Tensor, target: Tensor, weight: Any, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    axis = _class_axis(scores)
    count, expected = scores.shape[axis], scores.shape[:axis] + scores.shape[axis + 1 :]
    if target.shape != expected:
        raise ValueError(
            f"an input of shape {scores.shape}, with its classes on axis {axis}, needs a target "
            f"of shape {expected}, not {target.shape}"
        )
    target = indices_below(count, target, "target class", ignore_index)
    counted = target != ignore_index
    # A comparison fuses with the softmax around it, where indexing by an array would not.
    narrow = np.int32 if max(count, abs(ignore_index)) < 2**31 else np.int64  # fills a vector
    classes = _by_class(pb.arange(count, dtype=narrow, device=scores.device), scores)
    chosen = pb.expand_dims(target.astype(narrow), axis) == classes
    shares = counted.astype(scores.dtype)
    if weight is not None:
        weight = _by_class(weight, scores).astype(scores.dtype)
        scores, shares = weighted(weight, scores), shares * (chosen * weight).sum(axis)
    likelihoods = pb.where(chosen, scores, 0).sum(axis)
    if smoothing:
        likelihoods = (1 - smoothing) * likelihoods + smoothing * scores.mean(axis)
    return _reduced(pb.where(counted, -likelihoods, 0), reduction, shares.sum())


@widening(but=("weight",))
def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target class. Classes are on axis 1."""
    scores = pb.asarray(input, like=target)
    return _of_classes(scores, on_device_of(target, scores), weight, ignore_index, reduction, 0.0)


@widening(but=("weight",))
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Of logits with their classes on axis 1, against class indices or probabilities."""
    check_probability("label_smoothing", label_smoothing)
    logits = pb.asarray(input, like=target)
    axis, target = _class_axis(logits), on_device_of(target, logits)
    scores = log_softmax(logits, axis)
    if not (np.issubdtype(target.dtype, np.floating) and target.shape == logits.shape):
        return _of_classes(scores, target, weight, ignore_index, reduction, label_smoothing)
    shares = (1 - label_smoothing) * target + label_smoothing / logits.shape[axis]
    if weight is not None:
        shares = shares * _by_class(weight, scores).astype(scores.dtype)
    return _reduced(-weighted(shares, scores).sum(axis), reduction)
