"""Stopping at the first NaN or infinity."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pullback._base.blocks import ModeChange
from pullback._base.mode import Mode, get_mode
from pullback._debug import history
from pullback._graph.markers import identity
from pullback._graph.node import Node
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, is_tracked, tracked_nodes
from pullback._graph.tracer import Tracer
from pullback._registry.backend import Array, Device

NAN, INFINITY = "NaN", "infinity"


class Debugger(Tracer):
    """Looks at each result."""

    def __init__(self, parent: Tracer | None, stop: bool) -> None:
        super().__init__(parent.parent if isinstance(parent, Debugger) else parent)
        self._stop = stop

    def apply(self, op: Op, operands: list[Any], settings: dict[str, Any], device: Device) -> Any:
        with np.errstate(all="ignore") if self._stop else contextlib.nullcontext():
            result = self.parent.apply(op, operands, settings, device)
        outputs = result if isinstance(result, tuple) else (result,)
        line = history.users_line()
        for output in outputs:
            if (node := output._node) is not None:
                history.lines[node] = line
                if outputs is result and node.inputs:  # it picks from the op's own node
                    history.lines[node.inputs[0]] = line
        if get_mode().watch is None:  # a rule may make NaN on the way, and then mask it
            self._note_cuts(op, operands, outputs, line)
            if self._stop:
                self._check_forward(op, operands, outputs, line)
        return result

    def _note_cuts(self, op: Op, operands: list[Any], outputs: Any, line: history.Line) -> None:
        tensors = [x for x in operands if isinstance(x, Tensor)]
        earlier = [cut for x in tensors for cut in history.cuts.behind(x)]
        tracked = tracked_nodes(tensors)
        for output in outputs:
            found = list(earlier)
            if tracked and not is_tracked(output):
                if get_mode().recording:
                    how = f"{op.name} gave {output.dtype}, which has no gradient"
                elif op is identity:
                    how = "it was detached"
                else:
                    how = f"{op.name} ran with recording paused (no_grad or pause)"
                variables = frozenset().union(*map(history.variables_behind, tracked))
                found.append(history.Cut(variables, how, line))
            history.cuts.note(output, found)

    def _worst(self, things: Any) -> str | None:
        found = set()
        for thing in things:
            if isinstance(thing, Tensor) and thing.dtype.kind in "fc":
                backend = thing._device.backend
                check = backend.bind(_anomaly, thing._device)
                found.add(check(self.parent.read(thing._plain()), backend.namespace))
            elif isinstance(thing, float | complex):
                found.add(_anomaly(thing, np))
        return NAN if NAN in found else INFINITY if INFINITY in found else None

    def _check_forward(self, op: Op, operands: list[Any], outputs: Any, line: Any) -> None:
        made = self._worst(outputs) if operands else None
        if made is None:
            return
        given = self._worst(operands)
        if made == INFINITY and given:  # one that the user wrote, such as a mask of -inf
            return
        what = "was given a NaN from outside this block" if given == NAN else f"made {made}"
        raise FloatingPointError(f"{op.name} {what}, in the forward pass.\n  {line}")

    def pulled(self, node: Node, gradients: Mapping[Node, Any]) -> None:
        self.parent.pulled(node, gradients)
        if not self._stop:
            return
        parents = [p for p in node.inputs if isinstance(p, Node) and p in gradients]
        if made := self._worst(gradients[parent] for parent in parents):
            what = f"the gradient that {node.op.name} passed back holds {made}"
            raise FloatingPointError(f"{what}, in the backward pass.{_where(node)}")

    def pushed(self, node: Node, tangent: Any) -> None:
        if self._stop and (made := self._worst(tangent if type(tangent) is tuple else (tangent,))):
            raise FloatingPointError(f"the tangent of {node.op.name} holds {made}.{_where(node)}")


def _where(node: Node) -> str:
    return history.at(node) or " Run the forward pass in this block too, to see its line."


def _anomaly(value: Array | complex, xp: Any) -> str | None:
    if xp.isfinite(value).all():
        return None
    return NAN if xp.isnan(value).any() else INFINITY


class _Detecting(ModeChange):
    def _begin(self) -> Callable[[Mode], Mode]:
        def change(mode: Mode) -> Mode:
            return mode.but(tracer=Debugger(mode.tracer, **self._changes))

        return change


def detect_anomaly(stop: bool = True) -> ModeChange:
    """Raise `FloatingPointError` at the first NaN or infinity, with its op and the user's line.

    The block also remembers lines for `explain` and `draw`. With `stop=False` it does only that.
    """
    return _Detecting(stop=stop)
