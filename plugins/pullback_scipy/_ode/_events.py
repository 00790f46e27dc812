"""Events: the times at which a function of the solution crosses zero, and the states there.

One solve finds the times. A second gives the states, as it does at any other times, and so with
their derivatives. The times' own derivatives come from the implicit function theorem.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import ArrayType
from pullback_scipy._common import Array, on_host
from pullback_scipy._ode._crossings import EventSet
from pullback_scipy._ode._flow import Inputs, declare, flow
from pullback_scipy._ode._systems import System, check_times


@dataclasses.dataclass(frozen=True)
class Event:
    """What `odeint` watches for: that the real number `fun(t, y, *args)` crosses zero.

    Args:
        terminal: The solve ends at the event's `count`-th occurrence.
        direction: 1 for crossings from below only, -1 for those from above, and 0 for both.
        count: How many occurrences to give, from the first on.
    """

    fun: Callable[..., Any]
    terminal: bool = False
    direction: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not callable(self.fun):
            raise TypeError(f"Event: fun must be a function of (t, y, *args), not {self.fun!r}")
        if self.terminal not in (False, True):
            raise ValueError("Event: terminal is True or False. To stop at the nth, add count=n.")
        if self.direction not in (-1, 0, 1):
            raise ValueError(f"Event: direction must be -1, 0 or 1, not {self.direction!r}")
        if operator.index(self.count) < 1:
            raise ValueError(f"Event: count must be 1 or more, not {self.count}")


class Occurrences(NamedTuple):
    """When an `Event` happened. Rows for occurrences that never came are NaN."""

    times: Tensor
    """A vector of the event's `count`."""
    states: Any
    """Like `y0`, with a leading axis over those times."""
    total: Tensor
    """How often it happened, which may be more or less than its `count`."""


@pb.op(name="scipy.odeint_events", fixed_shape=True)
def crossings(
    y0: Array, times: Array, p: Array, *data: Array, system: System
) -> tuple[Array, Array]:
    """Give the time of each occurrence that is kept, or NaN, and how often each event came."""
    check_times(times)
    return system.crossings(y0, times, p, *data)


def solve_with_events(inputs: Inputs, system: System) -> tuple[Tensor, list[Occurrences]]:
    """Give the states at the times, with NaN after a terminal event, and the occurrences."""
    y0, times, *parameters = inputs
    found, totals = crossings(*inputs, system=system)
    watch, count = _watch_of(system), len(times)
    ends = np.cumsum(watch.kept).tolist()
    for end, is_terminal in zip(ends, watch.terminal, strict=True):
        if is_terminal:
            is_late = (times - found[end - 1]) * (inputs[1][-1] - inputs[1][0]) > 0
            times = pb.where(is_late, np.nan, times)
    wanted = pb.concatenate([times, found])
    states = states_at(wanted, y0, inputs[1][0], parameters, system)
    states = pb.where(pb.isnan(wanted)[:, None], np.nan, states)
    groups = zip(pb.split(found, ends[:-1]), pb.split(states[count:], ends[:-1]), strict=True)
    return states[:count], [Occurrences(*group, totals[n]) for n, group in enumerate(groups)]


def _watch_of(system: System) -> EventSet:
    assert system.watch is not None
    return system.watch


def states_at(
    times: Tensor, y0: Tensor, start: Tensor, parameters: Inputs, system: System
) -> Tensor:
    """Solve for times in any order. NaN stands for the start."""
    times = pb.where(pb.isnan(times), start, times)
    order = pb.argsort(pb.where((times < start).any(), -times, times))
    states = flow(y0, pb.concatenate([start[None], times[order]]), *parameters, system=system)
    return states[1 + pb.argsort(order)]


def _residual(found: Tensor, inputs: Inputs, system: System) -> Callable[..., Any]:
    """Give the function of `y0`, the times and `p` that the occurrences' times keep at zero.

    Beside its values, it gives how fast they change along the solution.
    """
    watch, data, has_come = _watch_of(system), inputs[3:], ~pb.isnan(found)
    own = np.arange(len(found)), watch.owners

    def residual(y0: Tensor, times: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        def value_and_slope(t: Tensor, y: Tensor) -> Tensor:
            velocity = pb.ones_like(t), system.rate(t, y, p, *data)
            return pb.stack(pb.jvp(lambda t, y: watch.values(t, y, p, *data), (t, y), velocity), 1)

        when = pb.where(has_come, found, times[0])
        states = states_at(found, y0, times[0], (p, *data), system)
        values, slopes = system.along(value_and_slope, when, states)[own].T
        values, slopes = pb.where(has_come, values, 0), pb.where(has_come, slopes, 1)
        leeway = system.rtol**0.5 * abs(times[-1] - times[0])
        return values, transversal(slopes, abs(values) < leeway * abs(slopes), when)

    return residual


@pb.op(name="scipy.odeint_transversal", kind="elementwise")
def transversal(slopes: Array, is_simple: Array, times: Array) -> Array:
    """Give the slopes if each crossing is a simple root. A rule may not look at values itself."""
    simple, when = np.broadcast_arrays(on_host(is_simple), on_host(times))
    if not simple.all():
        raise pb.errors.RuleError(
            f"odeint: at t={when[~simple][0]:.6g} an event function jumps over zero, or has no "
            "slope along the solution, so the event's time has no derivative. Write it as a smooth "
            "difference, such as y[0] - level."
        )
    return slopes


transversal.shape(lambda *xs: (np.broadcast_shapes(*(x.shape for x in xs)), np.float64))
transversal.backward(slopes=lambda g: g, is_simple=None, times=None)


def _tangent(tangents: Any, out: Any, inputs: Inputs, system: System) -> Any:
    along = [
        pb.zeros_like(x) if t is None else t for x, t in zip(inputs[:3], tangents, strict=False)
    ]
    _, change, slopes = pb.jvp(_residual(out[0], inputs, system), inputs[:3], along, has_aux=True)
    return -change / slopes, None


def _backward(g: Any, out: Any, inputs: Inputs, system: System) -> Any:
    _, pull, slopes = pb.vjp(_residual(out[0], inputs, system), *inputs[:3], has_aux=True)
    return *pull(-g[0] / slopes), *[None] * len(inputs[3:])


def _shape(y0: ArrayType, *_: ArrayType, system: System) -> list[ArrayType]:
    kept, batch = _watch_of(system).kept, y0.shape[:-1]
    return [ArrayType((*batch, sum(kept)), np.float64), ArrayType((*batch, len(kept)), np.int64)]


_pull = declare(crossings, _shape, _backward, _tangent)
crossings.backward(
    lambda g, out, y0, times, p, data, system: _pull(g, out, y0, times, p, *data, system=system)
)
