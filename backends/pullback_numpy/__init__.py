"""The CPU backend, on NumPy.

_backend.py   arrays, copies and scatters
_kernels.py   eager kernels that beat the generic ones
_fourier.py   FFTs, by the fastest library that is there
_convolution.py   convolutions, in native code where that pays
_large/       those for large arrays, which share the threads of _workers.py or of _native/
_native/      generated C for `pb.jit`
_blas.py      the BLAS that NumPy has loaded
_pool.py      the memory that both reuse
_forking.py   what a fork must wait for
_settings.py  environment variables
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pullback as pb
from pullback_numpy._backend import NumpyBackend
from pullback_numpy._convolution import CONVOLUTIONS, convolution_kernel
from pullback_numpy._forking import fork_guard
from pullback_numpy._kernels import find_kernel

if TYPE_CHECKING:
    from pullback.compiler import Plan, Runner, Scan, ScanRunner

pb.require_interface("1.1")

__all__ = ["NumpyBackend"]

_backend = NumpyBackend()


@pb.hookimpl
def pullback_backends() -> list[pb.Backend]:
    return [_backend]


@pb.hookimpl(trylast=True)
def pullback_kernel(op: pb.Op, backend: pb.Backend) -> Callable[..., Any] | None:
    if backend is not _backend:
        return None
    return convolution_kernel(op, backend) if op.name in CONVOLUTIONS else find_kernel(op, backend)


@pb.hookimpl
def pullback_instructions() -> list[type]:
    from pullback.compiler import Gather, Scatter, Within

    return [Gather, Scatter, Within]


@pb.hookimpl(trylast=True)
def pullback_compile(plan: Plan, backend: pb.Backend) -> Runner | None:
    if backend is not _backend:
        return None
    with fork_guard.lock:  # a child would wait for ever for an import that was under way
        from pullback_numpy._native import compile_plan

    return compile_plan(plan, backend)


@pb.hookimpl(trylast=True)
def pullback_compile_scan(scan: Scan, backend: pb.Backend) -> ScanRunner | None:
    if backend is not _backend:
        return None
    with fork_guard.lock:
        from pullback_numpy._native import compile_scan

    return compile_scan(scan)


@pb.hookimpl(trylast=True)
def pullback_compile_ahead(plans: Sequence[Plan | Scan], backend: pb.Backend) -> object:
    if backend is not _backend:
        return None
    with fork_guard.lock:
        from pullback_numpy._native import compile_ahead

    return compile_ahead(plans)
