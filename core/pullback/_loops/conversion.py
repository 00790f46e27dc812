"""Closure conversion: turning what a function closes over into arguments.

A solver is an op that calls a function, and an op's rules reach only its inputs. The function is
traced as the body of a loop is. If no program can stand for it, its Python runs on every call,
under a tracer that swaps each captured tensor for the argument that stands for it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from pullback._base.mode import get_mode, switched
from pullback._base.trees import Structure, flatten, unflatten
from pullback._graph.guard import is_live
from pullback._graph.markers import stop_gradient
from pullback._graph.node import Node, Pending, next_serial
from pullback._graph.operands import common_device
from pullback._graph.tensor import Tensor, handle, wrap
from pullback._graph.tracer import Tracer, current_tracer
from pullback._graph.views import Link, View
from pullback._loops.tracer import BodyTracer
from pullback._loops.values import ValueType, tensors_of
from pullback._program.calls import Call
from pullback._program.program import Program, evaluate
from pullback._program.staging import Symbol, alive
from pullback._registry.types import dense_type
from pullback._transforms.arguments import check_callable
from pullback.errors import TrackingError

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Device

_NAME = "closure_convert"
Key: TypeAlias = Node | Link
"""What a tensor from outside is known by: its node, or for a view, its link to its base."""


class Closed:
    """A function that closes over no tracked or mapped tensor. `closure_convert` makes one.

    Call it with tensors like the examples, and then with tensors like the captured ones.
    """

    program: Program | None = None
    """All that a call runs, or None if a call runs the function's Python."""

    def __init__(self, kinds: Sequence[ValueType], captured: Sequence[Tensor]) -> None:
        self._kinds = tuple(kinds)
        self._types = [(x.shape, x.dtype) for x in (*kinds, *map(ValueType.of, captured))]

    def __call__(self, /, *inputs: Any) -> Any:
        tensors = tensors_of(_NAME, "the arguments", inputs, common_device(inputs[:1], _NAME))
        if (types := [(x.shape, x.dtype) for x in tensors]) != self._types:
            raise TypeError(
                f"{_NAME}: the function takes its arguments and then what it captured, with the "
                f"shapes and dtypes {self._types}, but was given {types}."
            )
        return self._run([*map(handle, tensors)])

    def _run(self, inputs: list[Tensor]) -> Any:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class _Result:
    structure: Structure
    kinds: tuple[ValueType, ...]


class _ClosedProgram(Closed):
    """Equal to another of the same structure, so that it can be the key of a cache."""

    program: Program

    def __init__(
        self,
        kinds: Sequence[ValueType],
        captured: Sequence[Tensor],
        program: Program,
        result: _Result,
    ) -> None:
        super().__init__(kinds, captured)
        self.program, self._result, self._hash = program, result, hash(program)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ClosedProgram and (
            (self.program, self._result) == (other.program, other._result)
        )

    def __hash__(self) -> int:
        return self._hash

    def _run(self, inputs: list[Tensor]) -> Any:
        outputs = evaluate(self.program, inputs)
        return unflatten(
            self._result.structure, map(ValueType.imitate, self._result.kinds, outputs)
        )


class _ClosedPython(Closed):
    def __init__(
        self, kinds: Sequence[ValueType], captured: dict[Key, Tensor], f: Callable[..., Any]
    ) -> None:
        super().__init__(kinds, [*captured.values()])
        self._f, self._keys = f, [*captured]

    def _run(self, inputs: list[Tensor]) -> Any:
        arguments = [*map(ValueType.imitate, self._kinds, inputs)]
        if not self._keys:
            return self._f(*arguments)
        stand_ins = dict(zip(self._keys, inputs[len(arguments) :], strict=True))
        return _SwappingTracer(get_mode().tracer, stand_ins).run(self._f, arguments)


