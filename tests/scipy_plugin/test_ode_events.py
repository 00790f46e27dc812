"""The times and states of events, and their derivatives, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps
from jit.modes import needs_compiler
from pullback._compiler import flow
from scipy_plugin.derivative_routes import assert_same_derivative

SOLVERS = {"compiled": {}, "stiff": {"method": "LSODA"}, "untraced": {"jit": False}}
NAN = np.nan


def landing(v, **options):
    """The time and the speed at which a ball, dropped at `start`, meets a floor that rises."""
    height, gravity, rise, start = v
    floor = ps.Event(lambda t, y, g: y[0] - rise * t, terminal=True)
    times = pb.stack([start, 9.0])
    _, hit = ps.odeint(
        lambda t, y, g: (y[1], -g), (height, 0.0), times, (gravity,), events=floor, **options
    )
    return hit.times[0] ** 2 + pb.sin(hit.states[1][0])


def exact_landing(v):
    height, gravity, rise, start = v
    fall = (pb.sqrt(rise**2 + 2 * gravity * (height - rise * start)) - rise) / gravity
    return (start + fall) ** 2 + pb.sin(-gravity * fall)


@pytest.mark.parametrize(
    ("route", "solver"),
    [
        *((route, "compiled") for route in ("grad", "jvp", "grad of grad", "jvp of jvp")),
        *((route, "compiled") for route in ("grad of vmap", "pure jit")),
        ("grad of vmap", "stiff"), ("jvp", "untraced"),
    ],
)  # fmt: skip
def test_derivatives_of_a_terminal_event(route, solver):
    def solved(v):
        return landing(v, **SOLVERS[solver])

    assert_same_derivative(route, solved, exact_landing, np.array([3, 2, 0.4, 0.3]), rtol=1e-6)


def sine(events, times, frequency=1.0, **options):
    def rate(t, y):
        return frequency * pb.stack([y[1], -y[0]])

    return ps.odeint(rate, np.array([0.0, 1.0]), times, events=events, **options)


@pytest.mark.parametrize(("solver", "sign"), [("compiled", 1), ("compiled", -1), ("stiff", -1)])
def test_directions_counts_and_the_end(solver, sign):
    sign = np.float64(sign)  # an input of the loop, so both signs share one
    events = [
        ps.Event(lambda t, y: sign * y[0], direction=1, count=2),  # and not at the start
        ps.Event(lambda t, y: y[1]),
        ps.Event(lambda t, y: sign * y[0], terminal=True, direction=-1, count=2),
        ps.Event(lambda t, y: sign * t - 3 * np.pi - 1e-3),  # in the same step, but too late
    ]
    times = sign * np.array([0.0, 9, 10, 20])
    states, found = sine(events, times, **SOLVERS[solver])
    assert_allclose(states[:, 0], [0, np.sin(times[1]), NAN, NAN], atol=1e-6)
    assert [x.total.item() for x in found] == [1, 3, 2, 0]
    for each, turns in zip(found, ([2, NAN], [0.5], [1, 3], [NAN]), strict=True):
        when = sign * np.pi * np.array(turns)
        assert_allclose(each.times, when, rtol=1e-6)
        assert_allclose(each.states, np.stack([np.sin(when), np.cos(when)], 1), atol=1e-6)


@needs_compiler
def test_every_loop_is_native_and_what_never_came_passes_nothing_back(monkeypatch):
    monkeypatch.setattr(flow, "PATIENCE", 0)
    monkeypatch.setattr(flow, "run_steps", lambda *_, **__: pytest.fail("Python ran a loop"))

    def total(frequency):
        events = [ps.Event(lambda t, y: y[1], count=2), ps.Event(lambda t, y: y[0], terminal=True)]
        states, (turns, _) = sine(events, [0, 1, 2], frequency)
        return pb.nansum(turns.times) + pb.nansum(states[:, 0])

    def expected(w):
        return (w > np.pi / 4) * np.pi / 2 / w + pb.sin(w) + (w < np.pi / 2) * pb.sin(2 * w)

    frequencies = np.array([0.5, 1.0, 2.0])  # with no event, with one, and with an early end
    assert_allclose(*(pb.vmap(pb.value_and_grad(f))(frequencies) for f in (total, expected)), 1e-6)


@pytest.mark.parametrize("solver", ["compiled", "stiff"])
def test_two_crossings_within_one_step(solver):
    peak = ps.Event(lambda t, y: y[0] - 0.45, count=2)
    _, found = ps.odeint(lambda t, y: (y[1], -1), (0, 1), [0, 2], events=peak, **SOLVERS[solver])
    assert_allclose(found.times, 1 + np.sqrt(0.1) * np.array([-1, 1]), rtol=1e-6)


def test_a_bouncing_ball_goes_on_from_each_event():
    def third_landing(restitution):
        t, y = 0.0, np.array([1.0, 0.0])
        ground = ps.Event(lambda t, y: y[0], terminal=True, direction=-1)
        for _ in range(3):
            times = pb.stack([t, t + 5])
            _, hit = ps.odeint(lambda t, y: pb.stack([y[1], -2.0]), y, times, events=ground)
            t, y = hit.times[0], hit.states[0] * pb.stack([1.0, -restitution])
        return t

    e = 0.7
    assert_allclose(pb.value_and_grad(third_landing)(e), [1 + 2 * e + 2 * e**2, 2 + 4 * e])


def test_a_terminal_event_stops_short_of_a_blow_up():
    event = ps.Event(lambda t, y: y - 4, terminal=True)
    states, found = ps.odeint(lambda t, y: y * y, 1.0, [0, 0.5, 2], rtol=1e-6, events=event)
    assert_allclose([*states, *found.times], [1, 2, NAN, 3 / 4], rtol=1e-5)


def test_an_event_function_that_jumps_has_a_time_but_no_derivative():
    def when(k):
        event = ps.Event(lambda t, y: pb.floor(y) - 0.5 + t / 100)
        return ps.odeint(lambda t, y: k, 0.0, [0, 1], events=event)[1].times[0]

    assert_allclose(when(2.0), 0.5)
    with pytest.raises(pb.errors.RuleError, match=r"at t=0\.5 an event function jumps"):
        pb.grad(when)(2.0)


@pytest.mark.parametrize("solver", ["compiled", "stiff"])
def test_an_event_function_that_is_nan(solver):
    with pytest.raises(ValueError, match="event function is NaN at t=3"):
        sine(ps.Event(lambda t, y: pb.sqrt(y[0]) - 2), [0, 4], **SOLVERS[solver])


def test_bad_events():
    with pytest.raises(TypeError, match=r"pullback_scipy\.Event"):
        sine(lambda t, y: y[0], [0, 1])
    for value in (lambda t, y: y), (lambda t, y: y[0] > 0):
        with pytest.raises(TypeError, match="one real number"):
            sine(ps.Event(value), [0, 1])
    with pytest.raises(ValueError, match="strictly"):
        sine(ps.Event(lambda t, y: y[0]), [0, 1, 1])
    for options in {"terminal": 2}, {"direction": 2}, {"count": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            ps.Event(np.sin, **options)
    assert sine([], [0, 1])[1] == []
