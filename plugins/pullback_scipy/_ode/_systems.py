"""A system of equations with its tolerances, and the systems that its derivatives solve."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, ConvergenceError, on_host

if TYPE_CHECKING:
    from pullback_scipy._ode._crossings import EventSet

Field: TypeAlias = Callable[..., Tensor]
"""`field(t, y, p, *data)`, for vectors `y` and `p`. Equal fields share their compiled loops."""


@dataclasses.dataclass(frozen=True)
class Doubled:
    """The rate of a state with a tangent joined on, for parameters with theirs."""

    rate: Field

    def __call__(self, t: Tensor, y: Tensor, p: Tensor, *data: Tensor) -> Tensor:
        point, along = zip(pb.split(y, 2), pb.split(p, 2), strict=True)
        return pb.concatenate(pb.jvp(lambda y, p: self.rate(t, y, p, *data), point, along))


def pulled_back(
    rate: Field, t: Tensor, y: Tensor, heads: Tensor, p: Tensor, *data: Tensor
) -> Tensor:
    """How fast the gradients of `y` and `p`, joined, grow as time goes back."""
    parts = pb.vjp(lambda y, p: rate(t, y, p, *data), y, p)[1](heads)
    return pb.concatenate(parts) if p.size else parts[0]


def units(point: Any) -> Any:
    """The size of a change that matters. A derivative in a large number is small in proportion."""
    return np.where(np.isfinite(point), np.maximum(abs(point), 1), 1)


def adjoint_atol(rtol: Any, atol: Any) -> Any:
    """The tolerance for a gradient of size 1."""
    return np.minimum(atol.min(), rtol / 100)


class SolveStats(NamedTuple):
    """What a solve takes, with the counts of `solve_ivp`."""

    times: Array
    """The ends of its steps, on the host."""
    nfev: int
    njev: int = 0
    nlu: int = 0


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class System:
    """`dy/dt = rate(t, y, p, *data)`. A subclass solves it, on the raw arrays of an op."""

    rate: Field
    watch: EventSet | None
    """The events."""
    method: str
    rtol: float
    atol: Array
    max_step: float
    max_nfev: int
    times_are_tracked: bool
    """A rule cannot ask them: one that looks at values is run again on untracked tensors."""
    smoothness: float
    """How many of the rate's derivatives, from the 0th, need no search for jumps."""
    caller: str = "odeint"
    device: str = "cpu"
    may_repeat: bool = False
    """Whether the times may, as they do with events."""
    order: int = 0
    """How many times it has been doubled."""
    mapped: tuple[tuple[bool, ...], ...] = ()
    """For each axis of a batch, which of `p` and the data have it. The other inputs all do."""

    @functools.cached_property
    def doubled(self) -> Self:
        """The system for the state, and its derivative along a direction of size 1."""
        atol = np.concatenate([self.atol, np.minimum(self.atol, self.rtol / 100)])
        return dataclasses.replace(self, rate=Doubled(self.rate), atol=atol, order=self.order + 1)

    def states(self, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        """Give the state at each of the times."""
        raise NotImplementedError

    def gradients(self, heads: Array, y0: Array, times: Array, p: Array, *data: Array) -> Array:
        """Give the gradients of `y0` and `p`, joined, for the gradients `heads` of the states."""
        raise NotImplementedError

    def crossings(self, y0: Array, times: Array, p: Array, *data: Array) -> tuple[Array, Array]:
        """Give the time of each occurrence that is kept, or NaN, and how often each event came."""
        raise NotImplementedError

    def stats(self, y0: Array, times: Array, p: Array, *data: Array) -> SolveStats:
        """Solve one example, and say how."""
        raise NotImplementedError

    def along(self, f: Callable[..., Tensor], *rows: Tensor) -> Tensor:
        """Stack the results of `f`, which may call the user's functions, for each row."""
        raise NotImplementedError

    def batched(self, mapped: tuple[bool, ...]) -> Self | None:
        """Give the system for one more leading axis, or None if it solves an example at a time."""
        return None

    def rates(self, times: Tensor, states: Tensor, p: Tensor, data: Sequence[Tensor]) -> Tensor:
        return self.along(lambda t, y: self.rate(t, y, p, *data), times, states)

    def failure(
        self, times: Array, reason: str, result: Any = None, *, of_gradient: bool = False
    ) -> ConvergenceError:
        unknown = "the state and its derivative" if self.order else "the state"
        return ConvergenceError(
            f"{self.caller} could not solve for {'the gradient' if of_gradient else unknown} "
            f"from t={times[0]:g} to {times[-1]:g}: {reason}",
            result,
        )

    def out_of_calls(self, t: float) -> str:
        return (
            f"it is at t={t:g} after {self.max_nfev:,} calls of the function. If the system is "
            'stiff, take method="LSODA", and otherwise raise max_nfev.'
        )


def not_finite(what: str, t: float) -> str:
    return (
        f"{what} is not finite at t={t:g}. Keep it defined there, as with pb.maximum under a "
        "root, or stop earlier with a terminal event."
    )


def undefined_event(t: float) -> ValueError:
    return ValueError(
        f"odeint: an event function is NaN at t={t:g}, so its crossings cannot be found. Give it "
        "a value there, as with pb.where."
    )


def check_times(times: Array, *, may_repeat: bool = False) -> None:
    instants = on_host(times)
    gaps = instants[..., 1:] - instants[..., :-1]
    is_ordered = may_repeat or ((gaps > 0).all(axis=-1) | (gaps < 0).all(axis=-1)).all()
    if not (np.isfinite(instants).all() and is_ordered):
        raise ValueError("odeint: the times must be finite, and strictly rise or strictly fall")
