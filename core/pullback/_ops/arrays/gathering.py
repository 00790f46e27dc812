"""Taking elements by position or by condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Out
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike, as_array
from pullback._ops import common, layout
from pullback._ops.arrays.creation import arange, zeros_like
from pullback._ops.arrays.joining import stack
from pullback._ops.arrays.shapes import broadcast_arrays, ndim
from pullback._ops.common import on_axis, tensors
from pullback._ops.converting import asarray
from pullback._ops.ufuncs.ufunc import deliver
from pullback._primitives.basic import choose_where
from pullback._primitives.index_templates import ARRAY
from pullback._primitives.indexing import along
from pullback._primitives.partial import Selected, as_mask
from pullback._registry.backend import AnyBackend, Array

__all__ = ["choose", "compress", "extract", "piecewise", "select", "take", "take_along_axis"]


def as_positions(indices: Tensor, length: int, mode: str = "raise") -> Tensor:
    """Give integer indices into an axis, with NumPy's `mode` for those out of bounds."""
    if indices.dtype.kind not in "biu" and indices.size:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    if indices.size and not length:
        raise IndexError("cannot index into an empty axis")
    indices = prim.cast(indices, np.intp)
    if mode == "raise":
        return indices
    return indices % length if mode == "wrap" else indices.clip(0, length - 1)


@op(name="take", kind="rearrange", pure=True, trusted=True)
def take_op(x: Array, positions: Array, *, axis: int, backend: AnyBackend) -> Array:
    """An op of its own, so that a backend's kernel can give C's order without a second copy."""
    return backend.take(x, along(axis, positions))


take_op.backward(x=lambda g, positions, axis: Selected(g, along(axis, ARRAY), (positions,)))
take_op.lower(lambda build, out, x, positions, axis: build.take(x, along(axis, positions)))
take_op.batch(
    lambda mapped, *inputs, axis: prim.getitem_batch(mapped, *inputs, index=along(axis, ARRAY))
)


def take(
    a: TensorLike,
    indices: TensorLike,
    axis: int | None = None,
    out: Out | None = None,
    mode: str = "raise",
) -> Tensor:
    """Take elements along an axis, by default of the flattened tensor."""
    x, positions = tensors("take", a, indices)
    x, axis = on_axis(x, axis)
    positions = as_positions(positions, x.shape[axis], mode)
    return deliver(layout.laid_out(take_op.apply(x, positions, axis=axis)), out, "unsafe")


def index_along(x: Tensor, positions: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The index that picks `positions` along one axis, and runs through each of the others."""
    if positions.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {positions.dtype}")
    if positions.ndim != x.ndim:
        raise ValueError(f"indices of shape {positions.shape} must have the axes of {x.shape}")
    return tuple(
        positions if i == axis else common.pointing(arange(n, device=x.device), i, x.ndim)
        for i, n in enumerate(x.shape)
    )


def take_along_axis(arr: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """Take from each slice along an axis the elements that the same slice of `indices` names."""
    x, positions = tensors("take_along_axis", arr, indices)
    x, axis = on_axis(x, axis)
    return x[index_along(x, positions, axis)]


def compress(
    condition: TensorLike, a: TensorLike, axis: int | None = None, out: Out | None = None
) -> Tensor:
    """Take the slices along an axis for which a vector of conditions holds."""
    mask, x = tensors("compress", condition, a)
    if mask.ndim != 1:
        raise ValueError(f"the condition must be a vector, but it has shape {mask.shape}")
    return take(x, common.evaluate("flatnonzero", mask), axis, out)


def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    """Take the elements for which a condition holds, as a vector."""
    mask, x = tensors("extract", condition, arr)
    return compress(common.flat(mask), x)


def choose(a: TensorLike, choices: Any, out: Out | None = None, mode: str = "raise") -> Tensor:
    """Take each element from the choice that `a` names for it."""
    which, *options = tensors("choose", a, *choices)
    dtype = np.result_type(*map(common.promotable, choices, options))
    which, *options = broadcast_arrays(which, *options)
    which = as_positions(which, len(options), mode)
    which = choose_where(which < 0, len(options), which)  # out of bounds, not from the end
    stacked = stack([prim.cast(option, dtype) for option in options])
    chosen = common.reshaped(stacked[index_along(stacked, which[None], 0)], which.shape)
    return deliver(layout.laid_out(chosen), out, "unsafe")


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: TensorLike = 0) -> Tensor:
    """Take each element from the first choice whose condition holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one or more conditions, and one choice for each")
    *choices, result = common.promoted("select", *choicelist, default, beside=condlist)
    for condition, choice in zip(
        tensors("select", *condlist, result)[-2::-1], choices[::-1], strict=True
    ):
        if condition.dtype != bool:
            raise TypeError(f"select's conditions must be boolean, not {condition.dtype}")
        result = choose_where(condition, choice, result)
    return as_array(layout.laid_out(result))


def piecewise(
    x: TensorLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any
) -> Tensor:
    """Evaluate each function on the elements for which its condition holds."""
    x = asarray(x)
    listed = isinstance(condlist, list | tuple) or ndim(condlist)
    if not listed or (x.ndim and not ndim(condlist[0])):
        condlist = [condlist]
    masks = [as_mask(condition, x) for condition in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(axis=0))
    if len(funclist) != len(masks):
        raise ValueError("piecewise needs a function for each condition, and at most one more")
    result = zeros_like(x)
    for mask, function in zip(masks, funclist, strict=True):
        if not callable(function):
            result[mask] = function
        elif (inside := x[mask]).size:
            result[mask] = function(inside, *args, **kw)
    return result
