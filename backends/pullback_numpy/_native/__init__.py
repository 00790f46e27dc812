"""Native code for `pb.jit` on the CPU: generated C, built by the system's compiler."""

from __future__ import annotations

import warnings

from pullback.compiler import Plan, Runner
from pullback_numpy._native._blas import find_blas
from pullback_numpy._native._program import Program
from pullback_numpy._native._toolchain import BuildError, find_toolchain

__all__ = ["compile_plan"]

_reported: set[str] = set()


def compile_plan(plan: Plan, backend: object = None) -> Runner | None:
    """Compile a plan for this processor, or warn once of why not and give None."""
    try:
        return Program(plan, find_toolchain(), find_blas())
    except BuildError as error:
        if str(error) not in _reported:
            _reported.add(str(error))
            message = f"pb.jit is running on NumPy, without fusion, because {error}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
