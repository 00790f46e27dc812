"""Hands a function tensors in place of raw arrays, and shows the caller what it did to them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from pullback._base.trees import join, split
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import Tensor, as_array
from pullback._registry import devices

_NEVER_ARRAYS = (Tensor, int, str, type(None), np.integer, np.bool)  # sizes and flags stay static


def is_array(leaf: object) -> bool:
    """Whether it is a backend's own array of numbers."""
    if type(leaf) is float or isinstance(leaf, _NEVER_ARRAYS):
        return False
    is_numeric = getattr(getattr(leaf, "dtype", None), "kind", "O") in "biufc"
    return is_numeric and devices.device_holding(leaf) is not None


class Substitution:
    """The tensors and containers that stand for one call's arguments."""

    def __init__(self, leaves: list[Any]) -> None:
        self._beside = [leaf for leaf in leaves if isinstance(leaf, Tensor)][:1]
        self._new: dict[int, Any] = {}  # by the id of the original
        self._originals: dict[int, Any] = {}  # by the id of what stands for it
        self._contents: dict[int, object] = {}
        self._snapshots: list[tuple[Any, Any, Tensor]] = []  # each NumPy array, as it was

    def of(self, tree: object) -> Any:
        if id(tree) in self._new:
            return self._new[id(tree)]
        if (parts := split(tree, subclasses=False)) is None:
            if not is_array(tree):
                return tree
            new: Any = self._tensor(tree)
        else:
            items = [self.of(child) for child in parts[0]]
            if all(a is b for a, b in zip(items, parts[0], strict=True)):
                return tree
            new = join(parts[1], items)
            self._contents[id(new)] = _contents(new)
        self._new[id(tree)], self._originals[id(new)] = new, tree
        return new

    def _tensor(self, array: Any) -> Tensor:
        # As an operand would, a NumPy array follows the tensors beside it.
        tensor = convert(array, common_device(self._beside if _on_host(array) else [array], "jit"))
        if isinstance(array, np.ndarray):
            self._snapshots.append((array, tensor._value, tensor))
        return tensor if isinstance(array, np.generic) else as_array(tensor)

    def _check_writes(self) -> None:
        """A tensor is a copy, so it neither shows nor keeps what another name does to its array."""
        written = [(array, old, x) for array, old, x in self._snapshots if x._version]
        if not written:
            return
        read = [array for array, _, x in self._snapshots if not x._version]
        if _overlap([array for array, _, _ in written], read) or any(
            x._device.backend.to_host(old).tobytes() != array.astype(x.dtype, copy=False).tobytes()
            for array, old, x in written
        ):
            raise ValueError(
                "jit: the function writes to a NumPy argument that overlaps another, or that "
                "it also writes under another name. It works on a copy of each, so the result "
                "would be wrong. Pass a tensor and views of it, or arrays that share no memory."
            )

    def write_back(self) -> None:
        self._check_writes()
        for new in self._new.values():
            original = self._originals[id(new)]
            if isinstance(new, Tensor):
                if new._version:
                    original[...] = new.numpy() if _on_host(original) else new.native()
            elif _contents(new) != self._contents[id(new)]:
                self._copy_changes(new, original)

    def _copy_changes(self, new: Any, original: Any) -> None:
        def own(child: object) -> object:
            return self._originals.get(id(child), child)

        if isinstance(new, list):
            original[:] = map(own, new)
        elif isinstance(new, dict):
            original.clear()
            original.update({key: own(child) for key, child in new.items()})
        else:  # a registered class
            state = new.__getstate__()
            for attributes in state if type(state) is tuple else (state,):
                for name, child in (attributes or {}).items():
                    object.__setattr__(original, name, own(child))


def _overlap(written: list[Any], read: list[Any]) -> bool:
    """Whether a written array shares a byte with another, in time linear in their sizes."""
    arrays = [(x, True) for x in written if x.size] + [(x, False) for x in read if x.size]
    groups: list[tuple[int, list[tuple[Any, bool]]]] = []  # each of arrays whose ranges meet
    ends: list[int] = []
    for x, is_written in sorted(arrays, key=lambda pair: byte_bounds(pair[0])):
        start, end = byte_bounds(x)
        if not ends or start >= ends[-1]:
            groups.append((start, []))
            ends.append(end)
        groups[-1][1].append((x, is_written))
        ends[-1] = max(ends[-1], end)
    for (start, group), end in zip(groups, ends, strict=True):
        if len(group) > 1:
            taken = np.zeros(end - start, bool)  # only the pages that are marked get touched
            for x, is_written in sorted(group, key=lambda pair: pair[1]):
                offset = x.ctypes.data - start
                own = np.ndarray((*x.shape, x.itemsize), bool, taken, offset, (*x.strides, 1))
                if is_written and own.any():
                    return True
                own[...] = True
    return False


def _on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def _contents(container: object) -> object:
    """Give something that stays equal until a child is replaced."""
    children, entry = split(container) or ((), None)
    return entry, [_Same(child) for child in children]


class _Same:
    """Compares by identity, and keeps its object alive so that the identity is not reused."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._thing is other._thing
