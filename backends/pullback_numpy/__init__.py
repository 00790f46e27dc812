"""The CPU backend, on NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback_numpy._backend import NumpyBackend
from pullback_numpy._kernels import KERNELS

__all__ = ["NumpyBackend"]

_backend = NumpyBackend()


@pb.hookimpl
def pullback_backends() -> list[pb.Backend]:
    return [_backend]


@pb.hookimpl(trylast=True)
def pullback_kernel(op: pb.Op, backend: pb.Backend) -> Callable[..., Any] | None:
    return KERNELS.get(op.name) if backend is _backend else None


@pb.hookimpl(trylast=True)
def pullback_compile(plan: Any, backend: pb.Backend) -> Any:
    if backend is not _backend:
        return None
    from pullback_numpy._native import compile_plan

    return compile_plan(plan, backend)
