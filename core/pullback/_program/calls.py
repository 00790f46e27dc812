"""An op applied to operands of given types, and what its shape rule says that it gives."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pullback._base.annotations import HasType
from pullback._base.keys import fingerprint, is_plain_data
from pullback._base.mode import switched
from pullback._graph import kernels
from pullback._graph.replay import run_kernel
from pullback._graph.tensor import Tensor
from pullback._registry.types import (
    ArrayType,
    dense_strides,
    memory_order,
    miniature,
    sample_values,
    type_of,
)
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Device

MAX_CALLS = 10_000  # for one op

Argument: TypeAlias = ArrayType | complex
"""The type of an operand, or the operand itself if it is a constant Python number."""


class ShapeChanged(ValueError):
    """An op's result has another shape than it had in the trace."""


class Call:
    """Equal calls are one object wherever that is safe, so a program is quick to hash."""

    def __init__(self, op: Op, args: tuple[Argument, ...], settings: Settings, device: Device):
        self.op, self.args, self.settings, self.device = op, args, settings, device
        self.constants = [(i, x) for i, x in enumerate(args) if type(x) is not ArrayType]
        self.is_replaced = _is_replaced(op, device)
        self.pure = op.pure or op.scalar is not None
        self.several = False
        """The op returns a tuple."""
        self.results: tuple[ArrayType, ...] | None = None
        """None if only running it can tell."""
        self.is_checked = not op.trusted
        """Generated code trusts the results' types, so each run must confirm them."""
        self.refusal: str | None = None
        """Why it cannot be fused, or "" if it can. The compiler fills this in."""
        self.is_shared = False
        """Equal calls are this one object."""
        self.may_fail = self.indexes = False
        """Its lowering rule has a requirement, or indexes by arrays. The compiler says so too."""
        self.is_misdescribed = False
        """Its shape rule could not tell the order of a result in memory, so a trace must run it."""
        self._is_described = False
        self._predicted: Call | None = None
        self._variants: dict[tuple[object, ...], Call] = {}
        if op._passes_on:
            self.several, self.is_checked = settings.get("count") is not None, False
            self.results = args[: settings.get("count") or 1]  # type: ignore[assignment]
        elif self.pure and not self.is_replaced:
            self._infer()

    @property
    def size(self) -> int:
        """The elements of its largest operand or result."""
        types = (*self.args, *(self.results or ()))
        return max((x.size for x in types if type(x) is ArrayType), default=1)

    @property
    def is_plain(self) -> bool:
        """Whether the compiler may run it when and where it likes: one pure op, as declared."""
        op = self.op
        return self.pure and op.trusted and not (self.is_replaced or op._holds_program)

    def giving(self, value: HasType | tuple[HasType, ...]) -> Call:
        """Give the call whose results have the types of these, which it has just computed."""
        several = isinstance(value, tuple)
        arrays = value if isinstance(value, tuple) else (value,)
        results = tuple(type_of(array, self.device) for array in arrays)
        if (variant := self._variants.get((several, *results))) is None:
            variant = self._variants[several, *results] = copy.copy(self)
            variant.several, variant.results, variant.is_checked = several, results, True
            variant.refusal, variant._variants = None, {}
            variant._is_described = variant.is_misdescribed = False
        return variant

    def predicted(self) -> Call | None:
        """Give the call with its results' types, if that takes no real values and has no effect."""
        if self.results is not None:
            return self
        if self._predicted is None and self.op._rules["shape"] is not None and not self.pure:
            self._predicted = copy.copy(self)
            self._predicted._infer()
        if self._predicted is None and self.op.trusted and self.pure and self.op.fixed_shape:
            with contextlib.suppress(Exception):
                self._predicted = self.run_on(None)
        return self._predicted if self._predicted and self._predicted.results is not None else None

    def run_on(self, arrays: Sequence[Array] | None) -> Call:
        """Give the call with the types of its results for these arrays, or for stand-ins."""
        given = iter(arrays or [sample_values(x) for x in self.args if type(x) is ArrayType])
        operands = [next(given) if type(x) is ArrayType else x for x in self.args]
        with np.errstate(all="ignore"), switched(tracer=None):
            return self.giving(self.op._kernels[self.device](*operands, **self.settings))

    def run(self, operands: list[Any]) -> Sequence[Array]:
        """Run the kernel on raw arrays."""
        value = run_kernel(self.op, self.device, operands, self.settings)
        results = value if isinstance(value, tuple) else (value,)
        return self.checked(results) if self.is_checked else results

    def checked(self, results: Sequence[Any]) -> Sequence[Any]:
        assert self.results is not None
        if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in self.results]:
            got = tuple(ArrayType(x.shape, x.dtype) for x in results)
            raise ShapeChanged(
                f"{self.op.name} gave {got}, and not {self.results} as its shape rule or the trace "
                "had it. Where a shape depends on values, leave out pure=True, and write loops and "
                "branches in Python."
            )
        if self._is_described:
            for x, like in zip(results, self.results, strict=True):
                if like.ndim > 1 and like.strides and _order_of(x) != _order_of(like):
                    self.is_misdescribed = True
                    raise ShapeChanged(f"{self.op.name}'s result has another order in memory")
        return results

    def _infer(self) -> None:
        op, rule = self.op, self.op._rules["shape"]
        is_described = op.trusted or op.forward is None or op.scalar or "lower" in op._declared
        try:
            with np.errstate(all="ignore"), switched(tracer=None):
                if rule is not None:
                    found = rule(*self.args, **self.settings)
                elif op.kind == "elementwise" and is_described:
                    found = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in self.args)), None
                else:
                    return
                if found is not None:
                    self.several, types = declared_types(found)
                    self.results, self._is_described = self._completed(types), rule is not None
        except NotFusable as reason:
            self.refusal = str(reason)
        except Exception:  # the kernel will run on the real operands, and say what is wrong
            self.several = False

    def _completed(self, found: Sequence[Any]) -> tuple[ArrayType, ...]:
        results = []
        for position, each in enumerate(found):
            if type(each) is not ArrayType:
                shape, dtype = each
                order: Sequence[int] = ()
                if dtype is None:  # asking the kernel saves restating its rules of promotion
                    sample = self._on_miniatures()[position]
                    dtype = sample.dtype
                    if self.device.backend.on_host:
                        order = memory_order(getattr(sample, "strides", ()))
                each = ArrayType(
                    shape, dtype, dense_strides(shape, np.dtype(dtype).itemsize, order)
                )
            results.append(type_of(each, self.device))
        return tuple(results)

    def _on_miniatures(self) -> tuple[Array, ...]:
        backend = self.device.backend

        def sample(arg: Argument) -> Any:
            if type(arg) is not ArrayType or arg.weak:
                return 1.0 if type(arg) is ArrayType else arg
            ones = miniature(arg)
            return (
                ones if backend.is_array(ones) else backend.from_host(np.array(ones), self.device)
            )

        value = self.op._kernels[self.device](*map(sample, self.args), **self.settings)
        return value if isinstance(value, tuple) else (value,)


