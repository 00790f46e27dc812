"""PyTorch as a guest, and as a host."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual
from torch.autograd.graph import get_gradient_edge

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
from pullback_bridges._pullback import mapped

_inputs: ContextVar[tuple[Any, ...]] = ContextVar("inputs", default=())
"""The input nodes of the derivatives that PyTorch is in the middle of."""


def _is_inexact(x: torch.Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _exportable(x: torch.Tensor) -> torch.Tensor:
    """DLPack knows nothing of gradients, nor of the flags by which PyTorch puts off a sign."""
    if x.dtype.itemsize < 4 and x.is_floating_point() and x.dtype != torch.float16:
        raise TypeError(f"tensors have no {x.dtype}: call .float() before it crosses the bridge")
    if x.layout != torch.strided:
        raise TypeError(
            f"tensors have no {x.layout}: call .to_dense() before it crosses the bridge"
        )
    return x.detach().resolve_conj().resolve_neg()


@contextlib.contextmanager
def _differentiating(xs: Arrays) -> Iterator[Arrays]:
    """Give each tensor a fresh node, so that nested derivatives are not confused."""
    inputs = [(x if x.requires_grad else x.detach().requires_grad_()).clone() for x in xs]
    token = _inputs.set((*_inputs.get(), *(x.grad_fn for x in inputs)))
    try:
        yield inputs
    finally:
        _inputs.reset(token)


def _first_order_only() -> Exception:
    return pb.errors.RuleError(
        "the PyTorch function has a backward that leaves the graph, or is @once_differentiable. "
        "So it has first derivatives in reverse mode only. Write that backward in PyTorch's ops."
    )


def _require_recorded(returned: Iterable[Any], given: Iterable[Any]) -> None:
    """PyTorch itself takes the derivative of a backward that detaches to be zero."""
    returned, given = ([g.requires_grad for g in gs if g is not None] for gs in (returned, given))
    if any(given) and returned and not any(returned):
        raise _first_order_only()


def _check_graph(results: Iterable[torch.Tensor]) -> None:
    """Refuse whatever would lose a gradient in silence."""
    seen, waiting = {None, *_inputs.get()}, {get_gradient_edge(y).node for y in results}
    while nodes := [node for node in waiting if node and node not in seen]:
        for node in nodes:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.register_hook(_require_recorded)
            elif node.name() == "torch::autograd::Error":
                raise _first_order_only()
            elif hasattr(node, "variable"):
                raise pb.errors.TrackingError(
                    f"the PyTorch function closes over a tensor of shape {(*node.variable.shape,)} "
                    "that requires a gradient, and would get none. Freeze it, as with "
                    "module.requires_grad_(False), or pass it as an argument, as with "
                    "torch.func.functional_call."
                )
        seen |= waiting
        waiting = {parent for node in nodes for parent, _ in node.next_functions}


class Torch(Guest):
    """It uses plain autograd, which takes more functions than `torch.func` does."""

    name, xp = "PyTorch", torch

    def is_array(self, x: object) -> bool:
        return isinstance(x, torch.Tensor)

    def is_inexact(self, x: torch.Tensor) -> bool:
        return _is_inexact(x)

    def vjp(self, f: Checked, xs: Arrays) -> tuple[Arrays, Pull, Arrays]:
        with _differentiating(xs) as inputs:
            edges = [*map(get_gradient_edge, inputs)]  # now, since `f` may write to its arguments
            results, aux = f(inputs)
            live = positions(lambda y: y.requires_grad, results)
            _check_graph(chosen(results, live))

        def pull(gs: Arrays) -> Arrays:
            found = torch.autograd.grad(
                chosen(results, live), edges, chosen(gs, live), retain_graph=True,
                create_graph=bool(_inputs.get()), allow_unused=True,
            )  # fmt: skip
            pairs = zip(xs, found, strict=True)  # an embedding's gradient may be sparse
            return [torch.zeros_like(x) if g is None else g.to_dense() for x, g in pairs]

        return results, pull, aux

    def jvp(self, f: Checked, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """Transpose the backward, which many more of PyTorch's ops have than a forward rule."""
        with _differentiating(xs) as inputs:
            results, pull, aux = self.vjp(f, inputs)
            _, push, _ = self.vjp(lambda gs: (pull(gs), []), [*map(torch.zeros_like, results)])
        return push(tangents), aux

    def run(
        self, f: Callable[[Arrays], Arrays], xs: Arrays, export: Callable[[Any], Any]
    ) -> Arrays:
        with torch.inference_mode(False), torch.enable_grad():
            return super().run(f, xs, lambda y: export(_exportable(y)))


