"""Keeping chains of views short.

A write goes through every view between its target and the base. After `rest = rest[1:]` or
`u = u.reshape(...)` in a loop, each write would take longer than the last. But nobody holds the
views in between, so they can be skipped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback._graph.ownership import holders
from pullback._graph.tensor import Tensor
from pullback._graph.views import Link, View, cut_loose, links_of

LONG = 8


def shorten(target: Tensor) -> None:
    """Skip the views behind `target` that nobody holds, where one op can do the work of two."""
    last_held = tensor = target
    while type(tensor) is View:
        link = tensor._link
        if not _merge_with_parent(link):
            if type(link.parent) is View and not _is_unheld(link):
                last_held = link.parent
            tensor = link.parent
    del tensor
    if _has_unheld_base(last_held):
        cut_loose(last_held)


def _is_unheld(link: Link) -> bool:
    """Whether nothing but the link sees its parent, which is a view."""
    if type(link.parent) is not View or holders(link.parent) > 1:
        return False
    return link.parent._link.variable is None and link.parent._link.restore is not None


def _has_unheld_base(view: Tensor) -> bool:
    links = links_of(view)[0]
    if links[0].variable or not all(link.recording and link.restore for link in links):
        return False
    last = links[-1]
    if type(last.parent) is not Tensor or (last.parent._node and last.parent._node.variable):
        return False
    return holders(last.parent) == 1 + sum(link.base is last.parent for link in links)


def _merge_with_parent(link: Link) -> bool:
    if not _is_unheld(link):
        return False
    first = link.parent._link
    if first.recording != link.recording or first.arrays or link.arrays:
        return False
    if first.op.name == "transpose" and list(axes := first.settings["axes"]) == sorted(axes):
        link.parent = first.parent
        return True
    if first.op is not link.op or (merge := _MERGES.get(link.op.name)) is None:
        return False
    (name,) = link.settings
    merged = merge(first.parent.shape, first.settings[name], link.settings[name])
    if merged is not None:
        link.parent, link.settings = first.parent, {name: merged}
    return merged is not None


def _merge_indices(shape: tuple[int, ...], first: Any, second: Any) -> tuple[Any, ...] | None:
    if not all(type(item) in (int, slice) for item in (*first, *second)):
        return None
    merged, rest = [], list(second)
    for axis, size in enumerate(shape):
        taken = range(size)[first[axis]] if axis < len(first) else range(size)
        if type(taken) is range and rest:
            taken = taken[rest.pop(0)]
        if type(taken) is range:
            stop = taken.stop if taken.stop >= 0 else None
            merged.append(slice(taken.start, stop, taken.step) if taken else slice(0, 0))
        else:
            merged.append(taken)
    return tuple(merged)


_MERGES: dict[str, Callable[[tuple[int, ...], Any, Any], Any]] = {
    "getitem": _merge_indices,
    "reshape": lambda shape, first, second: second,
    "transpose": lambda shape, first, second: tuple(first[axis] for axis in second),
}
