"""The op that runs a step a given number of times. Its derivatives and its batch are scans too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._compiler.flow import lower_loop, run_loop
from pullback._engine.calling import Parts, kept_value
from pullback._graph.tensor import Tensor, is_tracked
from pullback._loops import derivatives
from pullback._loops.derivatives import Function, Gradient, no_gradient, packed, unpacked
from pullback._loops.ops import (
    FlowOp,
    StagedLoop,
    Tensors,
    empty_batches,
    staged_loop,
)
from pullback._loops.residuals import with_residuals
from pullback._primitives.basic import batch_size, with_batch_axis
from pullback._primitives.partial import Product
from pullback._program.flow import Loop
from pullback._program.program import Program, evaluate
from pullback._program.subprogram import LARGE
from pullback._registry.types import ArrayType
from pullback._transforms.mapping import move_axis, vmap

if TYPE_CHECKING:
    from pullback._graph.node import Node
    from pullback._graph.op import Pulled
    from pullback._registry.backend import Array, Backend, Device


def scan(loop: Loop, inputs: Tensors, length: int, reverse: bool = False) -> list[Tensor]:
    """Give the last carried values and the stacked ones."""
    count = len(loop.step.outputs)
    if not length:
        stacks = loop.result_types(length=0)[loop.carried :]
        return [*inputs[: loop.carried], *map(prim.zeros_for, stacks)]
    before, loop = loop.derived("hoisted", lambda: _hoisted(loop))
    inputs = [*inputs[: loop.varying], *evaluate(before, inputs[loop.varying :])]
    if get_mode().recording and any(tracked := tuple(map(is_tracked, inputs))):
        loop = loop.derived(("residuals", tracked), lambda: with_residuals(loop, tracked))
    return _scan(loop, inputs, length=length, reverse=reverse)[:count]


def _hoisted(loop: Loop) -> tuple[Program, Loop]:
    """Split off the work on fixed values alone. Views and constants cost nothing, so they stay.

    A large matrix is transposed outside too, so that its low-rank gradients are seen for what they
    are.
    """
    step, end = loop.step, loop.varying
    varying, from_fixed, hoisted = set(step.inputs[:end]), set(step.inputs[end:]), set[int]()
    inside = []
    for equation in step.equations:
        if not (equation.call.pure and varying.isdisjoint(equation.inputs)):
            varying.update(equation.outputs)
        elif not from_fixed.isdisjoint(equation.inputs):
            from_fixed.update(equation.outputs)
            if not equation.op.view or (
                equation.op is prim.transpose and equation.call.size >= LARGE
            ):
                hoisted.update(equation.outputs)
                continue
        inside.append(equation)
    rest = Program(step.inputs, step.input_types, inside, step.outputs).pruned()
    read = {*rest.outputs, *(n for equation in rest.equations for n in equation.inputs)}
    fixed = sorted(read & {*hoisted, *step.inputs[end:]})
    before = Program(step.inputs[end:], step.input_types[end:], step.equations, fixed)
    inputs = [*step.inputs[:end], *fixed]
    rest = Program(inputs, [step.types[n] for n in inputs], rest.equations, step.outputs)
    return before.pruned(keep_impure=False), loop.but(rest)


def checkpointed(loop: Loop, inputs: Tensors, length: int, reverse: bool) -> list[Tensor]:
    """Scan segments of about √length steps, and store only the values that each starts from."""
    if (every := math.isqrt(length)) < 2:
        return scan(loop, inputs, length, reverse)
    count, extra = divmod(length, every)
    before, loop = loop.derived("hoisted", lambda: _hoisted(loop))
    start, fixed = inputs[: loop.carried], evaluate(before, inputs[loop.varying :])
    sliced = inputs[loop.carried : loop.varying]
    main, last = (extra, length), (0, extra)
    if not reverse:
        main, last = (0, length - extra), (length - extra, length)
    segments = [_regrouped(prim.sliced(x, 0, *main), 1, count, every) for x in sliced]

    def segment(*parts: Tensors) -> Tensors:
        return scan(loop, [x for part in parts for x in part], every, reverse)

    outer, _ = loop.derived(
        ("segments", every, reverse, get_mode().recording),
        lambda: staged_loop(segment, start, segments, fixed, loop.device, recomputes=True),
    )
    found = scan(outer, [*start, *segments, *fixed], count, reverse)
    stacks = [_regrouped(y, 2, count * every) for y in found[loop.carried :]]
    if not extra:
        return [*found[: loop.carried], *stacks]
    rows = [prim.sliced(x, 0, *last) for x in sliced]
    found = scan(loop, [*found[: loop.carried], *rows, *fixed], extra, reverse)
    pairs = zip(stacks, found[loop.carried :], strict=True)
    return [*found[: loop.carried], *(prim.joined(0, *x[:: -1 if reverse else 1]) for x in pairs)]


def _regrouped(x: Tensor, axes: int, *lengths: int) -> Tensor:
    return prim.reshape.apply(x, shape=(*lengths, *x.shape[axes:]))


def _forward(
    *inputs: Array, body: Loop, length: int, reverse: bool, device: Device, backend: Backend
) -> tuple[Array, ...]:
    return run_loop(body, inputs, length, reverse)


# Derivatives


class _Revisit:
    """Another scan over the steps of one that has run, which has each step's values at hand."""

    def __init__(
        self, loop: Loop, inputs: Tensors, outputs: Tensors, length: int, reverse: bool
    ) -> None:
        self.loop, self.inputs, self.outputs = loop, inputs, outputs
        self.length, self.reverse = length, reverse

    def staged(
        self,
        step: Callable[[Function, Tensors, Tensors, Tensors], Tensors],
        carried: Tensors,
        sliced: Tensors,
    ) -> StagedLoop:
        """Trace `step(f, inputs, carried, rows)`, where `f(inputs)` records the step that ran."""
        loop, count = self.loop, self.loop.carried
        stacked = loop.step.outputs[count:]
        own = [*self.inputs[count : loop.varying], *self.outputs[count:]]

        def revisit(carried: Tensors, rows: Tensors, fixed: Tensors) -> Tensors:
            end = count + len(own)
            known = dict(zip(stacked, rows[loop.varying : end], strict=True))
            inputs = [
                known.get(*pair) for pair in zip(loop.step.inputs, rows[:count], strict=False)
            ]
            inputs += [*rows[count : loop.varying], *fixed]
            return step(derivatives.knowing(loop.step, known), inputs, carried, rows[end:])

        # First come the carried values that were not stored. `run` sees if any is needed after all.
        rows: list[Tensor | ArrayType] = [*loop.step.input_types[:count], *own, *sliced]
        fixed = self.inputs[loop.varying :]
        return staged_loop(revisit, carried, rows, fixed, loop.device, recomputes=loop.recomputes)

    def run(
        self, staged: StagedLoop, carried: Tensors, sliced: Tensors, wanted: Collection[int], *,
        backwards: bool,
    ) -> dict[int, Tensor]:  # fmt: skip
        loop, count = self.loop, self.loop.carried
        narrow, used, kept = staged.loop.narrowed(wanted)
        assert isinstance(narrow, Loop)
        history: list[Any] = [None] * count
        if missing := [n for n in range(count) if len(carried) + n in used]:
            outputs = [*loop.step.outputs[:count], *(loop.step.inputs[n] for n in missing)]
            again = loop.but(loop.step.with_outputs(outputs).pruned())
            stacks = scan(again, self.inputs, self.length, self.reverse)[count:]
            for n, stack in zip(missing, stacks, strict=True):
                history[n] = stack
        inputs = [
            *carried, *history, *self.inputs[count : loop.varying], *self.outputs[count:], *sliced,
            *self.inputs[loop.varying :], *staged.captured,
        ]  # fmt: skip
        found = scan(narrow, [inputs[n] for n in used], self.length, self.reverse != backwards)
        return dict(zip(kept, found, strict=True))


