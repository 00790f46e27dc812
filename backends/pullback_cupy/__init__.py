"""The GPU backend, on CuPy. CuPy itself is imported on first use.

_backend.py       arrays and copies; _devices.py has the current device and the locks
_namespace.py     CuPy's functions with NumPy's answers; also _linalg.py, _special.py, _indexing.py
_overlay.py       how those replace some functions of a module
_corrections.py   the ufuncs that need a kernel of ours
_kernels.py       the ops that need one; also _convolution.py
_fused/           generated CUDA for `pb.jit`
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback_cupy._backend import CupyBackend
from pullback_cupy._convolution import CONVOLUTIONS, convolution_kernel
from pullback_cupy._kernels import KERNELS

__all__ = ["CupyBackend"]

pb.require_interface("1.0")

_backend = CupyBackend()


@pb.hookimpl
def pullback_backends() -> list[pb.Backend]:
    return [_backend]


@pb.hookimpl(trylast=True)
def pullback_kernel(op: pb.Op, backend: pb.Backend) -> Callable[..., Any] | None:
    if isinstance(backend, CupyBackend) and op.name in CONVOLUTIONS:
        return convolution_kernel(op, backend)
    if isinstance(backend, CupyBackend) and op.name in KERNELS:
        return functools.partial(KERNELS[op.name], backend.namespace)
    return None


@pb.hookimpl
def pullback_instructions() -> list[type]:
    from pullback.compiler import Gather, Scatter, Within

    return [Gather, Scatter, Within]


@pb.hookimpl(trylast=True)
def pullback_compile(plan: Any, backend: pb.Backend) -> Any:
    if backend is not _backend:
        return None
    from pullback_cupy._fused import compile_plan

    return compile_plan(plan)
