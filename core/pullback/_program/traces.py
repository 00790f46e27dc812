"""A trace: a program, and all that it takes to run it in place of the function's Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pullback._base.locking import cached_property, shared, to_the_end
from pullback._base.mode import get_mode, switched
from pullback._base.picking import Picker, builder, picker
from pullback._base.trees import Structure, flatten, unflatten
from pullback._graph.ledger import ledger
from pullback._graph.markers import source
from pullback._graph.node import EXPIRED, NO_SETTINGS, Node, next_serial
from pullback._graph.op import Op, Settings
from pullback._graph.tensor import Tensor, Weak, wrap
from pullback._graph.variable import Variable
from pullback._graph.views import Restore, View, view
from pullback._graph.writes import write_back
from pullback._imperative.marking import own_variable
from pullback._imperative.steps import assign, store
from pullback._program.guards import is_leaf, signature_of
from pullback._program.program import Program

_finished = Op(lambda x: x, name="result of a jit(pure=True) step").backward(x=lambda g: g)

Guard = Callable[[list[Any], list[Tensor]], bool]
"""`guard(leaves, inputs)` says whether the trace fits a call."""


class Captured(NamedTuple):
    """A tensor from a closure, and what the trace assumed of it beside its shape and dtype."""

    tensor: Tensor
    strides: object
    role: Variable | Node | None
    pinned: Any
    """The very value, if Python has seen it."""


def role_of(node: Node | None) -> Variable | Node | None:
    """Give a leaf's variable, any other node that a gradient or a batch goes through, or None."""
    if node is None or not (node.tracked or node.levels):
        return None
    return node.variable if is_leaf(node) and not node.levels else node


class Output(NamedTuple):
    is_weak: bool
    rebinds: Any
    graph: Literal["none", "live", "spent"]


class ViewStep(NamedTuple):
    """One step from a base to a view. Its index arrays are given by their places."""

    op: Op
    restore: Restore | None
    settings: Settings
    recording: bool
    arrays: list[int]


class Returned(NamedTuple):
    """A leaf of the result that is not just an input or an output."""

    constant: Any = None
    leaf: int | None = None
    """Its position among the arguments, if it is an object that was given."""
    base: int | None = None
    links: Sequence[ViewStep] = ()

    def of(self, leaves: list[Any], tensors: list[Tensor]) -> Any:
        if self.leaf is not None:
            return leaves[self.leaf]
        if self.base is None:
            return self.constant.copy() if hasattr(self.constant, "__dlpack__") else self.constant
        tensor = tensors[self.base]
        for op, restore, settings, recording, arrays in self.links:
            with switched(recording=recording):
                tensor = view(tensor, op, restore, *[tensors[n] for n in arrays], **settings)
        return tensor


