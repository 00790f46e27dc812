"""Nested lists, tuples and dicts, as the transforms take them apart."""

from pullback._transforms.trees import flatten, unflatten
from pullback._transforms.trees import tree_map as map

__all__ = ["flatten", "map", "unflatten"]
