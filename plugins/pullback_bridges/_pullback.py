"""pullback as the guest of another library, and as its host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import pullback as pb
from pullback_bridges._calls import (
    Arguments,
    Arrays,
    Call,
    Checked,
    Flattened,
    Function,
    Guest,
    Pull,
    chosen,
    closed_over,
    positions,
    replaced,
)


def _is_inexact(x: pb.Tensor) -> bool:
    return x.dtype.kind in "fc"


class Pullback(Guest):
    name, xp = "pullback", pb

    def is_array(self, x: object) -> bool:
        return isinstance(x, pb.Tensor)

    def is_inexact(self, x: pb.Tensor) -> bool:
        return _is_inexact(x)

    def vjp(self, f: Checked, xs: Arrays) -> tuple[Arrays, Pull, Arrays]:
        results, pull, aux = pb.vjp(f, xs, has_aux=True)
        return results, lambda gs: pull(gs)[0], aux

    def jvp(self, f: Checked, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return pb.jvp(f, (xs,), (tangents,), has_aux=True)[1:]

    def run(
        self, f: Callable[[Arrays], Arrays], xs: Arrays, export: Callable[[Any], Any]
    ) -> Arrays:
        def constant(y: pb.Tensor) -> Any:
            if y.requires_grad:
                raise closed_over(self.name)
            return export(y)

        return super().run(f, xs, constant)


def mapped(function: Function, axes: Sequence[int | None]) -> Function:
    """Batch a function whose guest is pullback. Its results have the batch axis first."""
    if isinstance(function, Call):
        batched = pb.vmap(function.function, ([*axes],))
        return Call(function.name, function.guest, batched, function.wrt)
    return replace(function, checked=pb.vmap(function.checked, ([*axes],)), shortcut=None)


@pb.op
def bridged_call(*operands: Any, function: Function, xp: Any) -> tuple[Any, ...]:
    def copy(x: Any) -> Any:  # either side may go on to write to its own
        return xp.asarray(x, copy=True)

    guest = function.guest
    return tuple(guest.run(function, [*map(copy, operands)], lambda y: copy(xp.from_dlpack(y))))


def _derivative(kind: str, function: Function, operands: Arrays, out: Arrays) -> Any:
    base, operands = function.at(operands, out)
    wrt = base.without_witnesses(positions(_is_inexact, operands))
    used = positions(_is_inexact, out)
    derivative = getattr(base, kind)(len(operands), wrt, used)
    return functools.partial(bridged_call, *operands, function=derivative), wrt, used


@bridged_call.backward
def _(g: Any, out: Any, *operands: pb.Tensor, function: Function) -> tuple[Any, ...]:
    pull, wrt, used = _derivative("vjp", function, [*operands], [*out])
    return tuple(replaced([None] * len(operands), wrt, pull(*chosen(g, used))))


@bridged_call.tangent
def _(tangents: Any, out: Any, *operands: pb.Tensor, function: Function) -> tuple[Any, ...]:
    push, wrt, used = _derivative("jvp", function, [*operands], [*out])
    given = (pb.zeros_like(operands[i]) if tangents[i] is None else tangents[i] for i in wrt)
    return tuple(replaced([None] * len(out), used, push(*given)))


def host(f: Callable[..., Any], guest: Guest) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def bridged(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments((args, kwargs), lambda x: isinstance(x, pb.Tensor | np.ndarray))
        operands = [*map(pb.asarray, arguments.take_arrays())]
        flat, is_tracked = Flattened(f, arguments, guest), any(x.requires_grad for x in operands)
        call = Call(flat.name, guest, flat, positions(_is_inexact, operands) if is_tracked else ())
        results = bridged_call(*operands, function=call)
        return pb.tree.unflatten(flat.structure, [*results])

    return bridged
