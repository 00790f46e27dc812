"""A loop's steps, or a branch, run from Python: each is a call of its body's `Executable`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pullback._compiler.executable import Executable
from pullback._compiler.off_host import OffHostBody, drained
from pullback._compiler.piece import ask_plugins
from pullback._program.flow import Flow, Loop
from pullback._program.program import Program
from pullback._registry.types import ArrayType, dense_strides

if TYPE_CHECKING:
    from pullback._base.annotations import HostArray
    from pullback._registry.backend import Array, Device


def executables(flow: Flow, compiles: bool) -> list[Executable | OffHostBody]:
    """Give one for each of its programs."""
    compile, device = ask_plugins if compiles else None, flow.device

    def of(program: Program) -> Executable | OffHostBody:
        if device.backend.on_host:
            return Executable(program, compile, is_step=True)
        return OffHostBody(flow, program, compile)

    return flow.derived(("executables", compiles), lambda: [*map(of, flow.programs)])


def run_steps(
    loop: Loop, inputs: Sequence[Array], steps: Iterable[int], length: int, compiles: bool
) -> list[Array]:
    """Run these steps, but none once the flag of a `while` is false. Stacks have `length` rows."""
    (body,), device, count = executables(loop, compiles), loop.device, loop.carried
    carried, fixed = list(inputs[:count]), inputs[loop.varying :]
    readers = [_row_reader(x, device) for x in inputs[count : loop.varying]]
    stacks = [_Stack(y, device) for y in loop.result_types(length=length)[count:]]
    for step in steps:
        if loop.until and not carried[0]:
            break
        carried += [*(read(step) for read in readers), *fixed]
        carried = body.run(drained(carried))
        for stack in stacks:
            stack.put(step, carried.pop(count))
    return [*(in_c_order(y, device) for y in carried), *(stack.whole() for stack in stacks)]


def _row_reader(x: Array, device: Device) -> Callable[[int], Array]:
    backend = device.backend
    if backend.on_host:
        return lambda step: backend.take(x, (step,))
    if (known := backend.known_values(x)) is not None:
        return lambda step: backend.from_host(known[step, ...], device)
    # A graph has its addresses built in. Each row has its own, but that of a copy recurs.
    return lambda step: backend.copy(backend.take(x, (step,)))


class _Stack:
    """The rows that the steps give. If the host knows each, it will know them as a whole too."""

    def __init__(self, like: ArrayType, device: Device) -> None:
        self._device, self._backend = device, device.backend
        self._array: Array = self._backend.namespace.empty(like.shape, dtype=like.dtype)
        may_be_known = like.dtype.kind in "biu" and not self._backend.on_host
        self._known: dict[int, HostArray] | None = {} if may_be_known else None

    def put(self, step: int, row: Array) -> None:
        if self._known is not None:
            if (values := self._backend.known_values(row)) is not None:
                self._known[step] = values
                return
            self._array, self._known = self.whole(), None
        self._array = self._backend.assign(self._array, (step,), row)

    def whole(self) -> Array:
        if self._known:
            values = np.zeros(self._array.shape, self._array.dtype)
            values[[*self._known]] = [*self._known.values()]
            self._array = self._backend.from_host(values, self._device)
        return self._array


def in_c_order(x: Array, device: Device) -> Array:
    strides = getattr(x, "strides", None)
    if not strides or strides == dense_strides(x.shape, x.dtype.itemsize):
        return x
    ordered: Array = device.backend.namespace.array(x, order="C")
    return ordered
