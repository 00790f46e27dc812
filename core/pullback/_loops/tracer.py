"""Tracing the body of a loop or a branch, which may run many times or never."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, TypeVar, cast

import numpy as np

from pullback._base.keys import fingerprint, is_plain_data
from pullback._base.locking import shared
from pullback._base.mode import get_mode, switched
from pullback._graph import export
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.dispatch import new_node
from pullback._graph.node import NO_SETTINGS, Node
from pullback._graph.op import op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, is_tracked, tracked_nodes, wrap
from pullback._graph.views import links_of
from pullback._program.calls import Argument, Call, find_call, may_vary
from pullback._program.flow import flow_of
from pullback._program.program import Equation, Program, evaluate
from pullback._program.staging import Staging, Symbol, alive
from pullback._registry.types import ArrayType, sample_values, type_of
from pullback.errors import TrackingError

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._graph.variable import Variable
    from pullback._registry.backend import Array, Device

T = TypeVar("T")
Example: TypeAlias = Callable[[], Tensor] | None
"""Gives a value that an input may have, for an op whose result's type only a run can tell.

It must not hold the tracer, or that cycle would keep all that the body captured.
"""


@op(trusted=True)
def body_input() -> Array:
    """Where a body's graph starts. It runs only if a tensor has outlived its trace."""
    raise TrackingError(
        "this tensor escaped from the body of a loop or a branch, through a closure, a global or "
        "an attribute, and has no value. Return it from the body instead: in the carry, or as a "
        "result of pb.scan. To change a tensor from outside, write into it: t[...] = new."
    )


class Signature(NamedTuple):
    """What two traces share if the Python did the same in both."""

    constants: list[object]
    equations: list[object]


