"""Running a body on a device such as a GPU, without waiting for it.

The host would wait to check an index against its bounds, and to choose a branch. But a loop's
counter starts on the host, so the host works out all the integers that follow from it, and sends
them along. A cheap branch whose flag only the device knows is computed both ways.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pullback import _primitives as prim
from pullback._compiler.executable import Executable
from pullback._program.calls import find_call
from pullback._program.flow import Choice, Flow, flow_of, never_raises
from pullback._program.program import Builder, Equation, Program, evaluate
from pullback._registry.devices import resolve

if TYPE_CHECKING:
    from pullback._compiler.piece import Compile
    from pullback._registry.backend import Array
    from pullback._registry.types import ArrayType

_SMALL = 4096  # elements
_INDEXING = (prim.getitem, prim.setitem, prim.add_at)


class _Split(NamedTuple):
    host: Program
    """It gives the values that are sent to the device, and then the flags, which stay here."""
    sent: int
    device: Executable
    """It takes the body's inputs, and then those."""


class OffHostBody:
    """Stands in for the `Executable` of a loop's step or of a branch."""

    def __init__(self, flow: Flow, program: Program, compile: Compile | None) -> None:
        self._program, self._device, self._compile = program, flow.device, compile
        self._follows = any(map(_may_wait, flow.equations()))
        """If nothing would wait, the integers are best left to the device."""
        types = program.input_types
        self._integers = [
            i for i in program.used_inputs() if self._follows and _suits_host(types[i])
        ]
        self._splits: dict[tuple[int, ...], _Split] = {}  # by the inputs that the host knows

    def run(self, inputs: Iterable[Array]) -> list[Array]:
        backend, arrays = self._device.backend, [*inputs]
        seen = ((i, backend.known_values(arrays[i])) for i in self._integers)
        known = {i: values for i, values in seen if values is not None}
        if (split := self._splits.get((*known,))) is None:
            split = self._splits[(*known,)] = self._split([*known])
        with np.errstate(all="ignore"):
            found = evaluate(split.host, known.values(), _run_on_host)
        arrays += [backend.from_host(np.asarray(x), self._device) for x in found[: split.sent]]
        return split.device.run(itertools.chain(drained(arrays), found[split.sent :]))

    def _split(self, positions: list[int]) -> _Split:
        program, builder = self._program, Builder.after(self._program)
        inputs = [program.inputs[i] for i in positions]
        known, on_host = set(inputs), []
        flags: dict[int, int] = {}  # for a value on the host, the input that takes it as it is
        builder.equations = []
        for x in program.equations:
            is_here = x.call.device is self._device
            if self._follows and is_here and known.issuperset(x.inputs) and _runs_on_host(x):
                known.update(x.outputs)
                on_host.append(x)
            elif not isinstance(choice := flow_of(x), Choice):
                builder.equations.append(x)
            elif x.inputs[0] in known and not any(0 in b.used_inputs() for b in choice.programs):
                if x.inputs[0] not in flags:
                    flags[x.inputs[0]] = builder.input(program.types[x.inputs[0]])
                builder.equations.append(x._replace(inputs=(flags[x.inputs[0]], *x.inputs[1:])))
            else:
                _add_both_ways_if_cheap(builder, x)
        read = {*program.outputs, *(n for x in builder.equations for n in x.inputs)}
        sent = sorted(read.intersection(known).difference(inputs))
        host = Program(inputs, [program.types[n] for n in inputs], on_host, [*sent, *flags])
        rest = builder.program(program.outputs, [*program.inputs, *sent, *flags.values()])
        return _Split(host, len(sent), Executable(rest, self._compile, is_step=True))


def drained(items: list[Array]) -> Iterable[Array]:
    """Empty the list, so that a write may reuse the memory of an input."""
    items.reverse()
    while items:
        yield items.pop()


def _may_wait(x: Equation) -> bool:
    is_indexed = x.op in _INDEXING and len(x.operand_types) > 1 + (x.op is not prim.getitem)
    return is_indexed or flow_of(x) is not None


def _suits_host(like: ArrayType) -> bool:
    """Whether it may be an index or a flag."""
    return like.size <= _SMALL if like.dtype.kind in "iu" else like.dtype == bool and not like.shape


def _runs_on_host(x: Equation) -> bool:
    stays = "device" not in x.settings or x.op is prim.full
    return x.call.is_plain and stays and all(map(_suits_host, x.result_types))


def _run_on_host(equation: Equation, operands: list[Any]) -> Sequence[Any]:
    cpu, settings = resolve("cpu"), equation.settings
    settings = {**settings, "device": cpu} if "device" in settings else settings
    value = equation.op._kernels[cpu](*operands, **settings)
    return value if isinstance(value, tuple) else (value,)


def _is_cheap_and_safe(x: Equation) -> bool:
    if isinstance(inner := flow_of(x), Choice):
        return all(map(_is_cheap_and_safe, inner.equations()))
    return never_raises(x) and (x.op.kind != "bilinear" or x.call.size <= _SMALL)


def _add_both_ways_if_cheap(builder: Builder, equation: Equation) -> None:
    """Add an equation, or for a cheap branch, both its sides and a `where` for each result."""
    choice = flow_of(equation)
    if not isinstance(choice, Choice) or not _is_cheap_and_safe(equation):
        builder.equations.append(equation)
        return

    def inlined(branch: Program) -> list[int]:
        numbers = dict(zip(branch.inputs, equation.inputs, strict=True))
        for x in branch.equations:
            inputs = tuple(numbers[n] for n in x.inputs)
            outputs = builder.add(x.call, inputs, False)
            numbers.update(zip(x.outputs, outputs, strict=True))
            _add_both_ways_if_cheap(builder, builder.equations.pop())
        return [numbers[n] for n in branch.outputs]

    for n, *sides in zip(equation.outputs, *map(inlined, choice.programs), strict=True):
        inputs = equation.inputs[0], *sides
        call = find_call(prim.where, [builder.types[m] for m in inputs], {}, choice.device)
        builder.equations.append(Equation(call, inputs, (n,), False))
