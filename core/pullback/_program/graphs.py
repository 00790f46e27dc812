"""Reading a program off nodes that have been recorded already."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pullback._graph.markers import identity, pick, source
from pullback._graph.node import NO_SETTINGS, Node
from pullback._graph.tensor import PYTHON_SCALARS
from pullback._program.calls import Argument, find_call
from pullback._program.program import Builder, Program
from pullback._registry.types import NUMBER, ArrayType, type_of


class GraphProgram:
    """The program of some nodes, listed oldest first.

    Whatever else they read is an input: an older node, a raw array, or a Python float. So two
    segments of one loop give equal programs.
    """

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._builder = Builder()
        self.numbers: dict[Node, Any] = {}
        """Each node's value in the program, or the tuple of them."""
        self.given: list[tuple[Any, Node]] = []
        """What each input stands for, and the node that reads it."""
        self._constants: dict[int, int] = {}  # by id
        for node in nodes:
            self.numbers[node] = self._add(node)
        self.program: Program = self._builder.program(self.numbers[node] for node in outputs)

    def _add(self, node: Node) -> Any:
        if node.op is pick and node.inputs[0] in self.numbers:
            return self.numbers[node.inputs[0]][node.settings["position"]]
        op, settings, operands = node.op, node.settings, node.inputs
        if op is source:  # of a transform, which has no part in the values
            op, settings, operands = identity, NO_SETTINGS, operands or (node.value,)
        args: list[Argument] = []
        inputs = []
        for operand in operands:
            if type(operand) in PYTHON_SCALARS and type(operand) is not float:
                args.append(operand)
            else:
                inputs.append(self._number_of(operand, node))
                args.append(self._builder.types[inputs[-1]])
        call = find_call(op, args, settings, node.device)
        several = type(node.dtype) is tuple
        if call.results is None or call.is_checked:
            types = tuple(map(ArrayType, node.shape, node.dtype)) if several else node
            call = call.giving(types)
        outputs = self._builder.add(call, inputs, node.tracked)
        return outputs if several else outputs[0]

    def _number_of(self, operand: Any, reader: Node) -> int:
        known: dict[Any, int] = self.numbers if isinstance(operand, Node) else self._constants
        key = operand if isinstance(operand, Node) else id(operand)
        if key not in known:
            self.given.append((operand, reader))
            device = operand.device if isinstance(operand, Node) else reader.device
            like = NUMBER if type(operand) is float else type_of(operand, device)
            known[key] = self._builder.input(like)
        return known[key]
