"""The commonly used part of `scipy.special`, for tensors."""

from pullback._ops.special.logistic import (
    expit,
    log_expit,
    log_softmax,
    logit,
    logsumexp,
    softmax,
    softplus,
)

__all__ = ["expit", "log_expit", "log_softmax", "logit", "logsumexp", "softmax", "softplus"]
