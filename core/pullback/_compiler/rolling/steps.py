"""The body of a scan, from a segment in which the same kinds of op come round.

A *column* holds the ordinal that one operand has at each step. How it advances says what the scan
makes of it: a value of the same step, a carried one, a fixed one, or a row of a sliced array.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback._compiler.algebra.instructions import CHEAP
from pullback._compiler.algebra.lowering import refusal
from pullback._compiler.rolling.advancing import Advance, advance, table_dtype
from pullback._compiler.rolling.listing import Integers, Listing, is_view
from pullback._compiler.rolling.periods import MAX_DELAY, Segment
from pullback._program.calls import Argument, Call, find_call
from pullback._program.program import Builder
from pullback._registry.types import ArrayType, dense_type

_MAX_DEPTH = 8  # of the earlier ops that a step applies again


class Stacked(NamedTuple):
    """Some rows of what an earlier scan stacks: the result at `offset` in each of its steps."""

    step: Step
    offset: int
    rows: range


class Separate(NamedTuple):
    """Values that are arrays of their own, or run-time floats."""

    ordinals: list[int]
    dtype: np.dtype[Any]


Sliced: TypeAlias = Stacked | Separate | NDArray[Any]


class Carried(NamedTuple):
    """The ordinals of its first and last values, and the body's value for the next step."""

    first: int
    last: int
    next: int


