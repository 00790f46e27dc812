"""A function as a list of ops, and the one loop that runs such a list."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pullback._base.locking import cached_property
from pullback._base.mode import get_mode, switched
from pullback._graph.tensor import Tensor, is_tracked
from pullback._program.calls import Argument, Call
from pullback._registry.types import NUMBER, ArrayType

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings

V = TypeVar("V")


class Equation(NamedTuple):
    """One application of an op. Values are named by number, and each number is given once."""

    call: Call
    """For pullback's own use. What a tool may rely on is in the properties below."""
    inputs: tuple[int, ...]
    """The values that it reads. Constant Python numbers are not among them."""
    outputs: tuple[int, ...]
    tracked: bool
    """Whether a gradient flows through it."""

    @property
    def op(self) -> Op:
        """The op that it applies."""
        return self.call.op

    @property
    def settings(self) -> Settings:
        """The op's settings."""
        return self.call.settings

    @property
    def operand_types(self) -> tuple[Argument, ...]:
        """For each input of the op, its `ArrayType`, or the constant Python number."""
        return self.call.args

    @property
    def result_types(self) -> tuple[ArrayType, ...]:
        """The type of each output."""
        return self.call.results or ()

    def apply(self, operands: list[Any]) -> Sequence[Tensor]:
        """Apply the op to tensors, and give a sequence of its results."""
        op, settings = self.call.op, self.call.settings
        if self.tracked or not get_mode().recording or not any(map(_is_tracked, operands)):
            result = op.apply(*operands, **settings)
        else:
            with switched(recording=False):
                result = op.apply(*operands, **settings)
        return result if type(result) is tuple else (result,)

    def run(self, operands: list[Any]) -> Sequence[Any]:
        """Run the op's kernel on raw arrays."""
        return self.call.run(operands)

    def __str__(self) -> str:
        operands = [f"%{n}" for n in self.inputs]
        for position, constant in self.call.constants:
            operands.insert(position, repr(constant))
        operands += [f"{name}={value!r}" for name, value in self.settings.items()]
        results = ", ".join(
            f"%{n}: {x}" for n, x in zip(self.outputs, self.result_types, strict=True)
        )
        return f"{results} = {self.op.name}({', '.join(operands)})"


def operand_numbers(equation: Equation) -> list[Any]:
    """Give the value that each input of the op is, with None for a constant Python number."""
    operands: list[Any] = list(equation.inputs)
    for position, _ in equation.call.constants:
        operands.insert(position, None)
    return operands


def _is_tracked(operand: object) -> bool:
    return type(operand) is Tensor and is_tracked(operand)


