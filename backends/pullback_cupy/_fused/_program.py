"""Runs a schedule: launch by launch at first, and as a CUDA graph once its addresses recur.

A graph has its addresses built in. Copying inputs and results to fixed ones would cost a pass over
each, but in a loop CuPy's pool hands out the same few blocks in turn. So each set of addresses
that comes up twice gets a graph of its own, which is valid whenever that set comes up again.
"""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cupy
import numpy as np

from pullback.compiler import Plan
from pullback_cupy import _devices
from pullback_cupy._fused import _cublas
from pullback_cupy._fused._geometry import THREADS
from pullback_cupy._fused._schedule import OPTIONS, Launch, Schedule

MAX_ADDRESS_SETS = 32


class Program:
    def __init__(self, plan: Plan) -> None:
        self._schedule = schedule = Schedule(plan)
        self._outputs = [(buffer.shape, buffer.dtype) for buffer in plan.outputs]
        self._device = _devices.number_of(str(plan.device))
        self._graphs: OrderedDict[tuple[int, ...], Any] = OrderedDict()
        """By addresses, the least recently used first. None stands for a set seen only once."""
        self._uses_graphs = len(schedule.steps) > 1

        with _devices.current(cupy.cuda, self._device):
            modules = [cupy.RawModule(code=source, options=OPTIONS) for source in schedule.sources]
            names = {(s.module, s.name) for s in schedule.steps if isinstance(s, Launch)}
            self._kernels = {(n, name): modules[n].get_function(name) for n, name in names}
            if plan.scalar_count:
                self._set_scalars = modules[-1].get_function("set_scalars")
            self._blas = _cublas.handle(self._device) if schedule.has_products else None

    def __call__(self, inputs: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        with _devices.current(cupy.cuda, self._device):
            outputs = [cupy.empty(shape, dtype) for shape, dtype in self._outputs]
            # The pool reuses a block only on the stream that had it, so the arena may go at once.
            arena = cupy.cuda.alloc(self._schedule.arena_bytes)
            bases = (*[array.data.ptr for array in (*inputs, *outputs)], arena.ptr)
            if scalars:
                self._send(scalars, arena.ptr + self._schedule.scalars_offset)
            with _devices.lock(self._device):
                graph = self._graph(bases) if self._uses_graphs else None
                if graph is None:
                    self._launch(bases)
                else:
                    graph.launch()
        return outputs

    def _send(self, scalars: Sequence[float], address: int) -> None:
        """Put the scalars in the arena, so that a graph serves whatever their values."""
        count = self._schedule.scalars_per_launch
        numbers = [*map(np.float64, scalars), *[np.float64(0)] * (-len(scalars) % count)]
        for start in range(0, len(numbers), count):
            to = np.uint64(address + 8 * start)
            self._set_scalars((1,), (1,), (to, *numbers[start : start + count]))

    def _launch(self, bases: tuple[int, ...]) -> None:
        if self._blas:
            workspace = bases[-1] + self._schedule.workspace_offset
            self._blas.use(cupy.cuda.get_current_stream().ptr, workspace)
        for step in self._schedule.steps:
            if isinstance(step, Launch):
                pointers = [np.uint64(bases[base] + offset) for base, offset in step.addresses]
                self._kernels[step.module, step.name](step.grid, (THREADS,), tuple(pointers))
            elif self._blas:
                self._blas.multiply(step, bases)

    def _graph(self, bases: tuple[int, ...]) -> Any:
        if bases not in self._graphs:
            self._graphs[bases] = None
            if len(self._graphs) > MAX_ADDRESS_SETS:
                self._graphs.popitem(last=False)
        elif self._graphs[bases] is None:
            self._graphs[bases] = self._capture(bases)
        self._graphs.move_to_end(bases)
        return self._graphs[bases]

    def _capture(self, bases: tuple[int, ...]) -> Any:
        # Leaving `with stream:` would not go back to a stream that the caller chose by `use()`.
        callers, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
        try:
            stream.use()
            stream.begin_capture()
            try:
                self._launch(bases)
            except BaseException:
                with suppress(RuntimeError):
                    stream.end_capture()
                raise
            return stream.end_capture()
        except RuntimeError as error:  # CUDA's errors among them
            self._uses_graphs = False
            message = f"pb.jit could not record a CUDA graph, and launches one by one: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None
        finally:
            callers.use()
