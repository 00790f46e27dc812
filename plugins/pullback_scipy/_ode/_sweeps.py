"""The loops of a compiled solve: forward, back for the gradients, and the search for jumps.

The forward loop stores its steps in a `Segment` of fixed size, and returns when that is full. So
one compiled loop serves any number of steps, and a plain solve keeps none of them.

A batch goes in lockstep, with a time, a step length and counters for each example. That is written
out, since `vmap` would choose between whole buffers at every step. Each example's time is
multiplied by its direction, so that it rises.

Nearly all work is inside the loops, and they start from constants: on a small system, one op
outside takes as long as several steps.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array
from pullback_scipy._looping import Values, repeat
from pullback_scipy._ode import _runge_kutta as rk
from pullback_scipy._ode._crossings import EventLog, EventSet
from pullback_scipy._ode._switches import moving_jump, smallest_jump
from pullback_scipy._ode._systems import Field, adjoint_atol, pulled_back, units

_SEGMENT_ELEMENTS, _FEWEST_STEPS, _MOST_STEPS = 2**17, 8, 1024


@dataclasses.dataclass(frozen=True)
class LoopSpec:
    """What a loop is compiled for, besides shapes."""

    rate: Field
    method: str
    mapped: tuple[tuple[bool, ...], ...]
    """For each axis of the batch, which of `p` and the data have it."""
    watch: EventSet | None = None

    def over_batch(self, f: Callable[..., Tensor], leading: int) -> Callable[..., Tensor]:
        """Map `f(*leading, p, *data)`, whose leading arguments have every axis."""
        for flags in reversed(self.mapped):
            f = pb.vmap(f, (0,) * leading + tuple(0 if flag else None for flag in flags))
        return f


class Constants(NamedTuple):
    """What stays the same throughout a solve."""

    y0: Values
    times: Values
    """Padded with the last, so that one loop serves many numbers of them. So are the heads."""
    last: Values
    """The position of the last time that is no padding."""
    parameters: tuple[Values, ...]
    """`p` and the data."""
    rtol: Values
    atol: Values
    max_step: Values
    max_attempts: Values


class _Clock:
    """The times of a solve, made to rise."""

    def __init__(self, times: Tensor) -> None:
        self._times, self.count = times, times.shape[-1]
        self.direction = pb.where(times[..., -1] < times[..., 0], -1.0, 1.0)
        self.first, self.last = self.direction * times[..., 0], self.direction * times[..., -1]
        self.examples = np.ix_(*map(np.arange, times.shape[:-1]))
        """An index for the batch's axes, after which each example can have its own."""

    def at(self, position: Tensor) -> Values:
        """The time at each example's position, or the nearest."""
        return self.direction * self._times[*self.examples, pb.clip(position, 0, self.count - 1)]


RUNNING, PAUSED, ARRIVED, FAILED = np.arange(4)


class StepControl(NamedTuple):
    """Where the control of the steps stands."""

    t: Values
    end: Values
    length: Values
    error: Values
    """That of the last attempt."""
    attempts: Values = np.int64(0)
    """One number for the whole batch, as the status is."""
    status: Values = RUNNING

    @staticmethod
    def at_rest(batch: tuple[int, ...]) -> StepControl:
        """The first attempt sets the times."""
        return StepControl(
            np.zeros(batch), np.zeros(batch), np.full(batch, np.inf), np.zeros(batch)
        )

    @property
    def is_stuck(self) -> Values:
        return (self.t != self.end) & ~(self.length >= rk.shortest_step(self.t))

    def judged(
        self, constants: Constants, has_arrived: Tensor, is_full: Values = False
    ) -> StepControl:
        has_failed = self.is_stuck.any() | (self.attempts >= constants.max_attempts)
        status = pb.where(has_failed, FAILED, pb.where(is_full, PAUSED, RUNNING))
        return self._replace(status=pb.where(has_arrived.all(), ARRIVED, status))


class Forward(NamedTuple):
    control: StepControl
    y: Values
    states: Values
    """At the times, and a spare row for the examples that have none to write."""
    filled: Values
    largest_rate: Values
    seen: EventLog | None


class Segment(NamedTuple):
    """Steps in a row. Each example has its own `size`."""

    size: Values
    edges: Values
    terms: Tensor

    def step(self, *index: Any) -> rk.Step:
        after = *index[:-1], index[-1] + 1
        return rk.Step(self.edges[index], self.edges[after], self.terms[*index, :, :])

    def with_step(self, examples: tuple[Array, ...], step: rk.Step) -> Segment:
        """Write in place. A step of no length is not counted, so the next overwrites it."""
        self.edges[*examples, self.size] = step.start
        self.edges[*examples, self.size + 1] = step.end
        self.terms[*examples, self.size] = step.terms
        return self._replace(size=self.size + (step.start < step.end))

    @property
    def is_full(self) -> Values:
        return (self.size == self.terms.shape[-3]).any()


class Backward(NamedTuple):
    control: StepControl
    gradients: Values
    position: Values
    """Of the latest time whose head is yet to be added."""


