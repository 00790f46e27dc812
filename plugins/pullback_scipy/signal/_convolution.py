"""Convolution and correlation of any rank. Each mode keeps one block of the full convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import scipy
from pullback_scipy._correlation import correlated, extended
from pullback_scipy._operands import floating, tensors

_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "reflect",
    "symmetric": "reflect",
}  # fmt: skip


def _pair(in1: Any, in2: Any) -> tuple[Tensor, Tensor]:
    a, b = tensors(in1, in2)
    if a.ndim != b.ndim:
        raise ValueError(
            f"in1 and in2 should have the same dimensionality, not shapes {a.shape} and {b.shape}"
        )
    return a, b


def _kept(mode: str, first: Sequence[int], second: Sequence[int]) -> list[slice]:
    """Give the block of the full convolution that a mode keeps, from the operands' lengths."""
    pairs = list(zip(first, second, strict=True))
    if mode == "full":
        return [slice(0, n + m - 1) for n, m in pairs]
    if mode == "same":
        return [slice((m - 1) // 2, (m - 1) // 2 + n) for n, m in pairs]
    if mode != "valid":
        raise ValueError(f'mode must be "full", "same" or "valid", not {mode!r}')
    if any(n < m for n, m in pairs) and any(n > m for n, m in pairs):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return [slice(min(pair) - 1, max(pair)) for pair in pairs]


def _reach(kept: Sequence[slice], a: Tensor, b: Tensor) -> list[tuple[int, int]]:
    """How far past the ends of `a` the block reads, as `b` slides."""
    axes = zip(kept, a.shape, b.shape, strict=True)
    return [(m - 1 - part.start, part.stop - n) for part, n, m in axes]


def _direct(a: Tensor, b: Tensor, kept: Sequence[slice]) -> Tensor:
    a, b = (a, b) if a.size >= b.size else (b, a)
    return correlated(a, pb.flip(b), _reach(kept, a, b))


def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Tensor:
    """Convolve two arrays of one rank, by sums or by the FFT."""
    a, b = _pair(in1, in2)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f'method must be "auto", "direct" or "fft", not {method!r}')
    kept, dtype = _kept(mode, a.shape, b.shape), np.result_type(a.dtype, b.dtype)
    if not a.ndim:
        return a * b
    if not (a.size and b.size):
        raise ValueError(f"cannot convolve an empty array: the shapes are {a.shape} and {b.shape}")
    if method == "auto" and dtype.kind in "fc":
        shaped = (np.broadcast_to(0.0, x.shape) for x in (a, b))
        method = scipy("signal").choose_conv_method(*shaped, mode)
    if method != "fft":
        return _direct(a, b, kept)
    y = fftconvolve(a, b, mode)
    return (y if dtype.kind in "fc" else pb.rint(y)).astype(dtype, copy=False)


def _mirror_image(x: Tensor) -> Tensor:
    return pb.conj(pb.flip(x)) if x.dtype.kind == "c" else pb.flip(x)


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Tensor:
    """Cross-correlate two arrays of one rank, with the second conjugated."""
    a, b = _pair(in1, in2)
    return convolve(a, _mirror_image(b), mode, method)


def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Tensor:
    """Convolve along some axes by the FFT. The others broadcast."""
    a, b = floating(*_pair(in1, in2))
    if not (a.size and b.size):
        return pb.zeros(0, device=a.device)
    chosen = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if axes is not None and not chosen:
        raise ValueError("when provided, axes cannot be empty")
    slid = [i for i in chosen if a.shape[i] != 1 != b.shape[i]]
    first, second = ([x.shape[i] for i in slid] for x in (a, b))
    kept = dict(zip(slid, _kept(mode, first, second), strict=True))
    if slid:
        is_real = "c" not in (a.dtype.kind, b.dtype.kind)
        there, back = (pb.fft.rfftn, pb.fft.irfftn) if is_real else (pb.fft.fftn, pb.fft.ifftn)
        full = (n + m - 1 for n, m in zip(first, second, strict=True))
        lengths = [scipy("fft").next_fast_len(n, is_real) for n in full]
        y = back(there(a, lengths, slid) * there(b, lengths, slid), lengths, slid)
    else:
        y = a * b
    others = _kept("same", a.shape, b.shape) if mode == "same" else [slice(None)] * a.ndim
    whole = [
        slice(None) if n == m else part for n, m, part in zip(a.shape, y.shape, others, strict=True)
    ]
    return y[tuple(kept.get(i, part) for i, part in enumerate(whole))]


def oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Tensor:
    """Give the values of the overlap-add method, by one FFT."""
    return fftconvolve(in1, in2, mode, axes)


def _planar(
    a: Tensor, b: Tensor, mode: str, kept: Sequence[slice], boundary: str, fill: Any
) -> Tensor:
    if boundary not in _BOUNDARIES:
        raise ValueError(f"boundary must be one of {[*_BOUNDARIES]}, not {boundary!r}")
    if np.size(fill) != 1:
        raise ValueError("`fillvalue` must be scalar or an array with one element")
    if mode == "valid":
        return _direct(a, b, kept)
    a = a.astype(np.result_type(a.dtype, b.dtype), copy=False)
    return correlated(extended(a, _reach(kept, a, b), _BOUNDARIES[boundary], fill), pb.flip(b))


def _planes(caller: str, in1: Any, in2: Any) -> tuple[Tensor, Tensor]:
    a, b = tensors(in1, in2)
    if not (a.ndim == b.ndim == 2 and a.size and b.size):
        raise ValueError(f"{caller} needs two non-empty 2-D arrays, not {a.shape} and {b.shape}")
    return a, b


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Tensor:
    """Convolve two matrices, with the first extended as `boundary` says."""
    a, b = _planes("convolve2d", in1, in2)
    return _planar(a, b, mode, _kept(mode, a.shape, b.shape), boundary, fillvalue)


def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Tensor:
    """Cross-correlate two matrices, with the first extended as `boundary` says."""
    a, b = _planes("correlate2d", in1, in2)
    kept = _kept(mode, a.shape, b.shape)
    if mode == "same":  # an even length has its centre one further on than in `correlate`
        kept = [slice(m // 2, m // 2 + n) for n, m in zip(a.shape, b.shape, strict=True)]
    y = _planar(a, _mirror_image(b), mode, kept, boundary, fillvalue)
    return pb.conj(y) if mode == "valid" and a.size < b.size else y  # as SciPy's swap leaves it
