"""Joining tensors and splitting them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Out
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common
from pullback._ops.arrays.shapes import atleast_1d, atleast_2d, atleast_3d, ndim
from pullback._ops.common import flat, reshaped, tensors
from pullback._ops.converting import asarray, copy
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.indexing import (
    along,
    concatenate_op,  # noqa: F401  (old pickles name it here)
    joined,
)

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "dsplit", "dstack",
    "hsplit", "hstack", "split", "stack", "unstack", "vsplit", "vstack",
]  # fmt: skip


def concatenate(
    arrays: Iterable[Any],
    /,
    axis: int | None = 0,
    out: Out | None = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Tensor:
    """Join tensors along an axis that they have. With `axis=None` they are flattened first."""
    things = list(arrays)
    if not things:
        raise ValueError("need at least one tensor to concatenate")
    if out is not None and dtype is not None:
        raise TypeError("concatenate takes out or dtype, but not both")
    xs = tensors("concatenate", *things)
    first_dtype, is_mixed = xs[0]._value.dtype, False
    for x in xs:
        is_mixed |= x._value.dtype != first_dtype
    if dtype is not None or is_mixed:
        if dtype is None:
            dtype = np.result_type(*dict.fromkeys(map(common.promotable, things, xs)))
        for x in xs:
            if x.dtype != dtype and not np.can_cast(x.dtype, dtype, casting) and x.shape:
                raise TypeError(
                    f"cannot cast {x.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
                )
        xs = [prim.cast(x, dtype) for x in xs]
    if axis is None:
        xs, axis = [flat(x) for x in xs], 0
    first = xs[0]._value.shape
    if not first:
        raise ValueError("tensors with no axes cannot be concatenated. Use stack.")
    axis = normalize_axis_index(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for x in xs:
        shape = x._value.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise ValueError(f"cannot concatenate shapes {first} and {shape} along axis {axis}")
    result = joined(axis, *xs)
    return result if out is None else deliver(result, out, casting)


concat = concatenate


def stack(
    arrays: Iterable[Any],
    axis: int = 0,
    out: Out | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Tensor:
    """Join tensors of one shape along a new axis."""
    xs = tensors("stack", *arrays)
    shapes = list(dict.fromkeys(x.shape for x in xs))
    if len(shapes) != 1:
        raise ValueError(f"stack needs one or more tensors of one shape, and got shapes {shapes}")
    (shape,) = shapes
    axis = normalize_axis_index(axis, len(shape) + 1)
    slab = (*shape[:axis], 1, *shape[axis:])
    slabs = [prim.reshape.apply(x, shape=slab) for x in xs]
    return concatenate(slabs, axis, out, dtype=dtype, casting=casting)


def vstack(
    tup: Iterable[Any], *, dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> Tensor:
    """Join as rows."""
    return concatenate(
        [atleast_2d(x) for x in tensors("vstack", *tup)], 0, dtype=dtype, casting=casting
    )


def hstack(
    tup: Iterable[Any], *, dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> Tensor:
    """Join along the second axis, or vectors end to end."""
    xs = [atleast_1d(x) for x in tensors("hstack", *tup)]
    return concatenate(xs, 1 if xs and xs[0].ndim > 1 else 0, dtype=dtype, casting=casting)


def dstack(tup: Iterable[Any]) -> Tensor:
    """Join along the third axis."""
    return concatenate([atleast_3d(x) for x in tensors("dstack", *tup)], 2)


def column_stack(tup: Iterable[Any]) -> Tensor:
    """Join as columns."""
    xs = tensors("column_stack", *tup)
    return concatenate([x if x.ndim > 1 else reshaped(x, (x.size, 1)) for x in xs], 1)


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """Join two tensors. With no axis they are flattened first."""
    return concatenate(tensors("append", arr, values), axis)


def _nesting(blocks: TensorLike) -> tuple[int, list[TensorLike]]:
    """Give the depth of the lists, and the blocks in them."""
    if isinstance(blocks, tuple):
        raise TypeError("block arranges by lists, not by tuples")
    if not isinstance(blocks, list):
        return 0, [blocks]
    inner = [_nesting(item) for item in blocks]
    if len({depth for depth, _ in inner}) != 1:
        raise ValueError("block's lists must not be empty, and must all nest equally deep")
    return inner[0][0] + 1, [leaf for _, leaves in inner for leaf in leaves]


def block(arrays: Any) -> Tensor:
    """Assemble a tensor from nested lists of blocks."""
    depth, leaves = _nesting(arrays)
    xs = tensors("block", *leaves)
    count, remaining = max(depth, *(x.ndim for x in xs)), iter(xs)

    def assemble(blocks: Any, depth: int) -> Tensor:
        if depth:
            return concatenate([assemble(item, depth - 1) for item in blocks], -depth)
        x = next(remaining)
        return reshaped(x, (*(1,) * (count - x.ndim), *x.shape))

    return assemble(arrays, depth) if depth else copy(xs[0])


def array_split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Split into views: at the given indices, or into that many nearly equal parts."""
    x = asarray(ary)
    axis = normalize_axis_index(axis, x.ndim)
    if ndim(indices_or_sections):
        ends = [0, *map(operator.index, indices_or_sections), x.shape[axis]]
    else:
        if (count := int(indices_or_sections)) <= 0:
            raise ValueError(f"the number of sections must be positive, not {count}")
        length, longer = divmod(x.shape[axis], count)
        ends = [i * length + min(i, longer) for i in range(count + 1)]
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(ends)]


def split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Split into views: at the given indices, or into that many equal parts."""
    parts = array_split(ary, indices_or_sections, axis)
    if not ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"the axis does not split into {len(parts)} equal parts. Use array_split.")
    return parts


def vsplit(ary: TensorLike, indices_or_sections: Any) -> list[Tensor]:
    """Split by rows."""
    if ndim(ary) < 2:
        raise ValueError("vsplit needs two or more axes")
    return split(ary, indices_or_sections, 0)


def hsplit(ary: TensorLike, indices_or_sections: Any) -> list[Tensor]:
    """Split by columns, or a vector along its one axis."""
    return split(ary, indices_or_sections, 1 if ndim(ary) > 1 else 0)


def dsplit(ary: TensorLike, indices_or_sections: Any) -> list[Tensor]:
    """Split along the third axis."""
    return split(ary, indices_or_sections, 2)


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Give the slices along an axis."""
    x = asarray(x)
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(x[along(axis, i)] for i in range(x.shape[axis]))
