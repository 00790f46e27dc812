"""Nested containers, as the transforms take them apart."""

from typing import Any

from pullback._base import trees
from pullback._base.trees import register, unflatten
from pullback._base.trees import tree_map as map

__all__ = ["flatten", "map", "register", "unflatten"]


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """Give a tree's leaves and its structure. None is a container with nothing in it.

    A structure serves `unflatten` and `==`. What it is made of is not promised.
    """
    return trees.flatten(tree)
