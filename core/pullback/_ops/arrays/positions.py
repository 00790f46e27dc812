"""Functions that give positions or truth values, and so have no gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import ShapeLike
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common
from pullback._ops.arrays.gathering import as_positions
from pullback._ops.common import evaluate, tensors
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.functions import isclose
from pullback._ops.viewing import as_shape, reshape

__all__ = [
    "allclose", "argwhere", "array_equal", "array_equiv", "flatnonzero", "ix_", "nonzero",
    "packbits", "ravel_multi_index", "unpackbits", "unravel_index",
]  # fmt: skip


def nonzero(a: TensorLike) -> tuple[Tensor, ...]:
    """Give the positions of the elements that are not zero, a vector for each axis."""
    return evaluate("nonzero", prim.cast(asarray(a), bool))  # type: ignore[no-any-return]


def flatnonzero(a: TensorLike) -> Tensor:
    """Give the flat positions of the elements that are not zero."""
    return nonzero(common.flat(asarray(a)))[0]


def argwhere(a: TensorLike) -> Tensor:
    """Give the positions of the elements that are not zero, a row for each."""
    return evaluate("argwhere", prim.cast(asarray(a), bool))  # type: ignore[no-any-return]


def unraveled(positions: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, ...]:
    """Turn flat positions into an index. One that is out of bounds stays so on the first axis."""
    index = []
    for length in shape[:0:-1]:
        index.append(positions % length)
        positions = positions // length
    return (positions, *index[::-1])[: len(shape)]


def _check_bounds(positions: Tensor, length: int) -> None:
    if ((positions < 0) | (positions >= length)).any():
        raise ValueError(f"an index is out of bounds for a size of {length}")


def unravel_index(indices: TensorLike, shape: ShapeLike, order: str = "C") -> tuple[Tensor, ...]:
    """Turn flat positions into a position for each axis."""
    shape, step = as_shape(shape), -1 if order == "F" else 1
    positions = as_positions(asarray(indices), math.prod(shape))
    _check_bounds(positions, math.prod(shape))
    return unraveled(positions, shape[::step])[::step]


def ravel_multi_index(
    multi_index: Sequence[Any], dims: Any, mode: Any = "raise", order: str = "C"
) -> Tensor:
    """Turn a position for each axis into flat positions."""
    index, dims = tensors("ravel_multi_index", *multi_index), as_shape(dims)
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    if not len(index) == len(dims) == len(modes):
        raise ValueError(f"ravel_multi_index needs one index for each axis of {dims}")
    total: Any = 0
    for i in range(len(dims))[:: -1 if order == "F" else 1]:
        positions = as_positions(index[i], dims[i], modes[i])
        if modes[i] == "raise":
            _check_bounds(positions, dims[i])
        total = total * dims[i] + positions
    return asarray(total)


def ix_(*args: TensorLike) -> tuple[Tensor, ...]:
    """Make the index that takes every combination of the given positions."""
    index = []
    for axis, x in enumerate(common.viewable("ix_", *args)):
        if x.ndim != 1:
            raise ValueError(f"ix_ takes vectors, not shape {x.shape}")
        x = flatnonzero(x) if x.dtype == bool else x if x.size else prim.cast(x, np.intp)
        index.append(reshape(x, common.with_length((1,) * len(args), axis, x.size)))
    return tuple(index)


def packbits(a: TensorLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Pack truth values into the bits of bytes."""
    return evaluate("packbits", a, axis=axis, bitorder=bitorder)  # type: ignore[no-any-return]


def unpackbits(
    a: TensorLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Tensor:
    """Unpack bytes into bits."""
    counted = {} if count is None else {"count": count}  # CuPy's takes no count
    return evaluate("unpackbits", a, axis=axis, bitorder=bitorder, **counted)  # type: ignore[no-any-return]


def allclose(
    a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Say whether all the elements are equal within a tolerance."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: TensorLike, a2: TensorLike, equal_nan: bool = False) -> bool:
    """Say whether two tensors have the same shape and elements."""
    if a1 is None or a2 is None:
        return a1 is a2
    a, b = tensors("array_equal", a1, a2)
    if a.shape != b.shape:
        return False
    return bool(((a == b) | ((a != a) & (b != b)) if equal_nan else a == b).all())


def array_equiv(a1: TensorLike, a2: TensorLike) -> bool:
    """Say whether two tensors broadcast to the same elements."""
    a, b = tensors("array_equiv", a1, a2)
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return False
    return bool((a == b).all())
