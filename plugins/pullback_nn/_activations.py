"""Activations as modules. `inplace` is accepted, but the input is never changed."""

from __future__ import annotations

from typing import Any

from pullback import Tensor
from pullback_nn import functional as F
from pullback_nn._applying import Applying
from pullback_nn._module import Module
from pullback_nn._parameter import zero_parameter
from pullback_nn.init import constant_

__all__ = [
    "ELU", "GELU", "GLU", "SELU", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softplus",
    "Tanh",
]  # fmt: skip


class _Plain(Applying):
    def __init__(self, inplace: bool = False) -> None:
        pass


class ReLU(_Plain, function=F.relu):
    """`max(x, 0)`, with gradient 0 at 0."""


class ReLU6(_Plain, function=F.relu6):
    """`x` clipped to the range from 0 to 6."""


class SiLU(_Plain, function=F.silu):
    """`x * sigmoid(x)`."""


class Mish(_Plain, function=F.mish):
    """`x * tanh(softplus(x))`."""


class Sigmoid(_Plain, function=F.sigmoid):
    """`1 / (1 + exp(-x))`."""


class LogSigmoid(_Plain, function=F.logsigmoid):
    """`log(sigmoid(x))`, without underflow."""


class Tanh(_Plain, function=F.tanh):
    """The hyperbolic tangent."""


class SELU(_Plain, function=F.selu):
    """A scaled `ELU` that keeps a mean of 0 and a variance of 1."""


class Hardsigmoid(_Plain, function=F.hardsigmoid):
    """`x / 6 + 1 / 2`, clipped to the range from 0 to 1."""


class Hardswish(_Plain, function=F.hardswish):
    """`x * hardsigmoid(x)`."""


class PReLU(Module):
    """A leaky ReLU that learns its slope: one in all, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = zero_parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Any) -> Tensor:
        return F.prelu(input, self.weight)


class LeakyReLU(Applying, function=F.leaky_relu):
    """`x` above 0, and `negative_slope * x` elsewhere."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope


class Hardtanh(Applying, function=F.hardtanh):
    """`x` clipped to a range."""

    _shown = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val = min_val, max_val


class ELU(Applying, function=F.elu):
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha


class GELU(Applying, function=F.gelu):
    """`x` times the normal distribution function."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate


class Softplus(Applying, function=F.softplus):
    """`log(1 + exp(beta * x)) / beta`."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold


class GLU(Applying, function=F.glu):
    """The first half along `dim`, gated by the sigmoid of the second."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim


class _AlongDim(Applying):
    _shown = ("dim",)

    def __init__(self, dim: int) -> None:
        self.dim = dim


class Softmax(_AlongDim, function=F.softmax):
    """Exponentials that sum to 1 along `dim`."""


class LogSoftmax(_AlongDim, function=F.log_softmax):
    """`log(softmax(x))`, without underflow."""
