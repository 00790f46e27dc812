"""`odeint`: from the user's functions and containers to a `System`, and back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import Witness
from pullback_scipy._closures import ClosedFunction
from pullback_scipy._common import on_device
from pullback_scipy._ode._compiled import CompiledSystem
from pullback_scipy._ode._crossings import EventSet
from pullback_scipy._ode._events import Event, Occurrences, solve_with_events
from pullback_scipy._ode._flow import flow
from pullback_scipy._ode._integrator import IMPLICIT, ScipySystem
from pullback_scipy._ode._runge_kutta import EXPLICIT
from pullback_scipy._ode._switches import smoothness
from pullback_scipy._ode._systems import System
from pullback_scipy._operands import device_of
from pullback_scipy._packing import Packing, narrowed

_LEAST_RTOL = 100 * float(np.finfo(float).eps)


@dataclasses.dataclass(frozen=True)
class _Result:
    """One result of a closed function, as a `Field`: its parameters come packed in one vector."""

    closed: Callable[..., Sequence[Tensor]]
    parameters: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    call: Hashable
    """Keeps calls apart if a user's rule is in the program: it may read state that changes."""
    position: int = 0

    def __call__(self, t: Tensor, y: Tensor, p: Tensor, *data: Tensor) -> Tensor:
        parameters, start = [], 0
        for shape, dtype in self.parameters:
            count = 1 + (dtype.kind == "c")
            parts = p[start : (start := start + count * math.prod(shape))].reshape(count, *shape)
            value = parts[0] + 1j * parts[1] if count == 2 else parts[0]
            parameters.append(value.astype(dtype))
        return self.closed(t, y, *parameters, *data)[self.position]


def _system(
    function: ClosedFunction,
    events: Sequence[Event],
    method: str,
    hints: dict[str, Any],
    **settings: Any,
) -> System:
    program, types = function.closed.program, ((x.shape, x.dtype) for x in function.parameters)
    is_shared = program is not None and all(x.op.trusted for x in program.equations)
    rate = _Result(function.closed, (*types,), None if is_shared else object())
    traits: Any = zip(*((int(x.direction), bool(x.terminal), x.count) for x in events), strict=True)
    watch = EventSet(dataclasses.replace(rate, position=1), *traits) if events else None
    settings |= {"rate": rate, "watch": watch, "method": method, "smoothness": 0}
    settings |= {"caller": function.caller, "device": function.device}
    if program is not None:
        settings["smoothness"] = smoothness(program.with_outputs(program.outputs[:1]).pruned())
        if method in EXPLICIT and not hints:
            return CompiledSystem(**settings)
    if function.device != "cpu":
        cause = f"method={method!r}" if method in IMPLICIT else "a function that is not traced"
        raise pb.errors.DeviceError(
            f"{function.caller}: with {next(iter(hints), cause)}, SciPy solves, and only on the "
            f"CPU. On {function.device}, take one of {EXPLICIT}, with a function that is traced, "
            'and so looks at no values. Or move the tensors with .to("cpu").'
        )

    def everything(*inputs: Tensor) -> Tensor:
        return pb.concatenate([rate(*inputs), watch.values(*inputs)]) if watch else rate(*inputs)

    witness = Witness(function.caller, everything, is_traced=program is not None)
    return ScipySystem(witness=witness, jit=program is not None, hints=hints, **settings)


def _event_value(value: Any, device: str) -> Tensor:
    with pb.device(device):
        number = pb.asarray(value)
    if number.size != 1 or number.dtype.kind not in "fi":
        raise TypeError(
            "odeint: an event function must give one real number that crosses zero, such as "
            f"y[0] - level, not {number.dtype} of shape {number.shape}."
        )
    return number.astype(np.float64).reshape(1)


class Posed(NamedTuple):
    """A problem, as the ops take it."""

    state: Packing
    function: ClosedFunction
    system: System
    inputs: tuple[Tensor, ...]
    """`y0, times, p, *data`"""


