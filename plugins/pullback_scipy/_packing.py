"""Nested parameters, as the one vector of doubles that SciPy works on."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import pullback as pb
from pullback_scipy._common import on_cpu


class Packing:
    """The layout of a tree of real arrays. `vector` holds the tree that it was made from."""

    def __init__(self, caller: str, tree: Any) -> None:
        self._caller = caller
        leaves, self._structure = pb.tree.flatten(tree)
        tensors = [on_cpu(caller, leaf) for leaf in leaves]
        self._shapes = [tensor.shape for tensor in tensors]
        ends = itertools.accumulate((tensor.size for tensor in tensors), initial=0)
        self._spans = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.vector = _joined(caller, tensors)

    def unpack(self, vector: Any) -> Any:
        """Give the tree. The vector's leading axes, if it has any, lead in every leaf."""
        leading = vector.shape[:-1]
        leaves = [
            vector[..., span].reshape(leading + shape).copy()
            if leading or shape
            else vector[span.start]
            for span, shape in zip(self._spans, self._shapes, strict=True)
        ]
        return pb.tree.unflatten(self._structure, leaves)

    def pack(self, tree: Any, what: str) -> pb.Tensor:
        """Give the vector of a tree with this layout, whatever the order of its dicts' keys."""
        template = pb.tree.unflatten(self._structure, range(len(self._shapes)))
        parts: list[Any] = []
        try:
            pb.tree.map(lambda _, part: parts.append(part), template, tree)
        except ValueError as error:
            raise ValueError(f"{self._caller}: {what} does not fit the unknowns: {error}") from None
        tensors = [on_cpu(self._caller, part) for part in parts]
        if (shapes := [tensor.shape for tensor in tensors]) != self._shapes:
            raise ValueError(
                f"{self._caller}: {what} has shapes {shapes}, but the unknowns have {self._shapes}"
            )
        return _joined(self._caller, tensors)


class Arguments:
    """A function's extra arguments. Floating tensors go into `vector`, and the rest are fixed."""

    def __init__(self, caller: str, args: Any) -> None:
        if not isinstance(args, tuple):
            raise TypeError(f"{caller}: args must be a tuple, as in args=(p,)")
        leaves, self._structure = pb.tree.flatten(args)
        varying = {
            i: leaf
            for i, leaf in enumerate(leaves)
            if isinstance(leaf, pb.Tensor) and leaf.dtype.kind in "fc"
        }
        # Copies, since a backward rule calls the function long after.
        self._fixed = {
            i: leaf.copy() if isinstance(leaf, np.ndarray | pb.Tensor) else leaf
            for i, leaf in enumerate(leaves)
            if i not in varying
        }
        self._packing = Packing(caller, varying)
        self.vector = self._packing.vector

    def unpack(self, vector: pb.Tensor) -> Any:
        leaves = self._fixed | self._packing.unpack(vector)
        return pb.tree.unflatten(self._structure, [leaves[i] for i in range(len(leaves))])


def _joined(caller: str, tensors: list[pb.Tensor]) -> pb.Tensor:
    if any(tensor.dtype.kind == "c" for tensor in tensors):
        raise TypeError(f"{caller} takes real numbers. Pass real and imaginary parts separately.")
    if not tensors:
        return pb.zeros(0, device="cpu")
    parts = [x if x.ndim == 1 else pb.reshape(x, (x.size,)) for x in tensors]
    return pb.astype(pb.concatenate(parts), np.float64, copy=False)
