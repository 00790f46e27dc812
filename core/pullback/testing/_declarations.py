"""Holding each op that a case applies to its optional declarations, at the same inputs.

Tangent and batching rules are not here: forward mode and `vmap` are what checks them.
"""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._compiler.algebra.lowering import refusal
from pullback._graph import kernels
from pullback._graph.op import Op
from pullback._program.calls import Argument, Call, declared_types
from pullback._registry.types import type_of
from pullback.errors import NotFusable
from pullback.testing._comparing import assert_same, is_floating
from pullback.testing._lowered import lowered_values
from pullback.testing._recording import Application, record
from pullback.testing._trial import Trial, input_name

PER_OP = 3
"""How many applications of one op are checked in one case."""


def check_declarations(trial: Trial) -> None:
    """Keep the promises of every op in the value and the first derivative."""
    recording = record(trial, min(trial.order, 1))
    by_op: dict[Op, dict[object, Application]] = {}
    for application in recording.applications:
        by_op.setdefault(application.op, {}).setdefault(application.types, application)
    for applications in by_op.values():
        for application in list(applications.values())[:PER_OP]:
            _Promises(application, trial.tolerance).check()
    if recording.error:
        raise recording.error


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray)


class _Promises:
    def __init__(self, application: Application, tolerance: float) -> None:
        self.application, self.tolerance = application, tolerance
        self.op, self.inputs, self.run = application.op, application.inputs, application.run
        self.outputs = self.run(self.inputs)
        self.rng = np.random.default_rng(0)

    def check(self) -> None:
        op = self.op
        promises: dict[str, tuple[Any, Callable[[], None]]] = {
            "pure=True": (op.pure, self._pure),
            f"kind={op.kind!r}": (op.kind, self._kind),
            "fixed_shape=True": (op.fixed_shape and not op.kind, self._fixed_shape),
            "its shape rule": (op._rules["shape"], self._shape),
            f"scalar={op.scalar!r}": (op.scalar, self._lowering),
            "its lowering rule": (op._declared.get("lower"), self._lowering),
            "trusted=True": (op.trusted and op.forward, self._trusted),
            f"its kernel for {self.application.device.backend.name!r}": (op.forward, self._kernel),
        }
        for promise, (is_made, check) in promises.items():
            try:
                if is_made:
                    check()
            except Exception as error:
                reason = error if isinstance(error, AssertionError) else repr(error)
                raise AssertionError(f"{op.name}: {promise} does not hold: {reason}") from error

    def _same(self, found: object, expected: Any, what: str) -> None:
        assert_same(found, expected, self.tolerance, f"{what} (order 0)")

    def _with(self, changes: dict[int, Any]) -> list[Any]:
        return [changes.get(i, x) for i, x in enumerate(self.inputs)]

    def _other_values(self) -> Iterator[list[Any]]:
        """Give the outputs for other values of the floating inputs, where the op takes those."""
        floating = {i: x for i, x in enumerate(self.inputs) if _is_array(x) and is_floating(x)}
        for change in (lambda x: x / 2, np.negative, np.abs, np.zeros_like):
            try:
                inputs = self._with(
                    {i: np.asarray(change(x), x.dtype) for i, x in floating.items()}
                )
                with warnings.catch_warnings(action="ignore"):
                    outputs = self.run(inputs)
            except AssertionError:
                raise
            except Exception:
                continue
            yield outputs

    def _pure(self) -> None:
        application = self.application
        with pb.device(application.device), np.errstate(all="ignore"):
            kept = self.op.apply(*application.operands(self.inputs), **application.settings)
        self._same(kept, self.outputs, "a second call gave another value")
        next(self._other_values(), None)
        self._same(kept, self.outputs, "a later call wrote to an earlier value")
        self._same(self.run(self.inputs), self.outputs, "its value depends on earlier calls")

    def _fixed_shape(self) -> None:
        for outputs in self._other_values():
            if (found := _types(outputs)) != (first := _types(self.outputs)):
                raise AssertionError(f"it gave {first}, and {found} for other values (order 0)")

    def _types(self) -> tuple[Argument, ...]:
        operands = self.application.operands(self.inputs)
        return tuple(type_of(x._value, x.device) if type(x) is pb.Tensor else x for x in operands)

    def _shape(self) -> None:
        try:
            said = self.op._rules["shape"](*self._types(), **self.application.settings)
        except NotFusable:
            return
        if said is None:
            return
        pairs = [(x.shape, x.dtype) if hasattr(x, "dtype") else x for x in declared_types(said)[1]]
        dtypes = [y.dtype for y in self.outputs] + [None] * len(pairs)
        pairs = [(shape, dtypes[n] if own is None else own) for n, (shape, own) in enumerate(pairs)]
        if (claimed := _types_of(pairs)) != (found := _types(self.outputs)):
            raise AssertionError(f"it says {claimed}, and the value (order 0) is {found}")

    def _lowering(self) -> None:
        application, outputs = self.application, tuple(self.outputs)
        call = Call(self.op, self._types(), application.settings, application.device)
        call = call.giving(outputs if len(outputs) > 1 or call.several else outputs[0])
        if not refusal(call) and (found := lowered_values(call, self.inputs)) is not None:
            self._same(found, self.outputs, "the expression's value")

    def _trusted(self) -> None:
        """Do what the guards would have seen to. The checks of derivatives judge the rules."""
        application = self.application
        device = application.settings.get("device", application.device)  # a transfer's is another
        arrays = [getattr(x, "_value", x) for x in application.operands(self.inputs)]
        kernel, backend = self.op._kernels[device], device.backend
        with np.errstate(all="ignore"):
            first, second = (kernel(*arrays, **application.settings) for _ in range(2))
        for y, again in zip(
            *(x if type(x) is tuple else (x,) for x in (first, second)), strict=True
        ):
            if not (backend.is_array(y) or isinstance(y, np.generic)):
                raise AssertionError(f"its forward (order 0) returned a {type(y).__name__}")
            is_new = _is_array(y) and not any(
                np.may_share_memory(y, x) for x in filter(_is_array, arrays)
            )
            if is_new and np.may_share_memory(y, again):
                raise AssertionError("its forward (order 0) keeps the array that it returns")

    def _kind(self) -> None:
        if self.op.kind == "elementwise":
            return self._elementwise()
        rule = self.op._rules["backward"]
        data = [i for i, formula in rule.parts.items() if formula] or [
            i for i, x in enumerate(self.inputs) if is_floating(x)
        ]
        if self.op.kind == "bilinear":
            for position in data:
                self._linear([position])
        else:
            self._linear(data)

    def _elementwise(self) -> None:
        arrays = {i: x for i, x in enumerate(self.inputs) if _is_array(x)}
        shape = np.broadcast_shapes(*(x.shape for x in arrays.values()))
        if any(y.shape != shape for y in self.outputs):
            found = _types(self.outputs)
            raise AssertionError(f"inputs that broadcast to {shape} give {found} (order 0)")
        if size := math.prod(shape):
            # In another shape and order, and with repeats: no element has its old neighbours.
            chosen = self.rng.integers(0, size, (size + 1, 1))
            picked = {i: np.broadcast_to(x, shape).ravel()[chosen] for i, x in arrays.items()}
            expected = [y.ravel()[chosen] for y in self.outputs]
            self._same(self.run(self._with(picked)), expected, "the value of shuffled elements")

    def _linear(self, positions: Sequence[int]) -> None:
        """Be linear in these inputs together."""
        given = {i: self.inputs[i] for i in positions}
        arrays = {i: x for i, x in given.items() if _is_array(x)}
        if not arrays or not all(map(is_floating, arrays.values())):
            return  # integers wrap around and booleans saturate, and neither has a derivative
        zeros = {i: type(x)(0) for i, x in given.items() if i not in arrays}

        def at(values: dict[int, Any]) -> list[Any]:
            cast = {i: np.asarray(values[i], x.dtype) for i, x in arrays.items()}
            return [y for y in self.run(self._with(zeros | cast)) if is_floating(y)]

        u, v = ({i: self.rng.uniform(-1, 1, x.shape) for i, x in arrays.items()} for _ in range(2))
        expected = [2 * a - 3 * b for a, b in zip(at(u), at(v), strict=True)]
        names = ", ".join(input_name(self.op, i) for i in positions)
        found = at({i: 2 * u[i] - 3 * v[i] for i in arrays})
        self._same(found, expected, f"f(2 u - 3 v), for {names}, against 2 f(u) - 3 f(v)")
        if self.op.kind == "rearrange":
            counts = at({i: x > 0 for i, x in u.items()}) + at({i: x <= 0 for i, x in u.items()})
            whole = [np.rint(abs(y)).astype(y.dtype) for y in counts]
            self._same(counts, whole, "moving and adding up zeros and ones")

    def _kernel(self) -> None:
        """Give what the general forward gives, where a kernel stands in for one that works."""
        op, backend = self.op, self.application.device.backend
        if not backend.on_host:
            return  # the CPU judges it
        if backend.name in op._declared_kernels or kernels.is_replaced(op, backend):
            plain = Op(op.forward, name=f"the forward of {op.name}")
            try:
                expected = dataclasses.replace(self.application, op=plain).run(self.inputs)
            except Exception:
                return
            self._same(self.outputs, expected, "its value, against the general forward's")


def _types_of(pairs: Any) -> str:
    return ", ".join(f"{np.dtype(dtype)}{tuple(map(int, shape))}" for shape, dtype in pairs)


def _types(arrays: Sequence[Any]) -> str:
    return _types_of((x.shape, x.dtype) for x in arrays)
