"""The minimum cut of a flow network."""

from __future__ import annotations

import collections
from collections.abc import Hashable


class FlowNetwork:
    """A flow network from "source" to "sink"."""

    def __init__(self) -> None:
        self._spare: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)

    def link(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._spare[start][end] = capacity
        self._spare[end].setdefault(start, 0)

    def sink_side(self) -> set[Hashable]:
        """Give the smallest sink side of a minimum cut, by augmenting along shortest paths."""
        spare = self._spare
        while True:
            onward: dict[Hashable, Hashable] = {"sink": None}
            queue: list[Hashable] = ["sink"]
            for end in queue:  # grows as it goes
                for start in spare[end]:
                    if start not in onward and start != "source" and spare[start][end] > 0:
                        onward[start] = end
                        queue.append(start)
            firsts = [x for x in queue if spare["source"].get(x, 0) > 0]
            if not firsts:
                return set(onward)
            for first in firsts:
                path = [("source", first)]
                while (last := path[-1][1]) != "sink":
                    path.append((last, onward[last]))  # type: ignore[arg-type]
                amount = min(spare[start][end] for start, end in path)
                for start, end in path:
                    spare[start][end] -= amount
                    spare[end][start] += amount
