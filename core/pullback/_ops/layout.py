"""The order of a tensor's axes in memory, which a result must have as NumPy's does.

It decides whether `reshape` and `ravel` give views, and so where a write through them lands. An
*order* lists the axes from the slowest to the fastest: C's is (0, 1, 2), and Fortran's (2, 1, 0).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from pullback import _primitives as prim
from pullback._graph.tensor import Tensor
from pullback._graph.views import View
from pullback._primitives.index_templates import ARRAY
from pullback._registry.types import memory_order

Order = Sequence[int]
Strides = tuple[int, ...]


def _dense(x: Tensor) -> Strides:
    strides, step = [], x.itemsize
    for length in reversed(x.shape):
        strides.append(step)
        step *= length
    return tuple(strides[::-1])


def _own_strides(base: Tensor) -> Strides | None:
    """None for a backend that has none, and for a value that is stored broadcast to save memory."""
    value = base._value
    strides: Strides | None = getattr(value, "strides", None)
    if strides and 0 in strides:
        is_broadcast = any(n > 1 and not step for n, step in zip(value.shape, strides, strict=True))
        return None if is_broadcast else strides
    return strides


def strides_of(x: Tensor) -> Strides:
    """Give the strides that NumPy's array would have. A view's own value may be a compact copy."""
    if type(x) is not View or _is_gathered(x):
        return _own_strides(x) or _dense(x)
    links = []
    while type(x) is View and not (_is_true_view(x) or _is_gathered(x)):
        links.append(x._link)
        x = x._link.parent
    if not links:
        return x._value.strides
    array = dummy(x)
    for link in reversed(links):
        array = _viewed(array, link.op.name, *link.settings.values())
    return array.strides  # type: ignore[no-any-return]


def _is_gathered(view: Tensor) -> bool:
    """Whether it follows its parent through arrays of integers, and so has memory of its own."""
    return any(array.shape for array in view._link.arrays)


def _is_true_view(x: Tensor) -> bool:
    value, base = x._value, x._link.base
    if not _own_strides(base):
        return False
    on_host = type(value) is type(base._value) is np.ndarray  # type: ignore[comparison-overlap]
    # A trace has the real or imaginary part as an array of its own.
    is_as_made = not base._version and value.dtype == base._value.dtype
    return is_as_made or (on_host and np.may_share_memory(value, base._value))


def _viewed(array: Any, name: str, *settings: Any) -> Any:
    if name == "getitem":
        index = [0 if item is ARRAY else item for item in settings[0]]
        return array[*index] if Ellipsis in index else array[*index, ...]
    if name == "sliding_window":
        return sliding_window_view(array, *settings)
    return getattr(np, name)(array, *settings)


def dummy(x: Tensor, longest: int | None = None) -> Any:
    """A NumPy array with this layout and no memory. It may be viewed, but never read."""
    shape = x.shape if longest is None else [min(n, longest) for n in x.shape]
    return as_strided(np.empty(1, x.dtype), shape, strides_of(x))


def as_laid_out(x: Tensor) -> Any:
    """A NumPy array with this layout: the value itself if it will do, and otherwise a dummy."""
    value: object = x._value
    return value if type(value) is np.ndarray and value.strides == strides_of(x) else dummy(x)


def is_dense(x: Tensor, order: Order | None = None) -> bool:
    """Whether the elements lie in this order, by default C's, with no gaps."""
    plain = x._plain()
    if order is None and _is_c_array(plain._value) and not _follows_writes(x):
        return True
    return _has_order(plain, strides_of(x), order)


def _follows_writes(x: Tensor) -> bool:
    return type(x) is View and x._link.base._version > 0


def _is_c_array(value: object) -> bool:
    """The commonest case, which NumPy answers quickest."""
    return type(value) is np.ndarray and value.flags.c_contiguous


def _is_stored(x: Tensor, order: Order | None = None) -> bool:
    if (order is None or order == range(len(order))) and _is_c_array(x._value):
        return True
    strides = getattr(x._value, "strides", None)
    return not strides or _has_order(x, strides, order)


