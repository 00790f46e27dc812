"""SciPy's `solve_ivp` and `odeint`, on the solver of `pullback_scipy.odeint`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import Array, on_device
from pullback_scipy._ode._events import Event, crossings, states_at
from pullback_scipy._ode._flow import flow
from pullback_scipy._ode._odeint import Posed, pose
from pullback_scipy._ode._systems import System, check_times
from pullback_scipy._operands import device_of
from pullback_scipy._packing import narrowed
from pullback_scipy._unsupported import refuses, unsupported

_Function: TypeAlias = Callable[..., Any]

_MOST_CALLS = 1_000_000
_HINTS = ("first_step", "min_step", "jac", "jac_sparsity", "lband", "uband")
_MESSAGES = (
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)


def _vector_rate(fun: _Function, size: int) -> _Function:
    def rate(t: Tensor, y: Tensor, *args: Any) -> Tensor:
        value = pb.asarray(fun(t, y, *args))
        return value.reshape(size) if value.size == size else value

    return rate


@pb.op(name="scipy.odeint_steps")
def steps(y0: Array, times: Array, p: Array, *data: Array, system: System) -> Tensor:
    """Give the times between the solver's steps, as shares of the span."""
    check_times(times, may_repeat=True)
    edges = system.stats(y0, times, p, *data).times
    return pb.tensor((edges[1:-1] - edges[0]) / (edges[-1] - edges[0]), device=system.device)


steps.backward(lambda g, data: (None,) * (3 + len(data)))


@steps.batch
def _(*inputs: Any, system: System) -> Any:
    raise pb.errors.TrackingError(
        "solve_ivp gives its steps if it has no t_eval, but under vmap each example takes its own "
        "number of them. Pass t_eval."
    )


@dataclasses.dataclass(frozen=True)
class _DenseOutput:
    """A solution as a function of time. Each call solves again."""

    posed: Posed
    start: Tensor
    end: Tensor
    given: Any

    @property
    def t_min(self) -> Tensor:
        return pb.minimum(self.start, self.end)

    @property
    def t_max(self) -> Tensor:
        return pb.maximum(self.start, self.end)

    def __call__(self, t: Any) -> Tensor:
        times = on_device("solve_ivp", t, self.start.device).astype(np.float64)
        if times.ndim > 1:
            raise ValueError("`t` must be a scalar or a 1-D array.")
        # The time of an event, or a sum of steps, may pass the end by a little.
        beyond = self.end + 1e-6 * (self.end - self.start)
        is_inside = (times - self.start) * (beyond - times) >= 0
        times = checked(
            times, is_inside, ValueError, "solve_ivp: the solution is given only within t_span."
        )
        states = self.rows(times.reshape(-1))
        return states.T if times.ndim else states[0]

    def rows(self, times: Tensor) -> Tensor:
        """Solve as far as the end, so that the steps do not depend on the times."""
        y0, _, *parameters = self.posed.inputs
        wanted = pb.concatenate([times, self.end[None]])
        with self.posed.function.running():
            states = states_at(wanted, y0, self.start, parameters, self.posed.system)
        return narrowed(self.posed.state.unpack(states[:-1]), self.given)  # type: ignore[no-any-return]


def _event(function: _Function) -> Event:
    last = getattr(function, "terminal", None) or 0
    if int(last) != last or last < 0:
        raise ValueError(
            "The `terminal` attribute of each event must be a boolean or positive integer."
        )
    return Event(
        function, last > 0, int(np.sign(getattr(function, "direction", 0))), int(last) or 1
    )


def _occurrences(posed: Posed) -> tuple[list[Tensor], Tensor | None]:
    """Give all the times of each event, and that of the one which ends the solve, if one does."""
    watch = posed.system.watch
    assert watch is not None

    def search(kept: Sequence[int]) -> tuple[Tensor, list[int]]:
        keen = dataclasses.replace(watch, kept=(*kept,), counts_start=True)
        found, totals = crossings(
            *posed.inputs, system=dataclasses.replace(posed.system, watch=keen)
        )
        try:
            return found, totals.tolist()
        except pb.errors.TrackingError as error:
            error.add_note("For events under vmap, use pullback_scipy.odeint.")
            raise

    found, totals = search(watch.kept)
    if (kept := (*np.maximum(watch.kept, totals).tolist(),)) != watch.kept:
        found, totals = search(kept)
    groups = pb.split(found, np.cumsum(kept)[:-1])
    times = [group[:total] for group, total in zip(groups, totals, strict=True)]
    traits = zip(times, watch.terminal, watch.kept, strict=True)
    return times, next((x[-1] for x, ends, last in traits if ends and len(x) == last), None)


def _requested(t_eval: Any, start: Tensor, end: Tensor) -> Tensor:
    times = on_device("solve_ivp", t_eval, start.device).astype(np.float64)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    is_inside = (pb.minimum(start, end) <= times) & (times <= pb.maximum(start, end))
    times = checked(times, is_inside, ValueError, "Values in `t_eval` are not within `t_span`.")
    is_sorted = (pb.diff(times) * pb.sign(end - start) > 0) | (start == end)
    return checked(times, is_sorted, ValueError, "Values in `t_eval` are not properly sorted.")


