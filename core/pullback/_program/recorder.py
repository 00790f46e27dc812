"""The tracer behind `jit(pure=True)` and `trace`: one program, and a record of the state it met.

The function really runs, on the caller's graph, so its first call is right whatever it does. The
record says whether later calls can skip the Python. Each event that the tracer hears is an input,
an output or a guard there, or else a reason to refuse.
"""

from __future__ import annotations

import contextvars
import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten, unflatten
from pullback._graph.node import Node, Pending
from pullback._graph.tensor import Tensor, Weak, is_scalar, wrap
from pullback._graph.tracer import Tracer
from pullback._graph.variable import Variable
from pullback._graph.views import View, become_view_of, links_of
from pullback._graph.writes import leaf_variable, write_back
from pullback._program.calls import find_call
from pullback._program.growth import INTERVAL, Growth
from pullback._program.guards import Marks, marks_of, signature_of
from pullback._program.program import Equation, Program, evaluate
from pullback._program.sources import GradUse, Source, Watched, node_in_front_of
from pullback._program.staging import Staging, Symbol, alive, fill_in
from pullback._registry.types import ArrayType, type_of

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Device

T = TypeVar("T")

KEPT_ELEMENTS = 1 << 21
"""Of the values worked out during a trace, the newest stay, since the next ops will need them."""

ALIASED = "it writes to an argument that it also reaches in another way"
WRITTEN_UNSEEN = "a tensor that it uses is written by an op's forward or by another thread"