class _Backward:
    """The scan that gives the gradients of another's inputs.

    It carries those of the carried values, and the sums for the fixed ones. But it stacks the
    factors of a large matrix's low-rank terms, which then add up in one product.
    """

    def __init__(
        self,
        revisit: _Revisit,
        given: Mapping[int, Gradient],
        wanted: Sequence[int],
        masked: Collection[int],
    ) -> None:
        loop, inputs = revisit.loop, revisit.inputs
        reached = {*given, *(i for n in given for i in loop.reach[n])}
        passed = [
            n
            for n in range(loop.carried)
            if n in reached and not {*wanted}.isdisjoint((n, *loop.reach[n]))
        ]
        rows = [i for i in wanted if loop.carried <= i < loop.varying]
        summed = [i for i in wanted if i >= loop.varying]
        stacked = {n: head.live is not None for n, head in given.items() if n >= loop.carried}
        products: dict[int, list[Product]] = {
            i: [] for i in summed if inputs[i].ndim == 2 and inputs[i].size >= LARGE
        }
        carry = {n: n not in given or given[n].live is not None for n in passed}
        carry |= {i: i in masked for i in summed if i not in products}
        self._carry, self._carried = carry, loop.carried
        found: dict[int, Gradient] = {}

        def step(f: Function, xs: Tensors, carried: Tensors, sliced: Tensors) -> Tensors:
            so_far = unpacked(carry, carried)
            seeds = unpacked(stacked, sliced) | {n: so_far.pop(n) for n in passed}
            products.update({i: [] for i in products})
            found.clear()
            found.update(
                derivatives.gradients(f, xs, seeds, [*passed, *rows, *summed], so_far, products)
            )
            found.update({n: no_gradient(xs[n]) for n in (*carry, *rows) if n not in found})
            return [
                *packed(_with_mask(found[n], has_mask) for n, has_mask in carry.items()),
                *packed(found[i] for i in rows),
                *(x for terms in products.values() for each in terms for x in _factors(each)),
            ]

        while True:  # until all that a step gives, gradient or mask, has its place in the carry
            self.staged = revisit.staged(step, *self.inputs(revisit, given))
            more = {n: True for n in passed if not carry[n] and found[n].live is not None}
            if not (
                more := more | {i: i in masked for i in summed if i in found and i not in carry}
            ):
                break
            carry |= more
        numbers: Any = itertools.count()
        places = unpacked(carry | {i: found[i].live is not None for i in rows}, numbers)
        self._places: dict[int, Any] = {
            i: (at.g, at.live if i in masked and found[i].live is not None else None)
            for i, at in places.items()
            if i in wanted
        }
        """For each input, the outputs that are its gradient and its mask."""
        self._factors = [
            (i, next(numbers), next(numbers)) for i, terms in products.items() for _ in terms
        ]

    def inputs(self, revisit: _Revisit, given: Mapping[int, Gradient]) -> tuple[Tensors, Tensors]:
        """Give what it carries at first, and what it slices."""
        start = [
            _with_mask((n < self._carried and given.get(n)) or no_gradient(revisit.inputs[n]), has)
            for n, has in self._carry.items()
        ]
        return packed(start), packed(head for n, head in given.items() if n >= self._carried)

    def run(self, revisit: _Revisit, given: Mapping[int, Gradient]) -> Pulled:
        asked = [n for pair in self._places.values() for n in pair if n is not None]
        asked += [n for _, *pair in self._factors for n in pair]
        found = revisit.run(self.staged, *self.inputs(revisit, given), asked, backwards=True)
        parts: Parts = [(i, found[g]) for i, (g, _) in self._places.items()]
        for i, *pair in self._factors:
            left, right = (_regrouped(found[n], 2, math.prod(found[n].shape[:2])) for n in pair)
            parts.append((i, Product(left.T, right)))
        return parts, {i: found.get(live) for i, (_, live) in self._places.items()}


