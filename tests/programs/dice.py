"""Random decisions that can each be undone alone, so that a failing program can be shrunk."""

import hashlib
import math

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st


class Dice:
    """The decisions of one statement. Each depends only on the seed and on its place in the tree.

    So a seed gives the same program on every machine, and removing one statement, or adding an
    option to the generator, leaves the other decisions as they were.

    Args:
        undone: The places of the statements to leave out, and of the decisions to make plainly.
    """

    def __init__(self, seed, undone=frozenset(), place=(), visited=None):
        self._seed, self._undone, self._place = seed, undone, place
        self.visited = [] if visited is None else visited
        self._throws = 0

    def _next(self, kind):
        self._throws += 1
        place = (*self._place, f"{kind} {self._throws}")
        if place in self._undone:
            return None
        self.visited.append(place)
        return place

    def _uniform(self, place, option):
        digest = hashlib.blake2b(repr((self._seed, place, option)).encode(), digest_size=6).digest()
        return (int.from_bytes(digest) + 1) / (2**48 + 2)

    def ranked(self, weights):
        """Put options in a random order, the heavy ones early. List the plainest first."""
        if (place := self._next("decision")) is None:
            return list(weights)
        return sorted(weights, key=lambda x: -math.log(self._uniform(place, x)) / weights[x])

    def pick(self, *options):
        """Choose one. An option that is listed twice is twice as likely."""
        return self.ranked({option: options.count(option) for option in options})[0]

    def chance(self, probability):
        place = self._next("decision")
        return place is not None and self._uniform(place, None) < probability

    def branch(self, name):
        """Give dice whose throws leave these as they are."""
        return Dice(self._seed, self._undone, (*self._place, name), self.visited)

    def statements(self, count):
        """Give dice for each of `count` statements, less those that are undone."""
        places = filter(None, [self._next("statement") for _ in range(count)])
        return [Dice(self._seed, self._undone, place, self.visited) for place in places]


def shrink(seed, fails):
    """Give dice with as much undone as can be while `fails(dice)` holds."""
    undone = frozenset()
    for kind in ("statement", "decision", "statement"):
        fails(dice := Dice(seed, undone))
        places = [place for place in dice.visited if place[-1].startswith(kind)]
        undone |= most_of(places, lambda more, so_far=undone: fails(Dice(seed, so_far | more)))
    return Dice(seed, undone)


def most_of(places, still_fails):
    """Find a large subset of `places` for which `still_fails` holds, as it does for none."""
    # A zero byte undoes a place. Random bytes are seldom zero, so Hypothesis finds the failure at
    # once, and then does what it is best at.
    flags = st.tuples(*[st.binary(min_size=1, max_size=1)] * len(places))
    subsets = flags.map(
        lambda on: frozenset(p for p, b in zip(places, on, strict=True) if not b[0])
    )
    options = settings(
        max_examples=1000,
        derandomize=True,
        database=None,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
        deadline=None,
    )
    return find(subsets, still_fails, settings=options)
