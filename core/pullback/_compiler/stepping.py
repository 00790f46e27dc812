"""A loop's steps, or a branch, run from Python: each is a call of its body's `Executable`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from pullback._compiler.executable import Executable
from pullback._compiler.piece import ask_plugins
from pullback._program.flow import Flow, Loop
from pullback._registry.types import dense_strides

if TYPE_CHECKING:
    from pullback._registry.backend import Array, Device


def executables(flow: Flow, compiles: bool) -> list[Executable]:
    """Give one for each of its programs."""
    compile = ask_plugins if compiles else None
    return flow.derived(
        ("executables", compiles), lambda: [Executable(x, compile) for x in flow.programs]
    )


def run_steps(
    loop: Loop, inputs: Sequence[Array], steps: Iterable[int], length: int, compiles: bool
) -> list[Array]:
    """Run these steps, but none once the flag of a `while` is false. Stacks have `length` rows."""
    (body,), backend, count = executables(loop, compiles), loop.device.backend, loop.carried
    carried, sliced = list(inputs[:count]), inputs[count : loop.varying]
    fixed, types = inputs[loop.varying :], loop.result_types(length=length)
    stacks = [backend.namespace.empty(y.shape, dtype=y.dtype) for y in types[count:]]
    for step in steps:
        if loop.until and not carried[0]:
            break
        carried += [*(backend.take(x, (step,)) for x in sliced), *fixed]
        carried = body.run(_drained(carried))
        stacks = [backend.assign(y, (step,), carried.pop(count)) for y in stacks]
    return [*(in_c_order(y, loop.device) for y in carried), *stacks]


def _drained(items: list[Array]) -> Iterator[Array]:
    """Empty the list, so that a write may reuse the memory of an input."""
    items.reverse()
    while items:
        yield items.pop()


def in_c_order(x: Array, device: Device) -> Array:
    strides = getattr(x, "strides", None)
    if not strides or strides == dense_strides(x.shape, x.dtype.itemsize):
        return x
    ordered: Array = device.backend.namespace.array(x, order="C")
    return ordered
