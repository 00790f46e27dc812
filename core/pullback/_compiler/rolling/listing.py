"""A program as arrays of integers.

A *position* counts equations. An *ordinal* counts values: first the inputs, and then each result in
turn. So in a segment that repeats, both advance by a constant from one step to the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from operator import itemgetter
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback._compiler.partition import is_free
from pullback._compiler.rolling.advancing import kind_of
from pullback._program.program import Equation, Program
from pullback._registry.types import ArrayType

Integers: TypeAlias = NDArray[np.intp]


class Listing:
    def __init__(self, program: Program) -> None:
        self.program, self.equations = program, program.equations
        calls, inputs, outputs = ([*map(itemgetter(n), self.equations)] for n in range(3))
        self.numbers = [*program.inputs, *itertools.chain.from_iterable(outputs)]
        """By ordinal, as are `types`, `sizes` and `makers`."""
        self.types: list[ArrayType] = [*program.input_types]
        self.types += itertools.chain.from_iterable([call.results for call in calls])
        self.sizes = _integers([like.size for like in self.types])
        self.ordinals = np.zeros(max(self.numbers) + 1, np.intp)
        """By number."""
        self.ordinals[self.numbers] = np.arange(len(self.numbers))
        self.reads = self.ordinals[_integers(itertools.chain.from_iterable(inputs))]
        """The operands of each equation in turn."""
        self.first_read = np.cumsum([0, *map(len, inputs)])
        """By position, as are `first_result`, `calls` and `kinds`."""
        self.first_result = np.cumsum([len(program.inputs), *map(len, outputs)])
        self.makers = np.repeat(np.arange(-1, len(calls)), np.diff(self.first_result, prepend=0))
        """The position of each value's equation, or -1 for an input."""
        distinct = {call: n for n, call in enumerate(dict.fromkeys(calls))}
        self.calls = _integers(map(distinct.__getitem__, calls))
        kinds: dict[object, int] = {}
        self.kinds = _integers([kinds.setdefault(kind_of(x), len(kinds)) for x in distinct])[
            self.calls
        ]
        """Equal for equations that one equation of a scan's body can stand for."""

    def operands(self, positions: Integers) -> Integers:
        """Give a row for each operand of equations of one kind, with its ordinal in each."""
        count = len(self.equations[positions[0]].inputs)
        found: Integers = self.reads[self.first_read[positions] + np.arange(count)[:, None]]
        return found


def is_view(equation: Equation) -> bool:
    """Whether it costs nothing: a view or a constant, but no look-up by an array of indices."""
    return is_free(equation) and len(equation.inputs) <= len(equation.outputs) == 1


def _integers(items: Iterable[int]) -> Integers:
    return np.fromiter(items, np.intp)
