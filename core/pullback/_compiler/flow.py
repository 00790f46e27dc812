"""Running loops and branches on raw arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pullback._base.mode import switched
from pullback._compiler.executable import Executable
from pullback._compiler.piece import ask_plugins
from pullback._program.flow import Choice, Loop
from pullback._program.program import Program
from pullback._registry.types import dense_strides
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._registry.backend import Array, Device

PATIENCE = 20_000
"""How many small ops a body runs on their kernels first. Compiling it takes about as long."""
_SMALL = 2000  # elements, on which an op's kernel takes about as long as calling it


class _Body:
    """A program that is compiled once it has been run often enough."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._cost = 1 + sum(1 + x.call.size * (not x.op.view) // _SMALL for x in program.equations)
        self._spent = 0
        self._executables: dict[bool, Executable] = {}

    def is_hot(self, runs: int = 1) -> bool:
        """Whether it should be compiled, given that it is about to run so many times."""
        if self._spent + runs * self._cost > PATIENCE:
            self._spent = PATIENCE
        return self._spent >= PATIENCE

    def run(self, inputs: list[Array]) -> list[Array]:
        """It empties the list, so that a write may reuse the memory of an input."""
        is_hot = self.is_hot()
        self._spent += self._cost
        if is_hot not in self._executables:
            self._executables[is_hot] = Executable(self._program, ask_plugins if is_hot else None)
        return self._executables[is_hot].run(_drained(inputs))


def _drained(items: list[Array]) -> Iterator[Array]:
    items.reverse()
    while items:
        yield items.pop()


def run_choice(choice: Choice, inputs: Sequence[Array]) -> tuple[Array, ...]:
    branches = choice.derived("bodies", lambda: [*map(_Body, choice.programs)])
    with switched(tracer=None):
        found = branches[not inputs[0]].run(list(inputs))
    return tuple(_in_c_order(y, choice.device) for y in found)


def run_loop(
    loop: Loop, inputs: Sequence[Array], length: int | None, reverse: bool
) -> tuple[Array, ...]:
    """Run so many steps, or with no `length`, while the first carried value is true."""
    body, backend = loop.derived("body", lambda: _Body(loop.step)), loop.device.backend
    count, types = loop.carried, loop.result_types(length=length or 0)
    carried, sliced, fixed = (
        list(inputs[:count]),
        inputs[count : loop.varying],
        inputs[loop.varying :],
    )
    stacks = [backend.namespace.empty(y.shape, dtype=y.dtype) for y in types[count:]]
    steps = itertools.count() if length is None else range(length)[:: -1 if reverse else 1]
    body.is_hot(length or 1)
    with switched(tracer=None):
        for step in steps:
            if length is None and not carried[0]:
                break
            carried += [*(backend.take(x, (step,)) for x in sliced), *fixed]
            carried = body.run(carried)
            stacks = [backend.assign(y, (step,), carried.pop(count)) for y in stacks]
    return (*(_in_c_order(y, loop.device) for y in carried), *stacks)


def _in_c_order(x: Array, device: Device) -> Array:
    strides = getattr(x, "strides", None)
    if not strides or strides == dense_strides(x.shape, x.dtype.itemsize):
        return x
    ordered: Array = device.backend.namespace.array(x, order="C")
    return ordered


def lower_loop(*args: Any, **settings: Any) -> Any:
    raise NotFusable("it is a loop, which is compiled on its own")


def lower_choice(*args: Any, **settings: Any) -> Any:
    raise NotFusable("it is a branch")
