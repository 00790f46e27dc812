"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn import functional as F
from pullback_nn import init
from pullback_nn._arguments import Sizes
from pullback_nn._module import Module
from pullback_nn._parameter import zero_parameter
from pullback_nn._precision import working_dtype
from pullback_nn.functional._windows import check_rank

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LayerNorm", "RMSNorm",
]  # fmt: skip


class _Affine(Module):
    def __init__(
        self, shape: Sequence[int], weight: bool, bias: bool, device: str | None, dtype: Any
    ) -> None:
        for name, wanted in (("weight", weight), ("bias", weight and bias)):
            parameter = zero_parameter(*shape, device=device, dtype=dtype) if wanted else None
            self.register_parameter(name, parameter)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Affine):
    """Standardise over the last axes, then scale and shift."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = tuple(np.atleast_1d(normalized_shape).tolist())
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """Divide by the root mean square over the last axes, then scale."""

    _shown = LayerNorm._shown

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = tuple(np.atleast_1d(normalized_shape).tolist())
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Standardise each example over groups of channels, then scale and shift."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        super().__init__((num_channels,), affine, True, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _WithRunningStats(_Affine):
    """A layer that may keep running statistics of its channels."""

    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _statistics = ("running_mean", "running_var")
    _optional = ("num_batches_tracked",)  # older files and converted ones leave it out

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        wide = working_dtype(np.dtype(np.float32 if dtype is None else dtype))
        statistics = {
            "running_mean": np.zeros(num_features, wide),
            "running_var": np.ones(num_features, wide),
            "num_batches_tracked": np.zeros((), np.int64),
        }
        for name, start in statistics.items():
            buffer = pb.tensor(start, device=device) if track_running_stats else None
            self.register_buffer(name, buffer)
        super().__init__((num_features,), affine, True, device, dtype)

    def reset_running_stats(self) -> None:
        if self.running_mean is not None:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()


class _BatchNorm(_WithRunningStats):
    _ranks: ClassVar[tuple[int, ...]]

    def forward(self, input: Any) -> Tensor:
        if np.ndim(input) not in self._ranks:
            raise ValueError(
                f"{type(self).__name__} takes {' or '.join(map(str, self._ranks))} axes, as "
                f"(batch, channels, ...), not shape {np.shape(input)}"
            )
        training, momentum = self.training, self.momentum or 0.0
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if training and not self.track_running_stats:
            mean = variance = None
        updating = training and mean is not None
        if updating and self.momentum is None:
            momentum = 1 / (count + 1).astype(working_dtype(mean.dtype))
        from_batch = training or mean is None
        result = F.batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )
        if updating:
            count[...] = count + 1
        return result


class BatchNorm1d(_BatchNorm):
    """Standardise each channel of (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardise each channel of (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardise each channel of (batch, channels, depth, height, width)."""

    _ranks = (5,)


class _InstanceNorm(_WithRunningStats):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)

    def forward(self, input: Any) -> Tensor:
        x = pb.asarray(input, like=self.running_mean if self.weight is None else self.weight)
        check_rank(x, self._rank)
        is_batched = x.ndim == self._rank + 2
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        from_input = not self.track_running_stats or self.training
        batch = x if is_batched else x[None]
        y = F.instance_norm(batch, *tensors, from_input, self.momentum or 0.0, self.eps)
        return y if is_batched else y[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardise each channel of each example in ([batch,] channels, length)."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardise each channel of each example in ([batch,] channels, height, width)."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardise each channel of each example in ([batch,] channels, depth, height, width)."""

    _rank = 3
