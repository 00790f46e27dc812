"""Compiles loops and matrix products, and lays out the tables of them that runtime.c runs."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.compiler import Loop, Matmul
from pullback_numpy._blas import Blas, address_of
from pullback_numpy._forking import holding_off_forks
from pullback_numpy._native._loops import Kernel, write_kernel
from pullback_numpy._native._products import Product, plan_product
from pullback_numpy._native._tiling import ALIGNMENT, aligned
from pullback_numpy._native._toolchain import Library, Toolchain, c_file
from pullback_numpy._native._units import gather
from pullback_numpy._pool import pool
from pullback_numpy._settings import thread_limit

# In vector instructions. Sharing a step costs about a microsecond once a team is at work, and
# calling a team together costs from a few to fifty, if its threads have gone to sleep.
_MIN_WORK_TO_SHARE = 16_000
WORK_PER_THREAD = 100_000
_MAX_THREADS = 64  # as in threads.c
_STEP_BYTES = 7 * 8
_BYTE = np.dtype(np.uint8)
NOT_AN_ARRAY, FAILED, INTERRUPTED = 1, 2, 3  # as in steps.h

_RUNTIME = c_file("steps.h") + c_file("threads.c") + c_file("runtime.c")
_PYTHON_API = "PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch"

_resident: dict[str, Library] = {}
"""The libraries that all programs share. The first of each stays, so there is one thread pool."""

Address = tuple[int, int]
"""The position of one of the call's arrays, and a number of bytes from its start."""


class Routine(NamedTuple):
    """A task function in one of our own C files, with the fields of its settings."""

    source: str
    function: str
    settings: list[int]


class Entry(NamedTuple):
    """One step of a `Table`: some code, to be run as so many tasks."""

    code: int | Product | Routine | str
    """The number of a loop's kernel, a function of ours, or a source that defines `part`."""
    tasks: int
    work: int
    scratch_bytes: int

    @property
    def calls_blas(self) -> bool:
        return isinstance(self.code, Product) and self.code.function == "blas"

    @property
    def is_shared(self) -> bool:
        can_be_shared = 1 < self.tasks < 2**32 and not self.calls_blas  # a claim has 32 bits
        return can_be_shared and self.work >= _MIN_WORK_TO_SHARE


class Stage(NamedTuple):
    """Entries that one team sees through: in order, or as a driver says."""

    entries: range
    turns: int = 1
    driver: int = 0


class Table:
    """The steps of one native call, and the compiled code that they point at."""

    def __init__(self, toolchain: Toolchain, blas: Blas) -> None:
        self._toolchain, self._blas = toolchain, blas
        self._threads = min(thread_limit(), _MAX_THREADS)
        self.entries: list[Entry] = []
        self._kernels: list[Kernel] = []
        self._numbers: dict[object, int] = {}
        self._kept: list[object] = []  # the tables and libraries that native code points at

    def add(self, step: Loop | Matmul) -> Entry:
        vector_bytes = self._toolchain.vector_bytes
        if isinstance(step, Loop):
            number = self._numbers.setdefault(step.signature, len(self._kernels))
            if number == len(self._kernels):
                self._kernels.append(write_kernel(step, vector_bytes))
            kernel = self._kernels[number]
            entry = Entry(number, kernel.tiling.tasks, kernel.tiling.work, kernel.scratch_bytes)
        else:
            product = plan_product(step, self._blas, vector_bytes, self._threads)
            entry = Entry(product, product.tasks, product.work, product.scratch_bytes)
        self.entries.append(entry)
        return entry

    def add_part(self, source: str) -> int:
        """Add a function that a driver calls itself, and give its position."""
        self.entries.append(Entry(source, 0, 0, 0))
        return len(self.entries) - 1

    def sources(self) -> list[str]:
        """Give the files of the entries, and the runtime's."""
        parts = [x.code for x in self.entries if isinstance(x.code, str)]
        return [*parts, *gather(self._kernels, self._toolchain.vector_bytes), *self._shared()]

    def _shared(self) -> list[str]:
        ours = {x.code.source for x in self.entries if isinstance(x.code, Product | Routine)}
        return [*ours, _RUNTIME]

    def build(self, addresses: Sequence[Sequence[Address]], *more: str) -> list[Library]:
        """Compile the entries, each with these arguments. Give the libraries of `more` sources."""
        units = gather(self._kernels, self._toolchain.vector_bytes)
        sources = [*more, *self.sources()]
        libraries = dict(zip(sources, self._toolchain.load(sources), strict=True))
        self._kept += libraries.values()
        for source in self._shared():
            _resident.setdefault(source, libraries[source]).pin()
        functions = {
            i: (
                libraries[source].address(f"task_{i}"),
                libraries[source].address(f"finish_{i}") if self._kernels[i].partial_bytes else 0,
            )
            for source, members in units.items()
            for i in members
        }
        fields: list[int] = []
        for entry, own in zip(self.entries, addresses, strict=True):
            if isinstance(code := entry.code, Product | Routine):
                fields += libraries[code.source].address(code.function), 0
                fields.append(self._keep(code.settings))
            elif isinstance(code, str):
                fields += libraries[code].address("part"), 0, 0
            else:
                fields += *functions[code], 0
            fields += entry.tasks, entry.is_shared, len(own)
            fields.append(self._keep(number for address in own for number in address))
        self._first = self._keep(fields)
        self.run: Any = _resident[_RUNTIME].symbols["run"]
        """`run(program, arrays, scalars)`, as in runtime.c."""
        self.run.argtypes = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
        if any(entry.calls_blas for entry in self.entries):
            self.run = holding_off_forks(self.run)
        return [libraries[source] for source in more]

    def program(self, stages: Sequence[Stage], arrays: int, temp_bytes: int) -> tuple[Any, Any]:
        """Give a `Program` of runtime.c for so many arrays, and the allocator of its arena.

        The arena comes last among them. After the temps it has the kernels' partial results.
        """
        fields: list[int] = []
        for stage in stages:
            ends = stage.entries.start, stage.entries.stop
            fields += *(self._first + n * _STEP_BYTES for n in ends), self._team_size(stage)
            fields.append(stage.driver)
        partial_bytes = max((kernel.partial_bytes for kernel in self._kernels), default=0)
        offset = aligned(temp_bytes) + partial_bytes
        scratch = aligned(max((entry.scratch_bytes for entry in self.entries), default=0))
        size = offset + max(fields[2::4], default=1) * scratch + ALIGNMENT
        layout = tuple.__basicsize__, object.__basicsize__, id(np.ndarray)
        python = [address_of(ctypes.pythonapi[name]) for name in _PYTHON_API]
        head = self._keep(fields), len(stages), arrays, offset, scratch, self._blas.thread_count
        program = ctypes.c_void_p(self._keep((*head, *layout, *python)))
        return program, pool.allocator((size,), _BYTE)

    def _team_size(self, stage: Stage) -> int:
        members = [self.entries[n] for n in stage.entries]
        if any(entry.calls_blas for entry in members):
            return 1
        shared = [entry for entry in members if entry.is_shared]
        wanted = stage.turns * sum(entry.work for entry in shared) // WORK_PER_THREAD
        useful = max((min(x.tasks, 2 * x.work // _MIN_WORK_TO_SHARE) for x in shared), default=1)
        return max(1, min(self._threads, wanted, useful))

    def _keep(self, numbers: Iterable[int]) -> int:
        """The address of a copy that lives as long as the table."""
        self._kept.append(copy := array("q", numbers))
        return copy.buffer_info()[0]
