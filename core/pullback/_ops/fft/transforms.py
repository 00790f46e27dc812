"""Fourier transforms along one axis. The adjoint of each is another of them."""

from __future__ import annotations

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.op import Op, op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor
from pullback._registry.backend import AnyBackend, Array

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The `norm` that gives the transform in the other direction the same factor."""


def _along_axis(transform: Op) -> Op[..., Array]:
    transform.batch(lambda mapped, x, axis, **rest: transform.apply(x, axis=axis + 1, **rest))
    return transform


@_along_axis
@op(name="fft.fft", kind="linear", pure=True, trusted=True)
def complex_transform(x: Array, *, axis: int, norm: str, inverse: bool, xp: Namespace) -> Array:
    return (xp.fft.ifft if inverse else xp.fft.fft)(x, None, axis, norm)


@_along_axis
@op(name="fft.rfft", kind="linear", pure=True, trusted=True)
def from_real(x: Array, *, axis: int, norm: str, xp: Namespace) -> Array:
    return xp.fft.rfft(x, None, axis, norm)


@_along_axis
@op(name="fft.irfft", kind="linear", pure=True, trusted=True)
def to_real(x: Array, *, n: int, axis: int, norm: str, backend: AnyBackend) -> Array:
    """`x` has exactly n // 2 + 1 bins."""
    if not backend.on_host:  # cuFFT does not promise to ignore these imaginary parts
        x = x.copy()
        for unpaired in (0,) if n % 2 else (0, -1):
            index = (*(slice(None),) * axis, unpaired)
            x[index] = x[index].real
    return backend.namespace.fft.irfft(x, n, axis, norm)


def _weigh_pairs(bins: Tensor, n: int, axis: int, weight: float) -> Tensor:
    """Scale the bins that stand for a mirror image too: all but frequencies 0 and n / 2."""
    weights = np.ones((n // 2 + 1, *(1,) * (bins.ndim - axis - 1)), np.finfo(bins.dtype).dtype)
    weights[1 : (n + 1) // 2] = weight
    return bins * convert(weights, bins.device)


complex_transform.backward(
    x=lambda g, axis, norm, inverse: complex_transform.apply(
        g, axis=axis, norm=OPPOSITE[norm], inverse=not inverse
    )
)
from_real.backward(
    x=lambda g, x_shape, axis, norm: to_real.apply(
        _weigh_pairs(g, x_shape[axis], axis, 0.5), n=x_shape[axis], axis=axis, norm=OPPOSITE[norm]
    )
)
to_real.backward(
    x=lambda g, n, axis, norm: _weigh_pairs(
        from_real.apply(g, axis=axis, norm=OPPOSITE[norm]), n, axis, 2.0
    )
)
