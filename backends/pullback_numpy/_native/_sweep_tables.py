"""A sweep's steps as a table for eager.c: loops to call on blocks that are held in registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pullback_numpy._large.steps import Typed
from pullback_numpy._native._inner_loops import DType, Loop, Unsupported, numpy_loop

Shape = tuple[int, ...]

# As in eager.c
MAX_AXES = 8
_APPLY, _APPLY_ONCE, _SPREAD, _FETCH, _STORE = range(5)

_REGISTER_BYTES, _STACK_BYTES = 8 << 10, 96 << 10
_TAKE_NUMBERS = {
    np.add, np.subtract, np.multiply, np.divide, np.power, np.equal, np.not_equal, np.less,
    np.less_equal, np.greater, np.greater_equal,
}  # fmt: skip
"""Their loops have a quick case for an operand with a stride of 0."""


def padded(numbers: Sequence[int], length: int = MAX_AXES) -> list[int]:
    return [*numbers, *(0,) * (length - len(numbers))]


class _Value:
    """Where a block of some value is: in one of the arrays, or in a register."""

    def __init__(self, dtype: DType, is_uniform: bool, array: int | None = None) -> None:
        self.dtype, self.array = dtype, array
        self.step = 0 if is_uniform else dtype.itemsize


class SweepWriter:
    """Adds the moves and the casts that a sweep's loops need, and gives each value a register."""

    def __init__(
        self,
        own_loop: Callable[[str], Loop],
        steps: Sequence[Typed],
        outputs: Sequence[int],
        dtypes: Sequence[DType],
        shape: Shape,
        strides: Sequence[Shape],
    ) -> None:
        self._own_loop, self._shape, self._strides = own_loop, shape, strides
        # Blocks that end with their row need no copies, but each costs a call for every step.
        self._is_within_row = shape[-1] >= min(64 + 16 * len(steps), 256)
        self._lines: list[tuple[int, list[_Value], Loop]] = []
        self._widest = max(4, *(x.itemsize for step in steps for x in (*step.dtypes, *dtypes)))
        if self._widest > 16 or any(
            x.itemsize == 2 for x in (*dtypes, *(s.dtypes[-1] for s in steps))
        ):
            raise Unsupported
        self._as = functools.cache(self._as)  # type: ignore[method-assign]
        self.work = math.prod(shape) * self._widest * len(strides)
        homes = {step: len(dtypes) + i for i, step in enumerate(outputs)}
        values: dict[int, _Value] = {}
        for i, step in enumerate(steps):
            for n in step.operands:
                if n not in values:
                    values[n] = self._fetched(n, dtypes[n])
            values[~i] = self._compute(step, [values[n] for n in step.operands], homes.get(i))

    def _in_place(self, array: int, dtype: DType) -> _Value | None:
        """Give the value of an array whose blocks have no gaps, or are one element."""
        strides = self._strides[array]
        axes = slice(-1 if self._is_within_row else 0, None)
        if not any(strides[axes]):
            return _Value(dtype, True, array)
        dense = [dtype.itemsize * math.prod(self._shape[i + 1 :]) for i in range(len(strides))]
        return _Value(dtype, False, array) if list(strides[axes]) == dense[axes] else None

    def _fetched(self, array: int, dtype: DType) -> _Value:
        if (value := self._in_place(array, dtype)) is None:
            value = _Value(dtype, False)
            self._lines.append((_FETCH, [_Value(dtype, False, array), value], (0, 0, 0)))
        return value

    def _as(self, value: _Value, dtype: DType, may_be_uniform: bool) -> _Value:
        if value.dtype != dtype:
            cast = self._apply(self._own_loop(f"{value.dtype}_to_{dtype}"), [value], dtype)
            return self._as(cast, dtype, may_be_uniform)
        if value.step or may_be_uniform:
            return value
        spread = _Value(dtype, False)
        self._lines.append((_SPREAD, [value, spread], (0, 0, 0)))
        return spread

    def _apply(
        self, loop: Loop, operands: list[_Value], dtype: DType, home: _Value | None = None
    ) -> _Value:
        is_uniform = not any(x.step for x in operands)
        result = home if home and not is_uniform else _Value(dtype, is_uniform)
        self._lines.append((_APPLY_ONCE if is_uniform else _APPLY, [*operands, result], loop))
        return result

    def _compute(self, step: Typed, operands: list[_Value], output: int | None) -> _Value:
        function, dtype = step.function, step.dtypes[-1]
        home = None if output is None else self._in_place(output, dtype)
        if isinstance(function, np.dtype):
            (result,) = operands
            if result.dtype != dtype:
                loop = self._own_loop(f"{result.dtype}_to_{dtype}")
                result = self._apply(loop, operands, dtype, home)
        else:
            is_where = function is np.where
            loop = (
                self._own_loop(f"where_{dtype.itemsize}")
                if is_where
                else numpy_loop(function, step.dtypes)
            )
            takes_numbers = function in _TAKE_NUMBERS or not any(x.step for x in operands)
            operands = [
                self._as(x, own, takes_numbers)
                for x, own in zip(operands, step.dtypes, strict=False)
            ]
            result = self._apply(loop, operands, dtype, home)
            if not step.is_cheap:
                self.work += 4 * math.prod(self._shape) * self._widest
        if output is not None and result is not home:
            self._lines.append((_STORE, [_Value(dtype, False, output), result], (0, 0, 0)))
        return result

    def table(self) -> list[int]:
        last_lines = {x: i for i, (_, values, _) in enumerate(self._lines) for x in values}
        places: dict[_Value, int] = {}
        free: list[int] = []
        fields: list[int] = []
        registers = 0
        for i, (code, values, loop) in enumerate(self._lines):
            for x in values:
                if x.array is not None:
                    places[x] = x.array
                elif x not in places:
                    registers += not free
                    places[x] = free.pop() if free else ~(registers - 1)
            free += {places[x] for x in values if x.array is None and last_lines[x] == i}
            steps = (
                [values[1].step, values[1].dtype.itemsize]
                if code >= _SPREAD
                else [x.step for x in values]
            )
            if code == _APPLY_ONCE:  # as if it had no gaps, like any array of one element
                steps = [x.dtype.itemsize for x in values]
            fields += (
                code,
                len(values),
                *padded([places[x] for x in values], 4),
                *padded(steps, 4),
                *loop,
            )
        shape, size = self._shape, math.prod(self._shape)
        register_bytes = min(_REGISTER_BYTES, _STACK_BYTES // max(registers, 1) & -64)
        block = register_bytes // self._widest
        if not self._is_within_row:
            block = max(block // shape[-1], 1) * shape[-1]
            register_bytes = block * self._widest + 63 & -64
        head = (
            len(shape),
            *padded(shape),
            size,
            block,
            self._is_within_row,
            registers,
            register_bytes,
        )
        strides = [step for each in self._strides for step in padded(each)]
        return [*head, len(self._lines), *strides, *fields]
