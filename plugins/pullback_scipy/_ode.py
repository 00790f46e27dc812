"""Initial value problems.

Forward mode solves a system of twice the size, and reverse mode solves the adjoint equation. The
adjoint's own rule is made of those two, so every order follows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, ConvergenceError, magnitude, on_cpu, scipy
from pullback_scipy._packing import Arguments, Packing

Field: TypeAlias = Callable[[Any, Any, Any], Any]
"""The rate of change, from the time, the state vector and the parameter vector."""
Options: TypeAlias = dict[str, Any]


def _integrate(rate: Callable[..., Array], span: Any, start: Array, **options: Any) -> Any:
    with pb.device("cpu"):
        # SciPy would take its first step size from these, and never end if that is NaN.
        if not (np.isfinite(start).all() and np.isfinite(rate(span[0], start)).all()):
            raise ConvergenceError(f"odeint: the state or its rate is not finite at t={span[0]}")
        result = scipy("integrate").solve_ivp(rate, span, start, **options)
    if not result.success or not np.isfinite(result.y).all():
        reason = "the state is not finite" if result.success else result.message
        raise ConvergenceError(
            f"odeint did not get from t={span[0]} to {span[1]}: {reason}", result
        )
    return result


def _on_arrays(field: Field, p: Array) -> Callable[[float, Array], Array]:
    parameters = pb.tensor(p, device="cpu")
    return lambda t, y: field(float(t), pb.tensor(y), parameters).numpy().copy()


@pb.op(name="scipy.odeint", pure=True)
def flow(y0: Array, times: Array, p: Array, *, field: Field, options: Options) -> Any:
    gaps = np.diff(times)
    if not (np.isfinite(times).all() and ((gaps > 0).all() or (gaps < 0).all())):
        raise ValueError("odeint: the times must be finite, and strictly rise or strictly fall")
    return _integrate(_on_arrays(field, p), times[[0, -1]], y0, t_eval=times, **options).y.T


@pb.op(name="scipy.odeint_adjoint", pure=True)
def adjoint(
    heads: Array, y0: Array, times: Array, p: Array, *, field: Field, options: Options
) -> Array:
    """Give the gradients of `y0` and `p`, joined, for the gradients `heads` of the states."""
    # The states are interpolated: integrating them backwards is unstable if the system dissipates.
    path = _integrate(_on_arrays(field, p), times[[0, -1]], y0, dense_output=True, **options).sol
    size, scale = len(y0), abs(heads).max() or 1.0

    def rate(t: float, gradients: Array) -> Array:
        pull = pb.vjp(lambda y, p: field(float(t), y, p), path(t), p)[1]
        return np.concatenate([part.numpy() for part in pull(-gradients[:size])])

    gradients = np.zeros(size + len(p))
    for i in reversed(range(len(times))):
        gradients[:size] += heads[i] / scale
        if i and gradients[:size].any():
            gradients = _integrate(rate, times[[i, i - 1]], gradients, **options).y[:, -1]
    return gradients * scale


def _sensitivity(
    y0: Any, times: Any, p: Any, direction: Any, *, field: Field, options: Options
) -> Any:
    """Give the states' derivative along a direction in `y0` and `p`, joined."""
    size, count, scale = len(y0), len(p), magnitude(direction)

    def doubled(t: Any, y: Any, p: Any) -> Any:
        point, along = (y[:size], p[:count]), (y[size:], p[count:])
        return pb.concatenate(pb.jvp(lambda y, p: field(t, y, p), point, along))

    unit = direction / scale
    start, parameters = pb.concatenate([y0, unit[:size]]), pb.concatenate([p, unit[size:]])
    return flow(start, times, parameters, field=doubled, options=options)[:, size:] * scale


def _rates(field: Field, times: Any, states: Any, p: Any) -> Any:
    return pb.stack([field(t, y, p) for t, y in zip(times, states, strict=True)])


@flow.tangent
def _(tangents: Any, out: Any, y0: Any, times: Any, p: Any, **settings: Any) -> Any:
    dy0, dtimes, dp = tangents
    dy0, dp = pb.zeros_like(y0) if dy0 is None else dy0, pb.zeros_like(p) if dp is None else dp
    drift = 0
    if dtimes is not None:
        rates = _rates(settings["field"], times, out, p)
        dy0, drift = dy0 - rates[0] * dtimes[0], rates * dtimes[:, None]
    return _sensitivity(y0, times, p, pb.concatenate([dy0, dp]), **settings) + drift


@flow.backward
def _(g: Any, out: Any, y0: Any, times: Any, p: Any, *, field: Field, options: Options) -> Any:
    gradients = adjoint(g, y0, times, p, field=field, options=options)
    for_y0, for_p = gradients[: len(y0)], gradients[len(y0) :]
    rates = _rates(field, times, out, p)
    for_times = pb.sum(g * rates, axis=1)
    for_times[0] -= for_y0 @ rates[0]  # to start later is to start further back along the path
    return for_y0, for_times, for_p


@adjoint.backward
def _(g: Any, heads: Any, y0: Any, times: Any, p: Any, *, field: Field, options: Options) -> Any:
    for_heads, pull = pb.vjp(
        lambda y0, t, p: _sensitivity(y0, t, p, g, field=field, options=options), y0, times, p
    )
    return for_heads, *pull(heads)


def odeint(
    fun: Callable[..., Any],
    y0: Any,
    times: Any,
    args: tuple[Any, ...] = (),
    method: str = "DOP853",
    *,
    rtol: float = 1e-8,
    atol: float = 1e-10,
    max_step: float = np.inf,
) -> Any:
    """Solve `dy/dt = fun(t, y, *args)` from `y0` at `times[0]`, by `scipy.integrate.solve_ivp`.

    `y0` and `args` may be nested. The result has the structure of `y0`, with a leading axis over
    the times, and is differentiable in `y0`, `times` and `args`.
    """
    state, arguments = Packing("odeint", y0), Arguments("odeint", args)
    instants = on_cpu("odeint", times)
    if instants.ndim != 1 or instants.size < 2 or instants.dtype.kind == "c":
        raise ValueError("odeint: times must be a real vector, of the start and at least one more")

    def field(t: Any, y: pb.Tensor, p: pb.Tensor) -> pb.Tensor:
        return state.pack(fun(t, state.unpack(y), *arguments.unpack(p)), "the rate")

    options = {"method": method, "rtol": float(rtol), "atol": float(atol), "max_step": max_step}
    instants = pb.astype(instants, np.float64)
    return state.unpack(
        flow(state.vector, instants, arguments.vector, field=field, options=options)
    )
