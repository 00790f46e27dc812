"""Choosing the segments of a program that are better off as scans."""

from __future__ import annotations

import numpy as np

from pullback._compiler.algebra.lowering import refusal
from pullback._compiler.rolling.listing import Listing, is_view
from pullback._compiler.rolling.periods import MIN_STEPS, Periods, Segment
from pullback._compiler.rolling.steps import Separate, Stacked, Step, longest_run

MIN_LENGTH = 512
"""A shorter segment is planned in a tenth of a second, and its steps may fuse with each other."""
_STRIDE = 32  # between the places at which a repeat is looked for
_MULTIPLES = (1, 2, 3, 4)
"""The ops may come round sooner than their operands do, as with two weights used in turn."""
_TRIMS = 8
_SMALL = 1024
"""Up to this many elements, an op or a copy costs little more than calling it."""


def find_steps(listing: Listing) -> list[Step]:
    """Give a step for each segment that is to become a scan, in order."""
    periods, found = Periods(listing), list[Step]()
    refused: dict[int, int] = {}  # where the last such segment of each period ends

    def search(start: int, stop: int) -> None:
        probe = start
        while probe < stop:
            segments = periods.around(probe, start, stop)
            for segment in segments:
                if probe < refused.get(segment.period, 0):
                    continue
                if (step := _step_of(listing, segment, found)) is not None:
                    found.append(step)
                    search(segment.start, step.segment.start)  # what was trimmed may be a loop too
                    start = step.segment.stop
                    break
                refused[segment.period] = segment.stop
            probe = max(start, probe + _STRIDE, min((x.stop for x in segments), default=0))

    search(0, len(listing.equations))
    return sorted(found, key=lambda step: step.base)


def _step_of(listing: Listing, segment: Segment, earlier: list[Step]) -> Step | None:
    if not listing.equations[segment.start].call.device.backend.is_array(np.empty(0)):
        return None  # its tables are NumPy's, and a GPU replays the unrolled steps as one graph
    if segment.length < MIN_LENGTH and not earlier:
        return None
    for multiple in _MULTIPLES:
        start, period, steps = segment.start, segment.period * multiple, segment.steps // multiple
        for _ in range(_TRIMS):
            if steps < MIN_STEPS:
                break
            step = Step(listing, Segment(start, period, steps), earlier)
            if step.regular.all():
                if _copies_little(step):
                    return step if _pays(step) else None
                break
            run = longest_run(step.regular)
            start, steps = start + run.start * period, len(run)
    return None


def _copies_little(step: Step) -> bool:
    """A scan needs each sliced input in one array, so separate arrays must be copied."""
    types = step.body.types
    copied = sum(types[n].size for n, rows in step.sliced.items() if type(rows) is Separate)
    work = sum(x.call.size for x in step.body.equations if not is_view(x))
    return copied <= max(_SMALL, work // 16)


def _pays(step: Step) -> bool:
    if any(type(rows) is Stacked for rows in step.sliced.values()):
        return True  # or each row of the stack would be taken by an op of its own
    calls = [x.call for x in step.body.equations if not is_view(x)]
    return step.segment.length >= MIN_LENGTH and not all(map(refusal, calls))