class _BridgedCall(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(function: Function, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(function.guest.run(function, [*map(_exportable, operands)], torch.from_dlpack))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        function, *operands = inputs
        # The caller may write to the results, so the witnesses are copies.
        results = [y.detach().clone() for y in output] if isinstance(function, Call) else []
        ctx.base, operands = function.at(operands, results)
        ctx.used, ctx.counts = positions(_is_inexact, output), (len(inputs) - 1, len(output))
        ctx.mark_non_differentiable(*(y for y in output if not _is_inexact(y)))
        ctx.save_for_backward(*operands)
        ctx.save_for_forward(*operands)

    @staticmethod
    def backward(ctx: Any, *gs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        operands = ctx.saved_tensors
        wrt = ctx.base.without_witnesses(positions(bool, ctx.needs_input_grad[1:]))
        pull = ctx.base.vjp(len(operands), wrt, ctx.used)
        gradients = _apply(pull, *operands, *chosen(gs, ctx.used))
        ctx.base.call.record = None  # as PyTorch frees what it has saved
        return None, *replaced([None] * ctx.counts[0], wrt, gradients)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        operands = ctx.saved_tensors
        given = positions(lambda t: t is not None and _is_inexact(t), tangents)
        wrt = ctx.base.without_witnesses(given)
        push = ctx.base.jvp(len(operands), wrt, ctx.used)
        pushed = _apply(push, *operands, *chosen(tangents, wrt))
        return tuple(replaced([None] * ctx.counts[1], ctx.used, pushed))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], function: Function, *operands: Any) -> Any:
        results = _apply(mapped(function, axes[1:]), *operands)
        return results, (0,) * len(results)


_apply: Callable[..., tuple[torch.Tensor, ...]] = _BridgedCall.apply


class _ClosureGuard(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A forward runs under `no_grad`, where PyTorch would let a parameter pass for a constant."""

    _EXITS = (torch.Tensor.__array__, torch.Tensor.__dlpack__, torch.Tensor.numpy)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._EXITS and _is_tracked(args[0]):
            raise closed_over(Torch.name)
        return func(*args, **kwargs or {})


def _is_tracked(x: torch.Tensor) -> bool:
    if torch.func.debug_unwrap(x) is not x:  # its transform is suspended, so it shows no tangent
        return True
    has_tangent = unpack_dual(x).tangent is not None
    return has_tangent or bool(x.requires_grad and torch.is_grad_enabled())


def host(f: Callable[..., Any], guest: Guest) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def bridged(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments((args, kwargs), lambda x: isinstance(x, torch.Tensor))
        operands, flat = arguments.take_arrays(), Flattened(f, arguments, guest)
        is_recorded = torch.is_grad_enabled()

        def guarded(xs: Arrays) -> Arrays:
            with torch.set_grad_enabled(is_recorded), _set_fwd_grad_enabled(True), _ClosureGuard():
                return flat(xs)

        # Within an op of ours, a record would hold tensors that the op's rule may not use.
        keeps_record = is_recorded and not _inputs.get()
        wrt = positions(lambda x: x.requires_grad and keeps_record, operands)
        results = _apply(Call(flat.name, guest, guarded, wrt), *operands)
        return pb.tree.unflatten(flat.structure, [*results])

    return torch.compiler.disable(bridged)  # type: ignore[no-any-return]
