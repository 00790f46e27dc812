"""Nested containers, taken apart into leaves and put together again."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

import numpy as np

from pullback._base.keys import fingerprint

T = TypeVar("T")

Entry: TypeAlias = tuple[type, int, Any]
"""A container: its class, its number of children, and what else rebuilding it takes."""
Structure: TypeAlias = tuple[Entry | None, ...]
"""The containers of a tree in prefix order, with None for each leaf."""


class Static:
    """What a registered class carries along. Unlike its value, it tells 1 from 1.0."""

    __slots__ = ("_key", "value")

    def __init__(self, value: object) -> None:
        self.value, self._key = value, fingerprint(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Static and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class _Registered(NamedTuple):
    split: Callable[[Any], tuple[Iterable[Any], Any]]
    join: Callable[[Any, Sequence[Any]], Any]


_registered: dict[type, _Registered] = {}
LEAF_TYPES: set[type] = {float, int, bool, str}
"""Classes that need no second look. `Tensor` adds itself."""


def split(tree: Any, *, subclasses: bool = True) -> tuple[Sequence[Any], Entry] | None:
    """Give a container's children and its entry, or None for a leaf.

    Without `subclasses`, a subclass of list or dict is a leaf: rebuilding it may lose attributes.
    """
    kind = type(tree)
    if kind is tuple or kind is list:
        return tree, (kind, len(tree), None)
    if kind in _registered:
        children, static = _registered[kind].split(tree)
        children = list(children)
        return children, (kind, len(children), Static(static))
    if kind is dict or kind is OrderedDict or (subclasses and issubclass(kind, dict)):
        keys = tuple(tree), getattr(tree, "default_factory", None), *map(type, tree)
        return list(tree.values()), (kind, len(tree), keys)
    if issubclass(kind, list | tuple) and (subclasses or hasattr(kind, "_fields")):
        return tree, (kind, len(tree), None)
    return ((), (kind, 0, None)) if tree is None else None


def join(entry: Entry, children: list[Any]) -> Any:
    """Undo `split`."""
    kind, _, extra = entry
    if type(extra) is Static:
        return _registered[kind].join(extra.value, children)
    if extra is not None:
        pairs = dict(zip(extra[0], children, strict=True))
        return pairs if kind is dict else kind(extra[1], pairs) if extra[1] else kind(pairs)
    if kind is type(None):
        return None
    return kind(*children) if hasattr(kind, "_fields") else kind(children)


def flatten(tree: object, *, subclasses: bool = True) -> tuple[list[Any], Structure]:
    """Give a tree's leaves and its structure. None is a container with nothing in it.

    A structure serves `unflatten` and `==`. What it is made of is not promised.
    """
    leaves: list[Any] = []
    structure: list[Entry | None] = []
    _flatten((tree,), leaves, structure, subclasses)
    return leaves, tuple(structure)


def _flatten(
    trees: Iterable[Any], leaves: list[Any], structure: list[Entry | None], subclasses: bool
) -> None:
    for tree in trees:
        kind = type(tree)
        if kind is tuple or kind is list:  # `split`, without the call: a compiled step would notice
            structure.append((kind, len(tree), None))
            _flatten(tree, leaves, structure, subclasses)
        elif kind in LEAF_TYPES or (parts := split(tree, subclasses=subclasses)) is None:
            leaves.append(tree)
            structure.append(None)
        else:
            structure.append(parts[1])
            _flatten(parts[0], leaves, structure, subclasses)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Build a tree of this structure from leaves."""
    remaining = list(leaves)
    if (extra := len(remaining) - structure.count(None)) != 0:
        amount = "more" if extra > 0 else "fewer"
        raise ValueError(f"unflatten got {amount} leaves than the structure has")
    built: list[Any] = []  # last first
    for entry in reversed(structure):
        if entry is None:
            built.append(remaining.pop())
            continue
        start = len(built) - entry[1]
        children = built[start:]
        children.reverse()
        kind = entry[0]
        built[start:] = [
            children
            if kind is list
            else tuple(children)
            if kind is tuple
            else join(entry, children)
        ]
    return built[0]


def flatten_like(
    structure: Structure, tree: object, what: str, *, prefix: type | None = None
) -> list[Any]:
    """Give the parts of `tree` that stand where `structure` has its leaves.

    An instance of `prefix` that is no container serves all the leaves beneath it.
    """
    found = []
    waiting = [tree]  # the next one last
    for entry in structure:
        part = waiting.pop()
        if entry is None:
            found.append(part)
        elif entry[0] is not type(None):
            waiting += _children_like(entry, part, what, prefix)[::-1]
    return found