def _factors(product: Product) -> Tensors:
    return product.left.T, product.right


def _pull(
    node: Node,
    heads: Sequence[Tensor | None],
    lives: Sequence[Tensor | None],
    positions: Collection[int],
    masked: Collection[int],
) -> Pulled:
    loop, given = node.settings["body"], derivatives.heads_of(heads, lives)
    if not (wanted := derivatives.reached_inputs(loop, given, positions)):
        return [], {}
    inputs, outputs = derivatives.inputs_of(node), kept_value(node, node)
    revisit = _Revisit(loop, inputs, outputs, node.settings["length"], node.settings["reverse"])
    pattern = tuple((n, head.live is None) for n, head in given.items())
    key = "gradients", pattern, (*wanted,), (*sorted(masked),), get_mode().recording
    backward: _Backward = loop.derived_by_rules(
        key, lambda: _Backward(revisit, given, wanted, masked)
    )
    return backward.run(revisit, given)


def _with_mask(gradient: Gradient, has_mask: bool) -> Gradient:
    return Gradient(gradient.g, gradient.mask() if has_mask else None)


def _tangent(
    tangents: Sequence[Tensor | None],
    out: Tensors,
    *inputs: Tensor,
    body: Loop,
    length: int,
    reverse: bool,
    device: Device,
) -> list[Tensor | None]:
    count, end = body.carried, body.varying
    given, varying = derivatives.varying_outputs(body, tangents)
    passed = [n for n in range(count) if n in given or n in varying]
    rows, fixed = [i for i in given if count <= i < end], [i for i in given if i >= end]
    results = [*passed, *(n for n in varying if n >= count)]
    carried = [given[n] if n in given else prim.zeros_for(inputs[n]) for n in (*passed, *fixed)]
    sliced = [given[i] for i in rows]

    def step(f: Function, xs: Tensors, carried: Tensors, sliced: Tensors) -> Tensors:
        seeds = dict(zip([*passed, *fixed, *rows], [*carried, *sliced], strict=True))
        found, types = derivatives.tangents(f, xs, seeds), body.step.types
        every = [
            found[n] if n in found else prim.zeros_for(types[body.step.outputs[n]]) for n in results
        ]
        return [*every[: len(passed)], *carried[len(passed) :], *every[len(passed) :]]

    revisit = _Revisit(body, inputs, out, length, reverse)
    made = body.derived_by_rules(
        ("tangents", (*given,), get_mode().recording), lambda: revisit.staged(step, carried, sliced)
    )
    places = {n: k + len(fixed) * (n >= count) for k, n in enumerate(results)}
    found = revisit.run(made, carried, sliced, places.values(), backwards=False)
    return [found[places[n]] if n in places else None for n in range(len(out))]


