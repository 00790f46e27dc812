"""Activations. At a kink, each has PyTorch's gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_choice, written_back
from pullback_nn._plugin import gated, saturated
from pullback_nn._precision import widening

_gate: Callable[[Tensor, Tensor], Tensor] = gated.apply


def relu(input: Any, inplace: bool = False) -> Tensor:
    """`max(x, 0)`, with gradient 0 at 0."""
    x = pb.asarray(input)
    return written_back(pb.where(x <= 0, 0, x), input, inplace)  # this way round, NaN stays NaN


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` above 0, and `negative_slope * x` elsewhere."""
    x = pb.asarray(input)
    return written_back(pb.where(x > 0, x, x * negative_slope), input, inplace)


@widening()
def prelu(input: Any, weight: Any) -> Tensor:
    """`leaky_relu` with a slope that is learnt: one in all, or one for each channel."""
    x, slopes = pb.asarray(input, like=weight), pb.asarray(weight)
    if slopes.size != 1 and slopes.shape != x.shape[1:2]:
        raise ValueError(f"axis 1 must have {slopes.size} channels, but the shape is {x.shape}")
    shape = () if slopes.size == 1 else (-1, *[1] * (x.ndim - 2))
    return pb.where(x > 0, x, x * slopes.reshape(shape))


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`x` clipped to a range, with gradient 0 at its ends."""
    if min_val > max_val:
        raise ValueError(f"min_val={min_val} is above max_val={max_val}")
    x = pb.asarray(input)
    return pb.where(x <= min_val, min_val, pb.where(x >= max_val, max_val, x))


def relu6(input: Any) -> Tensor:
    """`x` clipped to the range from 0 to 6."""
    return hardtanh(input, 0.0, 6.0)


@widening()
def elu(input: Any, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    x = pb.asarray(input)
    return pb.where(x > 0, x, alpha * pb.expm1(pb.where(x > 0, 0, x)))


@widening()
def selu(input: Any) -> Tensor:
    """`elu`, with the constants that keep a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


@widening()
def hardsigmoid(input: Any) -> Tensor:
    """`x / 6 + 1 / 2`, clipped to the range from 0 to 1."""
    return hardtanh(input, -3.0, 3.0) / 6 + 0.5


@widening()
def hardswish(input: Any) -> Tensor:
    """`x * hardsigmoid(x)`."""
    x = pb.asarray(input)
    return _gate(x, hardsigmoid(x))


@widening()
def gelu(input: Any, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function, or with "tanh" its usual approximation."""
    check_choice("approximate", approximate, ("none", "tanh"))
    x = pb.asarray(input)
    # Not 1 + tanh or 1 + erf, which cancel on the left.
    if approximate == "tanh":
        t, scale = saturated.apply(x), math.sqrt(8 / math.pi)
        return _gate(x, sigmoid(t * (scale + scale * 0.044715 * (t * t))))
    return _gate(x, pb.special.ndtr(x))


def sigmoid(input: Any) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return pb.special.expit(input)


def logsigmoid(input: Any) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return pb.special.log_expit(input)


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent."""
    return pb.tanh(input)


@widening()
def silu(input: Any) -> Tensor:
    """`x * sigmoid(x)`."""
    x = pb.asarray(input)
    return _gate(x, sigmoid(x))


@widening()
def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is above `threshold`."""
    x = pb.asarray(input)
    return pb.where(x * beta > threshold, x, pb.special.softplus(x * beta) / beta)


@widening()
def mish(input: Any) -> Tensor:
    """`x * tanh(softplus(x))`."""
    x = pb.asarray(input)
    return _gate(x, tanh(pb.special.softplus(x)))


@widening()
def glu(input: Any, dim: int = -1) -> Tensor:
    """The first half along `dim`, gated by the sigmoid of the second."""
    values, gates = pb.split(input, 2, axis=dim)
    return sigmoid(gates) * values


def softmax(input: Any, dim: int) -> Tensor:
    """Exponentials that sum to 1 along `dim`."""
    return pb.special.softmax(input, axis=dim)


def log_softmax(input: Any, dim: int) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    return pb.special.log_softmax(input, axis=dim)
