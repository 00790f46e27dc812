"""A system that compiled loops solve, on any device, and for a whole batch at once.

This is the Python round the loops of `_sweeps`: it runs them, and turns a failure into an error.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

import pullback as pb
from pullback import Tensor, extend
from pullback_scipy._common import Array, ConvergenceError, on_host, scipy
from pullback_scipy._ode import _sweeps as sweeps
from pullback_scipy._ode._runge_kutta import tableau_of
from pullback_scipy._ode._sweeps import (
    ARRIVED,
    FAILED,
    PAUSED,
    Constants,
    Forward,
    LoopSpec,
    Segment,
    StepControl,
)
from pullback_scipy._ode._switches import refusal
from pullback_scipy._ode._systems import SolveStats, System, not_finite, undefined_event

T = TypeVar("T")


class _Staged:
    """A sweep for one `LoopSpec` and set of shapes. It is traced once, and runs on raw arrays."""

    def __init__(self) -> None:
        self.run: Callable[[list[Array]], Any] | None = None

    def trace(self, f: Callable[..., Any], examples: list[Tensor]) -> Callable[[list[Array]], Any]:
        structures = []

        def flat(*inputs: Tensor) -> list[Tensor]:
            with pb.no_grad():
                leaves, structure = pb.tree.flatten(f(*inputs))
            structures.append(structure)
            return leaves

        closed, captured = extend.closure_convert(flat, *examples)
        constants = [x.native() for x in captured]

        @np.errstate(all="ignore")
        def run(arrays: list[Array]) -> Any:
            if closed.program is None:  # a user's rule keeps or writes tensors, so it must run
                found = [x.native() for x in closed(*map(pb.tensor, arrays), *captured)]
            else:
                found = extend.evaluate(closed.program, arrays + constants, extend.Equation.run)
            return pb.tree.unflatten(structures[-1], found)

        self.run = run
        return run


@functools.lru_cache(maxsize=128)
def _staged(*key: Hashable) -> _Staged:
    return _Staged()


@functools.lru_cache(maxsize=16)
def _padding(count: int, device: str) -> tuple[Array, Array]:
    """Give the index that repeats the last of so many rows up to a power of two, and that row's."""
    positions = np.minimum(np.arange(max(16, 1 << (count - 1).bit_length())), count - 1)
    index, last = (pb.tensor(x, device=device).native() for x in (positions, count - 1))
    return index, last


class _Path(NamedTuple):
    last: Forward
    segments: list[Segment]


class _LatestSolve:
    """The steps of the latest solve, if small and on the host. Its gradient often comes next."""

    _MOST_ELEMENTS = 2**17

    def __init__(self) -> None:
        self._kept: tuple[object, _Path | None] = None, None

    def _key(self, spec: LoopSpec, constants: Constants) -> object:
        arrays = pb.tree.flatten(constants)[0]
        is_small = all(
            isinstance(x, np.ndarray | np.generic) and x.size <= self._MOST_ELEMENTS for x in arrays
        )
        return (spec, [(x.shape, x.tobytes()) for x in arrays]) if is_small else object()

    def keep(self, spec: LoopSpec, constants: Constants, path: _Path) -> None:
        if path.last.states.size <= self._MOST_ELEMENTS:
            self._kept = self._key(spec, constants), path

    def path_of(self, spec: LoopSpec, constants: Constants) -> _Path | None:
        key, path = self._kept
        return path if key == self._key(spec, constants) else None


