"""The op that runs a step while a flag holds, and counts the steps.

Near its inputs it is a scan of that many steps. So each derivative is that of a scan, put off until
the count is known: a `Counted` op, whose own derivatives and batches are such ops again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import switched
from pullback._compiler.executable import Executable
from pullback._compiler.flow import lower_loop, run_loop
from pullback._engine.calling import kept_value
from pullback._graph import dispatch
from pullback._graph.tensor import Tensor, wrap
from pullback._loops import derivatives
from pullback._loops.branches import either
from pullback._loops.derivatives import all_gradients, as_pulled, packed, unpacked
from pullback._loops.ops import (
    FlowOp,
    Tensors,
    empty_batches,
    staged,
    staged_loop,
)
from pullback._loops.scans import batched_step, mapped_inputs, scan
from pullback._ops.arrays import reductions
from pullback._primitives.basic import batch_size, with_batch_axis
from pullback._program.flow import Flow, Loop, Narrowed, compile_at_once
from pullback._program.program import evaluate
from pullback._registry.types import ArrayType, dense_type
from pullback._transforms.mapping import vmap
from pullback.errors import RuleError

if TYPE_CHECKING:
    from pullback._graph.node import Node
    from pullback._graph.op import Pulled
    from pullback._registry.backend import Array, Backend, Device

COUNT = 1
"""The position, among the carried values, of the number of steps so far. The flag comes before."""
_MAX_LENGTHS = 32


def _forward(*inputs: Array, body: Loop, device: Device, backend: Backend) -> tuple[Array, ...]:
    return run_loop(body, inputs, None, False)


def _step_if(loop: Loop, takes: Tensor, inputs: Tensors) -> Tensors:
    branches = [lambda _, *xs: evaluate(loop.step, xs), lambda _, *xs: xs[: loop.carried]]
    return either(branches, [takes, *inputs])(takes, *inputs)


def _batch(mapped: Sequence[bool], *inputs: Tensor, body: Loop, device: Device) -> Tensors:
    if not (size := batch_size(mapped, inputs)):
        return empty_batches(body.result_types(), device)
    count, wide = body.carried, mapped_inputs(body, mapped)
    carried = [with_batch_axis(inputs[n], mapped[n] or not wide[n], size) for n in range(count)]
    step, has_batch = batched_step(body, wide, size)
    if wide[0]:  # each example has its own flag and count, and the batch goes on while any does
        each = vmap(lambda *xs: _step_if(body, xs[0], xs), [0 if has else None for has in wide])

        def step(carried: Tensors, rows: Tensors, fixed: Tensors) -> Tensors:
            new = each(*carried[2:], *fixed)
            return [reductions.any(new[0]), carried[COUNT] + 1, *new]

        carried[:0] = reductions.any(carried[0]), prim.filled((), 0, np.int64, device)
    with switched(recording=True):
        loop, captured = body.derived_by_rules(
            ("batch", (*wide,), size),
            lambda: staged_loop(step, carried, [], inputs[count:], device, until=True),
        )
    found = repeat(loop, [*carried, *inputs[count:], *captured])[-count:]
    return [with_batch_axis(y, has, size) for y, has in zip(found, has_batch, strict=True)]


class Counted(Flow):
    """`function(length, inputs)`, where `length` is the largest element of the first input."""

    def __init__(
        self,
        loop: Loop,
        function: Callable[[int, Tensors], Tensors],
        inputs: Tensors,
        results: Sequence[Tensor | ArrayType],
        reach: list[tuple[int, ...]] | None = None,
    ) -> None:
        super().__init__([], loop.device)
        self.loop, self.function, self.is_pure = loop, function, loop.is_pure
        self.has_foreign_rules = loop.has_foreign_rules
        self._results = [dense_type(y, loop.device) for y in results]
        floating = tuple(i for i, x in enumerate(inputs) if x.dtype.kind in "fc")
        self.reach = reach or [floating * (y.dtype.kind in "fc") for y in results]
        self._count = len(inputs)
        self._compiled: dict[int, tuple[Executable, list[Array]]] = {}

    def __repr__(self) -> str:
        return f"<a derivative of {self.loop!r}>"

    def result_types(self, **settings: Any) -> list[ArrayType]:
        return self._results

    def _narrowed(self, wanted: set[int]) -> Narrowed:
        return Narrowed(self, [*range(self._count)], [*range(len(self._results))])

    def run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        length = int(np.max(self.device.backend.to_host(arrays[0]), initial=0))
        inputs = [wrap(x, None, self.device) for x in arrays]
        with switched(tracer=None, watch=None, scopes=(), recording=False):
            if self.has_foreign_rules or not self.is_pure:
                return tuple(y._value for y in self.function(length, inputs))
            # A trace leaves out what nothing uses, such as the example that a `vmap` runs first.
            if (compiled := self._compiled.get(length)) is None:
                (program,), captured = staged(
                    [lambda *xs: self.function(length, xs)], inputs, self.device
                )
                if self.compiles_at_once:
                    compile_at_once(program)
                compiled = Executable(program, None), [x._value for x in captured]
                if len(self._compiled) >= _MAX_LENGTHS:
                    self._compiled.clear()
                self._compiled[length] = compiled
            return tuple(compiled[0].run([*arrays, *compiled[1]]))

    def then(
        self,
        key: Hashable,
        function: Callable[[int, Tensors], Tensors],
        inputs: Tensors,
        results: Sequence[Tensor | ArrayType],
    ) -> Tensors:
        """Apply another such op."""
        return _counted(
            self.derived(key, lambda: Counted(self.loop, function, inputs, results)), inputs
        )


def _as_scan(loop: Loop, inputs: Tensors, outputs: Tensors) -> tuple[Counted, list[Tensor]]:
    """Give the loop as a function of its count and its inputs, and those."""
    count, end = loop.carried, 1 + len(inputs)

    def function(length: int, xs: Tensors) -> Tensors:
        steps, *own = xs[:end]
        if steps._node is None or not steps._node.levels:
            found = scan(
                loop.derived("scan", lambda: loop.but(loop.step, until=False)), own, length
            )
        else:  # each example has a count of its own

            def step(carried: Tensors, rows: Tensors, fixed: Tensors) -> Tensors:
                return _step_if(loop, carried[COUNT] < fixed[0], [*carried, *fixed[1:]])

            fixed = [steps, *own[count:]]
            with switched(recording=True):
                ragged, _ = loop.derived(
                    "ragged", lambda: staged_loop(step, own[:count], [], fixed, loop.device)
                )
            found = scan(ragged, [*own[:count], *fixed], length)
        for again, first in zip(found[COUNT:], xs[end + COUNT :], strict=False):
            _check_repeated(loop, again, first)
        return found

    every = [outputs[COUNT], *inputs, *(() if loop.is_pure else outputs)]
    reach = [tuple(i + 1 for i in each) for each in loop.reach]
    return loop.derived("counted", lambda: Counted(loop, function, every, outputs, reach)), every


def _check_repeated(loop: Loop, again: Tensor, first: Tensor) -> None:
    a, b = (np.asarray(x._device.backend.to_host(dispatch.concrete(x))) for x in (again, first))
    tolerance = np.finfo(a.dtype).eps ** 0.5 if a.dtype.kind in "fc" else 0
    if not np.allclose(a, b, 0, tolerance * abs(b[np.isfinite(b)]).max(initial=0), equal_nan=True):
        name = next(x.op.name for x in loop.equations() if not (x.call.pure or x.op._holds_program))
        raise RuleError(
            f"while_loop: its derivative runs the steps again, and {name} then gave other values. "
            "Draw random numbers with pb.random, or use pb.scan, which stores each op's results."
        )


def _gradients(
    body: Counted,
    inputs: Tensors,
    heads: Sequence[Tensor | None],
    lives: Sequence[Tensor | None],
    positions: Collection[int],
    masked: Collection[int],
) -> Pulled:
    given, count = derivatives.heads_of(heads, lives), len(inputs)
    if not (wanted := {i: i in masked for i in derivatives.reached_inputs(body, given, positions)}):
        return [], {}
    pattern = {n: head.live is not None for n, head in given.items()}

    def function(length: int, xs: Tensors) -> Tensors:
        seeds = unpacked(pattern, xs[count:])
        return all_gradients(lambda xs: body.function(length, xs), xs[:count], seeds, wanted)

    results: list[Tensor | ArrayType] = []
    for i, has_mask in wanted.items():
        results.append(inputs[i])
        if has_mask:
            results.append(ArrayType(inputs[i].shape, bool))
    key = "gradients", (*pattern.items(),), (*wanted.items(),)
    found = body.then(key, function, [*inputs, *packed(given.values())], results)
    return as_pulled(unpacked(wanted, found))


def _pull_counted(node: Node, *arguments: Any) -> Pulled:
    return _gradients(node.settings["body"], derivatives.inputs_of(node), *arguments)


def _pull(
    node: Node,
    heads: Sequence[Tensor | None],
    lives: Sequence[Tensor | None],
    positions: Collection[int],
    masked: Collection[int],
) -> Pulled:
    body, inputs = _as_scan(
        node.settings["body"], derivatives.inputs_of(node), kept_value(node, node)
    )
    shifted = ({i + 1 for i in each} for each in (positions, masked))
    parts, masks = _gradients(body, inputs, heads, lives, *shifted)
    return [(i - 1, part) for i, part in parts], {i - 1: mask for i, mask in masks.items()}


def _tangent_counted(
    tangents: Sequence[Tensor | None], out: Tensors, *inputs: Tensor, body: Counted, device: Device
) -> list[Tensor | None]:
    given, varying = derivatives.varying_outputs(body, tangents)
    count, positions, types = len(inputs), (*given,), body.result_types()

    def function(length: int, xs: Tensors) -> Tensors:
        seeds = dict(zip(positions, xs[count:], strict=True))
        found = derivatives.tangents(lambda xs: body.function(length, xs), xs[:count], seeds)
        return [found[n] if n in found else prim.zeros_for(types[n]) for n in varying]

    every = [*inputs, *given.values()]
    results = body.then(("tangents", positions), function, every, [types[n] for n in varying])
    return [*map(dict(zip(varying, results, strict=True)).get, range(len(out)))]


def _tangent(
    tangents: Sequence[Tensor | None], out: Tensors, *inputs: Tensor, body: Loop, device: Device
) -> list[Tensor | None]:
    counted, every = _as_scan(body, inputs, out)
    return _tangent_counted([None, *tangents], out, *every, body=counted, device=device)


def _batch_counted(
    mapped: Sequence[bool], *inputs: Tensor, body: Counted, device: Device
) -> Tensors:
    if not (size := batch_size(mapped, inputs)):
        return empty_batches(body.result_types(), device)
    axes = [0 if has_batch else None for has_batch in mapped]

    def function(length: int, xs: Tensors) -> Tensors:
        return [*vmap(lambda *xs: body.function(length, xs), axes)(*xs)]

    results = [ArrayType((size, *y.shape), y.dtype) for y in body.result_types()]
    return body.then(("batch", (*mapped,), size), function, inputs, results)


def _forward_counted(
    *inputs: Array, body: Counted, device: Device, backend: Backend
) -> tuple[Array, ...]:
    return body.run(inputs)


repeat = FlowOp("while_loop", _forward, _pull, tangent=_tangent, batch=_batch, lower=lower_loop)
_counted = FlowOp(
    "while_loop.derivative", _forward_counted, _pull_counted, tangent=_tangent_counted,
    batch=_batch_counted,
)  # fmt: skip
