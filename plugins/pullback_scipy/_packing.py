"""Nested parameters, as the one vector of doubles that SciPy works on."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, on_device
from pullback_scipy._operands import arrays_of


class _Place(NamedTuple):
    """Where a leaf is in the vector. Imaginary parts follow the real ones."""

    start: int
    shape: tuple[int, ...]
    is_complex: bool

    def read(self, vector: Any) -> Any:
        real = self._part(vector, self.start)
        if self.is_complex:
            return real + 1j * self._part(vector, self.start + math.prod(self.shape))
        return real

    def _part(self, vector: Any, start: int) -> Any:
        shape = vector.shape[:-1] + self.shape
        if not shape:
            return vector[start]
        return vector[..., start : start + math.prod(self.shape)].reshape(shape).copy()


class Packing:
    """The layout of a tree of arrays. `vector` holds the tree that it was made from."""

    def __init__(self, caller: str, tree: Any, device: str = "cpu") -> None:
        self.caller, self.device = caller, device
        leaves, self._structure = pb.tree.flatten(tree)
        tensors = [on_device(caller, leaf, device) for leaf in leaves]
        self._places, start = [], 0
        for tensor in tensors:
            self._places.append(place := _Place(start, tensor.shape, tensor.dtype.kind == "c"))
            start += tensor.size * (1 + place.is_complex)
        self.vector = self._joined(tensors)

    def unpack(self, vector: Any) -> Any:
        """Give the tree. The vector's leading axes, if it has any, lead in every leaf."""
        return pb.tree.unflatten(self._structure, [place.read(vector) for place in self._places])

    def pack(self, tree: Any, what: str) -> pb.Tensor:
        """Give the vector of a tree with this layout, whatever the order of its dicts' keys."""
        tensors = [on_device(self.caller, x, self.device) for x in self._leaves_of(tree, what)]
        shapes, wanted = [x.shape for x in tensors], [place.shape for place in self._places]
        if shapes != wanted:
            raise ValueError(
                f"{self.caller}: {what} has shapes {shapes}, but the unknowns have {wanted}"
            )
        for tensor, place in zip(tensors, self._places, strict=True):
            if tensor.dtype.kind == "c" and not place.is_complex:
                raise TypeError(
                    f"{self.caller}: {what} is complex where the unknowns are real. Start them "
                    "from complex numbers."
                )
        return self._joined(tensors)

    def spread(self, numbers: Any, what: str) -> Array:
        """Give a number for each entry of the vector, from one number or a tree of them."""
        if isinstance(numbers, int | float | np.number):
            return np.full(self.vector.size, numbers, float)
        parts = [
            np.tile(np.broadcast_to(part, place.shape).ravel(), 1 + place.is_complex)
            for part, place in zip(self._leaves_of(numbers, what), self._places, strict=True)
        ]
        return np.concatenate(parts, dtype=float)

    def _leaves_of(self, tree: Any, what: str) -> list[Any]:
        parts: list[Any] = []
        template = pb.tree.unflatten(self._structure, range(len(self._places)))
        try:
            pb.tree.map(lambda _, part: parts.append(part), template, tree)
        except ValueError as error:
            raise ValueError(
                f"{self.caller}: {what} does not fit the unknowns: {error}. A list or tuple of "
                "unknowns stays one. For a vector, start from an array."
            ) from None
        return parts

    def _joined(self, tensors: list[pb.Tensor]) -> pb.Tensor:
        parts = [
            part if part.ndim == 1 else pb.reshape(part, (part.size,))
            for x, place in zip(tensors, self._places, strict=True)
            for part in ((pb.real(x), pb.imag(x)) if place.is_complex else (x,))
        ]
        if not parts:
            return pb.zeros(0, device=self.device)
        return pb.astype(pb.concatenate(parts), np.float64, copy=False)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def check_tuple(caller: str, args: Any) -> None:
    if not isinstance(args, tuple):
        raise TypeError(f"{caller}: args must be a tuple, as in args=(p,)")


def narrowed(solution: Any, given: Any) -> Any:
    """Round a tree that was solved for in double precision, if all the arrays given are single."""
    leaves = arrays_of(given)
    arrays = [x for x in leaves if getattr(getattr(x, "dtype", None), "kind", "") in ("f", "c")]
    if not arrays or np.finfo(pb.result_type(*arrays)).bits > 32:
        return solution
    return pb.tree.map(
        lambda x: x.astype(np.complex64 if x.dtype.kind == "c" else np.float32), solution
    )