class _SwappingTracer(Tracer):
    """Gives each op a stand-in in place of a tensor from outside."""

    def __init__(self, parent: Tracer | None, stand_ins: dict[Key, Tensor]) -> None:
        super().__init__(parent)
        self._stand_ins = stand_ins

    def run(self, f: Callable[..., Any], arguments: Sequence[Tensor]) -> Any:
        with switched(tracer=self):
            leaves, structure = flatten(f(*arguments))
            return unflatten(structure, [handle(y) if isinstance(y, Tensor) else y for y in leaves])

    def _swapped(self, tensor: Tensor) -> Tensor:
        return self._stand_ins.get(tensor._node, tensor)  # type: ignore[arg-type]

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        swapped = [self._swapped(x) if isinstance(x, Tensor) else x for x in operands]
        return self.parent.apply(op, swapped, settings, device)

    def handle(self, tensor: Tensor) -> Tensor:
        return self.parent.handle(self._swapped(tensor))

    def use(self, tensor: Tensor) -> None:
        self.parent.use(self._swapped(tensor))

    def detach(self, tensor: Tensor) -> Tensor | None:
        plain = tensor._plain()
        return self.parent.detach(tensor) if self._swapped(plain) is plain else None

    def view_from_outside(self, view: Tensor) -> Tensor | None:
        stand_in = self._stand_ins.get(view._link)
        return self.parent.view_from_outside(view) if stand_in is None else stand_in


class _CaptureFinder(_SwappingTracer):
    """Runs on bare values, and notes each tensor from outside that is more than its value."""

    def __init__(self) -> None:
        super().__init__(None, {})
        self.captured: dict[Key, Tensor] = {}
        self._outer, self._recording = get_mode().tracer, get_mode().recording
        self._since = next_serial()
        self._derived: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        """What has been computed from the captured tensors, by its id."""

    def _noted(self, result: Any, operands: Sequence[Any]) -> Any:
        tensors = (x for x in operands if isinstance(x, Tensor))
        stand_ins = {*map(id, self._stand_ins.values())}
        if any(id(x) in self._derived or id(self._swapped(x)) in stand_ins for x in tensors):
            self._derived.update({id(y): y for y in flatten(result)[0]})
        return result

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        return self._noted(super().apply(op, operands, settings, device), operands)

    def handle(self, tensor: Tensor) -> Tensor:
        return self._noted(super().handle(tensor), [tensor])  # type: ignore[no-any-return]

    def check_nothing_kept(self) -> None:
        """A later call might use it, and would not see which tensors it came from."""
        if self._derived:
            gc.collect()
        if self._derived:
            raise TrackingError(
                "the function cannot be traced, and keeps a value that it computes from a tracked "
                "or mapped tensor of its closure, in a cache or a log. Compute that value outside "
                "the function, or log its .numpy()."
            )

    def bare(self, tensor: Tensor) -> Tensor:
        with switched(tracer=self._outer):
            return wrap(current_tracer().show(tensor._plain()), None, tensor._device)

    def _capture(self, key: Key, tensor: Tensor) -> None:
        if key.serial > self._since or key in self.captured:
            return
        with switched(tracer=self._outer):
            plain = tensor._plain()
            if is_live(plain, self._recording) or isinstance(plain._value, Pending):
                self.captured[key], self._stand_ins[key] = handle(plain), self.bare(plain)

    def _swapped(self, tensor: Tensor) -> Tensor:
        if tensor._node is not None:
            self._capture(tensor._node, tensor)
        return super()._swapped(tensor)

    def view_from_outside(self, view: Tensor) -> Tensor | None:
        self._capture(view._link, view)
        return super().view_from_outside(view)

    def read(self, tensor: Tensor) -> Array:
        if isinstance(tensor._value, Pending):
            with switched(tracer=self._outer):
                return current_tracer().read(tensor)
        return super().read(tensor)


