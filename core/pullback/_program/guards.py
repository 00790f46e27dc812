"""What a trace assumed about its arguments, in forms that are quick to check again."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback._base.keys import fingerprint
from pullback._base.trees import Structure
from pullback._graph.conversion import warn_if_matrix
from pullback._graph.node import Node
from pullback._graph.operands import convert
from pullback._graph.scope import differentiating, differentiator_of
from pullback._graph.tensor import Tensor, Weak, tracked_nodes
from pullback._graph.variable import Variable
from pullback._graph.views import View, links_of
from pullback._imperative.marking import own_variable

if TYPE_CHECKING:
    from pullback._registry.backend import Device


def is_leaf(node: Node | None) -> bool:
    return node is not None and node.variable is not None and node.variable.is_leaf


def signature_of(
    leaves: list[Any], structure: Structure, device: Device | None = None
) -> tuple[object, ...]:
    """Give all that a trace may depend on. With a `device`, floats become weak tensors there."""
    key: list[object] = [structure]
    for n, leaf in enumerate(leaves):
        if type(leaf) is Tensor or isinstance(leaf, Tensor):
            if type(leaf) is not Tensor:
                warn_if_matrix(leaf)
            node, value = leaf._node, leaf._value
            shape = value.shape
            # With no axes, whether it is a scalar or a weak one matters, and strides do not.
            layout = getattr(value, "strides", 0) if shape else (leaf._rebinds, type(leaf))
            role = node and node.tracked and ("leaf" if is_leaf(node) else "tracked")
            key += shape, value.dtype, layout, leaf._device, role or None
        elif type(leaf) is float and device is not None:
            key.append(float)
            leaves[n] = convert(leaf, device)
            leaves[n].__class__ = Weak
        else:
            key.append((id(leaf),) if is_object(leaf) else (None, fingerprint(leaf)))
    return tuple(key)


def is_object(leaf: object) -> bool:
    """Whether it goes by its identity and its attributes, and not by a hash of its value."""
    kind = type(leaf)
    if kind.__hash__ is object.__hash__:
        return True
    is_plain = kind.__hash__ is None and not hasattr(kind, "__getitem__")
    return is_plain and (hasattr(leaf, "__dict__") or hasattr(kind, "__slots__"))


class Marks(NamedTuple):
    """What decides where a tensor's gradient goes, apart from its graph."""

    is_view: bool
    variable: Variable | None
    behaviour: Hashable
    """What a backward does at the variable."""


def marks_of(tensor: Tensor) -> Marks:
    is_view = type(tensor) is View
    variable = tensor._link.variable if is_view else own_variable(tensor)
    behaviour = variable and (variable.request, bool(variable.hooks), variable.buffer is not None)
    return Marks(is_view, variable, behaviour)


def is_still_view_of(view: Tensor, parent: Tensor) -> bool:
    return type(view) is View and view._link.variable is None and view._link.parent is parent


def is_differentiated(inputs: list[Tensor]) -> bool:
    return bool(differentiating) and differentiator_of(tracked_nodes(inputs)) is not None


class SameNumber:
    """A float argument that Python has looked at."""

    def __init__(self, position: int, number: Tensor) -> None:
        self.position, self._text = position, repr(number._value.item())

    def __call__(self, leaves: list[Any], inputs: list[Tensor]) -> bool:
        return repr(leaves[self.position]._value.item()) == self._text


class Unaliased:
    """No write to one input, or by an op's forward, shows in another input."""

    def __init__(self, written: list[int], kernel_writes: list[weakref.ref[Tensor]]) -> None:
        self._written, self._kernel_writes = written, kernel_writes

    def __call__(self, leaves: list[Any], inputs: list[Tensor]) -> bool:
        bases = [id(links_of(x)[1] if type(x) is View else x) for x in inputs]
        if self._kernel_writes and not set(bases).isdisjoint(id(x()) for x in self._kernel_writes):
            return False
        if len(set(bases)) == len(bases):
            return True
        counts = Counter(bases)
        return all(counts[bases[place]] == 1 for place in self._written)


class SameVariables:
    """The inputs' variables are shared, and treat a gradient, as they did in the trace."""

    def __init__(self, variables: list[Variable | None], walks: bool) -> None:
        self._pattern, self._walks = _pattern_of(variables), walks

    def __call__(self, leaves: list[Any], inputs: list[Tensor]) -> bool:
        if _pattern_of(map(own_variable, inputs)) != self._pattern:
            return False
        return not (self._walks and (may_be_related(inputs) or is_differentiated(inputs)))


def _pattern_of(variables: Iterable[Variable | None]) -> list[object]:
    firsts: dict[Variable, int] = {}
    return [
        x and (firsts.setdefault(x, place), x.request, not x.hooks, x.buffer is None)
        for place, x in enumerate(variables)
    ]


def may_be_related(inputs: list[Tensor]) -> bool:
    """Whether a gradient might pass between inputs, which a trace takes to be unrelated."""
    nodes = tracked_nodes(inputs)
    return len(nodes) > 1 and not all(map(is_leaf, nodes))
