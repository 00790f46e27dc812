"""Nested lists, tuples and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

LEAF = "*"


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """Give a tree's leaves and its structure. None is a container with nothing in it.

    A structure serves `unflatten` and `==`. What it is made of is not promised.
    """
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(tree: Any, leaves: list[Any]) -> Any:
    if issubclass(type(tree), (list, tuple)):  # `isinstance` is slow to say no to a tensor
        return type(tree), None, tuple([_flatten(child, leaves) for child in tree])
    if issubclass(type(tree), dict):
        keys = (tuple(tree), getattr(tree, "default_factory", None))
        return type(tree), keys, tuple([_flatten(child, leaves) for child in tree.values()])
    if tree is None:
        return None
    leaves.append(tree)
    return LEAF


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    """Build a tree of this structure from leaves."""
    remaining = iter(leaves)
    try:
        tree = _unflatten(structure, remaining)
    except StopIteration:
        raise ValueError("unflatten got fewer leaves than the structure has") from None
    for _ in remaining:
        raise ValueError("unflatten got more leaves than the structure has")
    return tree


def _unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is LEAF:
        return next(leaves)
    if structure is None:
        return None
    kind, keys, children = structure
    items = [_unflatten(child, leaves) for child in children]
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    pairs = zip(keys[0], items, strict=True)
    return kind(keys[1], pairs) if keys[1] else kind(pairs)


def flatten_like(structure: Any, tree: Any, what: str, *, prefix: bool = False) -> list[Any]:
    """Give the parts of `tree` that stand where `structure` has its leaves.

    With `prefix`, whatever is no container serves all the leaves beneath it.
    """
    if structure is LEAF:
        return [tree]
    if structure is None:
        return []
    _, keys, children = structure
    if keys is not None and isinstance(tree, dict) and set(tree) == set(keys[0]):
        parts = [tree[key] for key in keys[0]]
    elif keys is None and isinstance(tree, list | tuple) and len(tree) == len(children):
        parts = list(tree)
    elif prefix and not isinstance(tree, list | tuple | dict):
        parts = [tree] * len(children)
    else:
        wanted = f"a dict of {list(keys[0])}" if keys else f"a sequence of {len(children)}"
        got = list(tree) if isinstance(tree, dict) else type(tree).__name__
        size = f" of {len(tree)}" if isinstance(tree, list | tuple) else ""
        raise ValueError(f"{what} has the wrong structure: expected {wanted}, got {got}{size}")
    return [
        leaf
        for child, part in zip(children, parts, strict=True)
        for leaf in flatten_like(child, part, what, prefix=prefix)
    ]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the leaves of one or more trees of one structure."""
    leaves, structure = flatten(tree)
    more = [flatten_like(structure, other, "a tree given to pb.tree.map") for other in others]
    return unflatten(structure, map(function, leaves, *more))
