"""Knowing which positions of a value are constants: the forward twin of the mask of dead positions.

In `sqrt(where(mask, x, 0))` the constant has a tangent of zero, which must stay zero when a rule
multiplies it by infinity, or forward mode would give NaN where reverse mode gives a number. As in
reverse mode, the mask never depends on a tangent's values, and is built only when it is needed.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import switched
from pullback._engine.calling import tensor_of
from pullback._graph.node import Node, by_serial, is_recorded
from pullback._graph.tensor import Tensor

BOOL = np.dtype(bool)


class Varying:
    """The nodes of one forward walk that vary at some of their positions only."""

    def __init__(self) -> None:
        self._varying_inputs: dict[Node, dict[int, Any]] = {}
        self._masks: dict[Node, Tensor] = {}

    def __contains__(self, node: object) -> bool:
        return is_recorded(node) and node in self._varying_inputs

    def note_elementwise(self, node: Node, selectors: dict[int, Tensor | None]) -> None:
        """Each input that varies reaches the output where its selector holds, or everywhere."""
        partly = {i for i in selectors if node.inputs[i] in self}
        if (partly or len(selectors) == 1) and all(
            i in partly or selector is not None for i, selector in selectors.items()
        ):
            self._varying_inputs[node] = selectors

    def note_rearranged(self, node: Node, varies: dict[int, bool]) -> None:
        """`varies` has the inputs that are data, and not indices."""
        if not all(varies.values()) or any(node.inputs[i] in self for i in varies):
            self._varying_inputs[node] = varies

    def note_same(self, node: Node, other: Node) -> None:
        """The node has the tangent of another."""
        if other in self:
            self._varying_inputs[node], self._masks[node] = {}, self.mask_of(other)

    def mask_of(self, target: Node) -> Tensor:
        """Give a mask of the positions that vary, which broadcasts to the node's shape."""
        missing = [] if target in self._masks else [target]
        seen = set(missing)
        for node in missing:  # grows as it goes
            for parent in node.inputs:
                if parent in self and parent not in self._masks and parent not in seen:
                    seen.add(parent)
                    missing.append(parent)
        with switched(recording=False):
            for node in sorted(missing, key=by_serial):
                build = self._joined if node.op.kind == "elementwise" else self._moved
                self._masks[node] = build(node, self._varying_inputs[node])
        return self._masks[target]

    def _joined(self, node: Node, selectors: dict[int, Any]) -> Tensor:
        masks = []
        for position, selector in selectors.items():
            both = [m for m in (selector, self._masks.get(node.inputs[position])) if m is not None]
            masks.append(functools.reduce(prim.logical_and.apply, both))
        return functools.reduce(prim.add.apply, masks)

    def _moved(self, node: Node, varies: dict[int, Any]) -> Tensor:
        inputs = []
        for position, parent in enumerate(node.inputs):
            if position not in varies:
                inputs.append(tensor_of(parent, node))
            elif parent in self:
                inputs.append(prim.broadcast_to.apply(self._masks[parent], shape=parent.shape))
            else:
                device = parent.device if is_recorded(parent) else node.device
                shape = getattr(parent, "shape", ())
                inputs.append(prim.filled(shape, varies[position], BOOL, device))
        return prim.cast(node.op.apply(*inputs, **node.settings), BOOL)
