"""A system that `solve_ivp` solves, such that every way to fail is a `ConvergenceError`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import Callback, Witness, nudged
from pullback_scipy._common import Array, scipy
from pullback_scipy._looping import python_loop
from pullback_scipy._ode._switches import moving_jump, refusal, smallest_jump
from pullback_scipy._ode._systems import (
    SolveStats,
    System,
    adjoint_atol,
    not_finite,
    pulled_back,
    undefined_event,
    units,
)

Rate: TypeAlias = Callable[[float, Array], Array]

IMPLICIT = ("Radau", "BDF", "LSODA")
_STEP_RATIO = 16
"""The most by which an adjoint's step may be longer than the states' step at that time."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ScipySystem(System):
    witness: Witness
    jit: bool
    """Whether the user's functions may be compiled."""
    hints: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Further options of `solve_ivp`, for the states. Any `jac` stands for the exact Jacobian."""

    @functools.cached_property
    def _rate(self) -> Callback:
        return Callback(self.rate, jit=self.jit)

    @functools.cached_property
    def _adjoint_rate(self) -> Callback:
        return Callback(functools.partial(pulled_back, self.rate), jit=self.jit)

    @functools.cached_property
    def _jacobian(self) -> Callback:
        slopes = pb.jacobian(self.rate, (1, 2), mode="reverse")
        return Callback(lambda *inputs: pb.concatenate(slopes(*inputs), axis=1), jit=self.jit)

    def along(self, f: Callable[..., Tensor], *rows: Tensor) -> Tensor:
        """Not by `vmap`, since `f` may branch on values."""
        return pb.stack([f(*row) for row in zip(*rows, strict=True)])

    def states(self, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        self.witness.confirm()
        if times[0] == times[-1]:
            return np.tile(y0, (len(times), 1))
        if self.order:
            return np.asarray(self._smooth_path(len(y0) // 2, y0, times, p, *data)(times).T)
        is_new = np.r_[True, np.diff(times) != 0]
        found = self._solve_states(y0, times, p, *data, t_eval=times[is_new])
        states = found.y.T[is_new.cumsum() - 1]
        points = [(times[i], states[i], p, *data) for i in (0, len(times) // 2, -1)]
        self.witness.observe([*points, (times[-1], nudged(states[-1]), nudged(p), *data)])
        return np.asarray(states)

    def stats(self, y0: Array, times: Array, p: Array, *data: Array) -> SolveStats:
        self.witness.confirm()
        found = self._solve_states(y0, times, p, *data)
        return SolveStats(found.t, int(found.nfev), int(found.njev), int(found.nlu))

    def crossings(self, y0: Array, times: Array, p: Array, *data: Array) -> tuple[Array, Array]:
        """Take the steps one by one, as `solve_ivp` looks for a crossing only at their ends."""
        assert self.watch is not None
        self.witness.confirm()
        values = Callback(self.watch.values, jit=self.jit).on_arrays(p, *data)
        direction = np.sign(times[-1] - times[0])
        seen = self.watch.nothing_yet()._replace(values=values(times[0], y0))
        with self._guarded(self._rate.on_arrays(p, *data), times, y0) as rate:
            method = getattr(scipy("integrate"), self.method)
            options = self._tolerances() | self._hinted(p, *data)
            solver = method(rate, times[0], y0, times[-1], **options)
            while solver.status == "running" and min(seen.stop, seen.undefined) == np.inf:
                if (message := solver.step()) is not None:
                    raise self.failure(times, message)

                def values_at(clock: Array, path: Any = solver.dense_output()) -> Array:  # noqa: B008
                    return values(direction * clock, path(direction * clock))

                ends = direction * solver.t_old, direction * solver.t
                seen = self.watch.over_step(python_loop, values_at, *ends, seen)
        if seen.undefined < np.inf:
            raise undefined_event(direction * seen.undefined)
        return np.where(seen.times < np.inf, direction * seen.times, np.nan), seen.counts

    def gradients(self, heads: Array, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        self.witness.confirm()
        size, scale = len(y0), abs(heads).max()
        if scale == 0 or not np.isfinite(scale):
            return np.full(size + len(p), scale if scale == 0 else np.nan)
        gradients = np.zeros(size + len(p))
        if times[0] != times[-1]:
            gradients = scale * self._sweep_back(heads / scale, y0, times, p, *data)
        gradients[:size] += heads[times == times[0]].sum(axis=0)
        return gradients

    def _sweep_back(self, heads: Array, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        """The states are interpolated: integrating them backwards is unstable if they dissipate."""
        size, gradients = len(y0), np.zeros(len(y0) + len(p))
        path = self._smooth_path(size, y0, times, p, *data)
        rate_at, slopes_at = (f.on_arrays(p, *data) for f in (self._adjoint_rate, self._jacobian))

        def rate(t: float, gradients: Array) -> Array:
            return -rate_at(t, path(t), gradients[:size])

        def jacobian(t: float) -> Any:
            matrix = scipy("sparse").csc_array(-slopes_at(t, path(t)).T)
            matrix.resize(len(gradients), len(gradients))
            return matrix.toarray() if self.method == "LSODA" or len(gradients) < 100 else matrix

        atol = adjoint_atol(self.rtol, self.atol) / units(np.concatenate([y0, p]))
        for start, end, longest_step in reversed(_legs(times, path.ts)):
            gradients[:size] += heads[times == end].sum(axis=0)
            if gradients[:size].any():
                leg = dataclasses.replace(self, atol=atol, max_step=longest_step)
                gradients = leg._solve_adjoint(rate, jacobian, np.array([end, start]), gradients)
        return gradients

    def _smooth_path(self, size: int, y0: Array, times: Array, p: Array, *data: Array) -> Any:
        """Give the state as a function of time, if its first `size` entries have a derivative."""
        path = self._solve_states(y0, times, p, *data, dense_output=True).sol
        if self.order < self.smoothness:
            return path
        rate = self._rate.on_arrays(*data)
        with np.errstate(all="ignore"):
            largest = abs(np.array([rate(t, path(t), p)[:size] for t in path.ts])).max(axis=0)
            floor = smallest_jump(self.atol[:size], abs(times[-1] - times[0]), largest)
            # Each step's own interpolant, as those of some methods do not quite meet.
            for ends, step in zip(itertools.pairwise(path.ts), path.interpolants, strict=True):
                found = moving_jump(python_loop, rate, step, min(ends), max(ends), p, floor)
                if found < np.inf:
                    raise refusal(self.caller, found)
        return path

    def _tolerances(self) -> dict[str, Any]:
        return {"rtol": self.rtol, "atol": self.atol, "max_step": self.max_step}

    def _hinted(self, *parameters: Array) -> dict[str, Any]:
        if self.order or "jac" not in self.hints:
            return {} if self.order else self.hints
        slopes = self._jacobian.on_arrays(*parameters)
        return self.hints | {"jac": lambda t, y: slopes(t, y)[:, : len(y)]}

    def _solve_states(self, y0: Array, times: Array, *parameters: Array, **options: Any) -> Any:
        rate = self._rate.on_arrays(*parameters)
        return self._solve(rate, times, y0, **options, **self._hinted(*parameters))

    def _solve_adjoint(
        self, rate: Rate, jacobian: Callable[[float], Any], times: Array, start: Array
    ) -> Array:
        """It starts with a jump, which a stiff system must resolve. So SciPy's clock starts at
        zero, where the shortest steps can be told apart."""
        options: dict[str, Any] = {"t_eval": times - times[0]}
        if self.method in IMPLICIT:
            options["jac"] = lambda clock, _: jacobian(_within(times, times[0] + clock))
        return np.asarray(self._solve(rate, times, start, of_gradient=True, **options).y[:, -1])

    def _solve(
        self, rate: Rate, times: Array, start: Array, *, of_gradient: bool = False, **options: Any
    ) -> Any:
        span = times[[0, -1]] - times[0] * of_gradient
        with self._guarded(rate, times, start, of_gradient) as guarded:
            solve_ivp = scipy("integrate").solve_ivp
            result = solve_ivp(guarded, span, start, self.method, **self._tolerances(), **options)
        if not result.success or not np.isfinite(result.y).all():
            reason = "it is not finite" if result.success else result.message
            raise self.failure(times, reason, result, of_gradient=of_gradient)
        return result

    @contextlib.contextmanager
    def _guarded(
        self, rate: Rate, times: Array, start: Array, of_gradient: bool = False
    ) -> Iterator[Rate]:
        """Give the rate on SciPy's clock, which ends a solve that SciPy would not."""
        calls, last_finite, origin = 0, True, times[0] * of_gradient
        failure = functools.partial(self.failure, times, of_gradient=of_gradient)

        def counted(clock: float, y: Array) -> Array:
            nonlocal calls, last_finite
            calls, t = calls + 1, _within(times, origin + clock)
            if calls > self.max_nfev:
                raise failure(self.out_of_calls(t))
            value = rate(t, y)
            last_finite = bool(np.isfinite(value).all())
            # Other methods take a shorter step, unless this is their first. LSODA would never end.
            if not last_finite and (calls == 1 or self.method == "LSODA"):
                raise failure(not_finite("the rate", t))
            return value

        if not np.isfinite(start).all():
            raise failure("the start is not finite")
        try:
            with pb.device("cpu"), np.errstate(all="ignore"):
                yield counted
        except ValueError as error:  # the implicit methods refuse to factorise NaN
            if last_finite and "infs or NaNs" not in str(error):
                raise
            raise failure("the rate or its Jacobian is not finite") from error


def _within(times: Array, t: float) -> Any:
    earliest, latest = sorted((times[0], times[-1]))
    return min(max(t, earliest), latest)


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
