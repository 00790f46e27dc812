"""An op that holds a program: many ops under one node, with derivatives that come from theirs.

No rule is written a second time. A derivative evaluates the program again on fresh nodes, and takes
the usual walk over those. `jit` traces and compiles that very code.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pullback._base.mode import get_mode, switched
from pullback._engine.calling import Parts
from pullback._engine.reverse import pull
from pullback._engine.tangents import push
from pullback._graph import dispatch
from pullback._graph.ancestry import nodes_between, tracked_ancestry
from pullback._graph.markers import identity, pick, start_tracking
from pullback._graph.node import NO_SETTINGS, Node, is_recorded, next_serial
from pullback._graph.op import Op
from pullback._graph.scope import check_not_escaped
from pullback._graph.tensor import Tensor, is_tracked, wrap
from pullback._graph.tracer import current_tracer
from pullback._program.calls import Call
from pullback._program.flow import dependence, has_foreign_rules, set_bits
from pullback._program.program import Equation, Program, evaluate, operand_numbers
from pullback._registry.backend import Array, Device

Input = Tensor | float
Optionals = Sequence[Tensor | None]
Gradients = tuple[Optionals, Optionals, dict[int, list[Any]]]
"""For some inputs, their gradients and masks; and by position, terms that are not written out."""
_Output = tuple[int, int, int, dict[str, int] | None, tuple[int, ...], Any]
"""An output's place in a list of tensors, its position and that of its node, and that node's
settings (None if it has no gradient), shape and dtype."""

LARGE = 4096
"""From this many elements on, a slice or a low-rank term of a gradient is best added up outside."""


class Subprogram:
    """A program, and which of its inputs and outputs gradients flow through.

    Args:
        saved: The values that a derivative takes as they were, and does not compute again. They
            must be outputs, and include those of each impure op that a gradient depends on.
        recomputed: The values that it computes only at the moment that it needs them.
    """

    def __init__(
        self,
        program: Program,
        tracked_inputs: Sequence[bool],
        tracked_outputs: Sequence[bool],
        device: Device,
        saved: Collection[int] = (),
        recomputed: Collection[int] = (),
    ) -> None:
        self.program, self.device, self._recomputed = program, device, recomputed
        self.op = _PURE if all(equation.call.pure for equation in program.equations) else _IMPURE
        firsts = {n: position for position, n in reversed([*enumerate(program.outputs)])}
        self.saved = {n: position for n, position in sorted(firsts.items()) if n in saved}
        bits = dependence(program, tracked_inputs)
        masks = [
            bits.get(n, 0) * flows
            for n, flows in zip(program.outputs, tracked_outputs, strict=True)
        ]
        positions = {mask: set_bits(mask) for mask in set(masks)}
        self.reach = [positions[mask] for mask in masks]
        """For each output, the inputs to which its gradient goes."""
        self.is_selective = len(positions.keys() - {0}) > 1
        reached = {i for each in positions.values() for i in each}
        self._is_reached = [i in reached for i in range(len(program.inputs))]
        self.has_foreign_rules = any(map(has_foreign_rules, program.equations))
        self._settings = {"body": self}
        self.calls: dict[object, Call] = {}
        types = [program.types[n] for n in program.outputs]
        self._shapes, self._dtypes = tuple(x.shape for x in types), tuple(x.dtype for x in types)
        flowing = [n for n, mask in zip(program.outputs, masks, strict=True) if mask]

        def output(place: int, position: int) -> _Output:
            first = firsts[program.outputs[position]]  # outputs of one value share a node
            first = first if masks[first] and masks[position] else position
            settings = {"position": first} if masks[position] else None
            return place, position, first, settings, types[position].shape, types[position].dtype

        in_order = sorted(range(len(masks)), key=program.outputs.__getitem__)  # as `unfold` needs
        self._in_order = [output(n, n) for n in in_order]
        self._saved_outputs = [output(*pair) for pair in enumerate(self.saved.values())]
        self._differentiable = program.with_outputs(flowing).pruned(keep_impure=False)

    def run(self, arrays: Sequence[Any]) -> tuple[Array, ...]:
        return tuple(evaluate(self.program, arrays, Equation.run))

    def record(
        self, inputs: Sequence[Input], values: tuple[Array, ...], count: int
    ) -> list[Tensor]:
        """Put the values under one node, and give the first `count` as tensors."""
        mode = get_mode()
        parents = []
        x: Any
        for x, is_reached in zip(inputs, self._is_reached):  # noqa: B905 (a keyword is slow)
            if type(x) is float:
                parents.append(x)
            elif is_reached and (parent := x._node) is not None:
                if parent.scopes and parent.scopes is not mode.scopes:
                    check_not_escaped(parent)
                if parent.value is None:
                    parent.value = x._value
                parents.append(parent)
            else:
                parents.append(x._value)
        node = Node()
        node.op, node.inputs, node.settings = self.op, tuple(parents), self._settings
        node.shape, node.dtype, node.device = self._shapes, self._dtypes, self.device
        node.serial, node.step, node.scopes = next_serial(), mode.step, mode.scopes
        node.value, node.variable = values if self.saved or self.op is _IMPURE else None, None
        node.dropped = node.spent = False
        node.outputs = [None] * len(values)
        return self._outputs(node, values, self._in_order, count)

    def _outputs(
        self, node: Node, values: Sequence[Array], outputs: Iterable[_Output], count: int
    ) -> list[Tensor]:
        """`dispatch.outputs_of` for those of these outputs whose places are under `count`."""
        tensors: list[Any] = [None] * count
        inputs, device, references = (node,), self.device, node.outputs
        for place, position, first, settings, shape, dtype in outputs:
            if place >= count:
                continue
            reference = references[first]
            child = None if reference is None else reference()
            if child is None and settings:
                child = Node()
                child.op, child.inputs, child.settings = pick, inputs, settings
                child.shape, child.dtype, child.device = shape, dtype, device
                child.serial, child.step, child.scopes = next_serial(), node.step, node.scopes
                child.value = child.variable = None
                child.dropped = child.spent = False
                references[first] = weakref.ref(child)
            tensors[place] = wrap(values[position], child, device)
        return tensors

    def operands(
        self, node: Node, *, attached: bool, with_saved: bool = True
    ) -> tuple[list[Input], list[Tensor]]:
        """Give a node's inputs and its saved values. If `attached`, they have their nodes."""
        recall, device = current_tracer().recall, self.device
        inputs: list[Input] = []
        for x in node.inputs:
            if is_recorded(x):
                inputs.append(
                    wrap(recall(x) if x.value is None else x.value, x if attached else None, device)  # type: ignore[arg-type]
                )
            else:
                inputs.append(x if type(x) is float else wrap(x, None, device))
        if not (self.saved and with_saved):
            return inputs, []
        values: Any = recall(node) if node.value is None else node.value
        if attached:
            return inputs, self._outputs(node, values, self._saved_outputs, len(self.saved))
        return inputs, [wrap(values[n], None, device) for n in self.saved.values()]

    def expand(
        self, inputs: Sequence[Input], saved: Sequence[Tensor], positions: Collection[int]
    ) -> tuple[dict[int, Node], list[Tensor | None]]:
        """Record the ops one by one, from a fresh node for each input at these positions.

        Give those nodes, and the outputs that have a gradient.
        """
        known, tracer = dict(zip(self.saved, saved, strict=True)), current_tracer()

        def apply(equation: Equation, operands: list[Any]) -> Sequence[Tensor]:
            if equation.outputs[0] in known:
                return record_known(equation, operands, [known[n] for n in equation.outputs])
            results = equation.apply(operands)
            if equation.outputs[0] in self._recomputed and (node := results[0]._node):
                tracer.drop(node)
            return results

        with switched(recording=True):
            fresh: list[Any] = list(inputs)
            for i in positions:
                fresh[i] = start_tracking(fresh[i])
            found = iter(evaluate(self._differentiable, fresh, apply))
        return {i: fresh[i]._node for i in positions}, [
            next(found) if x else None for x in self.reach
        ]

    def unfold(self, node: Node) -> None:
        """Put the program's own ops under the nodes of its outputs, as if it had run eagerly.

        One output may feed another, and a gradient that is read or hooked there must see that.
        """
        outputs = (reference and reference() for reference in node.outputs)
        picks = {
            n: x for n, x in zip(self.program.outputs, outputs, strict=True) if isinstance(x, Node)
        }
        picks = {n: x for n, x in picks.items() if x.op is pick and x.inputs}
        since, made_after = next_serial(), dict[Node, int]()

        def apply(equation: Equation, operands: list[Any]) -> Sequence[Tensor]:
            if equation.outputs[0] in known:
                results = record_known(equation, operands, [known[n] for n in equation.outputs])
            else:
                results = equation.apply(operands)
            return [*map(adopt, equation.outputs, results)]

        def adopt(n: int, y: Tensor) -> Tensor:
            if (child := picks.get(n)) is None or not is_tracked(y):
                return y
            child.op, child.inputs, child.settings = identity, (y._node,), NO_SETTINGS
            made_after[child] = next_serial()
            return wrap(y._value, child, self.device)

        with switched(tracer=None, watch=None, recording=True, scopes=node.scopes, step=node.step):
            inputs = self.operands(node, attached=True, with_saved=False)[0]
            known = dict(zip(self.saved, self.operands(node, attached=False)[1], strict=True))
            evaluate(self._differentiable, [*map(adopt, self.program.inputs, inputs)], apply)  # type: ignore[arg-type]
        # A serial is a place in the order of the graph, so the new nodes go between the old ones.
        new = tracked_ancestry([x.inputs[0] for x in made_after], since)[0]
        order = sorted({*new, *made_after}, key=lambda x: made_after.get(x, x.serial))
        serial = node.serial
        for each in order:
            is_in_place = each in made_after and serial < each.serial <= node.serial + len(
                node.outputs
            )
            each.serial = serial = each.serial if is_in_place else serial + 1 / (len(order) + 1)  # type: ignore[assignment]

    def gradients(
        self,
        inputs: Sequence[Input],
        saved: Sequence[Tensor],
        heads: Optionals,
        lives: Optionals,
        positions: Sequence[int],
    ) -> Gradients:
        """Give the gradients of the inputs at these positions."""
        since, masks = next_serial(), dict[Node, Tensor]()
        sources, outputs = self.expand(inputs, saved, positions)
        seeds = [
            (y._node, g, live)
            for y, g, live in zip(outputs, heads, lives, strict=True)
            if y is not None and g is not None and y._node is not None and y._node.tracked
        ]
        order = nodes_between(sources.values(), [x[0] for x in seeds], since)
        apart: dict[Node, list[Any]] = {
            x: [] for x in sources.values() if math.prod(x.shape) >= LARGE
        }
        record = get_mode().recording
        found = pull(order, seeds, set(sources.values()), record=record, masks=masks, apart=apart)
        partial = {i: apart[x] for i, x in sources.items() if apart.get(x)}
        return [*map(found.get, sources.values())], [*map(masks.get, sources.values())], partial

    def pull(
        self, node: Node, heads: Optionals, lives: Optionals, positions: Collection[int]
    ) -> tuple[Parts, dict[int, Tensor | None]]:
        """Serve as the node's backward rule. An output that was not used has the head None."""
        mode, wanted = get_mode(), sorted(positions)
        inputs, saved = self.operands(node, attached=mode.recording or mode.tracer is not None)
        parts, masks, partial = self.compute_gradients(inputs, saved, heads, lives, wanted)
        found: Parts = [(i, x) for i, x in zip(wanted, parts, strict=True) if x is not None]
        found += [(i, part) for i, terms in partial.items() for part in terms]
        return found, dict(zip(wanted, masks, strict=True))

    def compute_gradients(self, *arguments: Any) -> Gradients:
        """`gradients`, by whatever means."""
        return self.gradients(*arguments)