def forward(spec: LoopSpec, constants: Constants, state: Forward | None) -> tuple[Forward, Segment]:
    """Take steps from a state or from the start, until the end, a failure or a full segment."""
    batch, size, count = constants.y0.shape[:-1], constants.y0.shape[-1], constants.times.shape[-1]
    state = state or Forward(
        StepControl.at_rest(batch),
        constants.y0,
        pb.broadcast_to(constants.y0[..., None, :], (*batch, count + 1, size)),
        np.zeros(batch, np.int64),
        pb.zeros((*batch, size)),
        spec.watch.nothing_yet(batch) if spec.watch else None,
    )
    terms = len(rk.tableau_of(spec.method, interpolates=True).weights) - 1
    room = min(max(_SEGMENT_ELEMENTS // (terms * constants.y0.size), _FEWEST_STEPS), _MOST_STEPS)
    empty = Segment(
        np.zeros(batch, np.int64),
        np.zeros((*batch, room + 1)),
        pb.zeros((*batch, room, terms, size)),
    )
    return pb.while_loop(
        lambda carry: carry[0].control.status == RUNNING,
        lambda carry: _advance(spec, constants, *carry),
        (state._replace(control=state.control._replace(status=RUNNING)), empty),
    )


def _advance(
    spec: LoopSpec, constants: Constants, state: Forward, segment: Segment
) -> tuple[Forward, Segment]:
    """Attempt one step."""
    tableau, watch = rk.tableau_of(spec.method, interpolates=True), spec.watch
    clock, tolerances = _Clock(constants.times), (constants.rtol, constants.atol)
    control, y, states, filled, largest_rate, seen = state

    def rate(t: Tensor, y: Tensor) -> Tensor:
        found = spec.over_batch(spec.rate, 2)(clock.direction * t, y, *constants.parameters)
        return clock.direction[..., None] * found

    def event_values(t: Tensor, y: Tensor) -> Tensor:
        assert watch is not None
        return spec.over_batch(watch.values, 2)(clock.direction * t, y, *constants.parameters)

    def within_limits(length: Tensor, t: Tensor) -> Tensor:
        return pb.minimum(pb.maximum(length, rk.shortest_step(t)), constants.max_step)

    def set_out() -> tuple[Tensor, Tensor, Tensor, EventLog | None]:
        t, end = clock.first, clock.last
        length = within_limits(rk.first_step(tableau, rate, t, end, y, tolerances), t)
        return t, end, length, seen and seen._replace(values=event_values(t, y))

    t, end, length, seen = pb.cond(control.attempts == 0, set_out, lambda: (*control[:3], seen))
    later = pb.minimum(t + length, end)
    tried = rk.attempt(tableau, rate, t, later, y, tolerances)
    is_taken, factor = (t != end) & (tried.error < 1), rk.growth(tableau, tried.error)
    length = (later - t) * pb.where(control.error < 1, factor, pb.minimum(factor, 1))
    later = pb.where(is_taken, later, t)
    length = pb.where(is_taken, within_limits(length, later), length)

    # An example that takes no step stays where it is, so that the user's functions meet no NaN.
    terms = pb.where(is_taken[..., None, None], tried.terms, 0)
    step = rk.Step(t, later, pb.concatenate([y[..., None, :], terms], axis=-2))
    segment = segment.with_step(clock.examples, step)
    states, filled = _interpolated(clock, step, states, filled, constants.last)
    if watch is not None and seen is not None:
        seen = watch.over_step(pb.while_loop, lambda t: event_values(t, step.at(t)), t, later, seen)
        end = pb.where(pb.minimum(seen.stop, seen.undefined) < np.inf, later, end)
    control = StepControl(later, end, length, tried.error, control.attempts + 1)
    return Forward(
        control.judged(constants, later == end, segment.is_full),
        pb.where(is_taken[..., None], tried.y, y),
        states,
        filled,
        pb.maximum(largest_rate, abs(tried.slope)),
        seen,
    ), segment


def _interpolated(
    clock: _Clock, step: rk.Step, states: Tensor, filled: Tensor, last: Tensor
) -> tuple[Tensor, Tensor]:
    """Fill in the states at the times that the step has passed."""

    def is_due(filled: Tensor) -> Values:
        return (step.start < step.end) & (filled <= last) & (clock.at(filled) <= step.end)

    def fill(carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        states, filled = carry
        due = is_due(filled)
        states[*clock.examples, pb.where(due, filled, clock.count)] = step.at(clock.at(filled))
        return states, filled + due

    return pb.while_loop(lambda carry: is_due(carry[1]).any(), fill, (states, filled))


def backward(
    spec: LoopSpec, constants: Constants, state: Backward | None, segment: Segment, heads: Tensor
) -> Backward:
    """Solve the adjoint equation over a segment, from a state or from the last time.

    Its steps have their own error control, and end wherever the states' steps did. So it cannot
    stride over a pulse that the states slowed down for. The states are interpolated: integrating
    them backwards is unstable if the system dissipates.
    """
    batch, size = heads.shape[:-2], heads.shape[-1]
    gradients = pb.zeros((*batch, size + constants.parameters[0].shape[-1]))
    state = state or Backward(
        StepControl.at_rest(batch), gradients, pb.broadcast_to(constants.last, batch)
    )
    scale = pb.max(abs(heads), axis=(-2, -1))
    return pb.while_loop(
        lambda carry: carry[0].control.status == RUNNING,
        lambda carry: _retreat(spec, constants, segment, heads, scale, *carry),
        (state._replace(control=state.control._replace(status=RUNNING)), segment.size),
    )[0]


def _retreat(
    spec: LoopSpec, constants: Constants, segment: Segment, heads: Tensor, scale: Tensor,
    state: Backward, left: Tensor,
) -> tuple[Backward, Tensor]:  # fmt: skip
    """Add the head at the present time, if any, and attempt one step back.

    Args:
        scale: The size of the largest head.
        left: How many of the segment's steps are yet to be passed.
    """
    tableau, clock = rk.tableau_of(spec.method, interpolates=False), _Clock(constants.times)
    (control, gradients, position), size = state, heads.shape[-1]
    t = pb.where(control.attempts == 0, clock.last, control.t)
    step = segment.step(*clock.examples, pb.maximum(left - 1, 0))

    def rate(back: Tensor, heads: Tensor) -> Tensor:
        pull = spec.over_batch(functools.partial(pulled_back, spec.rate), 3)
        found = pull(clock.direction * -back, step.at(-back), heads, *constants.parameters)
        return clock.direction[..., None] * found

    def has_head(t: Tensor, position: Tensor) -> Values:
        return (position >= 0) & (t == clock.at(position))

    is_due = has_head(t, position)
    gradients[..., :size] += pb.where(is_due[..., None], heads[*clock.examples, position], 0)
    position = pb.where(is_due, position - 1, position)
    target = pb.maximum(step.start, clock.at(position))
    # Zero gradients stay zero, whatever the Jacobian is. A head that is not finite makes them NaN.
    is_finite = scale < np.inf
    is_idle = (t == target) | ~is_finite | pb.all(gradients[..., :size] == 0, axis=-1)
    pieces = pb.ceil((t - target) / control.length)
    earlier = pb.where(is_idle | (pieces <= 1), target, t - (t - target) / pieces)
    tolerances = constants.rtol, _gradient_atol(spec, constants, scale)
    tried = rk.attempt(tableau, rate, -t, -earlier, gradients, tolerances, size)
    is_taken = is_idle | (tried.error < 1)
    length = (t - earlier) * rk.growth(tableau, tried.error)
    # A step that the target cut short says little about the next.
    is_short = is_idle | (is_taken & (length >= t - earlier) & (length < control.length))
    length, t = pb.where(is_short, control.length, length), pb.where(is_taken, earlier, t)
    length = pb.where(is_taken, pb.maximum(length, rk.shortest_step(t)), length)
    gradients = pb.where((is_taken & ~is_idle)[..., None], tried.y, gradients)
    control = StepControl(t, segment.edges[..., 0], length, tried.error, control.attempts + 1)
    return Backward(
        control.judged(constants, (t == control.end) & ~has_head(t, position)),
        pb.where(is_finite[..., None], gradients, np.nan),
        position,
    ), pb.where(t == step.start, left - 1, left)


def _gradient_atol(spec: LoopSpec, constants: Constants, scale: Tensor) -> Tensor:
    p = constants.parameters[0][*(slice(None) if flags[0] else None for flags in spec.mapped), :]
    point = pb.concatenate([constants.y0, pb.broadcast_to(p, (*scale.shape, p.shape[-1]))], axis=-1)
    atol = adjoint_atol(constants.rtol, constants.atol) / units(point if p.size else constants.y0)
    return pb.maximum(scale[..., None] * atol, np.finfo(float).tiny)


def first_jump(
    spec: LoopSpec, constants: Constants, segment: Segment, largest_rate: Tensor
) -> Tensor:
    """Give the time of a jump that moves in the entries of `largest_rate`, or else infinity."""
    (p, *data), clock = constants.parameters, _Clock(constants.times)
    span = clock.last - clock.first
    floor = smallest_jump(constants.atol[: largest_rate.shape[-1]], span, largest_rate)

    def rate(t: Tensor, y: Tensor, p: Tensor) -> Tensor:
        return spec.over_batch(spec.rate, 2)(clock.direction * t, y, p, *data)

    def search(number: Tensor, first: Tensor) -> Tensor:
        step = segment.step(*clock.examples, pb.minimum(number, pb.maximum(segment.size - 1, 0)))
        found = moving_jump(pb.while_loop, rate, step.at, step.start, step.end, p, floor)
        return pb.minimum(first, found)

    return clock.direction * repeat(
        pb.while_loop, segment.size.max(), search, pb.full(span.shape, np.inf)
    )
