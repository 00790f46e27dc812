"""Initial value problems.

Forward mode solves a system of twice the size, and reverse mode solves the adjoint equation. The
adjoint's own rule is made of those two, so every order follows.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import Callback, Function, Witness, nudged
from pullback_scipy._common import Array, magnitude, on_cpu
from pullback_scipy._integrator import Integrator
from pullback_scipy._packing import Packing, narrowed
from pullback_scipy._switches import refuse_moving_switches

_STEP_RATIO = 16
"""The most by which an adjoint's step may be longer than the states' step at that time."""


class System:
    """`dy/dt = rate(t, y, p, *data)` for vectors `y` and `p`, and the systems derived from it."""

    def __init__(
        self,
        rate: Callable[..., Any],
        integrator: Integrator,
        witness: Witness,
        *,
        jit: bool,
        times_are_tracked: bool,
    ) -> None:
        self.integrator, self.witness, self._jit = integrator, witness, jit
        self.times_are_tracked = times_are_tracked
        """A rule cannot ask them: one that looks at values is run again on untracked tensors."""
        self.rate = Callback(rate, jit=jit)
        self.is_doubled = False

        def adjoint_rate(t: Tensor, y: Tensor, heads: Tensor, p: Tensor, *data: Any) -> Tensor:
            return pb.concatenate(pb.vjp(lambda y, p: rate(t, y, p, *data), y, p)[1](-heads))

        def jacobian(t: Tensor, y: Tensor, p: Tensor, *data: Any) -> Tensor:
            return pb.concatenate(pb.jacobian(rate, (1, 2), mode="reverse")(t, y, p, *data), axis=1)

        self.adjoint_rate = Callback(adjoint_rate, jit=jit)
        self.jacobian = Callback(jacobian, jit=jit)

    @functools.cached_property
    def doubled(self) -> System:
        """The system whose state and parameters each have a tangent joined on."""
        rate = self.rate.function

        def doubled_rate(t: Tensor, y: Tensor, p: Tensor, *data: Any) -> Tensor:
            point, along = zip(pb.split(y, 2), pb.split(p, 2), strict=True)
            return pb.concatenate(pb.jvp(lambda y, p: rate(t, y, p, *data), point, along))

        system = System(
            doubled_rate,
            self.integrator.doubled(),
            self.witness,
            jit=self._jit,
            times_are_tracked=self.times_are_tracked,
        )
        system.is_doubled = True
        return system

    def smooth_path(self, size: int, y0: Array, times: Array, p: Array, *data: Array) -> Any:
        """Give the state as a function of time, if its first `size` entries have a derivative."""
        path = self.integrator.path(self.rate.on_arrays(p, *data), times, y0)
        least = self.integrator.atol[:size] / abs(times[-1] - times[0])
        with np.errstate(all="ignore"):
            refuse_moving_switches(self.rate.on_arrays(*data), path, p, least)
        return path

    def rates(self, times: Any, states: Any, p: Any, data: Any) -> pb.Tensor:
        """Give the rate at each of the times. Not by `vmap`, since it may branch on values."""
        rows = [self.rate.function(t, y, p, *data) for t, y in zip(times, states, strict=True)]
        return pb.stack(rows)


# Neither op is pure: to solve again later would see what the rate closes over as it is by then.
@pb.op(name="scipy.odeint")
def flow(y0: Array, times: Array, p: Array, *data: Array, system: System) -> Any:
    gaps = np.diff(times)
    if not (np.isfinite(times).all() and ((gaps > 0).all() or (gaps < 0).all())):
        raise ValueError("odeint: the times must be finite, and strictly rise or strictly fall")
    system.witness.confirm()
    if system.is_doubled:
        return system.smooth_path(len(y0) // 2, y0, times, p, *data)(times).T
    states = system.integrator.states(system.rate.on_arrays(p, *data), times, y0)
    points = [(times[i], states[i], p, *data) for i in (0, len(times) // 2, -1)]
    system.witness.observe([*points, (times[-1], nudged(states[-1]), nudged(p), *data)])
    return states


@pb.op(name="scipy.odeint_adjoint")
def adjoint(heads: Array, y0: Array, times: Array, p: Array, *data: Array, system: System) -> Array:
    """Give the gradients of `y0` and `p`, joined, for the gradients `heads` of the states."""
    system.witness.confirm()
    size, scale = len(y0), abs(heads).max()
    if scale == 0 or not np.isfinite(scale):
        return np.full(size + len(p), scale if scale == 0 else np.nan)
    # The states are interpolated: integrating them backwards is unstable if the system dissipates.
    path = system.smooth_path(size, y0, times, p, *data)
    rate_at, slopes_at = (f.on_arrays(p, *data) for f in (system.adjoint_rate, system.jacobian))

    def rate(t: float, gradients: Array) -> Array:
        return rate_at(t, path(t), gradients[:size])

    backwards = system.integrator.for_adjoint(
        _units(np.concatenate([y0, p])), lambda t: -slopes_at(t, path(t)).T
    )
    gradients = np.zeros(size + len(p))
    arrivals = dict(zip(times, heads / scale, strict=True))
    for start, end, longest_step in reversed(_legs(times, path.ts)):
        gradients[:size] += arrivals.get(end, 0)
        if gradients[:size].any():
            leg = dataclasses.replace(backwards, max_step=longest_step)
            gradients = leg.states(rate, np.array([end, start]), gradients)[-1]
    gradients[:size] += heads[0] / scale
    return np.asarray(gradients * scale)


def _legs(times: Array, steps: Array) -> list[tuple[float, float, float]]:
    """Cut the span at the times, and wherever the states' steps have changed much in length.

    The adjoint is often constant, and would stride over a pulse that the states slowed down for.
    So each leg has a start, an end, and the longest step that the states took thereabouts.
    """
    direction = np.sign(times[-1] - times[0])
    lengths, firsts = abs(np.diff(steps)), [0]
    shortest = longest = lengths[0]
    for i, length in enumerate(lengths):
        shortest, longest = min(shortest, length), max(longest, length)
        if longest > _STEP_RATIO * shortest:
            firsts.append(i)
            shortest = longest = length
    starts, limits = direction * steps[firsts], np.maximum.reduceat(lengths, firsts)
    return [
        (direction * start, direction * end, limits[np.searchsorted(starts, start, "right") - 1])
        for start, end in itertools.pairwise(np.union1d(direction * times, starts))
    ]


def _units(point: Any) -> Any:
    """The size of a change that matters. A derivative in a large number is small in proportion."""
    return np.where(np.isfinite(point), np.maximum(abs(point), 1), 1)


def _sensitivity(
    direction: Tensor, y0: Tensor, times: Tensor, p: Tensor, *data: Any, system: System
) -> Any:
    """Give the states' derivative along a direction in `y0` and `p`, joined."""
    size = len(y0)
    scale = magnitude(direction / _units(pb.concatenate([y0, p])))
    unit = direction / scale
    start, parameters = pb.concatenate([y0, unit[:size]]), pb.concatenate([p, unit[size:]])
    return flow(start, times, parameters, *data, system=system.doubled)[:, size:] * scale