def _is_replaced(op: Op, device: Device) -> bool:
    known = op._calls["replaced"]
    if (answer := known.get(device)) is None:
        answer = known[device] = kernels.is_replaced(op, device.backend)
    return bool(answer)


def _order_of(x: Any) -> list[int]:
    strides = getattr(x, "strides", None) or dense_strides(x.shape, 1)
    return [axis for axis in memory_order(strides) if x.shape[axis] > 1]


def declared_types(found: Any) -> tuple[bool, Sequence[Any]]:
    """Say whether what a shape rule returned is for several results, and give it for each."""
    is_one = type(found) is ArrayType or (
        len(found) == 2 and not isinstance(found[1], tuple | list | ArrayType)
    )
    return not is_one, [found] if is_one else found


def find_call(op: Op, args: Sequence[Argument], settings: Settings, device: Device) -> Call:
    parts: list[object] = [device]
    for x in args:  # quicker than a comprehension, and every traced op comes here
        parts.append(x if type(x) is ArrayType else fingerprint(x))
    if settings:
        parts += None, *settings, *map(fingerprint, settings.values())
    key = tuple(parts)
    # A body keeps its own calls, so that they go when it does.
    known = settings["body"].calls if op._holds_program else op._calls["calls"]
    try:
        call: Call | None = known.get(key)
    except TypeError:  # a setting that cannot be hashed
        return Call(op, tuple(args), settings, device)
    if call is None:
        call = Call(op, tuple(args), settings, device)
        if len(known) > MAX_CALLS:
            known.clear()
        if op._holds_program or is_plain_data(tuple(settings.values())):  # no user's object is kept
            call.is_shared = True
            call = known.setdefault(key, call)
    return call


def may_vary(x: object, op: Op, operands: list[Operand]) -> bool:
    """Whether a Python number is passed at run time, so that a new one needs no new code.

    The few that let the optimiser simplify are constants.
    """
    if type(x) is int:
        if x in (0, 1) or op.kind != "elementwise" or abs(x) > 2**53:
            return False
        for y in operands:
            if type(y) is Tensor and y._value.dtype.kind != "f":
                return False
    elif type(x) is not float:
        return False
    return x not in ((0, 1, -1, 0.5, 2, 3, 4) if op.name == "power" else (0, 1))
