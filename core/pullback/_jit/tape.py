"""The list of ops that a tracer has put off, and its conversion to a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from pullback._graph.markers import source
from pullback._graph.node import NO_SETTINGS, Node, TracedNode, next_serial
from pullback._jit.layouts import Strided
from pullback._jit.signatures import Signature
from pullback._registry.plugins import plugins
from pullback.compiler._program import Term

if TYPE_CHECKING:
    from pullback._registry.backend import Array, Device
    from pullback.compiler import Plan, Runner

Entry: TypeAlias = tuple[Signature, tuple[int, ...]]
"""An op, and the positions on the tape of its operands. Equal tapes are the same program."""


class Promise(Strided):
    """The value at one position of a tape. It has a `value` once the tape has run."""

    __slots__ = ("__weakref__", "node", "position", "tape", "value")

    tape: list[Entry] | None
    position: int
    node: Node | None
    value: Array


def terms_of(tape: Sequence[Entry]) -> list[Term]:
    terms: list[Term] = []
    for signature, positions in tape:
        template, operands = signature.template, iter(positions)
        args = tuple(terms[next(operands)] if type(x) is Term else x for x in template.args)
        terms.append(template.on(args))
    return terms


def compile_plan(plan: Plan, device: Device) -> Runner | None:
    runner: Runner | None = plugins.hook.pullback_compile(plan=plan, backend=device.backend)
    return runner


def origin(node: Node) -> Node:
    """Skip the start of tracking, which has the value of the node before it."""
    while node.op is source and node.inputs and isinstance(node.inputs[0], Node):
        node = node.inputs[0]
    return node


def fresh_node(value: Array, device: Device, *, traced: bool = False, tracked: bool = True) -> Node:
    """A node that holds its value, and has nothing behind it."""
    node = Node()
    if traced:
        node = TracedNode()
        node.tracked, node.levels = tracked, ()
    node.op, node.inputs, node.settings, node.device = source, (), NO_SETTINGS, device
    node.value, node.shape, node.dtype = value, value.shape, value.dtype
    node.serial, node.step, node.variable = next_serial(), 0, None
    node.dropped = node.spent = False
    return node
