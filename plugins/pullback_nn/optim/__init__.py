"""Optimisers and schedules. What changes from step to step is in tensors, so steps compile."""

from pullback_nn.optim import lr_scheduler
from pullback_nn.optim._algorithms import SGD, Adam, AdamW, RMSprop
from pullback_nn.optim._lbfgs import LBFGS
from pullback_nn.optim._optimizer import Optimizer, with_master_weights

__all__ = [
    "LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler", "with_master_weights",
]  # fmt: skip
