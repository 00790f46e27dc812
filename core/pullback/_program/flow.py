"""Loops and branches as data: the programs that their ops hold."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from pullback._base.locking import cached_property, shared
from pullback._graph.markers import identity
from pullback._graph.rules import has_own_rules
from pullback._program.program import Equation, Program
from pullback._registry.types import ArrayType, dense_type

if TYPE_CHECKING:
    from pullback._graph.node import Node
    from pullback._program.calls import Call
    from pullback._registry.backend import Device

T = TypeVar("T")
MAX_FLOWS = 256


class Narrowed(NamedTuple):
    """A flow with fewer outputs, and the positions that its inputs and outputs had."""

    flow: Flow
    inputs: list[int]
    outputs: list[int]


class Flow:
    """The setting `body` of an op that runs programs. Each takes the op's inputs, in order."""

    def __init__(self, programs: Sequence[Program], device: Device) -> None:
        self.programs, self.device = tuple(programs), device
        self.calls: dict[object, Call] = {}
        self.compiles_at_once = False
        """It is part of a compiled function, whose first calls must give the bits of its later."""
        self._derived: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"<{' and '.join(str(len(x.equations)) for x in self.programs)} ops>"

    def _key(self) -> Hashable:
        return self.programs, self.device

    def shared(self) -> Self:
        """Give the one flow of this structure, which keeps all that was compiled for it."""
        if not all(equation.call.is_shared for equation in self.equations()):
            return self
        # Kept by a user's op, it goes when that op does.
        keeper = next((x.op for x in self.equations() if not x.op.trusted), identity)
        with shared.lock:
            known, key = keeper._calls["flows"], self._key()
            flow: Self = known.pop(key, self)
            known[key] = flow
            if len(known) > MAX_FLOWS:
                del known[next(iter(known))]
        return flow

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Give `make()`, and keep it."""
        if key not in self._derived:
            return self._derived.setdefault(key, make())  # type: ignore[no-any-return]
        return self._derived[key]  # type: ignore[no-any-return]

    def derived_by_rules(self, key: Hashable, make: Callable[[], T]) -> T:
        """The same, unless a user's rule has a part in it: that may read state that changes."""
        return make() if self.has_foreign_rules else self.derived(key, make)

    def equations(self) -> Iterator[Equation]:
        """List its equations, and those of the flows inside it."""
        for program in self.programs:
            for equation in program.equations:
                yield equation
                if (inner := flow_of(equation)) is not None:
                    yield from inner.equations()

    @cached_property
    def is_pure(self) -> bool:
        return all(x.call.pure for program in self.programs for x in program.equations)

    @cached_property
    def has_foreign_rules(self) -> bool:
        return any(has_foreign_rules(x) for program in self.programs for x in program.equations)

    @cached_property
    def reach(self) -> list[tuple[int, ...]]:
        """For each output, the inputs to which its gradient goes."""
        return [*map(set_bits, self._dependence(gradients=True))]

    @cached_property
    def sources(self) -> list[tuple[int, ...]]:
        """For each output, the inputs on which its value depends."""
        return [*map(set_bits, self._dependence(gradients=False))]

    @cached_property
    def is_selective(self) -> bool:
        return len(set(self.reach) - {()}) > 1

    def _dependence(self, *, gradients: bool) -> list[int]:
        raise NotImplementedError

    def unfold(self, node: Node) -> None:
        """Its results are copies, of which none feeds another, so it stays one op."""

    @cached_property
    def _output_types(self) -> list[ArrayType]:
        program = self.programs[0]
        return [dense_type(program.types[n], self.device) for n in program.outputs]

    def result_types(self, **settings: Any) -> list[ArrayType]:
        return list(self._output_types)

    def narrowed(self, outputs: Collection[int]) -> Narrowed:
        """Leave out all that these outputs do not need."""
        wanted = tuple(sorted(outputs))
        return self.derived(("narrowed", wanted), lambda: self._narrowed(set(wanted)))

    def _narrowed(self, wanted: set[int]) -> Narrowed:
        raise NotImplementedError


def has_foreign_rules(equation: Equation) -> bool:
    """Whether a derivative through it runs a user's Python."""
    flow = flow_of(equation)
    return flow.has_foreign_rules if flow else equation.tracked and has_own_rules(equation.op)


def never_raises(equation: Equation) -> bool:
    """Whether it may run on the values of a branch that is not taken."""
    op = equation.op
    if not (op.trusted and equation.call.pure) or op._holds_program:
        return False
    if op.kind == "elementwise":  # a power of integers refuses a negative one
        return op.name != "power" or equation.result_types[0].dtype.kind in "fc"
    if op.kind == "rearrange" or op.view:  # an index may be out of range
        kinds = {x.dtype.kind for x in equation.operand_types[1:] if type(x) is ArrayType}
        return kinds <= {"f", "c"}
    return not equation.inputs or op.name in ("sum", "max", "min", "any", "all", "matmul")


def flow_of(equation: Equation) -> Flow | None:
    body = equation.settings.get("body") if equation.op._holds_program else None
    return body if isinstance(body, Flow) else None


