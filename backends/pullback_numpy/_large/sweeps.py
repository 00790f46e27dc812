"""Elementwise steps over large arrays, in one pass: a block takes them all in the cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from pullback_numpy._large import layouts
from pullback_numpy._large.layouts import Shape
from pullback_numpy._large.native import ByLayout, NativeCall
from pullback_numpy._large.steps import DType, Step, Typed, with_types
from pullback_numpy._pool import MALLOC_BELOW, pool
from pullback_numpy._workers import workers

if TYPE_CHECKING:
    from pullback_numpy._native._eager import Call, Library


MIN_ELEMENTS = 4096
BYTES_PER_THREAD = 2 << 20
"""Below this, waking a Python thread costs more than it saves."""
_MAX_PYTHON_THREADS = 8
_BLOCK_BYTES = 1 << 18  # where Python runs the steps
_LONG_ROW = 128
"""Along rows of so many elements, NumPy's own iteration costs next to nothing."""


class Sweep:
    """Steps, and the numbers of the results to give. Only a lone step warns, as NumPy does."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int]) -> None:
        self.steps, self.outputs = steps, outputs
        only: Any = steps[0].function if len(steps) == 1 else None
        is_plain = isinstance(only, np.ufunc) and steps[0].operands == tuple(range(only.nin))
        self._ufunc = only if is_plain and outputs[0] == only.nin else None
        self._has_no_out = only is np.where
        self._plans: ByLayout[_Plan] = ByLayout()

    def run(self, *inputs: Any, into: tuple[Any, ...] = ()) -> Sequence[Any]:
        """The arrays of `into` get the results. Each is one of the inputs, or overlaps none."""
        key = tuple(
            [
                (x.shape, x.strides, x.dtype) if type(x) is ndarray else type(x)
                for x in (inputs + into if into else inputs)
            ]
        )
        try:
            plan = self._plans[key]
        except KeyError:
            plan = self._plans.keep(key, _Plan(self, inputs, into))
        if plan.is_small:
            if self._ufunc is not None:
                return (self._ufunc(*inputs, out=into[0]) if into else self._ufunc(*inputs),)
            return _evaluate(self, inputs, into)
        call = plan.native.find()
        if call is None and not into and self._has_no_out:
            return _evaluate(self, inputs, ())
        outs = into or [allocate() for allocate in plan.allocators]
        if call is not None:
            arrays = [np.asarray(inputs[n], dtype) for n, dtype in plan.arguments]
            if call(*arrays, *outs, quietly=bool(into) or len(self.steps) > 1):
                return outs
        _run_on_numpy(self, inputs, outs, plan.order)
        return outs


class _Plan:
    """What a sweep needs to know of the layouts of its arrays."""

    def __init__(self, sweep: Sweep, inputs: Sequence[Any], into: Sequence[Any]) -> None:
        arrays = [x for x in inputs if type(x) is ndarray and x.shape]
        try:
            self.shape = np.broadcast_shapes(*(x.shape for x in (*arrays, *into)))
            is_subclass = any(type(x) is not ndarray and isinstance(x, ndarray) for x in inputs)
            self.is_small = is_subclass or math.prod(self.shape) < MIN_ELEMENTS
            steps = with_types(sweep.steps, inputs)
        except (TypeError, ValueError):  # NumPy will say what is wrong, in its own words
            self.is_small = True
            return
        ndim = len(self.shape)
        self.order = layouts.order_of_result(into or arrays, ndim)
        dtypes = [steps[n - len(inputs)].dtypes[-1] for n in sweep.outputs]
        written = [layouts.broadcast_strides(x, ndim) for x in into] or [
            layouts.dense_strides(self.shape, self.order, dtype.itemsize) for dtype in dtypes
        ]
        self.allocators = [
            functools.partial(pool.empty, self.shape, dtype, strides)
            for dtype, strides in zip(dtypes, written, strict=True)
        ]
        # Native code takes arrays alone, so a number becomes one for each dtype that it is used in.
        places: dict[tuple[int, DType], int] = {}
        self._steps: list[Typed] = []
        self._strides: list[Shape] = []

        def place(n: int, dtype: DType) -> int:
            if n >= len(inputs):
                return ~(n - len(inputs))
            is_array = type(x := inputs[n]) is ndarray and x.shape
            if (key := (n, x.dtype if is_array else dtype)) not in places:
                places[key] = len(places)
                self._strides.append(
                    layouts.broadcast_strides(x, ndim) if is_array else (0,) * ndim
                )
            return places[key]

        for step in steps:
            self._steps.append(
                step._replace(operands=tuple(map(place, step.operands, step.dtypes)))
            )
        self.arguments = list(places)
        self._strides += written
        self._outputs = [n - len(inputs) for n in sweep.outputs]
        size, first, *others = math.prod(self.shape), *steps
        passes = max(1, len(steps) // 2)  # a step in the cache costs about half of one in memory
        self.native = NativeCall(passes * size * dtypes[0].itemsize, self._write)
        is_cheap = not others and first.is_cheap and first.function is not np.where
        if is_cheap and size * max(dtype.itemsize for dtype in first.dtypes) < MALLOC_BELOW:
            shape, _ = layouts.merged(self.shape, self.order, self._strides)
            self.is_small = shape[-1] >= _LONG_ROW

    def _write(self, library: Library) -> Call | None:
        shape, strides = layouts.merged(self.shape, self.order, self._strides)
        given = [dtype for _, dtype in self.arguments]
        return library.sweep(self._steps, self._outputs, given, shape, strides)


def where(condition: Any, a: Any, b: Any) -> Any:
    masks = type(b) is int and b == 0 and type(a) is type(condition) is ndarray
    if masks and a.size > 2048 and a.dtype.char in "efd" and condition.dtype == bool:
        # Multiplying the bits selects exactly, with no branch to mispredict.
        return np.multiply(a.view(f"u{a.itemsize}"), condition).view(a.dtype)
    return np.where(condition, a, b)


def _evaluate(sweep: Sweep, inputs: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    values, homes = list(inputs), dict(zip(sweep.outputs, outs, strict=False))
    last_uses = {n: i for i, step in enumerate(sweep.steps) for n in step.operands}
    with np.errstate(all="ignore" if len(sweep.steps) > 1 else None):
        for i, (function, numbers) in enumerate(sweep.steps):
            operands, out = [values[n] for n in numbers], homes.get(len(values))
            if isinstance(function, np.ufunc):
                value = function(*operands, out=out)
            elif out is None:
                is_cast = function is not np.where
                value = np.asarray(operands[0]).astype(function) if is_cast else where(*operands)
            else:
                out[...] = where(*operands) if function is np.where else operands[0]
                value = out
            values.append(value)
            for n in numbers:
                if last_uses[n] == i and n not in sweep.outputs:
                    values[n] = None
    return [values[n] for n in sweep.outputs]


def _run_on_numpy(
    sweep: Sweep, inputs: Sequence[Any], outs: Sequence[Any], order: list[int]
) -> None:
    """Cut the slowest axis into a share for each thread, and for several steps into blocks."""
    shape: Shape = outs[0].shape
    nbytes = max(out.nbytes for out in outs)
    axis = next((axis for axis in order if shape[axis] > 1), None)
    threads = max(min(workers().count + 1, nbytes // BYTES_PER_THREAD, _MAX_PYTHON_THREADS), 1)
    count = threads if len(sweep.steps) == 1 else nbytes // _BLOCK_BYTES
    if count <= 1 or axis is None:
        _evaluate(sweep, inputs, outs)
        return
    count = min(count, shape[axis])
    after = (slice(None),) * (len(shape) - axis - 1)

    def share(thread: int) -> None:
        for i in range(count * thread // threads, count * (thread + 1) // threads):
            rows = ..., slice(shape[axis] * i // count, shape[axis] * (i + 1) // count), *after
            parts = [
                x[rows] if np.ndim(x) > len(after) and x.shape[-1 - len(after)] > 1 else x
                for x in inputs
            ]
            _evaluate(sweep, parts, [out[rows] for out in outs])

    if threads == 1:
        share(0)
    else:
        workers().run([functools.partial(share, thread) for thread in range(threads)])


def single(function: Any, count: int) -> Callable[..., Sequence[Any]]:
    """Give the `run` of a sweep that applies one function to so many inputs."""
    return Sweep([Step(function, tuple(range(count)))], [count]).run


@functools.lru_cache(1024)
def named(steps: tuple[tuple[Any, tuple[int, ...]], ...], outputs: tuple[int, ...]) -> Sweep:
    """Give the sweep for the arguments of `Backend.sweep`."""
    return Sweep([Step(getattr(np, f) if type(f) is str else f, xs) for f, xs in steps], outputs)
