"""Native code for `pb.jit` on the CPU: generated C, built by the system's compiler.

From a plan to a call, in the order to read:

    _program.py     the table of steps that runtime.c runs, on the threads of threads.c
    _loops.py       one loop as C, cut up by _tiling.py, with _reductions.py and _source.py
    _vectors.py     each op on the vectors of vectors.h, real.h and functions.h
    _products.py    one matrix product, by blocked.c, outer.c, dots.c or _blas.py
    _units.py       the loops gathered into files
    _toolchain.py   files to loaded libraries, by way of _cache.py
"""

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