def _children_like(entry: Entry, tree: object, what: str, prefix: type | None) -> list[Any]:
    kind, count, extra = entry
    parts = None if tree is None else split(tree)
    if parts is None and prefix and isinstance(tree, prefix):
        return [tree] * count
    if type(extra) is Static:
        wanted = f"a {kind.__name__} with {count} children"
        if type(tree) is kind and type(extra.value) is _Fields:  # `in_axes` holds integers in them
            return [getattr(tree, name) for name in extra.value.children]
        if type(tree) is kind and parts is not None and parts[1][1] == count:
            if parts[1][2] != extra:
                raise ValueError(
                    f"{what} has the wrong structure: expected a {kind.__name__} with the static "
                    f"data {extra.value!r}, got {parts[1][2].value!r}"
                )
            return list(parts[0])
    elif extra is not None:
        wanted = f"a dict of {list(extra[0])}"
        if isinstance(tree, dict) and set(tree) == set(extra[0]):
            return [tree[key] for key in extra[0]]
    else:
        wanted = f"a sequence of {count}"
        if isinstance(tree, list | tuple) and len(tree) == count:
            return list(tree)
    got = list(tree) if isinstance(tree, dict) else type(tree).__name__
    size = f" of {len(tree)}" if isinstance(tree, list | tuple) else ""
    raise ValueError(f"{what} has the wrong structure: expected {wanted}, got {got}{size}")


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the leaves of one or more trees of one structure."""
    leaves, structure = flatten(tree)
    more = [flatten_like(structure, other, "a tree given to pb.tree.map") for other in others]
    return unflatten(structure, map(function, leaves, *more))


def paths(structure: Structure) -> Iterator[str]:
    """Give the subscripts and attributes that reach each leaf."""
    waiting = [""]
    for entry in structure:
        path = waiting.pop()
        if entry is None:
            yield path
            continue
        _, count, extra = entry
        if type(extra) is Static and type(extra.value) is _Fields:
            steps = [f".{name}" for name in extra.value.children]
        else:
            steps = [f"[{key!r}]" for key in (extra[0] if type(extra) is tuple else range(count))]
        waiting += [path + step for step in reversed(steps)]


@overload
def register(cls: type[T], /) -> type[T]: ...
@overload
def register(
    cls: type[T],
    /,
    flatten: Callable[[T], tuple[Iterable[Any], Any]],
    unflatten: Callable[[Any, Sequence[Any]], T],
) -> type[T]: ...
def register(cls: Any, /, flatten: Any = None, unflatten: Any = None) -> Any:
    """Make a class a container, which transforms take apart. Its subclasses are not affected.

    Alone, as a decorator, it serves a dataclass. Fields that hold tensors, arrays, floats or
    containers of these are its children, and the others are carried along unchanged.

    Args:
        flatten: `flatten(obj)` returns `(children, static)`.
        unflatten: `unflatten(static, children)` returns a new object. The children may be
            gradients or any other values, so it should not check or convert them.
    """
    if not isinstance(cls, type) or cls in (*LEAF_TYPES, list, tuple, dict, type(None)):
        raise TypeError(f"pb.tree.register takes a class of your own, not {cls!r}")
    if flatten is None and unflatten is None and dataclasses.is_dataclass(cls):
        flatten, unflatten = _split_fields, functools.partial(_join_fields, cls)
    if not callable(flatten) or not callable(unflatten):
        raise TypeError(
            f"pb.tree.register needs flatten and unflatten functions for {cls.__name__}. Alone it "
            "serves only a dataclass, and must then stand above @dataclass."
        )
    _registered[cls] = _Registered(flatten, unflatten)
    return cls


class _Fields(tuple[Any, ...]):
    """The names of a dataclass's children, and then each other field with its value."""

    __slots__ = ()

    @property
    def children(self) -> tuple[str, ...]:
        return self[0]  # type: ignore[no-any-return]

    def __hash__(self) -> int:
        return hash(self[0])  # `fingerprint` goes on to the values, which may be lists


_DEPTH = 4


def _holds_numbers(value: object, depth: int = _DEPTH) -> bool:
    """An object with arrays in it is a child too, or it would be its own gradient."""
    leaves = flatten(value)[0]
    numbers = (float, complex, np.inexact) if depth == _DEPTH else ()
    if any(isinstance(x, numbers) or hasattr(type(x), "__dlpack__") for x in leaves):
        return True
    objects = [x for x in leaves if not isinstance(x, type | ModuleType | FunctionType | Enum)]
    return depth > 0 and any(
        _holds_numbers(getattr(x, "__dict__", None), depth - 1) for x in objects
    )


def _split_fields(instance: Any) -> tuple[list[Any], _Fields]:
    names = [field.name for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    names += [
        name
        for name in getattr(instance, "__dict__", ())
        if not isinstance(getattr(type(instance), name, None), functools.cached_property)
    ]
    values = {name: getattr(instance, name) for name in names}
    children = {name: value for name, value in values.items() if _holds_numbers(value)}
    others = [item for item in values.items() if item[0] not in children]
    return list(children.values()), _Fields((tuple(children), *others))


def _join_fields(cls: type, fields: _Fields, children: Sequence[Any]) -> object:
    instance: object = object.__new__(cls)  # `__post_init__` would take a gradient for a value
    carried = [
        (name, copy.copy(x) if type(x) in (list, dict, set) else x) for name, x in fields[1:]
    ]
    for name, value in (*zip(fields.children, children, strict=True), *carried):
        object.__setattr__(instance, name, value)
    return instance
