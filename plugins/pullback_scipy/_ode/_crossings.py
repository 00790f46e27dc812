"""Finding where the event functions change sign within one step.

The code is NumPy, with its loops left to the caller: it runs on arrays for SciPy's methods, and is
traced for the compiled ones. Time rises, and leading axes are a batch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback_scipy._common import Array
from pullback_scipy._looping import Loop, Values, repeat
from pullback_scipy._ode._systems import Field

_PARTS = 8
"""Signs are compared at the ends of so many parts of a step, which can be long."""
_HALVINGS = 56


class EventLog(NamedTuple):
    """What has been seen so far. A time is infinite until there is one."""

    values: Values
    """Of the event functions, at the last look."""
    counts: Values
    times: Values
    """Of the occurrences that are kept, event after event."""
    stop: Values
    undefined: Values
    """When an event function was NaN."""


@dataclasses.dataclass(frozen=True)
class EventSet:
    """A vector of event functions, and for each, what its `Event` says."""

    values: Field
    directions: tuple[int, ...]
    terminal: tuple[bool, ...]
    kept: tuple[int, ...]
    counts_start: bool = False
    """Whether to leave a zero at the start is a crossing, as it is for `solve_ivp`."""

    @property
    def owners(self) -> Array:
        """The event of each occurrence that is kept."""
        return np.repeat(np.arange(len(self.kept)), self.kept)

    def nothing_yet(self, batch: tuple[int, ...] = ()) -> EventLog:
        each, never = (*batch, len(self.kept)), np.full(batch, np.inf)
        times = np.full((*batch, sum(self.kept)), np.inf)
        return EventLog(np.zeros(each), np.zeros(each, np.int64), times, never, never)

    def over_step(
        self,
        loop: Loop,
        values_at: Callable[[Values], Values],
        start: Values,
        end: Values,
        seen: EventLog,
    ) -> EventLog:
        """Add what happens from `start` to `end`. An example with no time between them is left."""
        owners: Values = self.owners
        directions: Values = np.array(self.directions)
        ranks = np.concatenate([np.arange(count) for count in self.kept])

        def edge(part: Values) -> Values:
            return np.where(part == _PARTS, end, start + (end - start) * part / _PARTS)

        def look(part: Values, seen: EventLog) -> EventLog:
            low, high, before = edge(part), edge(part + 1), seen.values
            after: Values = np.where((start < end)[..., None], values_at(high), before)
            rises = (before < 0) & (after >= 0) & (directions >= 0)
            falls = (before > 0) & (after <= 0) & (directions <= 0)
            roots = _roots(loop, values_at, low, high, before, rises | falls)
            if self.counts_start:
                leaves = (before == 0) & (seen.counts == 0) & (after * directions >= 0)
                leaves = leaves & (start < end)[..., None]
                rises, roots = rises | leaves, np.where(leaves, low[..., None], roots)
            is_last = (seen.counts + 1 == np.array(self.kept)) & np.array(self.terminal)
            stop = np.minimum(seen.stop, np.where(is_last, roots, np.inf).min(axis=-1))
            happens = (rises | falls) & (roots <= stop[..., None])
            is_next = happens[..., owners] & (seen.counts[..., owners] == ranks)
            is_undefined = np.isnan(after).any(axis=-1) & (high < stop)
            return EventLog(
                after,
                seen.counts + happens,
                np.where(is_next, roots[..., owners], seen.times),
                stop,
                np.minimum(seen.undefined, np.where(is_undefined, high, np.inf)),
            )

        return repeat(loop, _PARTS, look, seen)


def _roots(
    loop: Loop,
    values_at: Callable[[Values], Values],
    low: Values,
    high: Values,
    before: Values,
    crosses: Values,
) -> Values:
    """Bisect for each function that crosses, one after another. The others get infinity."""
    numbers = np.arange(crosses.shape[-1])

    def locate(state: tuple[Values, Values]) -> tuple[Values, Values]:
        pending, roots = state
        chosen = numbers == np.where(pending, numbers, len(numbers)).min(axis=-1, keepdims=True)

        def halve(_: Values, ends: tuple[Values, Values]) -> tuple[Values, Values]:
            middle = ends[0] + (ends[1] - ends[0]) / 2
            now = values_at(middle)
            is_early = (chosen & np.where(before > 0, now > 0, now < 0)).any(axis=-1)
            return np.where(is_early, middle, ends[0]), np.where(is_early, ends[1], middle)

        root = repeat(loop, _HALVINGS, halve, (low, high))[1]
        return pending & ~chosen, np.where(chosen, root[..., None], roots)

    start: tuple[Any, Any] = crosses, np.full(crosses.shape, np.inf)
    return loop(lambda state: state[0].any(), locate, start)[1]
