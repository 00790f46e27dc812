"""Checks for the authors of ops and backends. pullback's own tests use the same ones."""

from pullback.testing._gradients import check_grads

__all__ = ["check_grads"]
