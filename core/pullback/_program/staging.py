"""Tracing with symbols: ops go into a program, and their values are computed later."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, TypeVar

from pullback._base.annotations import Namespace
from pullback._base.mode import get_mode, switched
from pullback._engine.calling import tensor_of
from pullback._graph import dispatch
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.lowering import takes_complex
from pullback._graph.markers import pick, source
from pullback._graph.node import Node, Pending, TracedNode, by_serial, next_serial
from pullback._graph.op import op
from pullback._graph.scope import check_not_escaped
from pullback._graph.tensor import Tensor, wrap
from pullback._graph.tracer import Tracer
from pullback._graph.views import View
from pullback._program.graphs import GraphProgram
from pullback._program.program import Builder, evaluate
from pullback._registry.types import ArrayType, dummy

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Device

T = TypeVar("T")
Numbers = int | tuple[int, ...]
"""A value of a program, or the values of an op that has several."""


@op(kind="elementwise", pure=True, trusted=True, view=True)
def barrier(x: Array, *, xp: Namespace) -> Array:
    """The same array. The compiler takes it for another, or it would merge a checkpoint's runs."""
    return x


barrier.backward(x=lambda g: g)
barrier.shape(lambda x: x)
barrier.lower(takes_complex(lambda build, out, x: build.distinct(x)))


class _Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool


class Symbol(Pending):
    """Stands in a tensor for one value of the program that `builder` is making."""

    __slots__ = ("__weakref__", "builder", "node", "number", "strides", "value")

    builder: Builder | None
    """None once it has its `value`."""
    number: int
    node: Node | None
    strides: tuple[int, ...] | None
    value: Array

    __init__ = object.__init__  # `Staging.symbol` fills it in

    @property
    def flags(self) -> _Flags:
        flags = dummy(ArrayType(self.shape, self.dtype, self.strides)).flags
        return _Flags(flags.c_contiguous, flags.f_contiguous)

    def resolve(self) -> Array | None:
        if (builder := self.builder) is None:
            return self.value
        builder.was_bypassed = True
        return None


class Staging(Tracer):
    """The interpreter that both modes of `jit` and `trace` are built on.

    The graph is recorded as ever, so every transform works inside. When the trace ends, or a part
    of it does, `materialise` gives a value to each symbol that anyone can still see.
    """

    def __init__(self, parent: Tracer | None) -> None:
        super().__init__(parent)
        self.is_lazy, self.is_closed = True, False
        """A task that was started inside may outlive the trace, and then finds it closed."""
        self.dropped: set[int] = set()
        """The serials of the nodes whose values a checkpoint would rather compute again."""
        self._restart()

    def _restart(self) -> None:
        self.builder = Builder()
        self.since = next_serial()
        self._numbers: dict[int, Numbers] = {}  # by a node's serial
        self._symbols: list[weakref.ref[Symbol]] = []
        self.made: list[weakref.ref[Tensor]] = []
        self.rebound: list[weakref.ref[Tensor]] = []

    def owns(self, value: object) -> TypeGuard[Symbol]:
        return isinstance(value, Symbol) and value.builder is self.builder

    def symbol(self, number: int, node: Node | None) -> Symbol:
        symbol: Symbol = Symbol()
        like = self.builder.types[number]
        symbol.shape, symbol.dtype, symbol.strides = like.shape, like.dtype, like.strides
        symbol.builder, symbol.number, symbol.node = self.builder, number, node
        self._symbols.append(weakref.ref(symbol))
        return symbol

    def numbers_at(self, node: Node) -> Numbers | None:
        while (numbers := self._numbers.get(node.serial)) is None:
            if not node.inputs or not isinstance(parent := node.inputs[0], Node):
                return None
            if node.op is pick:
                whole = self._numbers.get(parent.serial)
                return whole[node.settings["position"]] if isinstance(whole, tuple) else None
            if node.op is not source:  # which has the value of the node before it
                return None
            node = parent
        return numbers

    def record(
        self, op: Op, operands: list[Operand], settings: Settings, device: Device, numbers: Numbers
    ) -> Any:
        """Record an op whose results are these values of the program."""
        if isinstance(numbers, int):
            symbol = self.symbol(numbers, None)
            tensor = _record_plainly(op, operands, settings, device, symbol)
            if tensor is None:
                tensor = dispatch.record(op, operands, settings, device, symbol, traced=True)
            node: Any = tensor._node
            symbol.node, self._numbers[node.serial] = node, numbers
            self.made.append(weakref.ref(tensor))
            return tensor
        symbols = tuple(self.symbol(number, None) for number in numbers)
        tensors = dispatch.record(op, operands, settings, device, symbols, traced=True)
        for symbol, tensor in zip(symbols, tensors, strict=True):
            symbol.node, self._numbers[tensor._node.inputs[0].serial] = tensor._node, numbers
        self.made += map(weakref.ref, tensors)
        return tensors

    def handle(self, tensor: Tensor) -> Tensor:
        new = wrap(tensor._value, tensor._node, tensor._device)
        if not self.is_closed:
            self.made.append(weakref.ref(new))
        return new

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        if not self.is_closed:
            self.rebound.append(weakref.ref(tensor))
        self.parent.rebind(tensor, new)

    def recall(self, node: Node) -> Any:
        if node.serial in self.dropped:
            self._trace_again(node)
        if node.value is not None:
            return node.value
        if (numbers := self.numbers_at(node)) is None:
            return self.parent.recall(node)
        if isinstance(numbers, int):
            return self.symbol(numbers, node)
        return tuple(self.symbol(number, None) for number in numbers)

    def remember(self, node: Node, value: Any) -> None:
        if type(value) is tuple and all(map(self.owns, value)):
            self._numbers[node.serial] = tuple(each.number for each in value)
        elif self.owns(value):
            self._numbers[node.serial] = value.number
        else:
            self.parent.remember(node, value)

    def drop(self, node: Node) -> None:
        nodes = (x for x in (node, *node.inputs) if isinstance(x, Node))
        if not self.is_closed and node.op.pure and all(type(x.dtype) is not tuple for x in nodes):
            node.dropped = True
            self.dropped.add(node.serial)

    def _trace_again(self, target: Node) -> None:
        """Apply the dropped ops that lead to `target` again, now that a backward needs it."""
        nodes = [target]
        self.dropped.remove(target.serial)
        for node in nodes:  # grows as it goes
            for parent in node.inputs:
                if isinstance(parent, Node) and parent.serial in self.dropped:
                    self.dropped.remove(parent.serial)
                    nodes.append(parent)
        nodes.sort(key=by_serial)
        graph = GraphProgram(nodes, nodes)
        with switched(recording=True, watch=None):
            kept = [tensor_of(*each) for each in graph.given]
            fresh = [barrier.apply(x) if getattr(x, "shape", ()) else x for x in kept]
            for node, again in zip(nodes, evaluate(graph.program, fresh), strict=True):
                self.remember(node, again._value)

    def materialise(
        self, compute: Callable[[list[int]], Sequence[Array]], results: Iterable[object] = ()
    ) -> None:
        """Compute the values that a tensor holds, or that a backward may still read."""
        symbols = alive(self._symbols)
        tensors = [*alive(self.made + self.rebound), *results]
        keepers = [x.node for x in symbols if x.node is not None]  # none if recording it raised
        for node in tracked_ancestry([node for node in keepers if node.tracked], self.since)[0]:
            # A dropped node is worked out from all its inputs, and not only from the saved ones.
            needs = (*_saved_by(node), *(node.inputs if node.serial in self.dropped else ()))
            keepers += [x for x in needs if isinstance(x, Node) and x.serial not in self.dropped]
        places = {x: at for x in keepers if (at := self.numbers_at(x)) is not None}
        needed = {symbol.number for symbol in symbols}
        for numbers in places.values():
            needed.update((numbers,) if isinstance(numbers, int) else numbers)
        wanted = sorted(needed)
        try:
            values = dict(zip(wanted, compute(wanted), strict=True))
        finally:
            self._restart()
        for symbol in symbols:
            symbol.value, symbol.builder, symbol.node = values[symbol.number], None, None
        for node, at in places.items():
            node.value = values[at] if isinstance(at, int) else tuple(values[n] for n in at)
            if not node.tracked and not node.levels:  # a constant needs no recipe
                node.inputs = ()
        for tensor in tensors:
            if isinstance(tensor, Tensor) and type(tensor) is not View:
                fill_in(tensor)