class BodyTracer(Staging):
    """Every op goes into the program, and each tensor from outside becomes one more input.

    Args:
        is_rule: It traces a derivative or a batch, which is kept for other calls. A user's body
            is traced for each call, and its floats become inputs, so a new one needs no new code.
    """

    def __init__(self, caller: str, device: Device, *, is_rule: bool = False) -> None:
        super().__init__(get_mode().tracer)
        self.caller, self.device, self._is_rule = caller, device, is_rule
        self._outer = get_mode().tracer
        self.captured: dict[int, Tensor] = {}
        """The tensors from outside, by the numbers of their inputs."""
        self.devices: dict[Device, None] = {}
        """Where they were, apart from those that stand for Python numbers."""
        self.written: dict[int, tuple[Tensor, Tensor]] = {}
        """Each tensor from outside that now holds a symbol, and what it held before, by its id."""
        self._constants: dict[int, object] = {}  # the floats and arrays behind captured inputs
        self._known: dict[int, tuple[Tensor, Tensor]] = {}  # a captured tensor, and its input
        self._examples: dict[int, Example] = {}
        self._values: dict[int, Array] = {}
        self._cleanup = contextlib.ExitStack()

    @contextlib.contextmanager
    def tracing(self, **changes: Any) -> Iterator[None]:
        try:
            with self._cleanup, switched(tracer=self, **changes):
                yield
        finally:
            self.is_closed = True
            for tensor in alive(self.rebound):  # the body's own, which a cycle may still hold
                for scope in get_mode().scopes:
                    scope.forget_write(tensor)

    def _outside(self) -> switched:
        return switched(tracer=self._outer)

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """Go outside, where a tracer may then compute all its values, and must meet no symbol."""

        def swap() -> None:
            for tensor, old in self.written.values():
                tensor._value, old._value = old._value, tensor._value
                tensor._node, old._node = old._node, tensor._node

        swap()
        try:
            with self._outside():
                yield
        finally:
            swap()

    def _error(self, problem: str) -> TrackingError:
        return TrackingError(f"{self.caller}: {problem}")

    # Inputs

    def input(self, like: ArrayType, example: Example, *, tracked: bool) -> Tensor:
        number, tracked = self.builder.input(like), tracked and like.dtype.kind in "fc"
        node = new_node(body_input, (), NO_SETTINGS, self.device, like, tracked, traced=True)
        node.step, node.scopes = 0, ()
        self._numbers[node.serial], self._examples[number] = number, example
        return wrap(self.symbol(number, node), node, self.device)

    def _capture(self, tensor: Tensor) -> Tensor:
        with self._outside(), switched(recording=True):
            outer = tensor
            if not self._is_rule:  # whose constants must outlive any trace round this one
                self.parent.use(tensor)
                outer = self.parent.handle(tensor)
            outer = outer if outer._device is self.device else outer.to(self.device)
        like = type_of(outer._value, self.device)
        inner = self.input(like, None, tracked=is_tracked(outer))
        assert inner._node is not None
        if is_tracked(outer):  # so that a transform outside knows what `.item()` would drop
            inner._node.inputs = (outer._node,)
        number = _number(inner)
        self.captured[number], self._constants[number] = outer, tensor._value
        return inner

    def _inside(self, tensor: Tensor) -> Tensor:
        if self.owns(tensor._value):
            return tensor
        if id(tensor) not in self._known:
            self._known[id(tensor)] = tensor, self._capture(tensor)
            if type(tensor) is Tensor:
                self.devices[tensor._device] = None
        inner = self._known[id(tensor)][1]
        return inner if inner._device is tensor._device else inner.to(tensor._device)

    def number_of(self, tensor: Tensor) -> int:
        return _number(self._inside(tensor._plain()))

    def handle(self, tensor: Tensor) -> Tensor:
        return (
            self.parent.handle(tensor) if self.is_closed else super().handle(self._inside(tensor))
        )

    def view_from_outside(self, view: Tensor) -> Tensor | None:
        if self.is_closed:
            return self.parent.view_from_outside(view)
        if view._link.serial > self.since or self.owns(links_of(view)[1]._value):
            return None
        if id(view) not in self._known:
            with self._outside():
                self._known[id(view)] = view, self._capture(view._plain())
            self.devices[view._device] = None
        inner = self._known[id(view)][1]
        return inner if inner._device is view._device else inner.to(view._device)

    # Ops

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        if self.is_closed:
            return self.parent.apply(op, operands, settings, device)
        args: list[Argument] = []
        inputs, flows, given, operands = [], False, operands, list(operands)
        for position, x in enumerate(given):
            if type(x) is not Tensor and not self._is_rule:
                x = self._as_input(x, op, given, device)
            if isinstance(x, Tensor):
                x = operands[position] = self._inside(x)
                inputs.append(_number(x))
                args.append(self.builder.types[inputs[-1]])
                flows = flows or is_tracked(x)
            else:
                args.append(x)
        call = find_call(op, args, settings, device)
        if call.results is None:
            call = self._with_results(call, inputs)
        outputs = self.builder.add(call, inputs, flows and get_mode().recording)
        return self.record(op, operands, settings, device, outputs if call.several else outputs[0])

    def _as_input(self, x: Any, op: Op, operands: list[Operand], device: Device) -> Operand:
        if not (op.trusted and op.kind == "elementwise" and may_vary(x, op, operands)):
            return x  # type: ignore[no-any-return]
        dtype = np.result_type(*(y.dtype for y in operands if isinstance(y, Tensor)), x)
        if dtype.kind != "f" or device is not self.device:
            return x  # type: ignore[no-any-return]
        with np.errstate(over="ignore"):
            outer = convert(x, device, dtype)
        inner = self.input(type_of(outer._value, device), None, tracked=False)
        self.captured[_number(inner)], self._constants[_number(inner)] = outer, x
        return inner

    def _with_results(self, call: Call, inputs: list[int]) -> Call:
        """Learn the types of an op's results from its shape rule, or else from a run."""
        if (predicted := call.predicted()) is not None:
            return predicted
        try:
            return call.run_on(self._compute(inputs))
        except Exception as error:
            if call.op.fixed_shape or call.op.kind:  # the values may be those of a branch not taken
                with contextlib.suppress(Exception):
                    return call.run_on(None)
            if not call.op.trusted:
                error.add_note(
                    f"{self.caller} ran {call.op.name} once, on the first values that it had, to "
                    f"learn its result's shape. Give it a @{call.op.name}.shape rule to avoid that."
                )
            raise

    # Values

    def _behind(self, numbers: Iterable[int]) -> Program:
        program = self.builder.program(numbers).pruned(keep_impure=False)
        return program.with_inputs(program.used_inputs())

    def _compute(self, numbers: list[int]) -> list[Array]:
        """Give the values that these have in the first step."""
        values = self._values

        def run(equation: Equation, operands: list[Any]) -> Sequence[Array]:
            if equation.outputs[0] not in values:
                values.update(zip(equation.outputs, equation.run(operands), strict=True))
            return [values[n] for n in equation.outputs]

        program = self._behind(numbers)
        with self._paused():
            for n, like in zip(program.inputs, program.input_types, strict=True):
                if n not in values:
                    example = self._examples[n]
                    x = example() if example else self.captured.get(n)
                    values[n] = sample_values(like) if x is None else self.parent.show(x._plain())
        with np.errstate(all="ignore"), switched(tracer=None):
            return evaluate(program, [values[n] for n in program.inputs], run)

    def is_always_true(self, mask: Tensor) -> bool:
        number = self.number_of(mask)
        program = self._behind([number])
        if program.inputs or not all(x.call.pure for x in program.equations):
            return False
        return bool(np.all(self.device.backend.to_host(self._compute([number])[0])))

    def show(self, tensor: Tensor) -> Array:
        if self.is_closed:
            return self.parent.show(tensor)
        return self._compute([self.number_of(tensor)])[0]

    def read(self, tensor: Tensor) -> Array:
        if self.is_closed:
            return self.parent.read(tensor)
        program = self._behind([self.number_of(tensor)])
        if self.captured.keys() >= {*program.inputs} and all(
            x.call.pure for x in program.equations
        ):
            with self._paused():
                for n in program.inputs:
                    self._values[n] = export.read(self.captured[n], "the Python of a body")
        elif (watch := get_mode().watch) is not None:
            watch.left_graph = True  # the rule will run again, as one op
        else:
            raise self._error(
                "the body's Python looks at a value that differs from step to step, but it runs "
                "only once. Choose with pb.cond or pb.where in place of `if`, and with pb.where in "
                "place of a boolean index. Use NumPy's functions in place of `math`'s, and "
                "x[i + np.arange(k)] in place of x[i : i + k]. To index a list, or a NumPy array "
                "in an object, by such a value, make it a tensor first."
            )
        return self.show(tensor)

    # Mutable state

    def take_over(self, tensor: Tensor, new: Tensor) -> None:
        """Have a tensor from outside hold a symbol until the trace ends."""
        if id(tensor) not in self.written:
            if not self.written:  # or another thread would meet the symbol
                self._cleanup.enter_context(shared.lock)
            old = wrap(tensor._value, tensor._node, tensor._device)
            self.written[id(tensor)] = tensor, old
            self._cleanup.callback(_restore, tensor, old)
            if isinstance(self.parent, BodyTracer):
                self.parent._hear_of_write(tensor, old)
        tensor._point_at(new)

    def _hear_of_write(self, tensor: Tensor, old: Tensor) -> None:
        """An inner body writes it, and the transforms outside have taken note."""
        if id(tensor) not in self.written and self.owns(old._value):
            self.rebound.append(weakref.ref(tensor))
        elif isinstance(self.parent, BodyTracer):
            self.parent._hear_of_write(tensor, self.written.get(id(tensor), (None, old))[1])

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        if self.is_closed:
            self.parent.rebind(tensor, new)
        elif self.owns(tensor._value):
            if id(tensor) not in self.written:
                self.rebound.append(weakref.ref(tensor))
            tensor._point_at(self._inside(new))
        else:
            is_variable = tensor._node is not None and tensor._node.variable is not None
            self.take_over(tensor, self._inside(new))
            if is_variable:
                raise self._error(
                    "the body writes to a variable from outside, whose gradient would then have "
                    "many meanings. Put its value in the carry, and write to it after the loop."
                )

    def touch(self, tensor: Tensor) -> Tensor:
        if not self.is_closed and self.owns(links_of(tensor)[1]._value):
            return tensor
        with self._outside():
            return self.parent.touch(tensor)

    def watch(self, getter: Callable[[], T]) -> T:
        with self._outside():
            return self.parent.watch(getter)

    def _refuse_backward(self) -> NoReturn:
        raise self._error(
            "the body runs `backward` or `autograd.grad`, or sets a `.grad`, which only its Python "
            "could repeat. Use pb.grad there, or write a Python loop."
        )

    def starts_backward(self) -> None:
        if not self.is_closed:
            self._refuse_backward()

    def touch_grad(self, variable: Variable, *, replacing: bool) -> None:
        if replacing and not self.is_closed and variable.since < self.since:
            self._refuse_backward()
        self.parent.touch_grad(variable, replacing=replacing)

    def pulled(self, node: Node, gradients: Mapping[Node, Any]) -> None:
        """A walk over symbols is none of the business of the tracers outside."""

    def pushed(self, node: Node, tangent: object) -> None:
        """As `pulled`."""

    # The end

    def check_unmarked(self, results: Iterable[Tensor]) -> None:
        for node in tracked_ancestry(tracked_nodes(results), self.since)[0]:
            if node.variable is not None and (node.variable.hooks or node.variable.can_be_read()):
                raise self._error(
                    "the body marks or hooks a tensor, but a later backward sees the whole loop as "
                    "one op. Give the body a rule with pb.custom_vjp in place of a hook."
                )

    def written_outside(self) -> list[Tensor]:
        """Give the written tensors that anything still holds. The others were the body's own."""
        references = [weakref.ref(tensor) for tensor, _ in self.written.values()]
        before = {key: old for key, (_, old) in self.written.items()}
        self.captured.update({n: before.get(id(x), x) for n, x in self.captured.items()})
        self.written.clear()
        self._known.clear()
        return alive(references)

    def is_pure(self) -> bool:
        """If not, an op may have had an effect as it ran to show its shape."""
        return all(x.call.pure for x in self.builder.equations)

    def signature(self) -> Signature:
        constants = [
            x.tobytes() if isinstance(x, np.ndarray) else fingerprint(x)
            for x in self._constants.values()
            if isinstance(x, np.ndarray | np.generic | int | float)
        ]
        flows = filter(None, map(flow_of, self.builder.equations))
        equations = [*self.builder.equations, *(x for flow in flows for x in flow.equations())]
        return Signature(constants, [*map(_outline, equations)])

    def has_escapees(self) -> bool:
        """Whether anything still holds a tensor of the trace. Drop the results first."""
        self._known.clear()
        return bool(alive(self._symbols))


def _outline(equation: Equation) -> object:
    """An op that the body makes, or an object among the settings, is new in each trace."""
    settings = [x for x in equation.settings.values() if is_plain_data(x)]
    return equation.op.name, equation.inputs, fingerprint([equation.call.constants, settings])


def _number(tensor: Tensor) -> int:
    return cast("Symbol", tensor._value).number


def _restore(tensor: Tensor, old: Tensor) -> None:
    tensor._point_at(old)
    if old._node is not None and old._node.variable is not None:
        old._node.variable.latest = old._node.serial