# Batches


def mapped_inputs(loop: Loop, mapped: Sequence[bool]) -> list[bool]:
    """A carried value has a batch axis from the start if any step gives it one."""
    return [
        has_batch or (n < loop.carried and any(mapped[i] for i in loop.sources[n]))
        for n, has_batch in enumerate(mapped)
    ]


def batched_step(
    loop: Loop, mapped: Sequence[bool], size: int
) -> tuple[Callable[[Tensors, Tensors, Tensors], Tensors], list[bool]]:
    """Give the step for a batch, and say which of its outputs have a batch axis."""
    has_batch = [any(mapped[i] for i in sources) for sources in loop.sources]
    has_batch[: loop.carried] = mapped[: loop.carried]
    in_axes, out_axes = ([0 if has else None for has in each] for each in (mapped, has_batch))
    each = vmap(lambda *xs: evaluate(loop.step, xs), in_axes, out_axes, axis_size=size)
    return lambda carried, rows, fixed: each(*carried, *rows, *fixed), has_batch


def _batch(
    mapped: Sequence[bool], *inputs: Tensor, body: Loop, length: int, reverse: bool, device: Device
) -> list[Tensor]:
    count, end, size = body.carried, body.varying, batch_size(mapped, inputs)
    if not size:
        return empty_batches(body.result_types(length=length), device)
    wide = mapped_inputs(body, mapped)
    carried = [with_batch_axis(inputs[n], mapped[n] or not wide[n], size) for n in range(count)]
    sliced = [move_axis(inputs[n], 0, int(mapped[n])) for n in range(count, end)]
    step, has_batch = batched_step(body, wide, size)
    with switched(recording=True):
        loop, captured = body.derived_by_rules(
            ("batch", (*wide,), size),
            lambda: staged_loop(
                step, carried, sliced, inputs[end:], device, recomputes=body.recomputes
            ),
        )
    found = scan(loop, [*carried, *sliced, *inputs[end:], *captured], length, reverse)
    return [
        with_batch_axis(move_axis(y, int(has and n >= count), 0), has, size)
        for n, (y, has) in enumerate(zip(found, has_batch, strict=True))
    ]


_scan = FlowOp("scan", _forward, _pull, tangent=_tangent, batch=_batch, lower=lower_loop)