class Step:
    """It is right only if all the steps are `regular`. Otherwise, try again with those that are.

    Args:
        earlier: The steps that have been accepted, of the segments before this one.
    """

    def __init__(self, listing: Listing, segment: Segment, earlier: Sequence[Step]) -> None:
        self.listing, self.segment, self._earlier = listing, segment, earlier
        start, period, steps = segment
        self.device = listing.equations[start].call.device
        self.base = int(listing.first_result[start])
        self.width = int(listing.first_result[start + period]) - self.base
        """The first result's ordinal, and how many results a step has."""
        self.body = Builder()
        self.results: list[int] = []
        """The body's value for each of them."""
        self.invariant: set[int] = set()
        """The offsets of those that are the same at every step."""
        self.carried: dict[int, Carried] = {}
        self.sliced: dict[int, Sliced] = {}
        self.fixed: dict[int, int] = {}
        """Each of these three is by the body's input."""
        self._counter, self._middle = np.arange(steps), (steps - 1) // 2
        self._known: dict[object, int] = {}  # by a column's bytes
        self._unchanging: set[int] = set()  # of the body's values
        self._open: list[tuple[int, Integers]] = []  # carried values, without their next ones
        kinds = listing.kinds[start : segment.stop].reshape(steps, period)
        self.regular: NDArray[np.bool] = (kinds == kinds[self._middle]).all(1)
        if not self.regular.all():
            return
        first = listing.first_read[start + self._middle * period :: period]
        self._read = set(listing.reads[first[0] : first[1]].tolist())  # by the middle step
        for position in range(start, start + period):
            self._add(position + period * self._counter)
        for number, column in self._open:  # grows as it goes
            last = int(column[-1]) + self.width
            following = self._value(np.append(column[1:], last))
            self.carried[number] = Carried(int(column[0]), last, following)

    @property
    def numbers(self) -> list[int]:
        """Those of all the results of all the steps."""
        return self.listing.numbers[self.base : self.base + self.width * self.segment.steps]

    def holds(self, ordinals: Any) -> Any:
        return (ordinals >= self.base) & (ordinals < self.base + self.width * self.segment.steps)

    def is_redone(self, ordinal: int, is_at_hand: Callable[[int], bool], depth: int = 0) -> bool:
        """Whether a reader had better apply the op behind a result again than have that stacked.

        So it is for a view of most of its base, and for cheap work on values that it has anyway.
        """
        listing = self.listing
        equation = listing.equations[listing.makers[ordinal]]
        operands = listing.ordinals[list(equation.inputs)].tolist()
        missing = [n for n in operands if self.changes(n) and not is_at_hand(n)]
        if is_view(equation) and not depth:
            is_most = all(listing.sizes[n] <= 2 * listing.sizes[ordinal] for n in missing)
            return is_most or all(self.is_redone(n, is_at_hand, 1) for n in missing)
        return (
            (is_view(equation) or _is_cheap(equation.call))
            and depth <= _MAX_DEPTH // 2
            and self.changes(ordinal)
            and all(n >= self.base or is_at_hand(n) or n in self.fixed.values() for n in operands)
            and all(self.is_redone(n, is_at_hand, depth + 1) for n in missing)
        )

    def changes(self, ordinal: int) -> bool:
        """Whether it is a result of one of the steps, and of that step alone."""
        return bool(self.holds(ordinal)) and self.offset_of(ordinal) not in self.invariant

    def offset_of(self, ordinal: int) -> int:
        return int(ordinal - self.base) % self.width

    def _add(self, positions: Integers) -> None:
        outputs, offset = self._apply(positions, 0), len(self.results)
        if outputs and self._unchanging.issuperset(outputs):
            self.invariant.update(range(offset, offset + len(outputs)))
            if not is_view(self.listing.equations[positions[0]]):  # so it runs before the scan
                outputs = [self._fixed(self.base + offset + n) for n in range(len(outputs))]
        self.results += outputs

    def _apply(self, positions: Integers, depth: int) -> Sequence[int]:
        """Add the one equation that stands for those at these positions."""
        listing, body = self.listing, self.body
        call = listing.equations[positions[self._middle]].call
        columns = iter(listing.operands(positions))
        operands: list[Any] = [
            self._value(next(columns), depth, call) if isinstance(x, ArrayType) else None
            for x in call.args
        ]
        args: list[Argument] = list(call.args)
        calls, settings = listing.calls[positions], call.settings
        is_same = calls == calls[self._middle]
        change: Advance | None = None
        if not is_same.all():
            change = advance([listing.equations[n].call for n in positions.tolist()])
            self.regular &= is_same | (change is not None)
        if change is not None:
            settings = change.settings
            for position, table in change.replaced.items():
                operands[position] = self._table(table)
            for position, table in change.inserted.items():
                operands.insert(position, self._table(table))
                args.insert(position, 0)
        args = [x if n is None else body.types[n] for n, x in zip(operands, args, strict=True)]
        own = self._retyped(call, args, settings)
        if own is None:
            self.regular &= is_same & (change is not None)
            own = call
        inputs = [n for n in operands if n is not None]
        outputs = body.add(own, inputs, False)
        if own.pure and self._unchanging.issuperset(inputs):
            self._unchanging.update(outputs)
        return outputs

    def _retyped(self, call: Call, args: list[Argument], settings: Any) -> Call | None:
        """Give the call for the body's operands, or None if its results would have other types."""
        assert call.results is not None
        types = [x for x in (*args, *call.results) if isinstance(x, ArrayType)]
        if any(x.device is not self.device for x in types):
            return None
        own = find_call(call.op, args, settings, call.device)
        if own.results is None:
            if call.op.kind == "elementwise" and len(own.constants) < len(call.constants):
                return None
            return own.giving(call.results if call.several else call.results[0])
        pairs = zip(own.results, call.results, strict=True)
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
            return None
        # A kernel's order in memory may follow its operands', which the scan is free to change.
        return own.giving(own.results if own.several else own.results[0]) if own.is_checked else own

    def _value(self, column: Integers, depth: int = 0, reader: Call | None = None) -> int:
        """Give the body's value that is this ordinal at each step."""
        like = self.listing.types[column[self._middle]]
        if like.weak:
            return self._floats(column, reader)
        if (number := self._known.get(key := column.tobytes())) is None:
            number = self._known[key] = self._classify(column, like, depth)
        return number

    def _classify(self, column: Integers, like: ArrayType, depth: int) -> int:
        listing, middle = self.listing, self._middle
        ordinal = int(column[middle])
        stride = int(column[middle + 1]) - ordinal
        in_line = column == ordinal + (self._counter - middle) * stride
        if stride == self.width != 0 and ordinal >= self.base:
            delay = middle - (ordinal - self.base) // self.width
            if delay <= MAX_DELAY:
                self.regular &= in_line | ((self._counter < delay) & (column < self.base))
                if not delay:
                    return self.results[self.offset_of(ordinal)]
                number = self._input(like)
                self._open.append((number, column))
                return number
        if not stride and self._holds_mostly(in_line):
            self._start_after(ordinal)
            return self._fixed(ordinal)
        maker = next((step for step in self._earlier if step.holds(ordinal)), None)
        positions = listing.makers[column]
        if positions[middle] >= 0 and depth < _MAX_DEPTH:
            equation = listing.equations[positions[middle]]
            if maker.is_redone(ordinal, self._read.__contains__) if maker else is_view(equation):
                alike = (positions >= 0) & (
                    listing.kinds[positions] == listing.kinds[positions[middle]]
                )
                if self._holds_mostly(alike):
                    return self._apply(np.where(alike, positions, positions[middle]), depth + 1)[0]
        if maker is not None:
            (first, offset), inside = divmod(ordinal - maker.base, maker.width), maker.holds(column)
            if offset in maker.invariant:
                if self._holds_mostly(inside & ((column - maker.base) % maker.width == offset)):
                    return self._fixed(maker.base + offset)
            elif stride and not stride % maker.width and self._holds_mostly(in_line & inside):
                stride //= maker.width
                first -= middle * stride
                rows = range(first, first + len(column) * stride, stride)
                return self._row(like, Stacked(maker, offset, rows))
        self._start_after(int(column.max(initial=0, where=self.regular)))
        return self._row(like, Separate(column.tolist(), like.dtype))

    def _holds_mostly(self, where: NDArray[np.bool]) -> bool:
        """Give up the steps at which something does not hold, if a long run of them is left."""
        if 3 * len(longest_run(where)) < len(where):
            return False
        self.regular &= where
        return True

    def _start_after(self, ordinal: int) -> None:
        if ordinal >= self.base:
            self.regular[: (ordinal - self.base) // self.width + 1] = False

    def _floats(self, column: Integers, reader: Call | None) -> int:
        """Run-time floats become an array, of the dtype to which their reader converts them."""
        if (dtype := table_dtype(reader) if reader else None) is None:
            self.regular[:], dtype = False, np.dtype(float)
        if (key := (column.tobytes(), dtype)) not in self._known:
            self._known[key] = self._row(ArrayType((), dtype), Separate(column.tolist(), dtype))
        return self._known[key]

    def _table(self, table: NDArray[Any]) -> int:
        if (key := (table.tobytes(), table.dtype, table.shape)) not in self._known:
            self._known[key] = self._row(ArrayType(table.shape[1:], table.dtype), table)
        return self._known[key]

    def _row(self, like: ArrayType, rows: Sliced) -> int:
        self.sliced[number := self._input(like)] = rows
        return number

    def _fixed(self, ordinal: int) -> int:
        if (number := self._known.get(ordinal)) is None:
            number = self._known[ordinal] = self.body.input(self.listing.types[ordinal])
            self.fixed[number] = ordinal
            self._unchanging.add(number)
        return number

    def _input(self, like: ArrayType) -> int:
        return self.body.input(dense_type(like, like.device or self.device))


def _is_cheap(call: Call) -> bool:
    return call.op.name in CHEAP and call.op.trusted and not refusal(call)


def longest_run(flags: NDArray[np.bool]) -> range:
    edges = np.flatnonzero(~np.concatenate([[False], flags, [False]]))
    at = int(np.diff(edges).argmax())
    return range(int(edges[at]), int(edges[at + 1]) - 1)
