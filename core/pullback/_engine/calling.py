"""Calling one node's backward rule, and fitting what it returns to the node's inputs."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode
from pullback._graph import dispatch
from pullback._graph.node import Node, Pending, is_recorded
from pullback._graph.operands import convert
from pullback._graph.replay import replay
from pullback._graph.rules import OUT, BackwardRule, Formula
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, wrap
from pullback._primitives.partial import Cleared, Masked, Product, Selected
from pullback._speedups import twin
from pullback.errors import MissingRuleError, RuleError

Parts = list[tuple[int, Any]]
"""Gradients by the position of their input. Each is a tensor, or one of the partial forms."""

Reader = Callable[[int], Any] | None
"""Gives the value at a position, in place of the one that the node has saved."""

PARTIAL = (Selected, Cleared, Masked, Product)


def tensor_of(source: Any, consumer: Node) -> Any:
    """Give a node's value, or a constant input of `consumer`, as a rule sees it."""
    if not isinstance(source, Node):
        return source if type(source) in PYTHON_SCALARS else wrap(source, None, consumer.device)
    value = source.value
    if value is None:
        tracer = get_mode().tracer
        value = replay(source) if tracer is None else tracer.recall(source)
    if type(source.dtype) is tuple:
        return dispatch.outputs_of(source, value)
    return wrap(value, source, source.device)


def kept_value(source: Any, consumer: Node) -> Any:
    """`tensor_of`, but keep what had to be worked out, or later nodes would start from far back."""
    tensor = tensor_of(source, consumer)
    if is_recorded(source) and type(tensor) is Tensor and not isinstance(tensor._value, Pending):
        source.value = tensor._value
    return tensor


def tensor_at(node: Node, where: int) -> Any:
    return tensor_of(node if where == OUT else node.inputs[where], node)


def call_formula(formula: Formula, node: Node, g: Any, live: Any, read: Reader = None) -> Any:
    """Call a formula with the arguments that it names."""
    args, keywords = [g], dict(node.settings) if formula.takes_all_settings else {}
    for what, where, keyword in formula.reads:
        if what == "live":
            argument = live
        elif what == "setting":
            if where not in node.settings:
                continue  # the rule has a default of its own, or Python will name what is missing
            argument = node.settings[where]
        elif type(where) is slice:
            argument = tuple([_part(node, what, i, read) for i in range(len(node.inputs))[where]])
        else:
            argument = _part(node, what, where, read)
        if keyword == "*":
            args += argument
        elif keyword:
            keywords[keyword] = argument
        else:
            args.append(argument)
    return formula.function(*args, **keywords)


def _part(node: Node, what: str, where: int, read: Reader) -> Any:
    if what != "value":
        return getattr(node.inputs[where], what, () if what == "shape" else None)
    return read(where) if read else tensor_of(node if where == OUT else node.inputs[where], node)


@twin
def apply_rule(node: Node, g: Any, live: Any, wanted: Container[int], read: Reader = None) -> Parts:
    """Give (position, gradient) for the wanted inputs that have one, not yet fitted to them."""
    rule: BackwardRule = node.op._rules["backward"]
    conjugate = rule.holomorphic and _is_complex(node.dtype)
    if conjugate:
        g = tuple(map(prim.conj, g)) if type(g) is tuple else prim.conj(g)
    results = None
    if rule.joint is not None:
        results = _one_for_each_input(node, call_formula(rule.joint, node, g, live, read))
    parts = []
    for i in range(len(node.inputs)):
        if i not in wanted:
            continue
        if results is not None:
            part = results[i]
        else:
            formula = formula_for(node, rule, i)
            part = formula and call_formula(formula, node, g, live, read)
        if part is not None:
            part = part if type(part) is Tensor else _as_gradient(node, i, part)
            parts.append((i, _conjugated(part) if conjugate else part))
    return parts


def _is_complex(dtype: Any) -> bool:
    return any(map(_is_complex, dtype)) if type(dtype) is tuple else dtype.kind == "c"


def _conjugated(part: Any) -> Any:
    if type(part) is Tensor:
        return prim.conj(part)
    if type(part) is not Product:  # which is real
        part.g = prim.conj(part.g)
    return part


def formula_for(node: Node, rule: BackwardRule, position: int) -> Formula | None:
    if position not in rule.parts:
        name = node.op.name
        raise MissingRuleError(
            f"{name} has no backward rule for its input {_name_of(node, position)}, and a gradient "
            f"must flow through it. Give it one with @{name}.backward (see pb.op), or detach() "
            "that input."
        )
    return rule.parts[position]


def _name_of(node: Node, position: int) -> str:
    names = node.op.inputs
    return repr(names[position]) if position < len(names) - node.op.variadic else str(position)


def _one_for_each_input(node: Node, results: Any) -> Any:
    count = len(node.inputs)
    if not isinstance(results, tuple | list):
        results = (results,)
    if len(results) != count:
        raise RuleError(
            f"{node.op.name}: its backward rule returned {len(results)} gradient(s) for {count} "
            "input(s). Return a tuple with one for each input, and None for no gradient."
        )
    return results


def _as_gradient(node: Node, position: int, result: object) -> Any:
    if type(result) in PARTIAL:
        return result
    try:
        if isinstance(result, tuple):
            raise TypeError("a rule for one input returns one gradient")
        return convert(result, node.inputs[position].device)
    except TypeError as error:
        raise RuleError(
            f"{node.op.name}: its backward rule returned a {type(result).__name__} for input "
            f"{_name_of(node, position)}: {error}"
        ) from error


def fit(node: Node, position: int, g: Tensor) -> Tensor:
    """Undo the broadcasting and the casts that an input went through."""
    parent = node.inputs[position]
    if g._device is not parent.device:
        g = g.to(parent.device)
    if (shape := g._value.shape) != parent.shape:
        if not _came_from_broadcasting(node, parent.shape, shape):
            raise RuleError(
                f"{node.op.name}: its backward rule returned shape {g.shape} for input "
                f"{_name_of(node, position)}, which has shape {parent.shape}."
            )
        g = prim.sum_to(g, parent.shape)
    return g if g._value.dtype is parent.dtype else prim.cast(g, parent.dtype)


def _came_from_broadcasting(node: Node, shape: tuple[int, ...], got: tuple[int, ...]) -> bool:
    if len(got) < len(shape):
        return False
    if got == node.shape and node.op.kind == "elementwise":
        return True
    padded = (1,) * (len(got) - len(shape)) + shape
    if any(own not in (1, size) for own, size in zip(padded, got, strict=True)):
        return False
    if got == node.shape or node.op is prim.setitem or node.op is prim.add_at:
        return True
    outputs = node.shape if type(node.dtype) is tuple else (node.shape,)
    others = [s for s in (getattr(x, "shape", ()) for x in node.inputs) if s != shape]
    if not others:  # there was nothing to broadcast with
        return got in outputs
    sizes = {size for other in (*outputs, *others) for size in other}
    return all(own == size or size in sizes for own, size in zip(padded, got, strict=True))
