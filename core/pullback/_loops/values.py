"""What goes into a body and comes out: arrays and numbers as tensors, and their types."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pullback import _primitives as prim
from pullback._base.trees import (
    Static,
    Structure,
    flatten,
    flatten_like,
    paths,
    tree_map,
)
from pullback._graph.conversion import warn_if_matrix
from pullback._graph.operands import convert, device_of
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, Weak, as_array, own_handle

if TYPE_CHECKING:
    from pullback._registry.backend import Device


class ValueType(NamedTuple):
    """All that a body may tell about a value that it is given."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_weak: bool
    is_scalar: bool

    @staticmethod
    def of(x: Tensor) -> ValueType:
        return ValueType(x.shape, x.dtype, type(x) is Weak, bool(x._rebinds) and not x.shape)

    def imitate(self, x: Tensor) -> Tensor:
        """Give a handle on `x` that is weak, or a scalar, if this type is."""
        imitation: Tensor = own_handle(x)
        imitation._rebinds = self.is_scalar
        if self.is_weak:
            imitation.__class__ = Weak
        return imitation

    def fit(self, x: Tensor, device: Device) -> Tensor:
        fitted: Tensor = prim.stretched(convert(x, device, self.dtype), self.shape)
        return fitted

    def joined(self, other: ValueType) -> ValueType | None:
        """Give the type that holds both, if there is one. A Python number takes the other's."""
        if self.shape != other.shape and not (self.is_weak or other.is_weak):
            return None
        kinds = [x.dtype.type(0).item() if x.is_weak else x.dtype for x in (self, other)]
        model = other if self.is_weak else self
        is_weak = self.is_weak and other.is_weak
        return ValueType(model.shape, np.result_type(*kinds), is_weak, model.is_scalar)


def tensors_of(caller: str, what: str, leaves: Iterable[Any], device: Device) -> list[Tensor]:
    def tensor_of(leaf: Any) -> Tensor:
        if isinstance(leaf, Tensor):
            warn_if_matrix(leaf)
            return leaf
        try:
            x = convert(leaf, device_of(leaf) or device)
        except TypeError:
            raise TypeError(
                f"{caller}: {what} must hold arrays and numbers, but has a {type(leaf).__name__}. "
                "Close over what does not change, and register a class with pb.tree.register."
            ) from None
        if type(leaf) in PYTHON_SCALARS:
            x.__class__ = Weak
        return x if type(leaf) is not np.ndarray else as_array(x)

    return [*map(tensor_of, leaves)]


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """Give the leaves if the tree has that structure, but for a dict's order or list for tuple."""
    leaves, own = flatten(tree)
    if own == structure:
        return leaves

    def essence(entries: Structure) -> object:
        return sorted(paths(entries)), {x[2] for x in entries if x and type(x[2]) is Static}

    try:
        return flatten_like(structure, tree, "") if essence(own) == essence(structure) else None
    except ValueError:
        return None


class _Shown(str):
    __slots__ = ()
    __repr__ = str.__str__


def in_outline(tree: Any) -> str:
    """Show a tree with each array's type in its place."""

    def shown(x: Any) -> str:
        return _Shown(f"{x.dtype} {x.shape}" if hasattr(x, "shape") else type(x).__name__)

    return repr(tree_map(shown, tree))
