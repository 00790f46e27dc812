"""The functions of `numpy.fft`, composed of the ops in `transforms`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike, DTypeLike, Out
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.creation import asanyarray
from pullback._ops.arrays.joining import concatenate
from pullback._ops.arrays.repeating import roll
from pullback._ops.common import tensors, with_length
from pullback._ops.converting import copy, tensor
from pullback._ops.fft.transforms import OPPOSITE, complex_transform, from_real, over_axes, to_real
from pullback._ops.ufuncs.ufunc import deliver

_Ints = Sequence[int] | None


def _norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    return norm or "backward"


def _points(n: int) -> int:
    if operator.index(n) < 1:
        raise ValueError(f"a Fourier transform needs at least one point, not {n}")
    return operator.index(n)


def _resized(x: Tensor, n: int | None, axis: int) -> Tensor:
    """Cut the axis to length `n`, or pad it with zeros."""
    length = x.shape[axis]
    n = _points(length if n is None else n)
    if n <= length:
        return x if n == length else x[*(slice(None),) * axis, :n]
    zeros = prim.filled(with_length(x.shape, axis, n - length), 0, x.dtype, x.device)
    return concatenate([x, zeros], axis)


def _transformed(
    transform: Op, a: TensorLike, n: int | None, axis: int, norm: str | None, /, **settings: Any
) -> Tensor:
    (given,) = tensors("fft", a)
    axis = normalize_axis_index(axis, given.ndim)
    x = _resized(given, n, axis)
    result: Tensor = transform.apply(x, axis=axis, norm=_norm(norm), **settings)
    return result if x is given else layout.like(result, given)


def fft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform along one axis."""
    return deliver(_transformed(complex_transform, a, n, axis, norm, inverse=False), out)


def ifft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `fft`."""
    return deliver(_transformed(complex_transform, a, n, axis, norm, inverse=True), out)


def rfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform real values, and give the frequencies that are not negative."""
    (x,) = tensors("rfft", a)
    if x.dtype.kind == "c":
        raise TypeError("rfft: needs real values. Use fft for complex ones.")
    return deliver(_transformed(from_real, x, n, axis, norm), out)


def irfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `rfft`. Give `n` to get an odd length back."""
    (x,) = tensors("irfft", a)
    n = _points(2 * (x.shape[normalize_axis_index(axis, x.ndim)] - 1) if n is None else n)
    return deliver(_transformed(to_real, x, n // 2 + 1, axis, norm, n=n), out)


def hfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform a Hermitian signal, given by its first half, into a real spectrum."""
    return irfft(prim.conj(tensors("hfft", a)[0]), n, axis, OPPOSITE[_norm(norm)], out)


def ihfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `hfft`."""
    return deliver(prim.conj(rfft(a, n, axis, OPPOSITE[_norm(norm)])), out)


def _transformed_over(
    last: Callable[..., Tensor],
    others: Callable[..., Tensor],
    a: TensorLike,
    s: _Ints,
    axes: _Ints,
    norm: str | None,
) -> Tensor:
    """Apply one transform along the last of the axes, and another along each of the rest."""
    (x,) = tensors("fftn", a)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths, but there are {len(axes)} axes")
    if not len(axes):
        if last is not others:
            raise ValueError("a real transform needs at least one axis")
        return asanyarray(a)
    lengths = (
        [None] * len(axes)
        if s is None
        else [x.shape[i] if n == -1 else n for n, i in zip(s, axes, strict=True)]
    )
    if last is others:
        return _complex_over(others, x, lengths, axes, norm)
    if last is rfft:
        return _complex_over(
            others, last(x, lengths[-1], axes[-1], norm), lengths[:-1], axes[:-1], norm
        )
    x = _complex_over(others, x, lengths[-2::-1], axes[-2::-1], norm)
    return last(x, lengths[-1], axes[-1], norm)


def _complex_over(
    along: Callable[..., Tensor],
    given: Tensor,
    lengths: Sequence[int | None],
    axes: Sequence[int],
    norm: str | None,
) -> Tensor:
    """Apply `fft` or `ifft` along each axis, from the last. That is one op if no axis repeats."""
    x, axes = given, normalize_axis_tuple(axes, given.ndim, allow_duplicate=True)
    if not 1 < len(axes) == len(set(axes)):
        for n, axis in zip(lengths[::-1], axes[::-1], strict=True):
            x = along(x, n, axis, norm)
        return x
    for n, axis in zip(lengths, axes, strict=True):
        x = _resized(x, n, axis)
    result = over_axes.apply(x, axes=axes, norm=_norm(norm), inverse=along is ifft)
    return result if x is given else layout.like(result, given)


def fftn(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform over several axes."""
    return deliver(_transformed_over(fft, fft, a, s, axes, norm), out)


def fft2(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform over two axes."""
    return fftn(a, s, axes, norm, out)


def ifftn(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return deliver(_transformed_over(ifft, ifft, a, s, axes, norm), out)


def ifft2(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm, out)


def rfftn(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform real values over several axes, halving the last."""
    return deliver(_transformed_over(rfft, fft, a, s, axes, norm), out)


def rfft2(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """Transform real values over two axes, halving the last."""
    return rfftn(a, s, axes, norm, out)


def irfftn(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `rfftn`."""
    return deliver(_transformed_over(irfft, ifft, a, s, axes, norm), out)


def irfft2(
    a: TensorLike,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
) -> Tensor:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm, out)


def _shifted(x: TensorLike, axes: Any, direction: int) -> Tensor:
    (a,) = tensors("fftshift", x)
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim, None, True)
    if not axes:
        return copy(a)
    return roll(a, tuple(direction * (a.shape[i] // 2) for i in axes), axes)


def fftshift(x: TensorLike, axes: AxisLike | None = None) -> Tensor:
    """Move frequency zero to the centre."""
    return _shifted(x, axes, 1)


def ifftshift(x: TensorLike, axes: AxisLike | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


def _frequencies(
    cycles: Any, n: int, d: Any, device: str | None, dtype: DTypeLike | None
) -> Tensor:
    counts = tensor(cycles, np.float64, device or (d.device if isinstance(d, Tensor) else None))
    return prim.cast(counts * (1.0 / (n * d)), dtype or np.float64)


def fftfreq(
    n: int, d: TensorLike = 1.0, device: str | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequencies of the bins of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(np.r_[: (_points(n) + 1) // 2, -(n // 2) : 0], n, d, device, dtype)


def rfftfreq(
    n: int, d: TensorLike = 1.0, device: str | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequencies of the bins of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(np.arange(_points(n) // 2 + 1), n, d, device, dtype)
