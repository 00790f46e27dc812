"""The op that runs one of two programs. Its derivatives run the same one's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._compiler.flow import lower_choice, run_choice
from pullback._engine.calling import kept_value
from pullback._graph.markers import stop_gradient
from pullback._graph.tensor import Tensor, is_tracked
from pullback._loops import derivatives
from pullback._loops.derivatives import (
    Function,
    all_gradients,
    as_pulled,
    packed,
    unpacked,
)
from pullback._loops.ops import FlowOp, Tensors, empty_batches, staged
from pullback._loops.residuals import residuals_of
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import arange
from pullback._primitives.basic import batch_size, with_batch_axis
from pullback._program.calls import find_call
from pullback._program.flow import Choice, never_raises
from pullback._program.program import Builder, Program, evaluate
from pullback._transforms.mapping import vmap

if TYPE_CHECKING:
    from pullback._graph.node import Node
    from pullback._graph.op import Pulled
    from pullback._registry.backend import Array, Backend, Device


def choose(choice: Choice, inputs: Tensors) -> list[Tensor]:
    """Run the branch that the first input names."""
    count = len(choice.programs[0].outputs)
    if get_mode().recording and any(tracked := tuple(map(is_tracked, inputs))):
        choice = choice.derived(("residuals", tracked), lambda: _with_residuals(choice, tracked))
    return _choose(choice, inputs)[:count]


def either(branches: Iterable[Callable[..., Tensors]], inputs: Tensors) -> Callable[..., Tensors]:
    """Trace two functions of all these inputs, and give the function that chooses by the first."""
    programs, captured = staged(branches, inputs, inputs[0].device)
    choice, used, _ = Choice(programs, inputs[0].device).narrowed(range(len(programs[0].outputs)))
    assert isinstance(choice, Choice)
    return lambda *inputs: choose(choice, [*map([*inputs, *captured].__getitem__, used)])


def _with_residuals(choice: Choice, tracked: Sequence[bool]) -> Choice:
    """Have each branch also give what the derivatives should store: its own values, or zeros."""
    stored = [(branch, n) for branch in choice.programs for n in residuals_of(branch, tracked)]

    def extended(branch: Program) -> Program:
        builder, outputs = Builder.after(branch), list(branch.outputs)
        for maker, n in stored:
            like = maker.types[n]
            zeros = {"shape": like.shape, "fill": 0, "dtype": like.dtype, "device": choice.device}
            call = find_call(prim.full, [], zeros, choice.device)
            outputs += [n] if maker is branch else builder.add(call, [], False)
        return builder.program(outputs)

    return Choice([*map(extended, choice.programs)], choice.device).shared()


def _forward(*inputs: Array, body: Choice, device: Device, backend: Backend) -> tuple[Array, ...]:
    return run_choice(body, inputs)


def _revisited(
    choice: Choice,
    key: tuple[object, ...],
    derivative: Callable[[Function, Tensors, Tensors], Tensors],
    parts: tuple[Tensors, Tensors, Tensors],
) -> Tensors:
    """Run `derivative(f, inputs, more)` for the branch `f` that ran, given its outputs too."""
    inputs, outputs, more = parts
    end = len(inputs) + len(outputs)

    def of(branch: Program, *xs: Tensor) -> Tensors:
        known = dict(zip(branch.outputs, xs[len(inputs) : end], strict=True))
        return derivative(derivatives.knowing(branch, known), xs[: len(inputs)], xs[end:])

    every = [*inputs, *outputs, *more]
    return choice.derived_by_rules(
        (*key, get_mode().recording),
        lambda: either([functools.partial(of, branch) for branch in choice.programs], every),
    )(*every)


def _pull(
    node: Node,
    heads: Sequence[Tensor | None],
    lives: Sequence[Tensor | None],
    positions: Collection[int],
    masked: Collection[int],
) -> Pulled:
    choice, given = node.settings["body"], derivatives.heads_of(heads, lives)
    wanted = {i: i in masked for i in derivatives.reached_inputs(choice, given, positions)}
    pattern = {n: head.live is not None for n, head in given.items()}

    def pulled(f: Function, inputs: Tensors, more: Tensors) -> Tensors:
        return all_gradients(f, inputs, unpacked(pattern, more), wanted)

    parts = derivatives.inputs_of(node), kept_value(node, node), packed(given.values())
    key = "gradients", (*pattern.items(),), (*wanted.items(),)
    return as_pulled(unpacked(wanted, _revisited(choice, key, pulled, parts) if wanted else ()))


def _tangent(
    tangents: Sequence[Tensor | None], out: Tensors, *inputs: Tensor, body: Choice, device: Device
) -> list[Tensor | None]:
    given, varying = derivatives.varying_outputs(body, tangents)

    def pushed(f: Function, inputs: Tensors, more: Tensors) -> Tensors:
        found = derivatives.tangents(f, inputs, dict(zip(given, more, strict=True)))
        return [found[n] if n in found else prim.zeros_for(out[n]) for n in varying]

    results = _revisited(body, ("tangents", (*given,)), pushed, (inputs, out, [*given.values()]))
    return [*map(dict(zip(varying, results, strict=True)).get, range(len(out)))]


# Batches


def _batch(mapped: Sequence[bool], *inputs: Tensor, body: Choice, device: Device) -> Tensors:
    if not (size := batch_size(mapped, inputs)):
        return empty_batches(body.result_types(), device)

    def whole(branch: Program) -> Callable[..., Tensors]:
        axes = [0 if has_batch else None for has_batch in mapped]
        return vmap(lambda *xs: evaluate(branch, xs), axes)

    def traced(key: object, branches: list[Any], inputs: Tensors) -> Tensors:
        with switched(recording=True):
            run = body.derived_by_rules((key, (*mapped,), size), lambda: either(branches, inputs))
        return run(*inputs)

    if not mapped[0]:
        return traced("batch", [*map(whole, body.programs)], inputs)

    def for_some(number: int, takes: Tensor) -> Tensors:
        """Run a branch, and keep the examples that do not take it from doing any harm."""
        branch = body.programs[number]
        if _is_harmless(branch):
            return whole(branch)(*inputs)
        zeros = [with_batch_axis(prim.zeros_for(x), False, size) for x in body.result_types()]
        used = branch.used_inputs()
        safe = [_borrowed(x, takes) if mapped[i] and i in used else x for i, x in enumerate(inputs)]
        types = [(y.shape, y.dtype) for y in zeros]
        branches = [
            lambda _, *xs: whole(branch)(*xs),
            lambda *_: [prim.filled(shape, 0, dtype, device) for shape, dtype in types],
        ]
        return traced(("branch", number), branches, [reductions.any(takes), *safe])

    both = zip(for_some(0, inputs[0]), for_some(1, ~inputs[0]), strict=True)
    return [prim.choose_where(_along(inputs[0], a), a, b) for a, b in both]


def _is_harmless(branch: Program) -> bool:
    """Whether it raises no error, and its unused positions pass no NaN back."""
    return all(
        never_raises(x)
        and (not x.tracked or x.op.kind in ("elementwise", "rearrange") or x.op is prim.sum)
        for x in branch.equations
    )


def _borrowed(x: Tensor, takes: Tensor) -> Tensor:
    """Give the examples that do not take a branch the values of one that does, with no gradient."""
    numbers = arange(len(takes), device=x.device)
    is_lender = numbers == reductions.max(prim.choose_where(takes, numbers, 0))
    alone = prim.choose_where(_along(is_lender, x), stop_gradient(x), False)
    lent = prim.cast(prim.sum.apply(alone, axis=(0,), keepdims=True), x.dtype)
    return prim.choose_where(_along(takes, x), x, lent)


def _along(flags: Tensor, batch: Tensor) -> Tensor:
    return prim.reshape.apply(flags, shape=(len(flags), *(1,) * (batch.ndim - 1)))


_choose = FlowOp("cond", _forward, _pull, tangent=_tangent, batch=_batch, lower=lower_choice)