@dataclass(eq=False)
class Trace:
    """The program's inputs are the tensors among the arguments and the watched state, the captured
    tensors, the gradients that it reads, and the constants.

    A *place* is a position among the inputs followed by the outputs.
    """

    program: Program = field(init=False)
    arguments: list[int] = field(default_factory=list)
    """The positions of the tensors among the leaves of the arguments."""
    watched: list[tuple[Callable[[], object], object]] = field(default_factory=list)
    captured: list[Captured] = field(default_factory=list)
    grads: list[tuple[int, bool, bool]] = field(default_factory=list)
    """For each `.grad` that it reads: its owner's place, if it was set, and if it is an input."""
    constants: list[Tensor] = field(default_factory=list)
    views: list[Tensor] = field(default_factory=list)
    """The captured views. The program reads their bases."""
    guards: list[Guard] = field(default_factory=list)

    outputs: list[Output] = field(default_factory=list)
    recomputed: frozenset[int] = frozenset()
    """The values that a checkpoint would rather not keep for a backward."""
    opens_step: bool = False
    """It runs in a `record()` block of its own."""
    writes: list[tuple[int, int]] = field(default_factory=list)
    new_grads: list[tuple[int, int | None]] = field(default_factory=list)
    stores: list[tuple[list[tuple[int, int]], bool]] = field(default_factory=list)
    """What each backward stores, and whether it belongs to a step."""
    structure: Structure = ()
    returned: list[int | Returned] = field(default_factory=list)

    # What every call asks is worked out by the first, when the fields above are complete.

    @cached_property
    def has_effects(self) -> bool:
        return bool(self.writes or self.new_grads or self.stores)

    @cached_property
    def _given(self) -> Picker:
        return picker(self.arguments)

    @cached_property
    def _unusual_outputs(self) -> list[tuple[int, Output]]:
        """The outputs that a new plain tensor cannot stand for."""
        return [
            (n, x)
            for n, x in enumerate(self.outputs)
            if x.is_weak or x.rebinds is not True or x.graph == "spent"
        ]

    @cached_property
    def _result(self) -> Callable[[list[Tensor]], Any] | None:
        """What makes the result of the inputs and outputs, if it is just some of those."""
        places = [x for x in self.returned if isinstance(x, int)]
        return builder(self.structure, places) if len(places) == len(self.returned) else None

    def gather(self, leaves: list[Any]) -> list[Tensor] | None:
        """Give the inputs for a call that has the trace's signature, or None if it does not fit."""
        inputs = [*self._given(leaves)]
        for getter, signature in self.watched:
            state, structure = flatten(getter(), subclasses=False)
            if signature_of(state, structure) != signature:
                return None
            inputs += [x for x in state if isinstance(x, Tensor)]
        for tensor, strides, role, pinned in self.captured:
            value, node = tensor._value, tensor._node
            if (
                (node is not role and role_of(node) is not role)
                or (strides is not None and getattr(value, "strides", None) != strides)
                or (pinned is not None and value is not pinned and not _same_flag(value, pinned))
            ):
                return None
            inputs.append(tensor)
        for owner, was_set, is_input in self.grads:
            variable = own_variable(inputs[owner])
            grad = None if variable is None else variable.grad
            if was_set != (grad is not None) or (grad is not None and role_of(grad._node)):
                return None
            if is_input:
                inputs.append(grad)
        inputs += self.constants
        for guard in self.guards:
            if not guard(leaves, inputs):
                return None
        return inputs

    def finish_outputs(self, outputs: list[Tensor]) -> None:
        """Make new outputs weak, scalars or spent, wherever the function's own results were."""
        for n, (is_weak, rebinds, graph) in self._unusual_outputs:
            output = outputs[n]
            output._rebinds = rebinds
            if is_weak:
                output.__class__ = Weak
            if graph == "spent" and output._node is None:
                for each in self.views:  # or a walk to a view's newer node would stop above this
                    each._plain()
                node = output._node = _bare_node(output, _finished)
                node.inputs = EXPIRED

    def commit(self, tensors: list[Tensor]) -> None:
        """Make the function's changes to tensors and gradients, by the code that eager ops use."""

        def variable_at(place: int) -> Variable:
            variable = own_variable(tensors[place])
            assert variable is not None
            return variable

        def change() -> None:
            for target, new in self.writes:
                _write(tensors[target], tensors[new])
            for owner, position in self.new_grads:
                assign(variable_at(owner), None if position is None else tensors[position])

        with shared.lock:
            to_the_end(change)
        for pairs, is_step in self.stores:
            gradients = {variable_at(owner): tensors[g] for owner, g in pairs}
            store(gradients, get_mode().step if is_step else 0)

    def result(self, leaves: list[Any], tensors: list[Tensor]) -> Any:
        if self._result is not None:
            return self._result(tensors)
        return unflatten(
            self.structure,
            [tensors[x] if isinstance(x, int) else x.of(leaves, tensors) for x in self.returned],
        )


def _same_flag(value: Any, pinned: Any) -> bool:
    """Whether an integer on the host, such as a module's training flag, is back at its value."""
    is_flag = isinstance(value, np.ndarray | np.generic) and not value.shape
    return is_flag and value.dtype.kind in "biu" and bool(value == pinned)


def _write(tensor: Tensor, new: Tensor) -> None:
    node = None if type(tensor) is View else tensor._node
    if type(tensor) is View or new._node or get_mode().scopes or (node and not is_leaf(node)):
        write_back(tensor, new)
        return
    # What `rebind` does for an optimiser's step, in a fifth of the time.
    if node is not None and (variable := node.variable) is not None:
        new = wrap(new._value, node := _bare_node(new, source), new._device)
        node.variable, variable.latest = variable, node.serial
        if variable.spent_graphs:
            ledger.note_update(variable)
    tensor._rebind(new)


def _bare_node(tensor: Tensor, op: Op) -> Node:
    """A node that holds a tensor's value, and has nothing behind it."""
    node, value = Node(), tensor._value
    node.op, node.inputs, node.settings, node.device = op, (), NO_SETTINGS, tensor._device
    node.value, node.shape, node.dtype = value, value.shape, value.dtype
    node.serial, node.step, node.scopes, node.variable = next_serial(), 0, (), None
    node.dropped = node.spent = False
    return node
