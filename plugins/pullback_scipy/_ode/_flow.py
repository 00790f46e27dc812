"""The ops behind `odeint`, and their rules.

Forward mode solves a system of twice the size, and reverse mode solves the adjoint equation. The
adjoint's own rule is made of those two, so every order follows. Each solve has its own control of
the error: to differentiate the states' steps would be wrong where those are long, as at rest.

No op is pure: to solve again later would see what an untraced rate closes over as it is by then.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import ArrayType
from pullback_scipy._common import Array, batched_input, magnitude
from pullback_scipy._ode._systems import System, check_times, units

Inputs: TypeAlias = Sequence[Tensor]
Rule: TypeAlias = Callable[[Any, Any, Inputs, System], Any]
"""`rule(g or tangents, out, inputs, system)`, for one example."""


def declare(
    op: pb.Op, shape: Callable[..., Any], backward: Rule, tangent: Rule
) -> Callable[..., Any]:
    """Give an op of `(..., p, *data, system)` its rules, for one example and for a batch.

    It returns the backward rule, `rule(g, out, *inputs, system)`: the op must name its inputs.
    """
    leading = op.inputs.index("p")

    def first_axis(system: System) -> tuple[list[int | None], System]:
        axes = [0 if has_it else None for has_it in (True,) * leading + system.mapped[0]]
        return axes, dataclasses.replace(system, mapped=system.mapped[1:])

    def pull(g: Any, out: Any, *inputs: Tensor, system: System) -> Any:
        if not system.mapped:
            return backward(g, out, inputs, system)
        axes, example = first_axis(system)
        parts = pb.vmap(lambda *xs: pull(*xs, system=example), (0, 0, *axes))(g, out, *inputs)
        pairs = zip(parts, axes, strict=True)
        return tuple(x.sum(axis=0) if x is not None and axis is None else x for x, axis in pairs)

    @op.tangent
    def push(tangents: Any, out: Any, *inputs: Tensor, system: System) -> Any:
        if not system.mapped:
            return tangent(tangents, out, inputs, system)
        axes, example = first_axis(system)
        each = pb.vmap(lambda *xs: push(*xs, system=example), (axes, 0, *axes))
        return each(list(tangents), out, *inputs)

    @op.batch
    def _(mapped: tuple[bool, ...], *inputs: Tensor, system: System) -> Any:
        size, pairs = len(inputs[mapped.index(True)]), [*zip(inputs, mapped, strict=True)]
        if size and (batched := system.batched((*mapped[leading:],))) is not None:
            wide = [batched_input(mapped, inputs, n) for n in range(leading)]
            return op(*wide, *inputs[leading:], system=batched)
        if size:
            examples = ([x[i] if has else x for x, has in pairs] for i in range(size))
            results = [op(*example, system=system) for example in examples]
            return pb.tree.map(lambda *rows: pb.stack(rows), *results)
        types = shape(*(ArrayType(x.shape[has:], x.dtype) for x, has in pairs), system=system)
        several = types if type(types) is list else [types]
        zeros = [pb.zeros((0, *x.shape), x.dtype, device=inputs[0].device) for x in several]
        return tuple(zeros) if several is types else zeros[0]

    op.shape(shape)
    return pull


@pb.op(name="scipy.odeint", fixed_shape=True)
def flow(y0: Array, times: Array, p: Array, *data: Array, system: System) -> Array:
    check_times(times, may_repeat=system.may_repeat)
    return system.states(y0, times, p, *data)


@pb.op(name="scipy.odeint_adjoint", fixed_shape=True)
def adjoint(heads: Array, y0: Array, times: Array, p: Array, *data: Array, system: System) -> Array:
    """Give the gradients of `y0` and `p`, joined, for the gradients `heads` of the states."""
    return system.gradients(heads, y0, times, p, *data)


def _sensitivity(direction: Tensor, inputs: Inputs, system: System) -> Tensor:
    """Give the states' derivative along a direction in `y0` and `p`, joined."""
    y0, times, p, *data = inputs
    size, scale = len(y0), magnitude(direction / units(pb.concatenate([y0, p])))
    unit = direction / scale
    start, parameters = pb.concatenate([y0, unit[:size]]), pb.concatenate([p, unit[size:]])
    return flow(start, times, parameters, *data, system=system.doubled)[:, size:] * scale


def _flow_tangent(tangents: Any, out: Any, inputs: Inputs, system: System) -> Tensor:
    (y0, times, p, *data), (dy0, dtimes, dp) = inputs, tangents[:3]
    dy0, dp = pb.zeros_like(y0) if dy0 is None else dy0, pb.zeros_like(p) if dp is None else dp
    drift = 0
    if dtimes is not None:
        rates = system.rates(times, out, p, data)
        dy0, drift = dy0 - rates[0] * dtimes[0], rates * dtimes[:, None]
    return _sensitivity(pb.concatenate([dy0, dp]), inputs, system) + drift


def _flow_backward(g: Tensor, out: Tensor, inputs: Inputs, system: System) -> Any:
    y0, times, p, *data = inputs
    for_y0, for_p = pb.split(adjoint(g, *inputs, system=system), [len(y0)])
    for_times = None
    if system.times_are_tracked:
        rates = system.rates(times, out, p, data)
        for_times = pb.sum(g * rates, axis=1)
        for_times[0] -= for_y0 @ rates[0]  # to start later is to start further back along the path
    return for_y0, for_times, for_p, *[None] * len(data)


def _adjoint_tangent(tangents: Any, out: Tensor, inputs: Inputs, system: System) -> Any:
    """Second derivatives commute, so this is the gradient of the states' tangent."""
    (heads, y0, times, p, *data), (dheads, *direction) = inputs, tangents[:4]

    def states_tangent(y0: Tensor, p: Tensor) -> Tensor:
        states = None if direction[1] is None else flow(y0, times, p, *data, system=system)
        return _flow_tangent(direction, states, (y0, times, p, *data), system)

    total = pb.zeros_like(out) if dheads is None else adjoint(dheads, *inputs[1:], system=system)
    if any(part is not None for part in direction):
        total = total + pb.concatenate(pb.vjp(states_tangent, y0, p)[1](heads))
    return total


def _adjoint_backward(g: Tensor, out: Tensor, inputs: Inputs, system: System) -> Any:
    heads, y0, times, p, *data = inputs

    def along_g(y0: Tensor, p: Tensor, times: Tensor = times) -> Tensor:
        return _sensitivity(g, (y0, times, p, *data), system)

    for_heads, pull = pb.vjp(along_g, y0, p, *[times] * system.times_are_tracked)
    for_y0, for_p, *for_times = pull(heads)
    return for_heads, for_y0, *(for_times or [None]), for_p, *[None] * len(data)


def _flow_shape(y0: ArrayType, times: ArrayType, *_: ArrayType, system: System) -> ArrayType:
    return ArrayType((*times.shape, y0.shape[-1]), np.float64)


def _adjoint_shape(*inputs: ArrayType, system: System) -> ArrayType:
    *batch, size = inputs[1].shape
    return ArrayType((*batch, size + inputs[3].shape[-1]), np.float64)


_pull_flow = declare(flow, _flow_shape, _flow_backward, _flow_tangent)
flow.backward(
    lambda g, out, y0, times, p, data, system: _pull_flow(
        g, out, y0, times, p, *data, system=system
    )
)
_pull_adjoint = declare(adjoint, _adjoint_shape, _adjoint_backward, _adjoint_tangent)
adjoint.backward(
    lambda g, out, heads, y0, times, p, data, system: _pull_adjoint(
        g, out, heads, y0, times, p, *data, system=system
    )
)