_latest = _LatestSolve()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CompiledSystem(System):
    def along(self, f: Callable[..., Tensor], *rows: Tensor) -> Tensor:
        return pb.vmap(f)(*rows)  # type: ignore[no-any-return]

    def batched(self, mapped: tuple[bool, ...]) -> Self:
        return dataclasses.replace(self, mapped=(mapped, *self.mapped))

    def states(self, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        constants = self._constants(y0, times, p, *data)
        if self.order > self.smoothness:
            path = self._path(constants)
            self._refuse_moving_jumps(constants, path, len(self.atol) // 2)
            last = path.last
        else:
            last = self._last(constants, self._spec)
        return last.states[..., : times.shape[-1], :]  # type: ignore[no-any-return]

    def crossings(self, y0: Array, times: Array, p: Array, *data: Array) -> tuple[Array, Array]:
        constants = self._constants(y0, times, p, *data)
        seen = self._last(constants, dataclasses.replace(self._spec, watch=self.watch)).seen
        assert seen is not None
        direction = np.sign(np.diff(on_host(times)[..., [0, -1]]))
        if (first := _first_finite(direction * on_host(seen.undefined)[..., None])) is not None:
            raise undefined_event(first)
        found = direction * on_host(seen.times)
        found = np.where(np.isfinite(found), found, np.nan)
        return pb.tensor(found, device=self.device).native(), seen.counts

    def gradients(self, heads: Array, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        constants = self._constants(y0, times, p, *data)
        heads = heads[..., _padding(times.shape[-1], self.device)[0], :]
        path = _latest.path_of(self._spec, constants) or self._path(constants)
        if self.order >= self.smoothness:
            self._refuse_moving_jumps(constants, path, len(self.atol))
        state = None
        for segment in reversed(path.segments):
            state = self._run(sweeps.backward, self._spec, constants, state, segment, heads)
            if int(state.control.status) == FAILED:
                raise self._failure(constants, state.control, None)
        assert state is not None
        return state.gradients  # type: ignore[no-any-return]

    def stats(self, y0: Array, times: Array, p: Array, *data: Array) -> SolveStats:
        path = self._path(self._constants(y0, times, p, *data))
        start, end = on_host(times)[[0, -1]]
        edges = [on_host(x.edges)[1 : int(x.size) + 1] for x in path.segments]
        stages = getattr(scipy("integrate"), self.method).n_stages
        nfev = 2 + stages * int(path.last.control.attempts)
        return SolveStats(np.r_[start, np.sign(end - start) * np.concatenate(edges)], nfev)

    def _constants(self, y0: Array, times: Array, *parameters: Array) -> Constants:
        positions, last = _padding(times.shape[-1], self.device)
        return Constants(y0, times[..., positions], last, parameters, *self._limits)

    @functools.cached_property
    def _spec(self) -> LoopSpec:
        return LoopSpec(self.rate, self.method, self.mapped)

    @functools.cached_property
    def _limits(self) -> list[Array]:
        stages = len(tableau_of(self.method, interpolates=True).nodes)
        attempts = int(min(self.max_nfev, 2**62) // stages)
        limits = self.rtol, self.atol, float(self.max_step), attempts
        return [pb.tensor(x, device=self.device).native() for x in limits]

    def _run(self, sweep: Callable[..., T], spec: LoopSpec, *args: Any) -> T:
        """Give `sweep(spec, *args)`, with raw arrays in place of tensors."""
        arrays, structure = pb.tree.flatten(args)
        staged = _staged(sweep, spec, self.device, *[x.shape for x in arrays])
        if (run := staged.run) is None:
            run = staged.trace(
                lambda *leaves: sweep(spec, *pb.tree.unflatten(structure, leaves)),
                [pb.tensor(x, device=self.device) for x in arrays],
            )
        return run(arrays)  # type: ignore[no-any-return]

    def _segments(self, constants: Constants, spec: LoopSpec) -> Iterator[tuple[Forward, Segment]]:
        state, status = None, int(PAUSED)
        while status == PAUSED:
            is_first = state is None
            state, segment = self._run(sweeps.forward, spec, constants, state)
            if (status := int(state.control.status)) == FAILED:
                raise self._failure(constants, state.control, state)
            if is_first and status == ARRIVED:
                _latest.keep(spec, constants, _Path(state, [segment]))
            yield state, segment

    def _last(self, constants: Constants, spec: LoopSpec) -> Forward:
        return functools.reduce(lambda _, new: new, self._segments(constants, spec))[0]

    def _path(self, constants: Constants) -> _Path:
        segments = []
        for last, segment in self._segments(constants, self._spec):  # noqa: B007
            segments.append(segment)
        return _Path(last, segments)

    def _refuse_moving_jumps(self, constants: Constants, path: _Path, size: int) -> None:
        """Raise unless the first `size` entries of the state have a derivative."""
        largest_rate = path.last.largest_rate[..., :size]
        for segment in path.segments:
            jumps = self._run(sweeps.first_jump, self._spec, constants, segment, largest_rate)
            if (first := _first_finite(jumps)) is not None:
                raise refusal(self.caller, first)

    def _failure(
        self, constants: Constants, control: StepControl, state: Forward | None
    ) -> ConvergenceError:
        """Say why the first example that failed did. With no state, it was its gradient."""
        control, state, times = pb.tree.map(on_host, (control, state, constants.times))
        is_stuck = control.is_stuck
        example = (
            *np.argwhere(is_stuck if is_stuck.any() else control.t != control.end)[0].tolist(),
        )
        times = times[example]
        t = np.sign(times[-1] - times[0]) * control.t[example]
        if state is not None and not np.isfinite(state.y[example]).all():
            reason = "the start is not finite"
        elif not is_stuck.any():
            reason = self.out_of_calls(t)
        elif np.isnan(control.error[example]):
            reason = not_finite("the rate" if state else "the gradient or the rate's Jacobian", t)
        else:
            reason = (
                f"at t={t:g} it needs a step below the spacing of the numbers. The solution may "
                'blow up there. If the system is stiff, take method="LSODA".'
            )
        result = scipy("optimize").OptimizeResult(success=False, status=-1, message=reason)
        if state is not None:
            reached = state.filled[example]
            result.update(t=times[:reached], y=state.states[example][:reached].T)
        error = self.failure(times, reason, result, of_gradient=state is None)
        if example:
            error.add_note(f"That is example {', '.join(map(str, example))} of the batch.")
        return error


def _first_finite(times: Any) -> float | None:
    found = on_host(times).ravel()
    return next(iter(found[np.isfinite(found)].tolist()), None)
