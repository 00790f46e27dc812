"""Choosing the nodes that a walk visits."""

from __future__ import annotations

from collections.abc import Iterable

from pullback._graph.node import EXPIRED, Node, TracedNode, by_serial, expired
from pullback._speedups import twin


def program_behind(node: Node) -> Node | None:
    """If the node is one output of a program that is recorded as one op, give that op's node."""
    is_output = node.op is node.op._pick and node.inputs and node.inputs[0].op._holds_program
    return node.inputs[0] if is_output else None


def expose(node: Node) -> None:
    """Make sure that every use of a node's value is an edge, before its gradient is looked at."""
    if (whole := program_behind(node)) is not None and whole.inputs:
        whole.settings["body"].unfold(whole)


def tracked_inputs(node: Node) -> list[Node]:
    """List the nodes to which a gradient goes next. For a program, that depends on the output."""
    inputs = node.inputs
    if (whole := program_behind(node)) is not None:
        inputs = tuple(
            [whole.inputs[i] for i in whole.settings["body"].reach[node.settings["position"]]]
        )
    return [x for x in inputs if isinstance(x, Node) and x.tracked]


def reached_from(roots: list[Node], since: int = 0) -> list[Node]:
    """List `tracked_ancestry`, without what only the other outputs of a program lead to."""
    order = tracked_ancestry(roots, since)[0]
    if not any(node.op._holds_program and node.settings["body"].is_selective for node in order):
        return order
    reached: set[Node | None] = set(roots)
    for node in reversed(order):
        if node in reached and not node.op._holds_program:
            reached.update((program_behind(node), *tracked_inputs(node)))
    return [node for node in order if node in reached]


@twin
def tracked_ancestry(roots: Iterable[Node], since: int = 0) -> tuple[list[Node], bool]:
    """List the tracked nodes that lead to `roots`, oldest first, from serial `since` on.

    Also say whether a tracked node older than that was met.
    """
    seen = set(roots)
    found = [node for node in seen if node.serial >= since]
    met_older = len(found) < len(seen)
    for node in found:  # grows as it goes
        for parent in node.inputs:
            kind = type(parent)
            if (kind is Node or (kind is TracedNode and parent.tracked)) and parent not in seen:
                seen.add(parent)
                if parent.serial >= since:
                    found.append(parent)
                else:
                    met_older = True
    found.sort(key=by_serial)
    return found, met_older


@twin
def leading_to(order: list[Node], targets: Iterable[Node]) -> list[Node]:
    """Keep, of nodes that are listed oldest first, the targets and what depends on them."""
    useful = set(targets)
    for node in order:
        if node.inputs is EXPIRED and node not in useful:
            raise expired(node)
        for parent in node.inputs:
            if (type(parent) is Node or type(parent) is TracedNode) and parent in useful:
                useful.add(node)
                break
    return [node for node in order if node in useful]


def nodes_between(sources: Iterable[Node], roots: Iterable[Node], since: int) -> list[Node]:
    """List, oldest first, the nodes on a path from a source to a root, from serial `since` on."""
    return leading_to(tracked_ancestry(roots, since)[0], sources)
