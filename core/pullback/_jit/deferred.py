"""The default mode: Python runs as always, and ops wait until someone needs a value."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from pullback._graph import dispatch
from pullback._graph.markers import identity, source
from pullback._graph.mode import switched
from pullback._graph.node import Node, Pending, TracedNode, next_serial, tracked_ancestry
from pullback._graph.replay import replay
from pullback._graph.tensor import Tensor
from pullback._graph.tracer import Tracer
from pullback._graph.views import View
from pullback._jit.signatures import NUMBER, given, signature_of
from pullback._jit.tape import Entry, Promise, origin

if TYPE_CHECKING:
    from pullback._registry.backend import Array, Device
    from pullback._registry.op import Op

Run: TypeAlias = Callable[[list[Entry], list[Any], tuple[int, ...]], list[Any]]
"""`run(tape, inputs, wanted)` gives the values at the wanted positions."""

MAX_TAPE = 20_000  # so that a long loop neither holds all its inputs nor makes one vast program


class Deferral(Tracer):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._closed = False
        self._written: list[weakref.ref[Tensor]] = []
        self.unfused: dict[str, str] = {}
        """Why each op that ran at once did so."""
        self._start()

    def _start(self) -> None:
        self.tape: list[Entry] = []
        self._floor = next_serial()
        self._inputs: list[Any] = []
        self._arrays: dict[int, int] = {}  # positions, by the id of an input
        self._numbers: dict[float, int] = {}
        self._positions: dict[int, int] = {}  # by a node's serial
        # Only what is still alive when the tape runs has to be stored.
        self._promises: list[weakref.ref[Promise]] = []
        self._tensors: list[weakref.ref[Tensor]] = []

    def apply(self, op: Op, operands: list[Any], settings: dict[str, Any], device: Device) -> Any:
        if self._closed:  # a task that was started inside the call has kept its mode
            return super().apply(op, operands, settings, device)
        if len(self.tape) > MAX_TAPE:
            self.flush()
        waiting = False
        described = operands
        for i, x in enumerate(operands):
            if type(x) is Tensor:
                if isinstance(x._value, Pending):
                    waiting = self._is_waiting(x) or waiting
            elif _may_vary(x, op, operands):
                described = [*described[:i], NUMBER, *described[i + 1 :]]
        if op is identity:
            if not waiting:
                return dispatch.execute(op, operands, settings, device)
            return self._record(op, operands, settings, device, operands[0]._value.position)
        signature = signature_of(op, described, settings, device)
        if signature.refusal or (signature.is_view and not waiting):
            if waiting:
                self.flush()
            if signature.refusal:
                self.unfused[op.name] = signature.refusal
            return super().apply(op, operands, settings, device)

        positions = []
        for x, description in zip(operands, described, strict=True):
            if type(x) is Tensor:
                value = x._value
                positions.append(value.position if type(value) is Promise else self._array(x))
            elif description is NUMBER:
                positions.append(self._number(float(x)))
        self.tape.append((signature, tuple(positions)))
        return self._record(op, operands, settings, device, len(self.tape) - 1)

    def _is_waiting(self, tensor: Tensor) -> bool:
        if getattr(tensor._value, "tape", None) is self.tape:
            return True
        _settle(tensor)
        return False

    def _array(self, tensor: Tensor) -> int:
        value = tensor._value
        position = self._arrays.get(id(value))
        if position is None:
            position = self._arrays[id(value)] = len(self.tape)
            self.tape.append((given(value, tensor._device), ()))
            self._inputs.append(value)
        return position

    def _number(self, number: float) -> int:
        position = self._numbers.get(number)
        if position is None:
            position = self._numbers[number] = len(self.tape)
            self.tape.append((NUMBER, ()))
            self._inputs.append(number)
        return position

    def _promise(self, position: int) -> Promise:
        promise = Promise(self.tape, position)
        self._promises.append(weakref.ref(promise))
        return promise

    def _record(
        self, op: Op, operands: list[Any], settings: dict[str, Any], device: Device, position: int
    ) -> Tensor:
        value = self._promise(position)
        tensor: Tensor = dispatch.record(op, operands, settings, device, value, traced=True)
        node: Any = tensor._node
        value.node, self._positions[node.serial] = node, position
        self._tensors.append(weakref.ref(tensor))
        return tensor

    def read(self, tensor: Tensor) -> Array:
        if isinstance(tensor._value, Pending) and self._is_waiting(tensor):
            self.flush()
        return dispatch.concrete(tensor)

    show = read

    def recall(self, node: Node) -> Array | Pending:
        position = self._positions.get(origin(node).serial)
        if position is None:
            return replay(node)
        promise = self._promise(position)
        promise.node = node
        return promise

    def handle(self, tensor: Tensor) -> Tensor:
        new = super().handle(tensor)
        if not self._closed:
            self._tensors.append(weakref.ref(new))
        return new

    def write(self, tensor: Tensor) -> None:
        if not self._closed:
            self._written.append(weakref.ref(tensor))

    def close(self, results: list[Any]) -> None:
        self._tensors += [weakref.ref(x) for x in results if isinstance(x, Tensor)]
        self._closed = True
        self.flush()

    def flush(self) -> None:
        """Run the tape, for the values that a tensor holds or that a backward may still read."""
        tape, inputs, positions, floor = self.tape, self._inputs, self._positions, self._floor
        promises = _alive(self._promises)
        tensors = _alive(self._tensors + self._written)
        self._written = []
        self._start()
        keepers = [promise.node for promise in promises]
        walkable = tracked_ancestry([node for node in keepers if node.tracked], floor)[0]
        keepers += [saved for node in walkable for saved in _saved_by(node) if saved.value is None]
        places = {node: positions.get(origin(node).serial) for node in keepers}
        wanted = tuple(sorted({n for n in places.values() if n is not None}))
        with switched(tracer=None):
            values = dict(zip(wanted, self._run(tape, inputs, wanted), strict=True))
        for promise in promises:
            promise.value, promise.tape, promise.node = values[promise.position], None, None
        for node, position in places.items():
            if position is not None:
                node.value = values[position]
                if not node.tracked and not node.levels:  # a constant needs no recipe
                    node.op, node.inputs = source, ()
        for tensor in tensors:
            if type(tensor) is not View:
                _settle(tensor)


def _alive(references: list[weakref.ref[Any]]) -> list[Any]:
    return [thing for reference in references if (thing := reference()) is not None]


def _saved_by(node: Node) -> list[Node]:
    """The nodes whose values this one's backward rule reads."""
    if node.spent or not node.inputs or node.op is source:
        return []
    saves = node.op.saves[tuple([isinstance(x, Node) and x.tracked for x in node.inputs])]
    candidates = zip((*node.inputs, node), saves, strict=True)
    return [x for x, saved in candidates if saved and isinstance(x, Node)]


def _settle(tensor: Tensor) -> None:
    """Make a tensor whose value has been worked out what it would have been without a tracer."""
    value, node = tensor._value, tensor._node
    if not isinstance(value, Pending) or type(node) is not TracedNode:
        return
    known = getattr(value, "value", None)
    tensor._value = dispatch.concrete(tensor) if known is None else known
    if node.op is source:
        node.value = tensor._value
    if not node.tracked and not node.levels:
        tensor._node = None


def _may_vary(x: Any, op: Op, operands: list[Any]) -> bool:
    """Whether a Python number is passed at run time, so that a new one needs no new code.

    The few that let the optimiser simplify are constants.
    """
    if type(x) is int:
        beside = [y._value.dtype.kind for y in operands if type(y) is Tensor]
        if set(beside) != {"f"} or op.kind != "elementwise" or abs(x) > 2**53:
            return False
    elif type(x) is not float:
        return False
    return x not in ((0, 1, -1, 0.5, 2, 3, 4) if op.name == "power" else (0, 1))
