"""Nested lists, tuples and dicts, as the transforms take them apart."""

from pullback._base.trees import flatten, unflatten
from pullback._base.trees import tree_map as map

__all__ = ["flatten", "map", "unflatten"]
