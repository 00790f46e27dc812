"""Padding, one axis after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import common, converting, layout
from pullback._ops.arrays import reductions
from pullback._ops.arrays.creation import linspace
from pullback._ops.arrays.moments import mean
from pullback._ops.arrays.quantiles import median
from pullback._ops.arrays.shapes import moveaxis
from pullback._ops.common import with_length
from pullback._primitives.basic import stretched
from pullback._primitives.indexing import along, joined, sliced

__all__ = ["pad"]

STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": mean,
    "median": median,
}
OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(STATISTICS, ("stat_length", None)),
    **dict.fromkeys(("edge", "wrap", "empty"), (None, 0)),
}
"""Each mode's keyword, and its default."""


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = [(0, 0)] * ndim
        for axis, width in pad_width.items():
            by_axis[axis] = tuple(np.broadcast_to(width, 2))
        pad_width = by_axis
    widths = common.on_host(pad_width, "the shape of pad's result")
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad's widths and lengths must be integers, not {widths.dtype}")
    if (widths < 0).any():
        raise ValueError("pad's widths and lengths cannot be negative")
    return np.broadcast_to(widths, (ndim, 2)).tolist()  # type: ignore[no-any-return]


def _end(x: Tensor, axis: int, after: bool, length: int = 1) -> Tensor:
    return sliced(x, axis, -length, None) if after else sliced(x, axis, 0, length)


def _odd_reflection(x: Tensor, axis: int, after: bool, width: int, skip: int) -> Tensor:
    """Turn the values about their end, and those about their new end, until there are enough."""
    step, pieces = -1 if after else 1, []
    inward = sliced(x, axis, None, None, step)
    for _ in range(0, width, x.shape[axis] - skip):
        turned = prim.cast(2 * _end(inward, axis, False) - inward, x.dtype)
        pieces.append(sliced(turned, axis, skip, None))
        inward = sliced(turned, axis, None, None, -1)
    return sliced(sliced(joined(axis, *pieces), axis, 0, width), axis, None, None, -step)


def _margin(x: Tensor, axis: int, after: bool, width: int, mode: str, option: Any) -> Tensor:
    """What goes before or after an axis, in a shape that broadcasts."""
    length = x.shape[axis]
    if mode in ("constant", "empty"):
        return option  # type: ignore[no-any-return]
    if not length:
        raise ValueError(f'axis {axis} is empty, so only mode="constant" can pad it')
    if mode in STATISTICS:
        if option == 0:
            raise ValueError("a stat_length of 0 gives no value to pad with")
        statistic = STATISTICS[mode]
        value: Tensor = statistic(_end(x, axis, after, option or length), axis, keepdims=True)
        return prim.cast(value if x.dtype.kind in "fc" else value.round(), x.dtype)
    if mode == "linear_ramp":
        edge = x[along(axis, -1 if after else 0)]
        ramp = linspace(option, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
        return sliced(ramp, axis, None, None, -1 if after else 1)
    if mode == "edge" or length == 1:
        return _end(x, axis, after)
    if option == "odd":
        return _odd_reflection(x, axis, after, width, int(mode == "reflect"))
    positions = np.arange(length, length + width) if after else np.arange(-width, 0)
    period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
    positions %= period
    mirrored = period - positions - (mode == "symmetric")
    return x[along(axis, np.where(positions < length, positions, mirrored))]


def _pad_by(function: Callable[..., Any], x: Tensor, pad_width: Any, options: Any) -> Tensor:
    padded = pad(x, pad_width)
    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        lines = moveaxis(padded, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[*index, ...], tuple(widths), axis, options)
    return padded


def pad(array: TensorLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    """Pad each axis in any of NumPy's modes. Gradients reach `constant_values` and `end_values`."""
    x = padded = converting.asarray(array)
    if callable(mode):
        return _pad_by(mode, x, pad_width, kwargs)
    if mode not in OPTIONS:
        raise ValueError(f"mode must be a function or one of {', '.join(OPTIONS)}, not {mode!r}")
    keyword, default = OPTIONS[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ValueError(f"mode {mode!r} does not take {', '.join(sorted(unknown))}")
    option = kwargs.get(keyword or "", default)
    options: Any = [[option, option]] * x.ndim
    if mode in ("constant", "empty", "linear_ramp"):
        values = convert(option, x.device, None if mode == "linear_ramp" else x.dtype)
        options = stretched(values, (x.ndim, 2)) if values.shape else [[values] * 2] * x.ndim
    elif mode in STATISTICS and option is not None:
        options = _widths(option, x.ndim)
    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        parts = [padded]
        for after, width in enumerate(widths):
            if width:
                margin = _margin(padded, axis, bool(after), width, mode, options[axis][after])
                parts.insert(2 * after, stretched(margin, with_length(padded.shape, axis, width)))
        padded = joined(axis, *parts) if any(widths) else padded
    return converting.copy(x, "A") if padded is x else layout.like(padded, x, "A")
