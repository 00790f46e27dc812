"""Learning-rate schedules. They count and compute in tensors, so `step` can be compiled too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_choice, indices_below
from pullback_nn._interrupts import uninterrupted
from pullback_nn.optim._optimizer import Optimizer, ParamGroup

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR",
    "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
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


def _per_group(optimizer: Optimizer, name: str, given: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(given) if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise ValueError(f"give one {name}, or one for each of the {count} groups")
    return values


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
        self.lr_lambdas = _per_group(optimizer, "function", lr_lambda)
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        step = max(int(epoch), 0)  # in a sequence, it is also asked before its turn
        return base * [float(function(step)) for function in self.lr_lambdas]


class OneCycleLR(LRScheduler):
    """Rise to `max_lr`, and then fall far below the start. The momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("give total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        _check_positive(
            total_steps=total_steps, div_factor=div_factor, final_div_factor=final_div_factor
        )
        if not 0 <= pct_start <= (0.5 if three_phase else 1):
            raise ValueError(f"pct_start is from 0 to 1, or to 0.5 in three phases: {pct_start}")
        check_choice("anneal_strategy", anneal_strategy, ("cos", "linear"))
        if cycle_momentum and optimizer.defaults.keys().isdisjoint(("momentum", "betas")):
            raise ValueError("this optimiser has no momentum. Pass cycle_momentum=False.")
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        peak, low, high = (np.array(_per_group(optimizer, *x), float) for x in given.items())
        first, top = peak / div_factor, pct_start * total_steps - 1
        # Each corner of the cycle is a step, with the groups' rates and momenta there.
        corners = [(0, first, high), (top, peak, low), *[(2 * top, first, high)] * three_phase]
        corners.append((total_steps - 1, first / final_div_factor, high))
        groups = optimizer.param_groups
        self.total_steps, self._is_cosine = total_steps, anneal_strategy == "cos"
        self._steps, rates, momenta = zip(*corners, strict=True)
        self._rates, self._momenta = (
            pb.tensor(np.array(x), device=groups[0]["lr"].device) for x in (rates, momenta)
        )
        for group, rate in zip(groups, first.tolist(), strict=True):
            group["initial_lr"] = rate
        self._cycled = []
        if cycle_momentum:
            self._cycled = list(map(ParamGroup._cycle_momentum, groups, high.tolist()))
            optimizer._prepare(groups)
        super().__init__(optimizer)

    def _between_corners(self, epoch: Tensor, values: Tensor) -> Tensor:
        result = values[0]
        for n, (start, end) in enumerate(itertools.pairwise(self._steps)):
            share = (epoch - start) / (end - start) if end != start else 1.0
            share = (1 - pb.cos(math.pi * share)) / 2 if self._is_cosine else share
            inside = values[n] * (1 - share) + values[n + 1] * share
            result = pb.where(epoch > start, inside, result) if n else inside
        return result

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        return self._between_corners(epoch, self._rates)

    def _set_rates(self) -> None:
        super()._set_rates()
        if self._cycled:
            momenta = self._between_corners(self._epoch, self._momenta)
            for cycled, momentum in zip(self._cycled, momenta, strict=True):
                cycled[...] = momentum.to(cycled.device)

    def step(self) -> None:
        """Move on by one. To go past `total_steps` is an error."""
        following = (self._epoch + 1).astype(np.int64)
        self._epoch[...] = indices_below(self.total_steps + 1, following, "OneCycleLR's step")
        self._set_rates()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        with uninterrupted():
            super().load_state_dict(state_dict)
            self._set_rates()


class ReduceLROnPlateau(LRScheduler):
    """Multiply by `factor` once a metric has not improved for more than `patience` steps."""

    _PROGRESS = ("best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        check_choice("mode", mode, ("min", "max"))
        check_choice("threshold_mode", threshold_mode, ("rel", "abs"))
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, not {factor}")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = _per_group(optimizer, "min_lr", min_lr)
        device = optimizer.param_groups[0]["lr"].device
        self.best, self.num_bad_epochs, self.cooldown_counter = (
            pb.tensor(x, device=device) for x in (math.inf if mode == "min" else -math.inf, 0, 0)
        )
        self._is_due = pb.tensor(False, device=device)
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        lowered = pb.maximum(current * self.factor, self.min_lrs)
        return pb.where(self._is_due & (current - lowered > self.eps), lowered, current)

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Take in the metric, such as a validation loss: a number or a scalar tensor."""
        value = pb.asarray(metrics, np.float64, device=self.best.device).detach()
        if value.size != 1:
            raise ValueError(f"the metric must be one number, not of shape {value.shape}")
        value, margin = value.reshape(()), self.threshold * (-1 if self.mode == "min" else 1)
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        is_better = value < bar if self.mode == "min" else value > bar
        bad = pb.where(is_better | (self.cooldown_counter > 0), 0, self.num_bad_epochs + 1)
        with uninterrupted():
            self._is_due[...] = is_due = bad > self.patience
            self.best[...] = pb.where(is_better, value, self.best)
            self.num_bad_epochs[...] = pb.where(is_due, 0, bad)
            cooling = pb.maximum(self.cooldown_counter - 1, 0)
            self.cooldown_counter[...] = pb.where(is_due, self.cooldown, cooling)
            super().step()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {name: getattr(self, name).item() for name in self._PROGRESS}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        progress = {name: float(state_dict[name]) for name in self._PROGRESS}
        with uninterrupted():
            super().load_state_dict({"base_lrs": self.base_lrs, **state_dict})
            for name, value in progress.items():
                getattr(self, name)[...] = value


class SequentialLR(LRScheduler):
    """Follow each schedule in turn. At a milestone, the next one starts from the first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError("give the milestones in order, one fewer than the schedules")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("every schedule in a sequence must belong to the same optimiser")
        for scheduler in schedulers:
            if isinstance(scheduler, OneCycleLR | ReduceLROnPlateau):
                raise TypeError(f"{type(scheduler).__name__} cannot be part of a sequence")
        self._stages = list(zip([0, *milestones], schedulers, strict=True))
        super().__init__(optimizer)

    def rate(self, epoch: Tensor, current: Tensor, base: Tensor) -> Tensor:
        rates = current
        for start, scheduler in self._stages:
            own = scheduler.rate(epoch - start, pb.where(epoch == start, base, current), base)
            rates = pb.where(epoch >= start, own, rates)
        return rates
