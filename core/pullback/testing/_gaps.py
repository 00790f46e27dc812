"""What a plugin's cases leave unchecked of an op, so that none of it reads as passed."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Collection, Iterator
from typing import NamedTuple
from unittest import SkipTest

import pullback as pb
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor
from pullback.errors import RuleError
from pullback.testing._case import ORDER, Case
from pullback.testing._comparing import is_floating
from pullback.testing._recording import Application, Recording
from pullback.testing._trial import has_rule, input_name


@dataclasses.dataclass
class Entry:
    """A case, what it was seen to do on one device, and where it is to be checked."""

    label: str
    case: Case
    recording: Recording
    recorded_on: str | None
    """None if no device has its kernels."""
    devices: list[str]

    def applications(self, op: Op) -> list[Application]:
        return [a for a in self.recording.applications if a.op is op]


class Gap(NamedTuple):
    """Stands in the place of a check: it skips if the gap is legal, and fails if not."""

    name: str
    text: str
    is_legal: bool

    def report(self, subject: str) -> None:
        raise (SkipTest if self.is_legal else AssertionError)(f"{subject}: {self.text}")


WIDENS = Gap("widening", "it gives float64 for float32, so is checked in float64 only", True)
"""Of a plain forward with no cases: much of SciPy does that, and the gradient is still right."""


def no_samples(reason: str) -> Gap:
    advice = "Give it a pb.testing.Case through the pullback_cases hook."
    return Gap("samples", f"not checked: {reason.rstrip('.')}. {advice}", is_legal=False)


def hidden(what: str, winner: str) -> Gap:
    text = f"not checked for {what!r}: plugin {winner!r} goes first. Switch that one off."
    return Gap(f"precedence-{what}", text, is_legal=False)


def idle_kernel(backend: str, devices: Collection[str] | None, *, ran_elsewhere: bool) -> Gap:
    """`devices` are the backend's usable ones, or None if there is no such backend."""
    reason = "no case can run there" if devices else "it has no device"
    reason = "it is not installed" if devices is None else reason
    return Gap("kernel", f"its kernel for {backend!r} is not checked: {reason}", ran_elsewhere)


def gaps_in_rule(op: Op, entries: list[Entry], *, quick: bool) -> Iterator[Gap]:
    """Find the inputs and the orders at which no case checks the backward rule."""
    applications = [a for e in entries for a in e.applications(op) if a.has_floating_output]
    floating = {i for a in applications for i, x in enumerate(a.inputs) if is_floating(x)}
    if lacking := {i for i in floating if not has_rule(op, i)}:
        yield Gap("rule", f"it has no backward rule for {_names(op, lacking)}", is_legal=True)
    rule = op._rules["backward"]
    ruled = {i for i in floating if rule.joint or rule.parts.get(i)}
    if not ruled:
        return
    # An op that only a derivative applies has that many orders fewer left to be checked.
    depths = [(e, e.recording.depths()[op]) for e in entries]
    best, depth = max(depths, key=lambda pair: pair[0].recording.order - pair[1])
    order = best.recording.order - depth
    given = {i for a in applications if not a.depth for i in range(len(a.inputs))}
    idle = (ruled & given) - _varied(op, applications)
    if refused := {i for i in idle if rule.parts.get(i) and _is_refused(applications, i)}:
        yield Gap("refusal", f"its rule refuses a gradient for {_names(op, refused)}", True)
    idle -= refused
    if idle and best.case._order:
        yield no_samples(f"no case differentiates {_names(op, idle)}")
    elif limit := best.recording.limit:
        only = "first order" if order == 1 else f"order {order}"
        yield Gap("orders", f"{only} only. Anything more is an error: {limit}", is_legal=True)
    elif order < (1 if quick else ORDER):
        why = f"only the derivatives of {best.case._name} apply it" if depth else "as its case asks"
        yield Gap("orders", f"its rule is checked to order {order}: {why}", is_legal=True)


def _varied(op: Op, applications: list[Application]) -> set[int]:
    """Give the positions that need no further case.

    A variadic op's last inputs count as one, since a position there means something else in each
    call. They need no case if they are passed only when nothing is being differentiated.
    """
    tracked, last = {i for a in applications for i in a.tracked}, len(op.inputs) - 1
    if op.variadic and tracked:
        are_passed = any(len(a.inputs) > last for a in applications if a.tracked)
        if max(tracked) >= last or not are_passed:
            tracked |= set(range(last, max(len(a.inputs) for a in applications)))
    return tracked


def _is_refused(applications: list[Application], position: int) -> bool:
    """Whether an input's rule itself raises `RuleError`, so that no case could vary it."""
    call = next(a for a in applications if any(map(is_floating, a.inputs[position : position + 1])))
    operands = call.operands(call.inputs)

    def of_one(x: Tensor) -> object:
        return call.op.apply(*operands[:position], x, *operands[position + 1 :], **call.settings)

    try:
        with pb.device(call.device):
            outputs, pull = pb.vjp(of_one, operands[position])
            pull(outputs)
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        rule = call.op._declared["backward"][input_name(call.op, position).partition("[")[0]]
        return isinstance(error, RuleError) and frame.f_code is getattr(rule, "__code__", None)
    return False


def _names(op: Op, positions: set[int]) -> str:
    return ", ".join(input_name(op, i) for i in sorted(positions))
