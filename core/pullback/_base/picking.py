"""Taking the same positions from many lists, in a third of a comprehension's time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from pullback._base.trees import Structure, unflatten

Picker: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


def picker(positions: Sequence[int]) -> Picker:
    """Give `lambda items: [items[n] for n in positions]`, but for the kind of its sequence."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def builder(structure: Structure, positions: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """Give the function that builds a tree whose leaves are the items at these positions."""
    leaves, kinds = picker(positions), {entry[0] for entry in structure if entry}
    if not kinds <= {tuple, list}:
        return lambda items: unflatten(structure, leaves(items))
    return _builder(unflatten(structure, positions))


def _builder(tree: Any) -> Callable[[Sequence[Any]], Any]:
    if type(tree) is int:
        return itemgetter(tree)
    kind = type(tree)
    if all(type(child) is int for child in tree):
        children = picker(tree)
        return lambda items: kind(children(items))
    parts = [*map(_builder, tree)]
    return lambda items: kind([part(items) for part in parts])