def compile_at_once(program: Program) -> None:
    for flow in filter(None, map(flow_of, program.equations)):
        flow.compiles_at_once = True


class Loop(Flow):
    """One step of a loop.

    Its inputs are the *carried* values, a row of each *sliced* array, and the *fixed* ones. Its
    outputs are the next carried values, and a row of each *stacked* array.

    Args:
        until: It runs while its first carried value is true, and neither slices nor stacks.
        recomputes: A derivative starts each step again from its carried values.
    """

    def __init__(
        self,
        step: Program,
        device: Device,
        carried: int,
        sliced: int = 0,
        *,
        until: bool = False,
        recomputes: bool = False,
    ) -> None:
        super().__init__([step], device)
        self.step, self.carried, self.sliced = step, carried, sliced
        self.until, self.recomputes = until, recomputes
        self.varying = carried + sliced

    def _key(self) -> Hashable:
        return super()._key(), self.carried, self.sliced, self.until, self.recomputes

    def but(self, step: Program, **changes: Any) -> Loop:
        own = {name: getattr(self, name) for name in ("carried", "sliced", "until", "recomputes")}
        return Loop(step, self.device, **(own | changes)).shared()

    def result_types(self, length: int = 0, **settings: Any) -> list[ArrayType]:
        rows = super().result_types()
        stacks = [ArrayType((length, *x.shape), x.dtype) for x in rows[self.carried :]]
        return rows[: self.carried] + [dense_type(x, self.device) for x in stacks]

    def _dependence(self, *, gradients: bool) -> list[int]:
        found = _dependence(self.step, gradients)
        if self.until:  # it may take no step, and its flag decides how many
            flag = 0 if gradients else found[0] | 1
            keeps = [not gradients or x.dtype.kind in "fc" for x in self.step.input_types]
            found = [bits | flag | keeps[n] << n for n, bits in enumerate(found)]
        for n in range(self.carried):  # Warshall's closure
            found = [bits | found[n] if bits >> n & 1 else bits for bits in found]
        return found

    def _narrowed(self, wanted: set[int]) -> Narrowed:
        wanted.update(range(self.until))
        while True:
            outputs = sorted(wanted)
            step = self.step.with_outputs(self.step.outputs[n] for n in outputs).pruned()
            carried = {n for n in step.used_inputs() if n < self.carried}
            if carried <= wanted:
                break
            wanted |= carried
        inputs = sorted({*step.used_inputs(), *(n for n in outputs if n < self.carried)})
        count, varying = (sum(n < end for n in inputs) for end in (self.carried, self.varying))
        loop = self.but(step.with_inputs(inputs), carried=count, sliced=varying - count)
        return Narrowed(loop, inputs, outputs)


class Choice(Flow):
    """The branch for a first input that is true, and that for one that is false."""

    def _dependence(self, *, gradients: bool) -> list[int]:
        both = zip(*(_dependence(branch, gradients) for branch in self.programs), strict=True)
        return [a | b | (not gradients) for a, b in both]

    def _narrowed(self, wanted: set[int]) -> Narrowed:
        outputs = sorted(wanted)
        branches = [x.with_outputs(x.outputs[n] for n in outputs).pruned() for x in self.programs]
        inputs = sorted({0}.union(*(x.used_inputs() for x in branches)))
        choice = Choice([x.with_inputs(inputs) for x in branches], self.device).shared()
        return Narrowed(choice, inputs, outputs)


def _dependence(program: Program, gradients: bool) -> list[int]:
    """Give, for each output, a bit for each input that its gradient reaches, or its value needs."""
    if gradients:
        found = dependence(program, [x.dtype.kind in "fc" for x in program.input_types])
        return [found.get(n, 0) for n in program.outputs]
    bits = {n: 1 << i for i, n in enumerate(program.inputs)}
    for equation in program.equations:  # a batch goes to every output of an op
        operands = functools.reduce(operator.or_, map(bits.__getitem__, equation.inputs), 0)
        bits.update(dict.fromkeys(equation.outputs, operands))
    return [bits[n] for n in program.outputs]


def dependence(program: Program, tracked_inputs: Sequence[bool]) -> Mapping[int, int]:
    """Give, for each value, a bit for each input to which its gradient goes."""
    bits = {n: 1 << i for i, n in enumerate(program.inputs) if tracked_inputs[i]}
    for equation in program.equations:
        if equation.tracked and (flow := flow_of(equation)) is not None:
            operands = [bits.get(n, 0) for n in equation.inputs]
            for n, reach in zip(equation.outputs, flow.reach, strict=True):
                bits[n] = functools.reduce(operator.or_, map(operands.__getitem__, reach), 0)
        elif equation.tracked:
            found = 0
            for n in equation.inputs:
                found |= bits.get(n, 0)
            pairs = zip(equation.outputs, equation.result_types, strict=True)
            bits.update({n: found for n, like in pairs if like.dtype.kind in "fc"})
    return bits


def set_bits(bits: int) -> tuple[int, ...]:
    return tuple(i for i in range(bits.bit_length()) if bits >> i & 1)
