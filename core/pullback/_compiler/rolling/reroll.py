"""Putting scans in place of the segments of a program that repeat."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._compiler.rolling import ops
from pullback._compiler.rolling.listing import Integers, Listing, is_view
from pullback._compiler.rolling.periods import MIN_STEPS
from pullback._compiler.rolling.steps import Separate, Sliced, Stacked, Step
from pullback._compiler.simplify import simplify
from pullback._graph.markers import identity
from pullback._graph.op import Op
from pullback._program.flow import Loop
from pullback._program.program import Equation, Program
from pullback._registry.backend import Array, Device
from pullback._registry.types import ArrayType, dense_type, memory_order


def reroll(listing: Listing, steps: list[Step], constants: Mapping[int, Array]) -> Program:
    """Give a program with the same results. The values that it keeps, keep their numbers."""
    return _Rewrite(listing, steps, constants).program()


class _Rewrite:
    """Goes from the end to the start, since a scan gives just what the ops after it read."""

    def __init__(self, listing: Listing, steps: list[Step], constants: Mapping[int, Array]) -> None:
        self._listing, self._steps, self._constants = listing, steps, constants
        self._needed = set(listing.program.outputs)
        self._kept: list[Equation] = []  # last first
        self._waiting: list[Equation] = []  # first first
        self._new_numbers = itertools.count(-1, -1)
        self._new_types: dict[int, ArrayType] = {}
        self._stacks: dict[Step, dict[int, int]] = {step: {} for step in steps}  # by offset

    def program(self) -> Program:
        old, stop = self._listing.program, None
        for step in reversed(self._steps):
            self._keep_needed(old.equations[step.segment.stop : stop])
            self._replace(step)
            stop = step.segment.start
        self._keep_needed(old.equations[:stop])
        return Program(old.inputs, old.input_types, self._kept[::-1], old.outputs)

    def _keep_needed(self, equations: Sequence[Equation]) -> None:
        for equation in reversed(equations):
            if equation.call.pure and self._needed.isdisjoint(equation.outputs):
                continue
            if equation.op is prim.concatenate_op and len(equation.inputs) >= MIN_STEPS:
                self._concatenate(equation)
            else:
                self._waiting.append(equation)
            self._flush()

    def _flush(self) -> None:
        while self._waiting:
            self._kept.append(self._waiting.pop())
            self._needed.update(self._kept[-1].inputs)

    # A scan

    def _replace(self, step: Step) -> None:
        listing = self._listing
        finals = {carried.last: self._new_number() for carried in step.carried.values()}
        # What never changes comes before the scan. Views and cheap ops may come after it.
        ordinals = listing.ordinals[list(self._needed.intersection(step.numbers))].tolist()
        seen, before, after = set(ordinals), set[int](), set[int]()
        reads = Counter(map(step.offset_of, ordinals))
        stacked = {*self._stacks[step], *(n for n, count in reads.items() if count >= MIN_STEPS)}

        def is_at_hand(ordinal: int) -> bool:
            return ordinal < step.base or ordinal in finals or step.offset_of(ordinal) in stacked

        for ordinal in ordinals:  # grows as it goes
            equation = listing.equations[listing.makers[ordinal]]
            is_given = ordinal in finals if is_view(equation) else is_at_hand(ordinal)
            if not step.changes(ordinal):
                before.add(ordinal)
            elif not is_given and step.is_redone(ordinal, is_at_hand):
                after.add(listing.makers[ordinal])
                bases = listing.ordinals[list(equation.inputs)].tolist()
                ordinals += [n for n in bases if step.holds(n) and n not in seen]
                seen.update(bases)
            else:
                self._take_result(step, ordinal, finals)
        self._waiting += [listing.equations[position] for position in sorted(after)]
        self._flush()
        if self._stacks[step] or not self._needed.isdisjoint(finals.values()) or _has_effect(step):
            self._scan(step, finals)
            self._flush()
        self._keep_invariants(step, {*before, *filter(step.holds, step.fixed.values())})

    def _take_result(self, step: Step, ordinal: int, finals: dict[int, int]) -> None:
        like, device = self._listing.types[ordinal], step.device
        if ordinal in finals:
            number = finals[ordinal]
            self._new_types[number] = dense_type(like, device)
        else:
            row, offset = divmod(ordinal - step.base, step.width)
            number = self._apply(prim.getitem, [self._stack(step, offset)], device, index=(row,))
        self._give(ordinal, number, device)

    def _scan(self, step: Step, finals: dict[int, int]) -> None:
        numbers, device, stacks = self._listing.numbers, step.device, self._stacks[step]
        body = step.body.program(
            [*(x.next for x in step.carried.values()), *(step.results[n] for n in stacks)],
            [*step.carried, *step.sliced, *step.fixed],
        )
        loop = Loop(simplify(body)[0], device, len(step.carried), len(step.sliced)).shared()
        inputs = [numbers[x.first] for x in step.carried.values()]
        inputs += [self._sliced(rows, device) for rows in step.sliced.values()]
        inputs += [numbers[n] for n in step.fixed.values()]
        # Two carried values may end as the same one, which only the first of them then gives.
        outputs = [finals.pop(x.last, 0) or self._new_number() for x in step.carried.values()]
        settings = {"body": loop, "length": step.segment.steps, "reverse": False}
        call = ops.typed_call(ops.SCANS[loop.is_pure], [*map(self._type, inputs)], settings, device)
        self._waiting.append(Equation(call, tuple(inputs), (*outputs, *stacks.values()), False))

    def _keep_invariants(self, step: Step, ordinals: set[int]) -> None:
        listing = self._listing
        queue = [int(listing.makers[n]) for n in ordinals]
        positions = set(queue)
        for position in queue:  # grows as it goes
            operands = listing.ordinals[list(listing.equations[position].inputs)]
            new = set(listing.makers[operands[step.holds(operands)]].tolist()) - positions
            positions |= new
            queue += new
        self._keep_needed([listing.equations[position] for position in sorted(positions)])

    # Stacks

    def _stack(self, step: Step, offset: int) -> int:
        stacks = self._stacks[step]
        if offset not in stacks:
            row, stacks[offset] = self._listing.types[step.base + offset], self._new_number()
            like = ArrayType((step.segment.steps, *row.shape), row.dtype)
            self._new_types[stacks[offset]] = dense_type(like, step.device)
        return stacks[offset]

    def _sliced(self, rows: Sliced, device: Device) -> int:
        if isinstance(rows, Stacked):
            taken = rows.rows
            index = slice(taken.start, None if taken.stop < 0 else taken.stop, taken.step)
            stack = self._stack(rows.step, rows.offset)
            return self._apply(prim.getitem, [stack], device, index=(index,))
        if isinstance(rows, Separate):
            separate = [self._listing.numbers[n] for n in rows.ordinals]
            if not all(n in self._constants for n in separate):
                return self._apply(ops.step_rows, separate, device, dtype=rows.dtype)
            rows = np.array([self._constants[n] for n in separate])
        return self._apply(ops.step_table, [], device, rows=rows)

    def _concatenate(self, equation: Equation) -> None:
        """`stack` of a list that a loop has filled takes a slice of a stack, and not each row."""
        listing, device, axis = self._listing, equation.call.device, equation.settings["axis"]
        ordinals, parts, n = listing.ordinals[list(equation.inputs)], [], 0
        while n < len(ordinals):
            if (run := self._rows_from(ordinals[n:])) is None:
                parts.append(equation.inputs[n])
                n += 1
                continue
            shape = list(listing.types[ordinals[n]].shape)
            shape[axis] *= len(run.rows)
            axes = list(range(1, len(shape) + 1))
            axes.insert(axis % len(shape), 0)
            rows = self._apply(prim.transpose, [self._sliced(run, device)], device, axes=(*axes,))
            parts.append(self._apply(prim.reshape, [rows], device, shape=tuple(shape)))
            n += len(run.rows)
        if len(parts) == len(ordinals):
            self._waiting.append(equation)
        else:
            joined = self._apply(prim.concatenate_op, parts, device, axis=axis)
            self._give(int(listing.ordinals[equation.outputs[0]]), joined, device)

    def _rows_from(self, ordinals: Integers) -> Stacked | None:
        """Give the rows of a stack with which these values begin, if there are several."""
        step = next((step for step in self._steps if step.holds(ordinals[0])), None)
        if step is None or len(ordinals) < 2:
            return None
        first, offset = divmod(int(ordinals[0]) - step.base, step.width)
        stride, rest = divmod(int(ordinals[1] - ordinals[0]), step.width)
        if rest or not stride or offset in step.invariant or not step.holds(ordinals[1]):
            return None
        in_line = ordinals == ordinals[0] + np.arange(len(ordinals)) * stride * step.width
        count = int(np.append(in_line & step.holds(ordinals), False).argmin())
        return Stacked(step, offset, range(first, first + count * stride, stride))

    # New equations

    def _give(self, ordinal: int, value: int, device: Device) -> None:
        """Let a new value stand for one of the trace, in the order in memory that that had."""
        like, number = self._listing.types[ordinal], self._listing.numbers[ordinal]
        if _is_in_c_order(like) and _is_in_c_order(self._type(value)):
            self._apply(identity, [value], device, number)
        else:
            self._apply(ops.with_memory_order, [value], device, number, like=like)

    def _apply(
        self, op: Op, inputs: list[int], device: Device, number: int | None = None, /,
        **settings: Any,
    ) -> int:  # fmt: skip
        call = ops.typed_call(op, [*map(self._type, inputs)], settings, device)
        number = self._new_number() if number is None else number
        (self._new_types[number],) = call.results or ()
        self._waiting.append(Equation(call, tuple(inputs), (number,), False))
        return number

    def _new_number(self) -> int:
        """They are negative, since a trace has numbered more values than its program kept."""
        return next(self._new_numbers)

    def _type(self, number: int) -> ArrayType:
        listing = self._listing
        return self._new_types[number] if number < 0 else listing.types[listing.ordinals[number]]


def _has_effect(step: Step) -> bool:
    return not all(equation.call.pure for equation in step.body.equations)


def _is_in_c_order(like: ArrayType) -> bool:
    strides = like.strides or ()
    order = [axis for axis in memory_order(strides) if like.shape[axis] > 1 and strides[axis]]
    return order == sorted(order)
