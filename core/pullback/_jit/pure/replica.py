"""A traced pure function, which stands in for its Python while its assumptions hold."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pullback._base.locking import cached_property, to_the_end
from pullback._compiler.executable import Executable
from pullback._compiler.piece import ask_plugins
from pullback._compiler.terms.term import Term
from pullback._engine.ledger import ledger
from pullback._graph import dispatch
from pullback._graph.markers import pick
from pullback._graph.mode import Mode, get_mode, set_mode, switched
from pullback._graph.node import EXPIRED, Node
from pullback._graph.scope import differentiating, differentiator_of
from pullback._graph.tensor import Tensor, Weak, handle, wrap
from pullback._graph.variable import Variable
from pullback._graph.views import Restore, View, links_of, view
from pullback._graph.writes import rebind
from pullback._jit.nesting import Builder
from pullback._jit.nodes import fresh_node
from pullback._jit.pure.tracer import Checked, Issued
from pullback._registry.op import Op

_finished = Op(lambda x: x, name="result of a jit(pure=True) step")
_finished.backward(lambda g: g)


class State(NamedTuple):
    """A captured tensor, and what the trace assumed of it."""

    tensor: Tensor
    shape: tuple[int, ...]
    dtype: Any
    strides: Any
    device: Any
    variable: Variable | None
    pinned: Any
    """The very value, if Python has seen it."""


class Gradient(NamedTuple):
    """A variable whose `.grad` the function uses: a captured one, or that of an argument."""

    owner: Variable | int
    was_set: bool | None
    """None if the function replaces it without a look."""


class Result(NamedTuple):
    kind: type[Tensor]
    rebinds: bool
    expired: bool = False
    """It is tracked, but the step has used up its graph."""
    node: Node | None = None


class Alias(NamedTuple):
    """A result that is a view of an input or of another result, and must follow its writes."""

    base: int
    links: list[tuple[Op, Restore | None, dict[str, Any], bool, list[int]]]
    """From the base on: each one's op, inverse, settings, recording, and the places of indices."""

    def of(self, tensors: list[Any]) -> Tensor:
        tensor: Tensor = tensors[self.base]
        for op, restore, settings, recording, indices in self.links:
            with switched(recording=recording):
                tensor = view(tensor, op, restore, *[tensors[n] for n in indices], **settings)
        return tensor