def pose(
    caller: str,
    fun: Callable[..., Any],
    y0: Any,
    times: Any,
    args: tuple[Any, ...],
    method: str,
    events: Sequence[Event],
    *,
    rtol: float,
    atol: Any,
    max_step: float,
    device: str,
    jit: bool = True,
    **settings: Any,
) -> Posed:
    state, instants = Packing(caller, y0, device), on_device(caller, times, device)
    tolerances = state.spread(atol, "atol")
    if instants.ndim != 1 or instants.size < 2 or instants.dtype.kind == "c":
        raise ValueError(
            f"{caller}: times must be a real vector, of the start and at least one more"
        )
    if not state.vector.size:
        raise ValueError(f"{caller}: y0 is empty, so there is nothing to solve for")
    if method not in (methods := EXPLICIT + IMPLICIT):
        raise ValueError(f"{caller}: method must be one of {methods}, not {method!r}")
    if not (0 < float(rtol) < 1 and (tolerances > 0).all()):
        raise ValueError(f"{caller}: rtol must be between 0 and 1, and atol above 0")
    if not max_step > 0:
        raise ValueError(f"{caller}: max_step must be above 0, not {max_step}")

    def packed(t: Tensor, y: Tensor, *args: Any) -> list[Tensor]:
        values = [_event_value(event.fun(t, state.unpack(y), *args), device) for event in events]
        rate = state.pack(fun(t, state.unpack(y), *args), "the rate")
        return [rate, pb.concatenate(values)] if values else [rate]

    instants = pb.astype(instants, np.float64, copy=False)
    function = ClosedFunction(caller, packed, (instants[0], state.vector), args, trace=jit)
    system = _system(
        function, events, method, rtol=max(float(rtol), _LEAST_RTOL), atol=tolerances,
        max_step=max_step, times_are_tracked=instants.requires_grad or bool(events), **settings,
    )  # fmt: skip
    p = Packing(caller, function.parameters, device).vector
    return Posed(state, function, system, (state.vector, instants, p, *function.data))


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
    events: Event | Sequence[Event] | None = None,
) -> Any:
    """Solve `dy/dt = fun(t, y, *args)` from `y0` at `times[0]`.

    `y0` and `args` may be nested. The result has the structure of `y0`, with a leading axis over
    the times. It is differentiable in `y0`, `times`, `args` and what `fun` closes over.

    Args:
        method: As in `scipy.integrate.solve_ivp`. "DOP853", "RK45" and "RK23" run as a compiled
            loop, on any device. For a stiff system, take SciPy's "LSODA", "BDF" or "Radau".
        atol: One number, or a tree like `y0`.
        max_nfev: The most calls of `fun` in one solve, after which it is a `ConvergenceError`.
        jit: Whether to trace `fun`, after which its Python no longer runs. If not, or if it looks
            at values, SciPy solves with the same method.
        events: With an `Event`, the result is `(states, occurrences)`. With several, it has a list
            of `Occurrences`. States after a terminal event are NaN.
    """
    watched = [] if events is None else [*events] if isinstance(events, Sequence) else [events]
    if not all(isinstance(event, Event) for event in watched):
        raise TypeError("odeint: give each event as pullback_scipy.Event(fun, terminal, direction)")
    state, function, system, inputs = pose(
        "odeint", fun, y0, times, args, method, watched, rtol=rtol, atol=atol, max_step=max_step,
        max_nfev=max_nfev, jit=jit, may_repeat=bool(watched), hints={},
        device=device_of(y0, times, args, default="cpu"),
    )  # fmt: skip
    with function.running():
        if watched:
            states, found = solve_with_events(inputs, system)
        else:
            states, found = flow(*inputs, system=system), []
    solution = state.unpack(states), [(x.times, state.unpack(x.states)) for x in found]
    states, pairs = narrowed(solution, (y0, args))
    each = [
        Occurrences(when, where, x.total) for (when, where), x in zip(pairs, found, strict=True)
    ]
    if events is None:
        return states
    return states, each[0] if isinstance(events, Event) else each
