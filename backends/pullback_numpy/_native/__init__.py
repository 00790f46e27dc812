"""Native code for `pb.jit` on the CPU: generated C, built by the system's compiler.

From a plan to a call, in the order to read:

    _program.py     a `Plan`, and _scans.py a whole loop, as something to call
    _steps.py       their table of steps, which runtime.c runs on the threads of threads.c
    _drivers.py     a whole loop's control flow as C, with its small steps from _scalars.py
    _loops.py       one loop as C, cut up by _tiling.py, with _reductions.py and _source.py
    _scatters.py    how its tasks add to one array
    _branches.py    the work that a vector may skip
    _memory.py      its loads and stores
    _vectors.py     each op on the vectors of vectors.h, real.h, functions.h and composites.h
    _products.py    one matrix product, by blocked.c, outer.c, dots.c or BLAS
    _units.py       the loops gathered into files
    _toolchain.py   files to loaded libraries, by way of _cache.py

Eager ops use the same threads and the same toolchain:

    _eager.py        the tables that eager.c follows, with _sweep_tables.py and _inner_loops.py
    _convolution.py  a convolution, which _windows.py restates as a contraction
    _contraction.py  the plan of one for contract.c, and _restride.py that of a copy for restride.c
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from pullback.compiler import Plan, Runner, Scan, ScanRunner
from pullback_numpy._blas import Blas, find_blas
from pullback_numpy._native._drivers import write_driver
from pullback_numpy._native._program import Program
from pullback_numpy._native._scans import ScanProgram
from pullback_numpy._native._steps import Table
from pullback_numpy._native._toolchain import BuildError, Library, Toolchain, find_toolchain

__all__ = ["compile_ahead", "compile_plan", "compile_scan"]

Given = TypeVar("Given")
Built = TypeVar("Built")

_reported: set[str] = set()


def compile_plan(plan: Plan, backend: object = None) -> Runner | None:
    return _built(Program, plan)


def compile_scan(scan: Scan) -> ScanRunner | None:
    return _built(ScanProgram, scan)


def compile_ahead(plans: Sequence[Plan | Scan]) -> list[Library]:
    """Build all their files side by side. While the libraries live, compiling a plan finds them."""
    with suppress(BuildError):  # which compiling a plan will report
        toolchain, blas, sources = find_toolchain(), find_blas(), []
        for plan in plans:
            table = Table(toolchain, blas)
            if isinstance(plan, Scan):
                sources.append(write_driver(plan, table, toolchain.vector_bytes))
            else:
                for step in plan.steps:
                    table.add(step)
            sources += table.sources()
        return toolchain.load(sources)
    return []


def _built(build: Callable[[Given, Toolchain, Blas], Built], given: Given) -> Built | None:
    """Compile for this processor, or warn once of why not and give None."""
    try:
        return build(given, find_toolchain(), find_blas())
    except BuildError as error:
        if str(error) not in _reported:
            _reported.add(str(error))
            message = f"pb.jit is running on NumPy, without fusion, because {error}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
