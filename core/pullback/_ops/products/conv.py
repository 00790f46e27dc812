"""Convolution of any rank.

An input `x`, a weight `w` and an output `y` meet in one trilinear form, `sum(conv(x, w) * y)`. Its
three derivatives are the three ops here, so the rules of each are the other two. Padding adds no
term to that sum, so a NaN never meets it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from pullback import _primitives as prim
from pullback._graph.op import Op, op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.common import permuted, reshaped, tensors
from pullback._ops.products import unfolding
from pullback._ops.products.conv_lowering import lowered
from pullback._ops.products.sliding import Shape, Sliding
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.types import ArrayType, dense_strides

__all__ = ["conv", "conv_transpose"]

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]


@op(name="conv", kind="bilinear", pure=True, trusted=True, holomorphic=True)
def conv_op(
    x: Array, w: Array, *, size: Shape, stride: Shape, offset: Shape, dilation: Shape,
    groups: int, backend: AnyBackend,
) -> Array:  # fmt: skip
    """Give `y`, with its channels last in memory. `Sliding` describes the settings."""
    return unfolding.forward(x, w, Sliding(size, stride, offset, dilation, groups), backend)


@op(name="conv_transpose", kind="bilinear", pure=True, trusted=True, holomorphic=True)
def conv_transpose_op(
    y: Array, w: Array, *, size: Shape, stride: Shape, offset: Shape, dilation: Shape,
    groups: int, backend: AnyBackend,
) -> Array:  # fmt: skip
    """Give `x`, with its channels last in memory."""
    return unfolding.transposed(y, w, Sliding(size, stride, offset, dilation, groups), backend)


@op(name="conv_weight", kind="bilinear", pure=True, trusted=True, holomorphic=True)
def conv_weight_op(
    x: Array, y: Array, *, size: Shape, stride: Shape, offset: Shape, dilation: Shape,
    groups: int, backend: AnyBackend,
) -> Array:  # fmt: skip
    """Give `w`, in C order."""
    return unfolding.weight(x, y, Sliding(size, stride, offset, dilation, groups), backend)


def _to(like: Shape, member: Op, a: Tensor, b: Tensor, settings: dict[str, Any]) -> Tensor:
    result: Tensor = member.apply(a, b, **settings | {"size": like[2:]})
    return result


conv_op.backward(
    x=lambda g, w, x_shape, **settings: _to(x_shape, conv_transpose_op, g, w, settings),
    w=lambda g, x, w_shape, **settings: _to(w_shape, conv_weight_op, x, g, settings),
)
conv_transpose_op.backward(
    y=lambda g, w, y_shape, **settings: _to(y_shape, conv_op, g, w, settings),
    w=lambda g, y, w_shape, **settings: _to(w_shape, conv_weight_op, g, y, settings),
)
conv_weight_op.backward(
    x=lambda g, y, x_shape, **settings: _to(x_shape, conv_transpose_op, y, g, settings),
    y=lambda g, x, y_shape, **settings: _to(y_shape, conv_op, x, g, settings),
)

_LEADING = {"x": ("n", "gc"), "w": ("go", "c"), "y": ("n", "go")}
"""What each array's first two axes hold: the batch, groups, and a group's channels in and out."""


def _declare(member: Op, result: str) -> None:
    def shape_of(a: Shape, b: Shape, **settings: Any) -> Shape:
        given = dict(zip(member.inputs, (a, b), strict=True))
        shape: Shape = getattr(Sliding(**settings).shapes(**given), result)
        return shape

    @member.lower
    def _(build: Any, out: ArrayType, *inputs: Any, **settings: Any) -> Any:
        given = dict(zip(member.inputs, inputs, strict=True))
        return lowered(build, out, given, Sliding(**settings))

    @member.shape
    def _(a: ArrayType, b: ArrayType, **settings: Any) -> ArrayType:
        shape = shape_of(a.shape, b.shape, **settings)
        dtype = np.result_type(a.dtype, b.dtype)
        order = (0, *range(2, a.ndim), 1) if result != "w" and a.strides is not None else ()
        return ArrayType(shape, dtype, dense_strides(shape, dtype.itemsize, order))

    @member.batch
    def _(mapped: Sequence[bool], *inputs: Tensor, groups: int, **settings: Any) -> Tensor:
        """Examples become more groups, or more of the axis that the result shares with them."""
        roles = [_LEADING[name] for name in member.inputs]
        own, first = _LEADING[result], mapped.index(True)
        count = len(inputs[first])
        (letter,) = "g" if all(mapped) else set("".join(roles[first])) & set("".join(own)) - {"g"}
        pairs = list(zip(inputs, mapped, strict=True))
        shape = shape_of(*(x.shape[m:] for x, m in pairs), groups=groups, **settings)
        if not count:
            return prim.filled((0, *shape), 0, np.result_type(*inputs), inputs[0].device)
        folded = [
            _folded(x, *_place(letter, role, groups)) if is_mapped else x
            for (x, is_mapped), role in zip(pairs, roles, strict=True)
        ]
        out = member.apply(*folded, groups=groups * count if all(mapped) else groups, **settings)
        return _unfolded(out, (count, *shape), *_place(letter, own, groups))


_declare(conv_op, "y")
_declare(conv_transpose_op, "x")
_declare(conv_weight_op, "w")


def _place(letter: str, role: tuple[str, str], groups: int) -> tuple[int, int]:
    """The axis that holds a letter, and the length of what comes before it within that axis."""
    axis = int(letter in role[1])
    return axis, 1 if role[axis][0] == letter else groups


def _folded(x: Tensor, axis: int, outer: int) -> Tensor:
    """Merge the leading axis into `axis` of an example, inside each of its `outer` parts."""
    count, *shape = x.shape
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    split = reshaped(x, (count, *before, outer, length // outer, *after))
    moved = permuted(split, (*range(1, axis + 2), 0, *range(axis + 2, split.ndim)))
    return reshaped(moved, (*before, count * length, *after))


def _unfolded(x: Tensor, shape: Shape, axis: int, outer: int) -> Tensor:
    """Undo `_folded`, which was given this shape."""
    before, length, after = shape[1 : axis + 1], shape[axis + 1], shape[axis + 2 :]
    split = reshaped(x, (*before, outer, shape[0], length // outer, *after))
    moved = permuted(split, (axis + 1, *range(axis + 1), *range(axis + 2, split.ndim)))
    return reshaped(moved, shape)


def _per_axis(caller: str, name: str, sizes: Sizes, rank: int, least: int = 1) -> Shape:
    given = (*sizes,) if isinstance(sizes, Sequence) else (sizes,) * rank
    if len(given) != rank or any(operator.index(n) < least for n in given):
        raise ValueError(
            f"{caller}: {name} must be one integer or {rank}, at least {least}, not {sizes!r}"
        )
    return tuple(map(operator.index, given))


def _checked(
    caller: str, x: Tensor, w: Tensor, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> tuple[dict[str, Any], list[tuple[int, int, int, int]]]:
    """Give the settings but `size`, and each axis's length, span, stride and whole padding."""
    if not x.ndim == w.ndim > 2 or 0 in w.shape[2:]:
        raise ValueError(
            f"{caller}: needs an input of shape (batch, channels, *lengths), and a weight with as "
            f"many axes and at least one tap, not shapes {x.shape} and {w.shape}"
        )
    rank, groups = x.ndim - 2, operator.index(groups)
    if groups < 1 or len(w) % groups:
        raise ValueError(
            f"{caller}: the first axis of a weight of shape {w.shape} does not divide into "
            f"{groups} groups"
        )
    given = padding if isinstance(padding, Sequence) else (padding,) * rank
    ends = [n if isinstance(n, Sequence) else (n, n) for n in given]
    if len(ends) != rank or any(len(pair) != 2 for pair in ends):
        raise ValueError(
            f"{caller}: padding must be an integer, or for each of {rank} axes an integer or a "
            f"pair (before, after), not {padding!r}"
        )
    stride = _per_axis(caller, "stride", stride, rank)
    dilation = _per_axis(caller, "dilation", dilation, rank)
    offset = tuple(operator.index(before) for before, _ in ends)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation, strict=True)]
    margins = [operator.index(before + after) for before, after in ends]
    settings = {"stride": stride, "offset": offset, "dilation": dilation, "groups": groups}
    return settings, [*zip(x.shape[2:], spans, stride, margins, strict=True)]