class Program:
    """Typed inputs, equations in order, and outputs. Programs of one structure are equal."""

    _untracked: frozenset[int] = frozenset()
    """The positions of the inputs that were not tracked when a user traced it."""

    def __init__(
        self,
        inputs: Iterable[int],
        input_types: Iterable[ArrayType],
        equations: Iterable[Equation],
        outputs: Iterable[int],
    ) -> None:
        self.inputs, self.input_types = tuple(inputs), tuple(input_types)
        self.equations, self.outputs = tuple(equations), tuple(outputs)

    def _key(self) -> tuple[object, ...]:
        return self.inputs, self.input_types, self.equations, self.outputs

    def __eq__(self, other: object) -> bool:
        return type(other) is Program and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        inputs = ", ".join(f"%{n}: {x}" for n, x in zip(self.inputs, self.input_types, strict=True))
        outputs = ", ".join(f"%{n}" for n in self.outputs)
        return "\n    ".join(
            [f"program({inputs}):", *map(str, self.equations), f"return {outputs}"]
        )

    @cached_property
    def types(self) -> dict[int, ArrayType]:
        """The type of each value."""
        types = dict(zip(self.inputs, self.input_types, strict=True))
        for equation in self.equations:
            types.update(zip(equation.outputs, equation.result_types, strict=True))
        return types

    @cached_property
    def _schedule(self) -> list[tuple[Equation, list[int]]]:
        """Each equation, with the values that no later one reads."""
        last = {n: i + 1 for i, equation in enumerate(self.equations) for n in equation.outputs}
        last.update({n: i for i, equation in enumerate(self.equations) for n in equation.inputs})
        dying: list[list[int]] = [[] for _ in range(len(self.equations) + 1)]
        for n in last.keys() - self.outputs:
            dying[last[n]].append(n)
        return list(zip(self.equations, dying, strict=False))

    def with_outputs(self, outputs: Iterable[int]) -> Program:
        """Give the same inputs and equations, with other outputs."""
        return Program(self.inputs, self.input_types, self.equations, outputs)

    def with_inputs(self, positions: Sequence[int]) -> Program:
        """Give the same equations and outputs, with only the inputs at these positions."""
        inputs, types = ([each[i] for i in positions] for each in (self.inputs, self.input_types))
        return Program(inputs, types, self.equations, self.outputs)  # type: ignore[arg-type]

    def used_inputs(self) -> list[int]:
        """Give the positions of the inputs that an equation reads, or that are outputs."""
        read = {*self.outputs, *(n for equation in self.equations for n in equation.inputs)}
        return [position for position, n in enumerate(self.inputs) if n in read]

    def pruned(self, *, keep_impure: bool = True) -> Program:
        """Drop the equations that no output needs."""
        needed, kept = set(self.outputs), []
        for equation in reversed(self.equations):
            if not needed.isdisjoint(equation.outputs) or (keep_impure and not equation.call.pure):
                kept.append(equation)
                needed.update(equation.inputs)
        return Program(self.inputs, self.input_types, kept[::-1], self.outputs)


def evaluate(
    program: Program,
    inputs: Iterable[V],
    apply: Callable[[Equation, list[Any]], Sequence[V]] = Equation.apply,  # type: ignore[assignment]
) -> list[V]:
    """Give the outputs, with `apply` for each equation. Each value is let go after its last use."""
    values = dict(zip(program.inputs, inputs, strict=True))
    for equation, dying in program._schedule:
        operands: list[Any] = [values[n] for n in equation.inputs]
        for n in dying:
            del values[n]
        for position, constant in equation.call.constants:
            operands.insert(position, constant)
        values.update(zip(equation.outputs, apply(equation, operands), strict=True))
    return [values[n] for n in program.outputs]


class Builder:
    """A program in the making. An input may be added at any time."""

    def __init__(self) -> None:
        self.types: list[ArrayType] = []
        self.inputs: list[int] = []
        self.equations: list[Equation] = []
        self.was_bypassed = False
        """Code that no tracer sees has computed one of its values, from the graph."""

    @staticmethod
    def after(program: Program) -> Builder:
        """Go on from the last equation of a program."""
        builder, types = Builder(), program.types
        builder.types = [types.get(n, NUMBER) for n in range(max(types, default=-1) + 1)]
        builder.inputs, builder.equations = list(program.inputs), list(program.equations)
        return builder

    def input(self, like: ArrayType) -> int:
        self.inputs.append(len(self.types))
        self.types.append(like)
        return self.inputs[-1]

    def add(self, call: Call, inputs: Iterable[int], tracked: bool) -> tuple[int, ...]:
        assert call.results is not None
        first = len(self.types)
        self.types += call.results
        outputs = tuple(range(first, len(self.types))) if call.several else (first,)
        self.equations.append(_new_equation(Equation, (call, tuple(inputs), outputs, tracked)))
        return outputs

    def program(self, outputs: Iterable[int], inputs: Sequence[int] | None = None) -> Program:
        inputs = self.inputs if inputs is None else inputs
        return Program(inputs, [self.types[n] for n in inputs], self.equations, outputs)


_new_equation = tuple.__new__  # in half the time of `Equation(...)`, which every traced op pays