def solve_ivp(
    fun: _Function,
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: _Function | Sequence[_Function] | None = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """Solve `dy/dt = fun(t, y, *args)` over `t_span`, or raise `ConvergenceError`.

    The result has derivatives in `y0`, the times, `args` and whatever the functions close over.
    """
    from pullback_scipy.integrate._result import OdeResult

    args = () if args is None else (*args,)
    device = device_of(t_span, y0, t_eval, args, default="cpu")
    span = on_device("solve_ivp", t_span, device).astype(np.float64)
    (start, end), state = span, on_device("solve_ivp", y0, device)
    if state.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    limits: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf}
    for name, value in options.items():
        if name not in (*limits, *_HINTS) or (name == "rtol" and np.ndim(value)):
            raise unsupported("solve_ivp", name, value)
    limits = {name: np.asarray(options.get(name, x))[()] for name, x in limits.items()}
    hints = {name: options[name] for name in _HINTS if options.get(name) is not None}
    watched = [] if events is None else [events] if callable(events) else events
    column = (lambda t, y, *args: fun(t, y[:, None], *args)) if vectorized else fun
    posed = pose(
        "solve_ivp", _vector_rate(column, state.size), state, span, args,
        getattr(method, "__name__", method), [*map(_event, watched)], **limits,
        max_nfev=_MOST_CALLS, may_repeat=True, hints=hints, device=device,
    )  # fmt: skip
    # Any time that the user asks for, now or of the dense output, may be tracked.
    if dense_output or any(getattr(x, "requires_grad", 0) for x in pb.tree.flatten(t_eval)[0]):
        posed = posed._replace(system=dataclasses.replace(posed.system, times_are_tracked=True))

    with posed.function.running():
        t_events, stop = _occurrences(posed) if watched else ([], None)
        if t_eval is None:
            inner = start + (end - start) * steps(*posed.inputs, system=posed.system)
            inner = inner if stop is None else inner[(inner - stop) * (end - start) < 0]
            times = pb.concatenate([start[None], inner, (end if stop is None else stop)[None]])
        else:
            times = _requested(t_eval, start, end)
            times = times if stop is None else times[(times - stop) * (end - start) <= 0]
    path = _DenseOutput(posed, start, end if stop is None else stop, (y0, args))
    groups = [times, *t_events]
    states, *y_events = pb.split(
        path.rows(pb.concatenate(groups)), np.cumsum([*map(len, groups)])[:-1]
    )
    times, t_events = narrowed((times, t_events), (y0, args))
    return OdeResult(
        posed, t=times, y=states.T, sol=path if dense_output else None,
        t_events=None if events is None else t_events,
        y_events=None if events is None else y_events, status=int(stop is not None),
        message=_MESSAGES[stop is not None], success=True,
    )  # fmt: skip


@refuses(
    "ixpr", "mxhnil", "mxordn", "mxords", "printmessg", "full_output",
    tcrit="Solve up to each of those times, and on from there.",
)  # fmt: skip
def odeint(
    func: _Function,
    y0: Any,
    t: Any,
    args: tuple[Any, ...] = (),
    Dfun: _Function | None = None,
    col_deriv: bool | int = 0,
    full_output: bool | int = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: bool | int = 0,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: bool | int = 0,
    tfirst: bool = False,
) -> Tensor:
    """Solve `dy/dt = func(y, t, *args)` from `t[0]`, and give a row for each time.

    The method is LSODA, or on a GPU DOP853. A failure is a `ConvergenceError`.
    """
    device = device_of(y0, t, args, default="cpu")
    state, times = (on_device("odeint", x, device) for x in (y0, t))
    if state.ndim > 1 or times.ndim > 1:
        raise ValueError("Initial condition y0 and output times t must be one-dimensional.")
    if np.ndim(rtol):
        raise unsupported("odeint", "rtol", rtol, "Give one number.")
    state, times = state.reshape(-1), pb.concatenate([times.reshape(-1)[:1], times.reshape(-1)])
    gaps = pb.diff(times)
    message = "The values in t must be monotonically increasing or monotonically decreasing."
    times = checked(times, pb.all(gaps >= 0) | pb.all(gaps <= 0), ValueError, message)
    bands = {"lband": ml, "uband": mu} if Dfun is None else {"jac": Dfun}
    hints = {"first_step": abs(h0) or None, "min_step": hmin or None, **bands}
    rate = func if tfirst else functools.partial(_state_first, func)
    posed = pose(
        "odeint", _vector_rate(rate, state.size), state, times, args,
        "LSODA" if device == "cpu" else "DOP853", [], rtol=rtol or 1.49012e-8,
        atol=1.49012e-8 if atol is None else np.asarray(atol)[()], max_step=hmax or np.inf,
        max_nfev=max(_MOST_CALLS, mxstep * len(times) * (state.size + 3)), may_repeat=True,
        hints={name: x for name, x in hints.items() if x is not None}, device=device,
    )  # fmt: skip
    with posed.function.running():
        states = flow(*posed.inputs, system=posed.system)
    return narrowed(posed.state.unpack(states[1:]), (y0, args))  # type: ignore[no-any-return]


def _state_first(func: _Function, t: Tensor, y: Tensor, *args: Any) -> Any:
    return func(y, t, *args)
