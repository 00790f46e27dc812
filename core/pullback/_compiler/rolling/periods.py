"""Finding the segments of a program in which the same kinds of op come round."""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from pullback._compiler.rolling.listing import Listing

MIN_STEPS = 16
MAX_DELAY = 8
"""A step may read what one of this many steps before it has computed."""
_NEAR = 16
"""Up to this many equations, the distance to an operand tells equations apart."""
_LARGE = 64
"""From this many elements on, so does how often a result is read. A scan stacks a value at every
step or at none, so a snapshot that is kept now and then must interrupt the period."""
_WINDOW = 24
_CARRY_COST = 8  # in elements


class Segment(NamedTuple):
    start: int
    period: int
    steps: int

    @property
    def length(self) -> int:
        return self.period * self.steps

    @property
    def stop(self) -> int:
        return self.start + self.length


class Periods:
    """Each equation is a letter, so the search for a repeat is a search in a string.

    Equal letters only suggest a loop. `Step` checks every operand of every step.
    """

    def __init__(self, listing: Listing) -> None:
        self._listing, count = listing, len(listing.equations)
        readers = np.repeat(np.arange(count), np.diff(listing.first_read))
        makers = listing.makers[listing.reads]
        near = np.where((makers >= 0) & (readers - makers <= _NEAR), readers - makers, 0)
        slots = np.arange(len(readers)) - listing.first_read[readers]
        wiring = np.bincount(readers, near * (1 + slots * (_NEAR + 1)), count)
        uses = np.bincount(listing.reads, minlength=len(listing.numbers))
        np.add.at(uses, listing.ordinals[list(listing.program.outputs)], 1)
        fanout = np.bincount(listing.makers + 1, uses * (listing.sizes >= _LARGE), count + 1)[1:]
        letters = listing.kinds
        for trait in wiring.astype(np.intp), fanout.astype(np.intp):
            letters = np.unique(letters * (trait.max() + 1) + trait, return_inverse=True)[1]
        self._letters = letters
        self._text = "".join(map(chr, (letters % sys.maxunicode).tolist()))

    def around(self, probe: int, start: int, stop: int) -> list[Segment]:
        """Give the segments between `start` and `stop` that hold `probe`, most steps first."""
        text, found = self._text, []
        window, period = _WINDOW, 0
        longest = (stop - start) // MIN_STEPS
        while probe + window < stop:
            end = min(stop, probe + longest + window)
            period = text.find(text[probe : probe + window], probe + period + 1, end) - probe
            if period <= 0:
                break
            before = self._agreement(probe, period, start - probe)
            after = self._agreement(probe, period, stop - period - probe)
            if (before + after) // period >= MIN_STEPS:
                found.append(self._in_phase(probe - before, period, probe + after + period))
            window = max(window, after + 1)  # an outer loop, if there is one, agrees for longer
        return sorted(found, key=lambda segment: -segment.steps)

    def _agreement(self, at: int, period: int, most: int) -> int:
        """Count the letters from `at` on, or back if `most` is negative, that recur a period on."""
        letters, reach = self._letters, 1024
        while True:
            reach = min(reach, abs(most))
            low, high = (at, at + reach) if most > 0 else (at - reach, at)
            differ = np.flatnonzero(letters[low:high] != letters[low + period : high + period])
            if len(differ):
                return int(differ[0] if most > 0 else reach - 1 - differ[-1])
            if reach == abs(most):
                return reach
            reach *= 8

    def _in_phase(self, start: int, period: int, stop: int) -> Segment:
        """Begin the step where the least is carried, which is usually where its author did."""
        listing = self._listing
        middle = start + (stop - start) // period // 2 * period
        first = listing.first_read[middle : middle + period + 1]
        readers = np.repeat(np.arange(period), np.diff(first))
        reads, then = listing.reads[first[0] : 2 * first[-1] - first[0]].reshape(2, -1)
        width = listing.first_result[middle + period] - listing.first_result[middle]
        makers = listing.makers[reads] - middle
        recurs = (then - reads == width) & (makers >= -MAX_DELAY * period)
        lives: dict[int, tuple[int, int, int]] = {}  # one for each result in a period
        for read, maker, reader in zip(
            *(x[recurs].tolist() for x in (reads, makers, readers)), strict=True
        ):
            life = reader - maker, maker % period, listing.types[read].size + _CARRY_COST
            lives[read % width] = max(life, lives.get(read % width, life))
        changes = np.zeros((MAX_DELAY + 3, period))
        for span, maker, cost in lives.values():
            changes.flat[maker + 1] += cost
            changes.flat[maker + 1 + span] -= cost
        start += int(changes.cumsum().reshape(changes.shape).sum(0).argmin())
        return Segment(start, period, (stop - start) // period)
