"""Fused kernels for `pb.jit` on the GPU: generated CUDA, built by NVRTC through CuPy.

_schedule.py   a plan as CUDA source and a list of launches. Read it first
_loops.py      the source of one loop, whose points _geometry.py deals out to threads
_program.py    running a schedule, with _cublas.py for its matrix products
"""

from __future__ import annotations

import warnings

from pullback.compiler import Plan, Runner
from pullback_cupy._fused._schedule import Unsupported

__all__ = ["compile_plan"]

_reported: set[str] = set()


def compile_plan(plan: Plan) -> Runner | None:
    """Compile a plan for its device, or give None to have it run op by op."""
    from cupy.cuda.compiler import CompileException

    from pullback_cupy._fused._program import Program

    try:
        return Program(plan)
    except Unsupported:
        return None
    except (CompileException, OSError, RuntimeError) as error:
        reason = str(error).strip()[:500]
        if reason not in _reported:
            _reported.add(reason)
            message = f"pb.jit is running on CuPy, without fusion, because of this error: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
