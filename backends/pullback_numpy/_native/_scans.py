"""A compiled `Scan`, and the function that calls it."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.compiler import Scan
from pullback_numpy._blas import Blas
from pullback_numpy._native._drivers import write_driver
from pullback_numpy._native._steps import INTERRUPTED, NOT_AN_ARRAY, Stage, Table
from pullback_numpy._native._toolchain import Toolchain
from pullback_numpy._pool import pool

_FEW_TURNS = 8
_Request = struct.Struct("qq3P")
"""As in runtime.c, which leaves in it the exception that a signal's handler has raised."""


class ScanProgram:
    """Calling it runs every turn in one native call, without the GIL."""

    def __init__(self, scan: Scan, toolchain: Toolchain, blas: Blas) -> None:
        body, self._table = scan.body, Table(toolchain, blas)
        source = write_driver(scan, self._table, toolchain.vector_bytes)
        (library,) = self._table.build([()] * len(self._table.entries), source)
        entries, driver = range(len(self._table.entries)), library.address("drive")
        arrays = len(body.inputs) + len(body.outputs) + 1
        # A team pays for smaller steps if there are many turns.
        self._short, self._long = (
            self._table.program([Stage(entries, turns, driver)], arrays, body.arena_bytes)
            for turns in (1, _FEW_TURNS)
        )
        self._until = scan.until
        self._carried = [pool.allocator(x.shape, x.dtype) for x in body.outputs[: scan.carried]]
        self._rows = body.outputs[scan.carried :]

    def __call__(self, start: Sequence[Any], inputs: Sequence[Any], count: int) -> list[Any] | None:
        outputs = [allocate() for allocate in self._carried]
        for carried, first in zip(outputs, start, strict=True):
            carried[...] = first
        outputs += [pool.empty((count, *row.shape), row.dtype) for row in self._rows]
        program, new_arena = self._long if self._until or count >= _FEW_TURNS else self._short
        gets_signals = threading.current_thread() is threading.main_thread()
        request = ctypes.create_string_buffer(_Request.pack(count, gets_signals, 0, 0, 0))
        run, arena = self._table.run, new_arena()
        status = run(program, (*inputs, *outputs, arena), request)
        if status == NOT_AN_ARRAY:  # a NumPy scalar or a subclass of ndarray is among the inputs
            status = run(program, (*map(np.asarray, inputs), *outputs, arena), request)
        if status == INTERRUPTED:  # ctypes raises whatever exception a call of Python's has set
            ctypes.pythonapi.PyErr_Restore(*map(ctypes.c_void_p, _Request.unpack_from(request)[2:]))
        return None if status else outputs