def _has_order(x: Tensor, strides: Strides, order: Order | None) -> bool:
    shape, step = x.shape, x.itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != 1:
            if strides[axis] != step:
                return 0 in shape
            step *= shape[axis]
    return True


def order_of(x: Tensor, order: str | None = "K") -> Order:
    """Give what NumPy's `order=` means for a copy of `x`."""
    forwards = range(len(x._value.shape))
    if order not in ("K", "A", "C", "F", None):
        raise ValueError(f'order must be "K", "A", "C" or "F", not {order!r}')
    if order == "C" or len(forwards) < 2 or (order != "F" and is_dense(x)):
        return forwards
    if order == "F" or is_dense(x, forwards[::-1]):
        return forwards[::-1]
    return forwards if order == "A" else memory_order(strides_of(x))


def common_order(xs: Iterable[Tensor], order: str) -> str:
    """Turn the "A" of a function of several operands into "F" or "C"."""
    if order != "A":
        return order
    return "F" if all(is_dense(x, range(x.ndim)[::-1]) for x in xs) else "C"


def broadcast_order(shape: Sequence[int], *operands: tuple[Tensor, Iterable[int]]) -> Order:
    """Give the order of a ufunc's result of this shape.

    Each operand comes with the axis of the result that each of its own runs along. The inner axes
    that the result lacks are numbered after its own.
    """
    arrays, placed = [dummy(x, 2) for x, _ in operands], [list(axes) for _, axes in operands]
    ndim = len(shape)
    every = range(max([ndim, *(axis + 1 for axes in placed for axis in axes)]))
    iterator = np.nditer(
        [*arrays, None],  # type: ignore[arg-type]
        ["zerosize_ok"],
        op_dtypes=[*(array.dtype for array in arrays), np.dtype(bool)],
        op_axes=[*([a.index(i) if i in a else -1 for i in every] for a in placed), None],  # type: ignore[list-item]
        itershape=[min(shape[i], 2) if i < ndim else -1 for i in every],
    )
    return [axis for axis in memory_order(iterator.operands[-1].strides) if axis < ndim]


def laid_out(x: Tensor, order: Order | None = None) -> Tensor:
    """Give a new result in this order, by default C's. It is copied only if it lies otherwise."""
    if _is_stored(x, order):
        return x
    if order is not None and list(order) != sorted(order):
        axes = tuple(order)
        return prim.untranspose(laid_out(prim.transpose.apply(x, axes=axes)), axes)
    flat = prim.reshape.apply(x, shape=(x.size,))
    return prim.reshape.apply(flat if _is_stored(flat) else prim.copy.apply(flat), shape=x.shape)


def like(result: Tensor, x: Tensor, order: str = "K") -> Tensor:
    """Lay a new result out as `np.empty_like(x, order=order, shape=result.shape)` would be."""
    return laid_out(result, order_of(x, order) if result.ndim == x.ndim else None)


def like_reduced(result: Tensor, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Lay a new result out as NumPy's reduction of `x` over these axes is."""
    if result.ndim < 2 or is_dense(x):
        return laid_out(result)
    order = broadcast_order(x.shape, (x, range(x.ndim)))
    kept = [i for i in range(x.ndim) if i not in axes or result.ndim == x.ndim]
    return laid_out(result, [kept.index(i) for i in order if i in kept])


def like_stacks(result: Tensor, *operands: Tensor) -> Tensor:
    """Lay a new stack of matrices out as NumPy does: each in C's order, stacked as the operands."""
    depth = result.ndim - 2
    stacks = [x for x in operands if x.ndim > 2]
    if depth < 2 or not result.size or all(is_dense(x) for x in stacks):
        return laid_out(result)
    corners = [(x[..., 0, 0], range(result.ndim - x.ndim, depth)) for x in stacks]
    return laid_out(result, [*broadcast_order(result.shape[:depth], *corners), depth, depth + 1])