def _check_channels(caller: str, x: Tensor, wanted: int) -> None:
    if x.shape[1] != wanted:
        raise ValueError(
            f"{caller}: the weight takes {wanted} channels, but the input of shape {x.shape} has "
            f"{x.shape[1]}"
        )


def conv(
    x: TensorLike,
    weight: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, channels, *lengths) with a weight (outputs, channels / groups, *taps).

    As in neural networks, the weight is not flipped. The result is (batch, outputs, *positions).

    Args:
        stride: The distance between positions: one for every axis, or one for each.
        padding: How far the taps reach past the ends. An axis may have a pair (before, after),
            and a negative number crops.
        dilation: The distance between taps.
        groups: The number of parts into which channels and outputs are cut. Each part of the
            outputs sees one part of the channels.
    """
    x, w = tensors("conv", x, weight)
    settings, axes = _checked("conv", x, w, stride, padding, dilation, groups)
    _check_channels("conv", x, w.shape[1] * groups)
    for length, span, _, margin in axes:
        if length + margin < span:
            raise ValueError(
                f"conv: the kernel spans {span} elements, but the padded input has only "
                f"{length + margin}"
            )
    size = tuple((length + margin - span) // step + 1 for length, span, step, margin in axes)
    return conv_op.apply(x, w, size=size, **settings)


def conv_transpose(
    x: TensorLike,
    weight: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Apply the transpose of `conv`, with a weight (channels, outputs / groups, *taps).

    Each element of `x` adds a multiple of the weight to the result, `stride` further on than the
    last. `padding` then crops the ends, and a negative one extends them with zeros.
    """
    y, w = tensors("conv_transpose", x, weight)
    settings, axes = _checked("conv_transpose", y, w, stride, padding, dilation, groups)
    _check_channels("conv_transpose", y, len(w))
    size = tuple((length - 1) * step + span - margin for length, span, step, margin in axes)
    if min(y.shape[2:] + size) < 1:
        raise ValueError(
            f"conv_transpose: an input of shape {y.shape}, a weight of shape {w.shape} and "
            f"padding={padding!r} leave no result"
        )
    return conv_transpose_op.apply(y, w, size=size, **settings)
