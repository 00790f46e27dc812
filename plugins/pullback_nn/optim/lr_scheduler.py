"""Learning-rate schedules. They count and compute in tensors, so `step` can be compiled too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._interrupts import uninterrupted
from pullback_nn.optim._optimizer import Optimizer

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR",
    "MultiStepLR", "SequentialLR", "StepLR",
]  # fmt: skip


class LRScheduler:
    """The base of schedules. A subclass defines `rate`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        groups = optimizer.param_groups
        self.base_lrs = [group.setdefault("initial_lr", group["lr"].item()) for group in groups]
        device = groups[0]["lr"].device
        self._epoch = pb.zeros((), np.float64, device=device)
        self._bases = pb.tensor(self.base_lrs, np.float64, device)
        self._set_rates()

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        """Give the groups' rates after `epoch` steps, from their present and their first ones."""
        raise NotImplementedError(f"{type(self).__name__} does not define rate()")

    def _set_rates(self) -> None:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.base_lrs):
            raise RuntimeError("the optimiser has gained a group. Make the schedule again.")
        current = pb.stack([group["lr"].to(self._epoch.device) for group in groups])
        for group, rate in zip(groups, self.rate(self._epoch, current, self._bases), strict=True):
            group["lr"] = rate

    def step(self) -> None:
        """Move on by one. Call it after the optimiser's step."""
        self._epoch += 1
        self._set_rates()

    @property
    def last_epoch(self) -> int:
        """The number of steps taken."""
        return int(self._epoch)

    def get_last_lr(self) -> list[float]:
        """Give each group's present rate."""
        return [group["lr"].item() for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """The progress, as plain data. The schedule's own settings are not in it."""
        return {
            "last_epoch": self.last_epoch,
            "base_lrs": list(self.base_lrs),
            "_last_lr": self.get_last_lr(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over saved progress, and set the optimiser's rates to match."""
        epoch = int(state_dict["last_epoch"])
        bases, rates = (list(map(float, state_dict[key])) for key in ("base_lrs", "_last_lr"))
        if not len(bases) == len(rates) == len(self.base_lrs):
            raise ValueError(
                f"the saved schedule has {len(bases)} groups, not {len(self.base_lrs)}"
            )
        with uninterrupted():
            self._epoch[...], self._bases[...], self.base_lrs = epoch, bases, bases
            for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate


def _check_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, not {value}")


class StepLR(LRScheduler):
    """Multiply by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        _check_positive(step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        is_due = (epoch > 0) & (pb.floor(epoch / self.step_size) * self.step_size == epoch)
        return pb.where(is_due, current * self.gamma, current)


class ExponentialLR(StepLR):
    """Multiply by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiply by `gamma` at each milestone."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        for milestone in self.milestones:
            current = pb.where(epoch == milestone, current * self.gamma, current)
        return current


class ConstantLR(LRScheduler):
    """Scale by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        _check_positive(factor=factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        current = pb.where(epoch == 0, current * self.factor, current)
        return pb.where(epoch == self.total_iters, current / self.factor, current)


class LinearLR(LRScheduler):
    """Scale by a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        _check_positive(start_factor=start_factor, total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        slope = (self.end_factor - self.start_factor) / self.total_iters
        before = self.start_factor + slope * pb.clip(epoch - 1, 0, self.total_iters - 1)
        change = pb.where(epoch > self.total_iters, 1, 1 + slope / before)
        return current * pb.where(epoch == 0, self.start_factor, change)


class CosineAnnealingLR(LRScheduler):
    """Fall from the first rate to `eta_min` along half a cosine, in `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        _check_positive(T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        # Each step scales the present rate, so that other schedules' changes are kept.
        now, before = (1 + pb.cos(math.pi / self.T_max * n) for n in (epoch, epoch - 1))
        is_at_bottom = before <= 0
        scaled = self.eta_min + (current - self.eta_min) * now / (before + is_at_bottom)
        rising = current + (base - self.eta_min) * now / 2
        return pb.where(epoch == 0, current, pb.where(is_at_bottom, rising, scaled))


class LambdaLR(LRScheduler):
    """Scale the first rate by a Python function of the step. Call `step` outside `jit`."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = (
            list(lr_lambda) if isinstance(lr_lambda, Sequence) else [lr_lambda] * count
        )
        if len(self.lr_lambdas) != count:
            raise ValueError(f"give one function, or one for each of the {count} groups")
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        step = max(int(epoch), 0)  # in a sequence, it is also asked before its turn
        return base * [float(function(step)) for function in self.lr_lambdas]


class SequentialLR(LRScheduler):
    """Follow each schedule in turn. At a milestone, the next one starts from the first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError("give the milestones in order, one fewer than the schedules")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("every schedule in a sequence must belong to the same optimiser")
        self._stages = list(zip([0, *milestones], schedulers, strict=True))
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        rates = current
        for start, scheduler in self._stages:
            own = scheduler.rate(epoch - start, pb.where(epoch == start, base, current), base)
            rates = pb.where(epoch >= start, own, rates)
        return rates
