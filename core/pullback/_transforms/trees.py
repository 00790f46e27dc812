from pullback._base.trees import flatten, tree_map, unflatten

__all__ = ["flatten", "tree_map", "unflatten"]