class _ClosureTracer(BodyTracer):
    """Remembers that it has refused, since the function may catch the error."""

    has_refused = False

    def _error(self, problem: str) -> Any:
        self.has_refused = True
        return super()._error(problem)

    def _with_results(self, call: Call, inputs: list[int]) -> Call:
        if call.op.trusted and not call.op.fixed_shape and call.predicted() is None:
            raise self._error(f"the shape of {call.op.name}'s result depends on values")
        return super()._with_results(call, inputs)

    def release_escapees(self, examples: Sequence[Tensor]) -> None:
        """Compute what the function has kept, in a log or a cache, again outside the trace."""
        kept = [x for x in alive(self.made) if type(x) is not View and self.owns(x._value)]
        program = self.builder.program(cast("Symbol", x._value).number for x in kept)
        inputs = [*map(stop_gradient, examples), *self.captured.values()]
        with np.errstate(all="ignore"):
            found = evaluate(program.pruned(keep_impure=False), inputs)
        for tensor, new in zip(kept, found, strict=True):
            tensor._point_at(new)


def _traced(
    f: Callable[..., Any], examples: list[Tensor], device: Device, *, tracked: bool
) -> tuple[Closed, list[Tensor]] | None:
    tracer, kinds = _ClosureTracer(_NAME, device), [*map(ValueType.of, examples)]
    examples = [*map(handle, examples)]  # or the trace would take a view for a captured tensor

    def symbol(kind: ValueType, x: Tensor) -> Tensor:
        return kind.imitate(tracer.input(dense_type(x, device), lambda: x, tracked=tracked))

    def attempt() -> tuple[Program, _Result]:
        leaves, structure = flatten(f(*map(symbol, kinds, examples)))
        results = tensors_of(_NAME, "the result", leaves, device)
        tracer.check_unmarked(results)
        program = tracer.builder.program([*map(tracer.number_of, results)]).pruned()
        return program, _Result(structure, (*map(ValueType.of, results),))

    found, recording = None, tracked or get_mode().recording
    # An error of the function's own comes again when its Python runs, with no trace to blur it.
    with (
        tracer.tracing(recording=recording, watch=None, device=device),
        contextlib.suppress(Exception),
    ):
        found = attempt()
    if tracer.has_escapees():
        with contextlib.suppress(Exception):
            tracer.release_escapees(examples)
    if found is None or tracer.has_refused or tracer.written:
        return None
    captured = [*tracer.captured.values()]
    return _ClosedProgram(kinds, captured, *found), captured


def closure_convert(
    f: Callable[..., Any], /, *examples: Any, trace: bool = True
) -> tuple[Closed, list[Tensor]]:
    """Give `closed` and `captured`, such that `closed(*args, *captured)` is `f(*args)`.

    An op or a custom rule can then take `captured` as inputs, and give them their gradients.

    If `f` can be traced, `closed` runs its program, and `captured` has every tensor, array and
    float that it uses. Otherwise `closed` runs `f` itself, and `captured` has the tracked, mapped
    and traced tensors that `f` used on the examples.

    Args:
        examples: An array or a number for each argument, on one device.
        trace: Whether to try a trace.
    """
    check_callable(f"extend.{_NAME}", f)
    device = common_device(examples, _NAME)
    tensors = tensors_of(_NAME, "the examples", examples, device)
    # A look at a tracked value is an error that the tracer does not hear of, and `f` may catch it.
    # So it is first traced on untracked ones.
    can_trace = trace and _traced(f, tensors, device, tracked=False) is not None
    if can_trace and (found := _traced(f, tensors, device, tracked=True)) is not None:
        return found
    finder, kinds = _CaptureFinder(), [*map(ValueType.of, tensors)]
    arguments = [*map(finder.bare, tensors)]
    with switched(watch=None, device=device, tracer=None), np.errstate(all="ignore"):
        finder.run(f, [*map(ValueType.imitate, kinds, arguments)])
    finder.check_nothing_kept()
    return _ClosedPython(kinds, finder.captured, f), [*finder.captured.values()]
