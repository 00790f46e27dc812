"""NumPy's indexing, reading and writing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode, with_recording
from pullback._graph import dispatch
from pullback._graph.export import read
from pullback._graph.op import Op
from pullback._graph.operands import common_device, convert, holds_tensors
from pullback._graph.tensor import (
    PYTHON_SCALARS,
    Tensor,
    TensorLike,
    Weak,
    as_array,
    handle,
    is_scalar,
    is_tracked,
)
from pullback._graph.views import View, view
from pullback._graph.writes import check_update, leaf_variable, write
from pullback._primitives.index_templates import ARRAY
from pullback._primitives.indexing import WHOLE
from pullback._speedups import twin
from pullback.errors import TrackingError

_INTEGER, _PLAIN = {int}, {int, type(None)}
_BASIC = (int, np.integer, slice, type(None), type(Ellipsis))


def _item(item: object, x: Tensor) -> Any:
    if item is None or item is Ellipsis or type(item) is int:
        return item
    if type(item) is Tensor and item._device is x._device and item._value.dtype.kind in "biu":
        return item
    if type(item) is slice:
        ends = (item.start, item.stop, item.step)
        if _PLAIN.issuperset(map(type, ends)):
            return item
        return slice(*(None if n is None else operator.index(n) for n in ends))
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, Tensor) and item._device.backend.on_host:
        device = x._device  # an index on the host may serve any device, as a NumPy array does
    else:
        device = common_device((x, item), "indexing")
    array = None if isinstance(item, str) else convert(item, device, explicit=True)
    if array is not None and not array.size and isinstance(item, list | tuple):
        return array.astype(np.intp)
    if array is None or array.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, ..., None and integer or boolean arrays are valid indices"
        )
    return array


def _is_mask(item: object) -> bool:
    return type(item) is Tensor and item._value.dtype.kind == "b"


def _is_flag(item: Any) -> bool:
    return _is_mask(item) and not item.shape


def _with_flag_axes(x: Tensor, items: list[Any], widths: list[int]) -> tuple[Tensor, Any]:
    """A boolean with no axes is a mask on a new axis of length 1."""
    opening: list[Any] = []
    for item, width in zip(items, widths, strict=True):
        opening += [None] if _is_flag(item) else [item] if item is Ellipsis else [WHOLE] * width
    return x[tuple(opening)], tuple(item[None] if _is_flag(item) else item for item in items)


def _parse(x: Tensor, index: Any) -> tuple[Tensor, tuple[Any, ...], list[Tensor], bool]:
    """Give what to index, the template, the index arrays, and whether there was an Ellipsis."""
    items, widths = [], []
    for given in index if issubclass(type(index), tuple) else (index,):
        items.append(item := _item(given, x))
        widths.append(0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1)
    shape = x._value.shape
    spare = len(shape) - sum(widths)
    if spare < 0:
        raise IndexError(f"too many indices: {sum(widths)} for a tensor of shape {shape}")
    template: list[Any] = []
    arrays: list[Tensor] = []
    axis, had_ellipsis = 0, False
    for item, width in zip(items, widths, strict=True):
        if item is Ellipsis:
            if had_ellipsis:
                raise IndexError("an index can have only one ellipsis")
            had_ellipsis, width = True, spare
            # An Ellipsis of no axes still separates index arrays, which moves their axes first.
            has_arrays = any(isinstance(i, Tensor) for i in items)
            template += [WHOLE] * spare or [Ellipsis] * has_arrays
        elif type(item) is Tensor:
            if not width:
                return _parse(*_with_flag_axes(x, items, widths))
            found = _positions(item, shape[axis : axis + width]) if _is_mask(item) else [item]
            arrays += found
            template += [ARRAY] * len(found)
        else:
            if type(item) is int and not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"index {item} is out of bounds for axis {axis} with size {shape[axis]}"
                )
            template.append(item)
        axis += width
    return x, tuple(template), arrays, had_ellipsis


def _positions(mask: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    if mask.shape != shape:
        raise IndexError(f"a boolean index of shape {mask.shape} does not match the axes {shape}")
    device = mask._device
    nonzero = device.backend.bind(device.backend.namespace.nonzero, device)
    return [convert(found, device) for found in nonzero(read(mask, "a boolean index"))]


def _sole_mask(x: Tensor, index: Any) -> Tensor | None:
    if type(index) in (int, slice, tuple):
        return None
    return item if _is_mask(item := _item(index, x)) else None


def _scatter(
    op: Op, x: Tensor, value: Tensor, overwrite: bool, index: Any, arrays: Any = ()
) -> Any:
    return dispatch.apply(op, (x, value, *arrays), {"index": index}, overwrite=overwrite)


def _restore(parent: Tensor, new: Tensor, overwrite: bool, *arrays: Tensor, index: Any) -> Any:
    return _scatter(prim.setitem, parent, new, overwrite, index, arrays)


@twin
def _basic_template(index: Any, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
    """Give the template of a valid index that needs no conversion, which most do not."""
    items = index if type(index) is tuple else (index,)
    spare = len(shape)
    for item in items:
        spare -= item is not None and item is not Ellipsis
    if spare < 0:
        return None
    template: list[Any] = []
    axis = 0
    for item in items:
        if type(item) is slice:
            if not (type(item.start) in _PLAIN and {type(item.stop), type(item.step)} <= _PLAIN):
                return None
        elif item is Ellipsis and spare:
            template += [WHOLE] * spare
            axis, spare = axis + spare, 0
            continue
        elif item is not None and not (type(item) is int and -shape[axis] <= item < shape[axis]):
            return None
        template.append(item)
        axis += item is not None
    return tuple(template)


@twin
def getitem(x: Tensor, index: Any) -> Tensor:
    if (shape := x.shape) and (basic := _basic_template(index, shape)) is not None:
        if len(basic) == len(shape) and _INTEGER.issuperset(map(type, basic)):
            return prim.getitem.apply(x, index=basic)
        return view(x, prim.getitem, _restore, index=basic)
    if type(index) is slice and x.shape:  # its ends are NumPy's integers, or tensors
        return view(x, prim.getitem, _restore, index=(_item(index, x),))
    x, template, arrays, had_ellipsis = _parse(x, index)
    is_copy = (
        (arrays and (any(a._value.shape for a in arrays) or not _has_only_scalars(index)))
        or (not had_ellipsis and _picks_an_element(template, x.ndim))
        or is_scalar(x)
    )
    if is_copy:
        taken: Tensor = prim.getitem.apply(x, *arrays, index=template)
        return as_array(taken) if had_ellipsis else taken
    return view(x, prim.getitem, _restore, *map(handle, arrays), index=template)


def gathered_view(x: Tensor, index: tuple[Any, ...]) -> Tensor:
    """Give `x[index]` as a read-only view, even for arrays of integers."""
    x, template, arrays, _ = _parse(x, index)
    return view(x, prim.getitem, None, *map(handle, arrays), index=template)


def _picks_an_element(template: tuple[Any, ...], ndim: int) -> bool:
    return len(template) == ndim and None not in template and slice not in map(type, template)


def _has_only_scalars(index: Tensor) -> bool:
    """An integer such as `argmax` returns indexes as a Python one does, and so gives a view."""
    return all(
        is_scalar(item) if isinstance(item, Tensor) else isinstance(item, _BASIC)
        for item in (index if isinstance(index, tuple) else (index,))
    )


def iterate(x: Tensor) -> Iterator[Tensor]:
    return (x[i] for i in range(len(x)))


def _storable(x: Tensor, value: TensorLike) -> Tensor:
    if type(value) is Tensor and value._device is x._device and value.dtype is x.dtype:
        return value
    alike = isinstance(value, Tensor) and value._device is x._device
    device = x._device if alike else common_device((x, value), "assignment")
    if not isinstance(value, Tensor) and not holds_tensors(value):
        return convert(value, device, x.dtype, explicit=True)
    is_whole_number = type(value) is Weak and value.dtype.kind == "i"
    tensor = convert(value, device, x.dtype if is_whole_number else None)
    if is_tracked(tensor) and get_mode().recording and x.dtype.kind not in "fc":
        raise TrackingError(
            f"writing a tracked value into a tensor of {x.dtype} would drop its gradient. "
            "Make the tensor floating, or detach() the value."
        )
    if tensor.dtype.kind == "c" and x.dtype.kind not in "cb":
        raise TypeError(f"a complex value cannot be written into a tensor of {x.dtype}")
    return prim.cast(tensor, x.dtype)


def _trimmed(value: Tensor, x: Tensor, template: tuple[Any, ...], arrays: list[Tensor]) -> Tensor:
    """NumPy lets a value have leading axes of length 1 that the selection lacks."""
    if value.shape[:1] != (1,):
        return value
    dropped = sum(item is ARRAY or type(item) is int for item in template)
    ndim = x.ndim - dropped + template.count(None) + max((a.ndim for a in arrays), default=0)
    extra = value.ndim - ndim
    if extra > 0 and all(n == 1 for n in value.shape[:extra]):
        return prim.reshape.apply(value, shape=value.shape[extra:])
    return value


def _write_at(op: Op, x: Tensor, index: Any, value: TensorLike) -> None:
    if (shape := x.shape) and (template := _basic_template(index, shape)) is not None:
        arrays: list[Tensor] = []
    else:
        indexed, template, arrays, _ = _parse(x, index)
        x = x if is_scalar(x) else indexed  # a flag's new axis would hide that it takes no write
    if op is prim.setitem and type(value) is View and not arrays:
        link = value._link
        same_part = link.parent is x and link.settings.get("index") == template
        if same_part and (link.recording == get_mode().recording or not is_tracked(x)):
            return  # the second half of `x[i] += v`, which has written through the view already
    stored = _trimmed(_storable(x, value), x, template, arrays)
    write(
        x, stored, lambda old, new, overwrite: _scatter(op, old, new, overwrite, template, arrays)
    )


def setitem(x: Tensor, index: Any, value: TensorLike) -> None:
    mask = _sole_mask(x, index)
    if mask is not None and type(x) is Tensor and is_scalar(x):
        # The one write that a scalar takes. The array API standard has no scalars, and code that
        # is written to it patches its results with `r[bad] = nan`.
        try:
            setitem(as_array(x), mask, value)
        finally:
            x._rebinds = True
    elif mask is not None and _is_one_value(value) and mask.shape == x.shape:
        # No positions are needed, so no device is waited for.
        write(x, _storable(x, value), lambda old, new, _: _masked_fill(old, mask, new))
    else:
        _write_at(prim.setitem, x, index, value)


def _is_one_value(value: TensorLike) -> bool:
    return type(value) in PYTHON_SCALARS or getattr(value, "shape", None) == ()


def _masked_fill(old: Tensor, mask: Tensor, new: Tensor) -> Tensor:
    return _replace(old, prim.where.apply(mask, new, old), False)


def add_at(x: Tensor, index: Any, value: TensorLike) -> None:
    """`np.add.at`: add in place, once for each time that an index is repeated."""
    _write_at(prim.add_at, x, index, value)


def _replace(old: Tensor, new: Tensor, overwrite: bool) -> Tensor:
    # The memory order must stay, since it decides whether a later reshape is a view.
    strides = getattr(old._value, "strides", None), getattr(new._value, "strides", None)
    if old.shape == new.shape and (strides[0] == strides[1] or None in strides):
        return new
    return _scatter(prim.setitem, old, new, overwrite, ())  # type: ignore[no-any-return]


def overwrite(x: Tensor, value: Tensor) -> Tensor:
    """Write the whole of `x`, as `out=` does, and return it."""
    if value.dtype is not x.dtype and not np.can_cast(value.dtype, x.dtype, "same_kind"):
        raise TypeError(f"cannot cast a result of {value.dtype} to the output's {x.dtype}")
    if value.shape != x.shape and np.broadcast_shapes(value.shape, x.shape) != x.shape:
        raise ValueError(f"a result of shape {value.shape} does not fit the output's {x.shape}")
    is_indexed = type(x) is View and x._link.restore is _restore  # which keeps the base's layout
    write(x, _storable(x, value), None if is_indexed else _replace)
    return x


def update(x: Tensor, function: Callable[..., Tensor], *others: Any) -> Tensor:
    """`x += other` and its kin."""
    if is_scalar(x):
        return function(x, *others)
    if leaf_variable(x) is None:
        return overwrite(x, function(x, *others))
    for other in others:
        check_update(other if not isinstance(other, list | tuple) else convert(other, x._device))
    with with_recording(False):
        return overwrite(x, function(x, *others))
