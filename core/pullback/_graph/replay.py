"""Working out a missing value from its recipe."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._graph.node import EXPIRED, Node, by_serial, expired
from pullback._graph.ownership import holders

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._registry.backend import Device


def replay(target: Node) -> Any:
    """Return the node's value, running again as much of the graph as that takes.

    Values that were saved once are saved again on the way, or a backward that asks for them from
    last to first would take quadratic time.
    """
    values: dict[Node, Any] = {}
    recipes: dict[Node, tuple[Any, ...]] = {}  # held here, since another thread may cut a node
    uses: collections.Counter[Node] = collections.Counter([target])
    queue = [target]
    for node in queue:  # grows as it goes
        if (value := node.value) is not None:
            values[node] = value
            continue
        recipes[node] = inputs = node.inputs
        if inputs is EXPIRED:
            raise expired(node)
        for parent in inputs:
            if isinstance(parent, Node):
                uses[parent] += 1
                if uses[parent] == 1:
                    queue.append(parent)

    with np.errstate(all="ignore"):  # the first run has warned already
        for node in sorted(recipes, key=by_serial):
            arrays = [values[p] if isinstance(p, Node) else p for p in recipes[node]]
            for parent in recipes[node]:
                if isinstance(parent, Node):
                    uses[parent] -= 1
                    if not uses[parent]:
                        del values[parent]
            values[node] = value = run_kernel(node.op, node.device, arrays, node.settings)
            if node.dropped:
                node.value = value
            del value
    return values[target]


def run_kernel(op: Op, device: Device, arrays: list[Any], settings: Settings) -> Any:
    """Run an op on raw arrays, in the memory of the first if nothing but the list holds it."""
    if op._overwrites and holders(arrays[0]) == 1 and device.backend.owns(arrays[0]):
        return op._overwriting[device](*arrays, **settings)
    return op._kernels[device](*arrays, **settings)