@dataclass(eq=False)
class Replica:
    """Its inputs are `arguments`, `states`, the gradients that were set, and `constants`.

    Elsewhere an int is a place among the inputs, the outputs, and then `extras`.
    """

    issued: list[Issued]
    inputs: list[Term] = field(default_factory=list)
    outputs: list[Term] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    arguments: list[int] = field(default_factory=list)
    numbers: list[tuple[int, str]] = field(default_factory=list)
    """Float arguments that Python has seen, with their `repr`."""
    states: list[State] = field(default_factory=list)
    gradients: list[Gradient] = field(default_factory=list)
    constants: list[Tensor] = field(default_factory=list)
    writes: list[tuple[int, int]] = field(default_factory=list)
    written_aside: list[weakref.ref[Tensor]] = field(default_factory=list)
    """The tensors that its ops' forwards write."""
    new_gradients: list[tuple[Variable | int, int | None]] = field(default_factory=list)
    extras: list[Any] = field(default_factory=list)
    """The leaves of the result that no kernel computes: constants, and each `Alias`."""
    build_result: Builder = list
    needs_graph: bool = False
    draws: bool = False
    walks: bool = False
    """It calls `autograd.grad` or `backward`, which a transform outside would have recorded."""
    targets: set[Variable] | None = None
    """If it asks `autograd.grad` about an input: the captured variables that it asks about."""
    executable: Executable | None = None

    def gather(self, leaves: Sequence[Any]) -> list[Tensor] | None:
        """Give the inputs, or None if the trace does not fit them."""
        tensors = [leaves[n] for n in self.arguments]
        for n, text in self.numbers:
            if repr(leaves[n].item()) != text:
                return None
        for tensor, shape, dtype, strides, device, variable, pinned in self.states:
            value, node = tensor._value, tensor._node
            if (
                value.shape != shape
                or value.dtype != dtype
                or (len(shape) > 1 and getattr(value, "strides", None) != strides)
                or tensor._device is not device
                or (pinned is not None and value is not pinned and not _same_flag(value, pinned))
                or (node is not None and (node.variable is None or node.levels))
                or (node and node.variable) is not variable
            ):
                return None
            tensors.append(tensor)
        for owner, was_set in self.gradients:
            variable = _variable(owner, leaves)
            if variable is None or not is_plain(variable):
                return None
            if was_set is not None and was_set != (variable.grad is not None):
                return None
            if was_set:
                grad: Any = variable.grad
                term = self.inputs[len(tensors)]
                if grad._node or (grad.shape, grad.dtype) != (term.shape, term.dtype):
                    return None
                tensors.append(grad)
        return tensors + self.constants if self.constants else tensors

    def suits(self, tensors: list[Tensor], mode: Mode) -> bool:
        if self.draws and any(hasattr(scope, "index") for scope in mode.scopes):
            return False
        if (
            self.walks
            and differentiating
            and differentiator_of([x._node for x in tensors if x._node and x._node.tracked])
        ):
            return False
        if any(type(owner) is int for owner, _ in self.gradients):
            variables = [x._node.variable for x in tensors if x._node and x._node.variable]
            if len(set(variables)) < len(variables):
                return False  # the trace took them for two, with a gradient each
        if self.targets is not None and not self._are_unrelated(tensors, self.targets):
            return False
        return not self.is_aliased(tensors)

    def _are_unrelated(self, tensors: list[Tensor], targets: set[Variable]) -> bool:
        """Whether no gradient can pass from one input to another, and no hook can change one."""
        count = len(self.arguments)
        given = [x._node for x in tensors[:count] if x._node and x._node.tracked]
        captured = targets.union(state.variable for state in self.states if state.variable)
        variables = [*captured, *(node.variable for node in given if node.variable)]
        if any(variable.hooks for variable in variables):
            return False
        if len(given) + len(captured) == 1:
            return True
        return all(map(is_leaf, given)) and len(set(variables)) == len(variables)

    def is_aliased(self, tensors: list[Tensor]) -> bool:
        """Whether a write to one input would show in another, which the trace cannot know."""
        if not self.writes and not self.written_aside:
            return False
        bases = [id(links_of(x)[1] if type(x) is View else x) for x in tensors]
        if any(id(reference()) in bases for reference in self.written_aside):
            return True
        if len(set(bases)) == len(bases):
            return False
        counts = Counter(bases)
        return any(counts[bases[n]] > 1 for n, _ in self.writes)

    def compile(self, *, native: bool) -> Executable:
        terms = [term for _, term, _ in self.issued]
        self.executable = Executable(
            terms, self.inputs, self.outputs, ask_plugins if native else None
        )
        return self.executable

    def run(self, tensors: list[Tensor], known: dict[Term, Any]) -> list[Tensor]:
        executable = self.executable or self.compile(native=True)
        values = executable.run([x._value for x in tensors], known)
        return [wrap(v, None, term.device) for v, term in zip(values, self.outputs, strict=True)]

    def reissue(self, tensors: list[Tensor], known: dict[Term, Any]) -> list[Tensor]:
        """Apply the ops again, for an outer transform or a later backward to walk."""
        made: dict[Term, Any] = dict(zip(self.inputs, (x._plain() for x in tensors), strict=True))
        for n, x in made.items():
            if type(x) is Weak:  # the trace has its casts already
                made[n] = wrap(x._value, x._node, x._device)
        with switched():
            outer, now = get_mode(), None
            for (op, term, tracked), dying in zip(self.issued, self._dying, strict=True):
                if now != (tracked, term.device):
                    now = tracked, term.device
                    set_mode(outer.but(recording=tracked, device=term.device))
                args = [made[x] if type(x) is Term else x for x in term.args]
                if op is pick:
                    made[term] = args[0][term.settings["position"]]
                elif term in known:
                    made[term] = dispatch.record(
                        op, args, dict(term.settings), term.device, known[term]
                    )
                else:
                    made[term] = op.apply(*args, **term.settings)
                    if type(term.kernel) is Checked:
                        term.kernel.check(made[term])
                for arg in dying:
                    del made[arg]
        return [handle(made[term]) for term in self.outputs]

    @cached_property
    def _dying(self) -> list[list[Term]]:
        """For each op, the values that it is the last to use."""
        last = {arg: n for n, (_, term, _) in enumerate(self.issued) for arg in term.operands()}
        dying: list[list[Term]] = [[] for _ in self.issued]
        for term in last.keys() - self.outputs:
            dying[last[term]].append(term)
        return dying

    def finish(self, leaves: Sequence[Any], tensors: list[Tensor], outputs: list[Tensor]) -> Any:
        """Make the function's writes, and give its result."""
        for output, (kind, rebinds, expired, traced) in zip(outputs, self.results, strict=True):
            output._rebinds = rebinds
            if kind is Weak:
                output.__class__ = Weak
            if traced is not None and not (output._node and output._node.levels):
                output._node = traced
            elif expired and output._node is None:
                node = output._node = fresh_node(output._value, output._device)
                node.op, node.inputs = _finished, EXPIRED
        everything = tensors + outputs

        def commit() -> None:
            for target, new in self.writes:
                _write(everything[target], everything[new])
            for owner, position in self.new_gradients:
                variable = _variable(owner, leaves)
                assert variable is not None
                variable.grad = None if position is None else everything[position]

        if self.writes or self.new_gradients:
            to_the_end(commit)
        for extra in self.extras:
            everything.append(extra.of(everything) if type(extra) is Alias else _fresh(extra))
        return self.build_result(everything)


def _same_flag(value: Any, pinned: Any) -> bool:
    """Whether an integer on the host, such as a module's training flag, is back at its value."""
    is_flag = isinstance(value, np.ndarray | np.generic) and not value.shape
    return is_flag and value.dtype.kind in "biu" and bool(value == pinned)


def _write(tensor: Tensor, new: Tensor) -> None:
    node = tensor._node
    variable = node.variable if node else None
    if type(tensor) is View:
        tensor[...] = new
    elif new._node is not None or get_mode().scopes or (node and not is_leaf(node)):
        rebind(tensor, new)
    else:  # what `rebind` does for an optimiser's step, in a fifth of the time
        if variable is not None:
            new = wrap(new._value, node := fresh_node(new._value, new._device), new._device)
            node.variable, variable.latest = variable, node.serial
            if variable.spent_graphs:
                ledger.note_update(variable)
        tensor._rebind(new)


def is_leaf(node: Node | None) -> bool:
    return node is not None and node.variable is not None and node.variable.is_leaf


def is_plain(variable: Variable) -> bool:
    """Whether a backward does nothing to the variable but add to its `.grad`."""
    return variable.request == "add" and not variable.hooks and variable.buffer is None


def _variable(owner: Variable | int, leaves: Sequence[Any]) -> Variable | None:
    if not isinstance(owner, int):
        return owner
    node: Node = leaves[owner]._node
    return node.variable if is_leaf(node) else None


def _fresh(constant: Any) -> Any:
    return constant.copy() if hasattr(constant, "__dlpack__") else constant