@flow.tangent
def _flow_tangent(
    tangents: Any, out: Any, y0: Tensor, times: Tensor, p: Tensor, *data: Any, system: System
) -> Any:
    dy0, dtimes, dp = tangents[:3]
    dy0, dp = pb.zeros_like(y0) if dy0 is None else dy0, pb.zeros_like(p) if dp is None else dp
    drift = 0
    if dtimes is not None:
        rates = system.rates(times, out, p, data)
        dy0, drift = dy0 - rates[0] * dtimes[0], rates * dtimes[:, None]
    return _sensitivity(pb.concatenate([dy0, dp]), y0, times, p, *data, system=system) + drift


@flow.backward
def _(
    g: Tensor, out: Tensor, y0: Tensor, times: Tensor, p: Tensor, data: Any, system: System
) -> Any:
    for_y0, for_p = pb.split(adjoint(g, y0, times, p, *data, system=system), [len(y0)])
    for_times = None
    if system.times_are_tracked:
        rates = system.rates(times, out, p, data)
        for_times = pb.sum(g * rates, axis=1)
        for_times[0] -= for_y0 @ rates[0]  # to start later is to start further back along the path
    return for_y0, for_times, for_p, *[None] * len(data)


@adjoint.tangent
def _(
    tangents: Any,
    out: Tensor,
    heads: Tensor,
    y0: Tensor,
    times: Tensor,
    p: Tensor,
    *data: Any,
    system: System,
) -> Any:
    """Second derivatives commute, so this is the gradient of the states' tangent."""
    dheads, *direction = tangents[:4]

    def states_tangent(y0: Tensor, p: Tensor) -> Any:
        states = None if direction[1] is None else flow(y0, times, p, *data, system=system)
        return _flow_tangent(direction, states, y0, times, p, *data, system=system)

    total = 0 if dheads is None else adjoint(dheads, y0, times, p, *data, system=system)
    if any(part is not None for part in direction):
        total = total + pb.concatenate(pb.vjp(states_tangent, y0, p)[1](heads))
    return total


