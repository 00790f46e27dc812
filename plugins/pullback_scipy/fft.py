"""Discrete Fourier, cosine and sine transforms, as in `scipy.fft`.

`overwrite_x` permits a write, and `workers` limits the threads. Here nothing is overwritten, and a
transform takes one thread.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import pullback as pb
from pullback import Tensor
from pullback.fft import fftshift, ifftshift
from pullback_scipy._cosines import Basis, transformed
from pullback_scipy._operands import floating, tensor_like
from pullback_scipy._shapes import along
from pullback_scipy._unsupported import refuses, unsupported

__all__ = [
    "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2",
    "hfftn", "idct", "idctn", "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Transform = Callable[..., Tensor]
_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _norm(norm: str | None, *, opposite: bool) -> str:
    if norm is not None and norm not in _OPPOSITE:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    return _OPPOSITE[norm or "backward"] if opposite else norm or "backward"


def _lengths_and_axes(x: Tensor, s: Any, axes: Any) -> tuple[list[int] | None, tuple[int, ...]]:
    lengths = None if s is None else [operator.index(n) for n in np.atleast_1d(s)]
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    axes = normalize_axis_tuple(axes, x.ndim, "axes")
    if lengths is None:
        return None, axes
    if len(lengths) != len(axes):
        raise ValueError(f"s has {len(lengths)} lengths, but there are {len(axes)} axes")
    return [x.shape[i] if n == -1 else n for n, i in zip(lengths, axes, strict=True)], axes


def _named(name: str, function: _Transform) -> _Transform:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `scipy.fft.{name}`."
    return function


def _fourier(name: str, over_axes: _Transform) -> tuple[_Transform, _Transform, _Transform]:
    """Give a transform along one axis, over two, and over any number."""

    def many(
        x: Any, s: Any = None, axes: Any = None, norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None, *, plan: None = None,
    ) -> Tensor:  # fmt: skip
        (x,) = floating(x)
        return over_axes(x, *_lengths_and_axes(x, s, axes), norm)

    def two(
        x: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None, *, plan: None = None,
    ) -> Tensor:  # fmt: skip
        return many(x, s, axes, norm)

    def one(
        x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None, *, plan: None = None,
    ) -> Tensor:  # fmt: skip
        return many(x, _at_least_one(n), axis, norm)

    checking = refuses("plan")
    return (
        checking(_named(name, one)),
        checking(_named(f"{name}2", two)),
        checking(_named(f"{name}n", many)),
    )


def _at_least_one(n: int | None) -> int | None:
    if n is not None and n < 1:
        raise ValueError(f"invalid number of data points ({n}) specified")
    return n


def _hermitian(x: Tensor, s: Any, axes: Any, norm: str | None) -> Tensor:
    return pb.fft.irfftn(pb.conj(x), s, axes, _norm(norm, opposite=True))


def _inverse_hermitian(x: Tensor, s: Any, axes: Any, norm: str | None) -> Tensor:
    return pb.conj(pb.fft.rfftn(x, s, axes, _norm(norm, opposite=True)))


def _trigonometric(name: str) -> tuple[_Transform, _Transform]:
    """Give a cosine or sine transform along one axis, and over any number."""
    is_inverse = name.startswith("i")

    def many(
        x: Any, type: int = 2, s: Any = None, axes: Any = None, norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None, orthogonalize: bool | None = None,
    ) -> Tensor:  # fmt: skip
        if type not in (1, 2, 3, 4):
            raise ValueError(f"{name}: type must be 1, 2, 3 or 4, not {type!r}")
        (y,), basis = floating(x), Basis(name.removeprefix("i"), type)
        basis, norm = basis.transposed if is_inverse else basis, _norm(norm, opposite=is_inverse)
        if y.dtype.kind == "c" and orthogonalize not in (None, norm == "ortho"):
            advice = "SciPy ignores it for complex values: transform their two parts."
            raise unsupported(name, "orthogonalize", orthogonalize, advice)
        orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
        lengths, axes = _lengths_and_axes(y, s, axes)
        for n, axis in zip(lengths or [y.shape[i] for i in axes], axes, strict=True):
            _at_least_one(n)
            y = y[tuple(along(axis, y.ndim, slice(n), slice(None)))]
            if missing := n - y.shape[axis]:
                y = pb.pad(y, along(axis, y.ndim, (0, missing), (0, 0)))
            y = transformed(y, basis, axis, norm, orthogonalize)
        return y

    def one(
        x: Any, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None, orthogonalize: bool | None = None,
    ) -> Tensor:  # fmt: skip
        return many(x, type, _at_least_one(n), axis, norm, orthogonalize=orthogonalize)

    return _named(name, one), _named(f"{name}n", many)


fft, fft2, fftn = _fourier("fft", pb.fft.fftn)
ifft, ifft2, ifftn = _fourier("ifft", pb.fft.ifftn)
rfft, rfft2, rfftn = _fourier("rfft", pb.fft.rfftn)
irfft, irfft2, irfftn = _fourier("irfft", pb.fft.irfftn)
hfft, hfft2, hfftn = _fourier("hfft", _hermitian)
ihfft, ihfft2, ihfftn = _fourier("ihfft", _inverse_hermitian)
dct, dctn = _trigonometric("dct")
idct, idctn = _trigonometric("idct")
dst, dstn = _trigonometric("dst")
idst, idstn = _trigonometric("idst")


@refuses("xp", "device")
def fftfreq(n: int, d: Any = 1.0, *, xp: None = None, device: None = None) -> Tensor:
    """Give the frequencies of `fft`, for samples that are `d` apart."""
    (gap,) = floating(d)
    return tensor_like(gap, np.fft.fftfreq(n)) / gap


@refuses("xp", "device")
def rfftfreq(n: int, d: Any = 1.0, *, xp: None = None, device: None = None) -> Tensor:
    """Give the frequencies of `rfft`, for samples that are `d` apart."""
    (gap,) = floating(d)
    return tensor_like(gap, np.fft.rfftfreq(n)) / gap
