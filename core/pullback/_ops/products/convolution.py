"""NumPy's convolution and correlation of sequences."""

from __future__ import annotations

import math

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.common import reshaped, tensors
from pullback._ops.products.conv import conv_transpose_op
from pullback._registry.backend import Array

__all__ = ["convolve", "correlate"]


def _convolved(a: Tensor, b: Tensor, cropped: tuple[int, int]) -> Tensor:
    """The full convolution along the last axis, less some elements at its ends."""
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    longer, shorter = (a, b) if a.shape[-1] >= b.shape[-1] else (b, a)
    y, w = (prim.stretched(x, (*shape, x.shape[-1])) for x in (longer, shorter))
    count = math.prod(shape)
    y, w = reshaped(y, (1, count, y.shape[-1])), reshaped(w, (count, 1, w.shape[-1]))
    size = a.shape[-1] + b.shape[-1] - 1 - sum(cropped)
    x = conv_transpose_op.apply(
        y, w, size=(size,), stride=(1,), offset=cropped[:1], dilation=(1,), groups=max(count, 1)
    )
    return reshaped(x, (*shape, x.shape[-1]))


@op(kind="bilinear", pure=True, trusted=True, holomorphic=True)
def sliding_dot(signal: Array, window: Array, *, xp: Namespace) -> Array:
    """The dot product of `window` with each stretch of `signal`. Only `get_op` leads here."""
    stretches = xp.lib.stride_tricks.sliding_window_view(signal, window.shape[-1], axis=-1)
    return xp.einsum("...ij,...j->...i", stretches, window)


sliding_dot.backward(
    signal=lambda g, window: _convolved(g, window, (0, 0)),
    window=lambda g, signal: sliding_dot.apply(signal, g),
)
sliding_dot.batch(lambda mapped, *inputs: sliding_dot.apply(*prim.align_batch(mapped, inputs)))


def _sequences(caller: str, a: TensorLike, v: TensorLike) -> list[Tensor]:
    both = tensors(caller, a, v)
    if any(x.ndim > 1 or not x.size for x in both):
        raise ValueError(
            f"{caller}: needs two sequences with one axis and some elements, not shapes "
            f"{both[0].shape} and {both[1].shape}"
        )
    return [reshaped(x, (x.size,)) for x in both]


def _skipped(mode: str, a: Tensor, v: Tensor) -> tuple[int, int]:
    margin = min(a.size, v.size) - 1
    ends = {"full": (0, 0), "same": (margin // 2, margin - margin // 2), "valid": (margin, margin)}
    if mode not in ends:
        raise ValueError(f'mode must be "full", "same" or "valid", not {mode!r}')
    return ends[mode]


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    """Convolve two sequences."""
    x, y = _sequences("convolve", a, v)
    return _convolved(x, y, _skipped(mode, x, y))


def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Tensor:
    """Cross-correlate two sequences, with the second conjugated."""
    x, y = _sequences("correlate", a, v)
    ends = _skipped(mode, x, y)
    return _convolved(x, prim.conj(y[::-1]), ends if x.size >= y.size else ends[::-1])