@adjoint.backward
def _(g: Any, heads: Any, y0: Any, times: Any, p: Any, data: Any, system: System) -> Any:
    def along_g(y0: Tensor, p: Tensor, times: Any = times) -> Any:
        return _sensitivity(g, y0, times, p, *data, system=system)

    for_heads, pull = pb.vjp(along_g, y0, p, *[times] * system.times_are_tracked)
    for_y0, for_p, *for_times = pull(heads)
    return for_heads, for_y0, *(for_times or [None]), for_p, *[None] * len(data)


def odeint(
    fun: Callable[..., Any],
    y0: Any,
    times: Any,
    args: tuple[Any, ...] = (),
    method: str = "DOP853",
    *,
    rtol: float = 1e-8,
    atol: Any = 1e-10,
    max_step: float = np.inf,
    max_nfev: int = 1_000_000,
    jit: bool = True,
) -> Any:
    """Solve `dy/dt = fun(t, y, *args)` from `y0` at `times[0]`, by `scipy.integrate.solve_ivp`.

    `y0` and `args` may be nested. The result has the structure of `y0`, with a leading axis over
    the times, and is differentiable in `y0`, `times` and `args`.

    Args:
        method: As in `solve_ivp`. For a stiff system, take "LSODA", "BDF" or "Radau".
        atol: One number, or a tree like `y0`.
        max_nfev: The most calls of `fun` in one solve, after which it is a `ConvergenceError`.
        jit: Whether to compile `fun` during a long solve, after which its Python no longer runs.
    """
    state = Packing("odeint", y0)
    instants = on_cpu("odeint", times)
    if instants.ndim != 1 or instants.size < 2 or instants.dtype.kind == "c":
        raise ValueError("odeint: times must be a real vector, of the start and at least one more")
    if not state.vector.size:
        raise ValueError("odeint: y0 is empty, so there is nothing to solve for")

    def packed_rate(t: Tensor, y: Tensor, *args: Any) -> Tensor:
        return state.pack(fun(t, state.unpack(y), *args), "the rate")

    instants = pb.astype(instants, np.float64)
    function = Function("odeint", packed_rate, (instants[0], state.vector), args, trace=jit)
    closed, parameters = function.closed, Packing("odeint", function.parameters)
    dtypes = [x.dtype for x in function.parameters]

    def rate(t: Tensor, y: Tensor, p: Tensor, *data: Tensor) -> Any:
        return closed(t, y, *map(pb.astype, parameters.unpack(p), dtypes), *data)

    integrator = Integrator(method, float(rtol), state.spread(atol, "atol"), max_step, max_nfev)
    witness = Witness("odeint", rate, is_traced=function.is_traced)
    system = System(
        rate, integrator, witness, jit=function.is_traced, times_are_tracked=instants.requires_grad
    )
    with function.running():
        states = flow(state.vector, instants, parameters.vector, *function.data, system=system)
    return narrowed(state.unpack(states), (y0, args))
