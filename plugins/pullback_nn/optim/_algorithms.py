"""The optimisers that update each parameter by its own gradient."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_probability
from pullback_nn.optim._optimizer import Optimizer, ParamGroup, with_master_weights


def _like(p: Tensor, scalar: Tensor | float) -> Any:
    """Scalars are worked out in double precision, which must not spread to the parameter."""
    return scalar.to(p.device).astype(p.dtype, copy=False) if isinstance(scalar, Tensor) else scalar


def _momentum(p: Tensor, group: ParamGroup) -> Any:
    """Give the factor for the parameter's velocity, or None if it has none."""
    momentum = group._momentum()
    return _like(p, momentum) if isinstance(momentum, Tensor) or momentum else None


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay,
            "nesterov": nesterov, "maximize": maximize,
        }  # fmt: skip
        super().__init__(params, defaults)

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        super().check_settings(settings)
        if settings["nesterov"] and (not settings["momentum"] or settings["dampening"]):
            raise ValueError("nesterov needs a momentum above 0, and no dampening")

    def state_names(self, settings: Mapping[str, Any]) -> list[str]:
        # Dampening spares the first gradient, so that buffer cannot start as zeros.
        return ["momentum_buffer"] if settings["momentum"] and not settings["dampening"] else []

    @with_master_weights
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], group: ParamGroup) -> None:
        g = -g if group["maximize"] else g
        if group["weight_decay"]:
            g = g + group["weight_decay"] * p
        if (momentum := _momentum(p, group)) is not None:
            if state:
                velocity = state["momentum_buffer"]
                damped = (1 - group["dampening"]) * g if group["dampening"] else g
                velocity[...] = momentum * velocity + damped
            else:
                velocity = state["momentum_buffer"] = g.copy()
            g = g + momentum * velocity if group["nesterov"] else velocity
        p -= _like(p, group["lr"]) * g


class Adam(Optimizer):
    """Steps scaled by running moments of the gradient. Weight decay adds to the gradient."""

    _decouples_decay = False

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad,
            "maximize": maximize,
        }  # fmt: skip
        super().__init__(params, defaults)

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        super().check_settings(settings)
        betas = settings["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers, at least 0 and below 1, not {betas}")

    def state_names(self, settings: Mapping[str, Any]) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * settings["amsgrad"]]

    @with_master_weights
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], group: ParamGroup) -> None:
        if p.dtype.kind == "c":
            raise TypeError("Adam takes real parameters. Keep the two parts as two of them.")
        beta1, beta2 = group._momentum(), float(group._entries["betas"][1])
        beta1 = beta1.to(p.device) if isinstance(beta1, Tensor) else beta1
        rate, decay, old = group["lr"].to(p.device), group["weight_decay"], p
        g = -g if group["maximize"] else g
        # PyTorch keeps this choice in the group, and so in the state that it saves.
        if decay and (self._decouples_decay or group.get("decoupled_weight_decay")):
            old = p * _like(p, 1 - rate * decay)
        elif decay:
            g = g + decay * p
        step, mean, square = state["step"], state["exp_avg"], state["exp_avg_sq"]
        step += 1
        mean += _like(p, 1 - beta1) * (g - mean)
        square[...] = beta2 * square + (1 - beta2) * g * g
        if group["amsgrad"]:
            state["max_exp_avg_sq"][...] = square = pb.maximum(state["max_exp_avg_sq"], square)
        spread = pb.sqrt(square) * _like(p, 1 / pb.sqrt(1 - beta2**step)) + group["eps"]
        p[...] = old - _like(p, rate / (1 - beta1**step)) * mean / spread


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly."""

    _decouples_decay = True

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


class RMSprop(Optimizer):
    """Steps scaled by the gradient's running root mean square, or if `centered` its deviation."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered,
            "weight_decay": weight_decay, "maximize": maximize,
        }  # fmt: skip
        super().__init__(params, defaults)

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        super().check_settings(settings)
        check_probability("alpha", settings["alpha"])

    def state_names(self, settings: Mapping[str, Any]) -> list[str]:
        optional = {"momentum_buffer": settings["momentum"], "grad_avg": settings["centered"]}
        return ["step", "square_avg", *(name for name, is_kept in optional.items() if is_kept)]

    @with_master_weights
    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], group: ParamGroup) -> None:
        if p.dtype.kind == "c":
            raise TypeError("RMSprop takes real parameters. Keep the two parts as two of them.")
        g, alpha = -g if group["maximize"] else g, float(group["alpha"])
        if group["weight_decay"]:
            g = g + group["weight_decay"] * p
        step, square = state["step"], state["square_avg"]
        step += 1
        square[...] = alpha * square + (1 - alpha) * g * g
        if group["centered"]:
            mean = state["grad_avg"]
            mean += (1 - alpha) * (g - mean)
            square = pb.maximum(square - mean * mean, 0)  # rounding may take it below
        change = g / (pb.sqrt(square) + group["eps"])
        if (momentum := _momentum(p, group)) is not None and "momentum_buffer" in state:
            velocity = state["momentum_buffer"]
            velocity[...] = change = momentum * velocity + change
        p -= _like(p, group["lr"]) * change