def alive(references: Iterable[weakref.ref[T]]) -> list[T]:
    return [thing for reference in references if (thing := reference()) is not None]


def fill_in(tensor: Tensor) -> None:
    """Make a tensor whose value has been put off what it would have been without a tracer."""
    pending, node = tensor._value, tensor._node
    if isinstance(pending, Pending) and node is None:  # a constant input of a mapped node
        if (value := pending.resolve()) is not None:
            tensor._value = value
    elif isinstance(pending, Pending):
        assert node is not None
        value = dispatch.concrete(tensor)
        if tensor._node is node and node.op is source:
            node.value = value
        if tensor._node is node and not node.tracked and not node.levels:
            tensor._node = None


def _saved_by(node: Node) -> list[Node]:
    """The nodes whose values this one's backward rule reads."""
    if node.spent or not node.inputs or node.op is source or node.op is pick:
        return []
    saves = node.op._saves[tuple([isinstance(x, Node) and x.tracked for x in node.inputs])]
    candidates = zip((*node.inputs, node), saves, strict=True)
    return [x for x, saved in candidates if saved and isinstance(x, Node)]


def _record_plainly(
    op: Op, operands: list[Operand], settings: Settings, device: Device, value: Symbol
) -> Tensor | None:
    """`dispatch.record` for operands that are all symbols and none mapped, at half the cost."""
    inputs: list[Any] = []
    flows = False
    for x in operands:
        if type(x) is not Tensor:
            inputs.append(x)
        elif type(x._value) is Symbol and (parent := x._node) and not parent.levels:
            inputs.append(parent)
            flows = flows or parent.tracked
        else:
            return None
    mode, node = get_mode(), TracedNode()
    node.tracked, node.levels = flows and mode.recording and value.dtype.kind in "fc", ()
    if node.tracked:
        for x in inputs:
            if isinstance(x, Node) and x.scopes and x.scopes is not mode.scopes:
                check_not_escaped(x)
    node.op, node.inputs, node.settings, node.device = op, tuple(inputs), settings, device
    node.shape, node.dtype = value.shape, value.dtype
    node.serial, node.step, node.scopes = next_serial(), mode.step, mode.scopes
    node.value = node.variable = None
    node.dropped = node.spent = False
    return wrap(value, node, device)