class Recorder(Staging):
    def __init__(self, parent: Tracer | None, growth: Growth | None) -> None:
        super().__init__(parent)
        self.growth = growth
        self.start = self.since  # which a restart would move
        self.sources: list[Source] = []
        self.views: dict[int, tuple[weakref.ref[Tensor], Marks]] = {}
        self.grads: dict[Variable, GradUse] = {}
        self.stores: list[tuple[dict[Variable, Tensor], int]] = []
        self.watched: dict[Callable[[], object], Watched] = {}
        self.kernel_writes: dict[int, weakref.ref[Tensor]] = {}
        self.looked_at: set[int] = set()
        """The values on which something that Python has seen depends."""
        self.values: dict[int, Array] = {}
        """Those that are known: of the ops that had to run, and what those were given."""
        self.ran: dict[int, Array] = {}
        self.checks: list[Equation] = []
        """Ops that may have been applied only to see them raise, or for their result's shape."""
        self.shaped: list[Equation] = []
        self.refusal = ""
        self.has_shown = self.has_effects = self.has_pulled = self.has_walked = False
        self._context = contextvars.copy_context()
        self._by_tensor: dict[int, Source] = {}
        self._outer_nodes: dict[Node | None, None] = {}
        self._hidden: dict[int, Source] = {}  # by the tensor's id
        self._by_number: dict[int, Source] = {}
        self._stand_ins: dict[int, list[Source]] = {}  # by the id of the caller's base
        self._stale: list[Source] = []  # stand-ins for what a running forward has written
        self._makers: dict[int, int] = {}  # each value's equation, by position
        self._makers_end = 0  # the position up to which that has been filled in
        self._undo: dict[int, tuple[weakref.ref[Tensor], Array, Node | None]] = {}
        self._is_mirroring = False

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def impure(self, reason: str) -> None:
        self.refuse(reason)
        super().impure(reason)

    # Inputs

    def source_of(self, tensor: Tensor) -> Source | None:
        known = self._by_tensor.get(id(tensor))
        return known if known and known.tensor() is tensor else None

    def _meet(self, tensor: Tensor) -> Source:
        """Find or start the record of a plain tensor whose value comes from outside."""
        if (known := self.source_of(tensor)) and known.expected is tensor._value:
            return known
        if known:
            self.refuse(WRITTEN_UNSEEN)
        if isinstance(tensor._value, Pending) and not self.parent.is_lazy:
            fill_in(tensor)
        before = self.parent.handle(tensor)
        node = node_in_front_of(before)
        number = self._numbers[node.serial] = self.builder.input(
            type_of(before._value, node.device)
        )
        met = Source(
            weakref.ref(tensor), id(tensor), before, marks_of(tensor), number, node, tensor._value
        )
        self.sources.append(met)
        self._by_tensor[id(tensor)] = self._by_number[number] = met
        self._outer_nodes[before._node] = None
        if self._is_mirroring:
            met.hidden, self._hidden[id(tensor)] = True, met
        return met

    def stand_in(self, given: Tensor) -> tuple[Tensor, Source]:
        """Give an argument a handle of its own, to tell it from the same tensor in a closure."""
        plain = given._plain()
        self.parent.use(plain)
        tensor = self.parent.handle(plain)
        tensor._rebinds = given._rebinds
        met = self._meet(tensor)
        met.given, met.marks = given, marks_of(given)
        tensor._point_at(wrap(self.symbol(met.number, met.node), met.node, tensor._device))
        met.expected = tensor._value
        if type(given) is Weak:
            tensor.__class__ = Weak
        self._stand_ins.setdefault(id(links_of(given)[1]), []).append(met)
        return tensor, met

    def _symbolic(self, tensor: Tensor) -> tuple[Tensor, int]:
        """Give a tensor in a form that the graph's rules will hand back recognisably."""
        value, node = tensor._value, tensor._node
        if self._hidden and id(tensor) in self._hidden and not self._is_mirroring:
            self.refuse(ALIASED)
        if self.owns(value):
            return tensor, value.number
        number = self.numbers_at(node) if node is not None and node.serial > self.start else None
        if isinstance(number, int):
            return wrap(self.symbol(number, node), node, tensor._device), number
        met = self._meet(tensor)
        return wrap(self.symbol(met.number, met.node), met.node, tensor._device), met.number

    def number_of(self, tensor: Tensor) -> int:
        return self._symbolic(tensor._plain())[1]

    def use(self, tensor: Tensor) -> None:
        if not self.is_closed:
            self.parent.use(tensor)

    def handle(self, tensor: Tensor) -> Tensor:
        if self.is_closed:
            return self.parent.handle(tensor)
        return super().handle(self._symbolic(tensor)[0])

    def detach(self, tensor: Tensor) -> Tensor | None:
        if (own := self.parent.detach(tensor)) is not None:
            self.refuse("it detaches a captured tensor inside an op's forward")
        return own

    def watch(self, getter: Callable[[], T]) -> T:
        now = getter()
        if self.is_closed:
            return now
        if getter not in self.watched:
            outside = self._context.run(getter)
            leaves, structure = flatten(
                self._context.run(self.parent.watch, getter), subclasses=False
            )
            pairs = {i: self.stand_in(x) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
            shown = unflatten(structure, [pairs.get(i, (x,))[0] for i, x in enumerate(leaves)])
            with switched(tracer=self.parent):
                signature = signature_of(leaves, structure)
            self.watched[getter] = Watched(
                outside, signature, shown, [x for _, x in pairs.values()]
            )
        watched = self.watched[getter]
        # A context variable that the function has set itself is no state from outside.
        return watched.stand_in if now is watched.value else now  # type: ignore[return-value]

    # Ops

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        if self.is_closed:
            return self.parent.apply(op, operands, settings, device)
        builder, operands = self.builder, list(operands)
        if not (count := len(builder.equations)) % INTERVAL and count and self.growth:
            self.growth.reach(count, may_start_again=not self.has_effects)
            self.refuse(self.growth.refusal)
        args: list[Any] = operands.copy()
        inputs, is_tracked, is_mapped = [], False, False
        for position, operand in enumerate(operands):
            if type(operand) is Tensor:
                symbol: Any = operand._value
                if type(symbol) is Symbol and symbol.builder is builder and not self._hidden:
                    number = symbol.number
                else:
                    if not self.owns(symbol):
                        self.parent.use(operand)
                    operand, number = self._symbolic(operand)
                    operands[position] = operand
                inputs.append(number)
                args[position] = builder.types[number]
                if (node := operand._node) is not None:
                    is_tracked |= node.tracked
                    is_mapped |= node.levels != ()
        call = find_call(op, args, settings, device)
        value = None
        if call.results is None or call.is_misdescribed:
            value = self._run_now(op, operands, inputs, settings, device)
            call = call.giving(value)
        outputs = builder.add(call, inputs, is_tracked and get_mode().recording)
        result = self.record(
            op, operands, settings, device, outputs if call.several else outputs[0]
        )
        if value is not None:
            self._note_result(value, result, is_mapped)
        return result

    def _run_now(
        self, op: Op, operands: list[Any], inputs: list[int], settings: Settings, device: Device
    ) -> Any:
        """Run an op that has no shape rule, to learn its results' types."""
        given = iter(self.compute(inputs))
        arrays = [next(given) if type(x) is Tensor else x for x in operands]
        self.has_effects = self.has_effects or not op.pure
        try:
            with np.errstate(all="ignore"):
                return op._kernels[device](*arrays, **settings)
        except Exception:
            self.refuse(f"it catches an error from {op.name}, which is a branch on values")
            raise
        finally:
            while self._stale:
                self._refresh(self._stale.pop())

    def _note_result(self, value: Any, result: Any, is_mapped: bool) -> None:
        equation = self.builder.equations[-1]
        call = equation.call
        known = dict(zip(equation.outputs, value if call.several else (value,), strict=True))
        self.values.update(known)
        self.ran.update(known)
        if equation.outputs:  # so that a replay does not run it again
            (result[0]._node.inputs[0] if call.several else result._node).value = value
        masks = (type(x) is ArrayType and x.dtype.kind == "b" for x in call.args)
        if not call.op.fixed_shape or (call.op.kind != "elementwise" and any(masks)):
            self.shaped.append(equation)
        elif get_mode().watch is None and not is_mapped:
            self.checks.append(equation)

    # Values

    def _behind(self, numbers: Iterable[int], known: Any) -> tuple[list[Equation], list[int]]:
        """Give the equations that lead to these values, and the known values where they start."""
        numbers = list(numbers)
        if all(number in known for number in numbers):  # as when a compiled first call ends
            return [], list(dict.fromkeys(numbers))
        for position in range(self._makers_end, end := len(self.builder.equations)):
            self._makers.update(dict.fromkeys(self.builder.equations[position].outputs, position))
        self._makers_end, positions = end, set[int]()
        starts, queue = dict[int, None](), numbers
        for number in queue:  # grows as it goes
            if number in known or number not in self._makers:
                starts[number] = None
            elif (position := self._makers[number]) not in positions:
                positions.add(position)
                queue += self.builder.equations[position].inputs
        return [self.builder.equations[i] for i in sorted(positions)], list(starts)

    def compute(self, wanted: list[int]) -> list[Array]:
        """Give values during the trace, op by op."""
        values, types = self.values, self.builder.types
        equations, starts = self._behind(wanted, values)
        for number in starts:
            if number not in values:
                values[number] = self.parent.show(self._by_number[number].before)
        if equations:
            newest = [n for equation in reversed(equations) for n in equation.outputs]
            totals = itertools.accumulate(types[n].size for n in newest)
            kept = [
                *wanted,
                *(n for n, total in zip(newest, totals, strict=True) if total <= KEPT_ELEMENTS),
            ]
            program = Program(starts, [types[n] for n in starts], equations, kept)
            with np.errstate(all="ignore"):
                found = evaluate(program, [values[n] for n in starts], Equation.run)
            values.update(zip(kept, found, strict=True))
        return [values[number] for number in wanted]

    def read(self, tensor: Tensor) -> Array:
        if self.is_closed:
            return self.parent.read(tensor)
        number = self.number_of(tensor)
        equations, starts = self._behind([number], self.looked_at)
        for start in starts:
            if start not in self.looked_at:
                self.parent.read(self._by_number[start].before)
        self.looked_at.update(starts, *(equation.outputs for equation in equations))
        if not all(equation.call.pure for equation in equations):
            self.refuse("its Python looks at a value that is new on each call")
        return self.compute([number])[0]

    def show(self, tensor: Tensor) -> Array:
        if self.is_closed:
            return self.parent.show(tensor)
        self.has_shown = True
        return self.compute([self.number_of(tensor)])[0]

    def constant(self, tensor: Tensor) -> Array | None:
        """Give a tensor's value if it depends on no input."""
        equations, starts = self._behind([number := self.number_of(tensor)], ())
        is_constant = not starts and all(equation.call.pure for equation in equations)
        return self.compute([number])[0] if is_constant else None

    # Mutable state

    def touch(self, tensor: Tensor) -> Tensor:
        if self.is_closed:
            return self.parent.touch(tensor)
        view = tensor
        while type(view) is View and not self._is_mirroring:
            if (known := self.views.get(id(view))) is None or known[0]() is not view:
                self.views[id(view)] = weakref.ref(view), marks_of(view)
            view = view._link.parent
        if type(view) is View:
            return tensor
        met = self.source_of(view)
        if met is None and not self.owns(view._value):
            met = self._meet(view)
        return met.given if met and met.given is not None and view is tensor else tensor

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        if self.is_closed:
            self.parent.rebind(tensor, new)
            return
        new = self._symbolic(new)[0]
        met = self.source_of(tensor)
        if not self.owns(tensor._value) and (met is None or not met.written):
            is_local = tensor._node is not None and tensor._node.serial > self.start
            met = self._meet(tensor) if met or not is_local else None
        self.rebound.append(weakref.ref(tensor))
        tensor._point_at(new)
        if met is not None:
            met.latest, met.expected = wrap(new._value, new._node, new._device), tensor._value
            if not self._is_mirroring:
                self._mirror(tensor, met)
            if met.hidden != self._is_mirroring and met.given is None:
                self.refuse(ALIASED)

    def _mirror(self, tensor: Tensor, met: Source) -> None:
        """Show a write under each name of the tensor: the caller's, and those of the stand-ins."""
        self._is_mirroring = True
        try:
            if met.given is not None:
                write_back(met.given, tensor)
            base = tensor if met.given is None else links_of(met.given)[1]
            for other in self._stand_ins.get(id(base), ()):
                assert other.given is not None
                is_view = type(other.given) is View
                if other is not met or (is_view and leaf_variable(other.given) is not None):
                    self.refuse(ALIASED)
                elif is_view:
                    continue  # it has the right value, and a read of the base would add an input
                self._refresh(other)
        finally:
            self._is_mirroring = False

    def _refresh(self, met: Source) -> None:
        """Give a stand-in the present value of the caller's tensor."""
        was_mirroring, self._is_mirroring = self._is_mirroring, True
        try:
            if (stand_in := met.tensor()) is not None and met.given is not None:
                stand_in._rebind(met.given._plain())
        finally:
            self._is_mirroring = was_mirroring

    def rebound_by_kernel(self, tensor: Tensor) -> None:
        if not self.is_closed and (key := id(tensor)) not in self._undo:
            self.kernel_writes[key] = weakref.ref(tensor)
            self._undo[key] = weakref.ref(tensor), tensor._value, tensor._node
        self._stale += self._stand_ins.get(id(tensor), ())
        self.parent.rebound_by_kernel(tensor)

    def touch_grad(self, variable: Variable, *, replacing: bool) -> None:
        if not self.is_closed:
            use = self.grads.setdefault(variable, GradUse(variable.grad, not replacing))
            use.only_stores = False

    def store(self, gradients: Mapping[Variable, Tensor], step: int) -> None:
        if not self.is_closed:
            for variable in gradients:
                self.grads.setdefault(variable, GradUse(variable.grad, reads_before=True))
            self.stores.append(({v: self._symbolic(g)[0] for v, g in gradients.items()}, step))

    def starts_backward(self) -> None:
        self.has_walked = True

    def pulled(self, node: Node, gradients: Mapping[Node, Any]) -> None:
        self.has_pulled = True
        if node.serial < self.start:
            if node not in self._outer_nodes:
                self.refuse("its backward goes on beyond an argument")
            elif node.variable is not None and node.variable.hooks:
                self.refuse("its backward reaches a variable that has a hook")
        self.parent.pulled(node, gradients)

    def dropped_numbers(self) -> list[int]:
        return [n for serial in self.dropped if isinstance(n := self._numbers.get(serial), int)]

    # The end

    def commit(self) -> None:
        """Let all that the function did stand, with the values that it is still owed."""
        self.is_closed = True
        try:
            stand_ins = [(x.tensor, x.given) for x in self.sources if x.given is not None]
            kept_alive: list[Tensor] = alive(reference for reference, _ in stand_ins)
            self.materialise(self.compute, kept_alive)
            del kept_alive
            for reference, given in stand_ins:
                if (kept := reference()) is not None and not is_scalar(given):
                    become_view_of(kept, given)
        finally:
            self._let_go()

    def undo(self) -> None:
        """Put back the tensors that the function wrote, and the gradients."""
        self.is_closed = True
        earlier = [(x.tensor, x.before._value, x.before._node) for x in self.sources if x.written]
        for reference, value, node in (*self._undo.values(), *reversed(earlier)):
            if (tensor := reference()) is not None:
                tensor._point_at(wrap(value, node, tensor._device))
                if node is not None and node.variable is not None:
                    node.variable.latest = node.serial
        for variable, use in self.grads.items():
            if variable.since < self.start:
                variable.grad = use.before
        for view in alive(reference for reference, _ in self.views.values()):
            if type(view) is View:
                view._link.retire()
        self._let_go()

    def _let_go(self) -> None:
        """A view or a task may hold on to the tracer, and must not keep its arrays alive."""
        self._restart()
        self.dropped.clear()
        for held in vars(self).values():
            if type(held) in (dict, list):
                held.clear()