def values_read(
    program: Program, tracked_inputs: Sequence[bool], recomputed: Collection[int] = ()
) -> set[int]:
    """Give the values that the ops' rules read, and those that views and `recomputed` ones need."""
    flows = dependence(program, tracked_inputs)
    read: set[int] = set()
    for equation in reversed(program.equations):
        call = equation.call
        if call.op.view and not read.isdisjoint(equation.outputs):
            read.update(equation.inputs)
        if any(flows.get(n) for n in equation.outputs):
            operands = operand_numbers(equation)
            *inputs, out = call.op._saves[tuple([bool(flows.get(n)) for n in operands])]
            read.update(n for n, is_saved in zip(operands, inputs, strict=True) if is_saved)
            read.update(equation.outputs if out else ())
        if any(n in recomputed for n in equation.outputs):
            read.update(equation.inputs)
    return read


def record_known(
    equation: Equation, operands: list[Any], results: list[Tensor]
) -> Sequence[Tensor]:
    """Record an equation whose results are known, and do not run it."""
    if not (equation.tracked and any(type(x) is Tensor and is_tracked(x) for x in operands)):
        return results
    tracer, call = current_tracer(), equation.call
    values = tuple(tracer.handle(result)._value for result in results)
    value = values if call.several else values[0]
    made = dispatch.record(call.op, operands, call.settings, call.device, value, traced=True)
    tracer.remember(made[0]._node.inputs[0] if call.several else made._node, value)
    return made if call.several else (made,)


def _forward(*inputs: Array, body: Subprogram) -> tuple[Array, ...]:
    with switched(tracer=None):
        return body.run(inputs)


def _tangent(
    tangents: Optionals, out: Sequence[Tensor], *inputs: Input, body: Subprogram
) -> Optionals:
    since = next_serial()
    given = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
    sources, outputs = body.expand(inputs, [out[n] for n in body.saved.values()], given)
    nodes = [y._node if y is not None and is_tracked(y) else None for y in outputs]
    seeds = {sources[i]: tangent for i, tangent in given.items()}
    order = nodes_between(seeds, filter(None, nodes), since)
    found = push(order, seeds, set(filter(None, nodes)), record=get_mode().recording)
    return [None if node is None else found.get(node) for node in nodes]


def _declare(pure: bool) -> Op:
    op = Op(_forward, name="program", pure=pure, fixed_shape=True, trusted=True)
    op.tangent(_tangent)
    op._holds_program = True
    op._pull = lambda node, heads, lives, positions, masked: node.settings["body"].pull(
        node, heads, lives, positions
    )
    return op


_PURE, _IMPURE = _declare(True), _declare(False)
