"""`scipy.special`, for tensors."""

from pullback.special import log_softmax, logsumexp, softmax

__all__ = ["log_softmax", "logsumexp", "softmax"]
