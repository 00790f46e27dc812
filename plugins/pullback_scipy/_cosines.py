"""The discrete cosine and sine transforms.

Each of the eight sums `x[n] * cos(pi * (n + a) * (k + b) / half)` over `n`, or the same with `sin`.
Its type sets the offsets `a` and `b`, and its transpose swaps them.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._operands import tensor_like
from pullback_scipy._shapes import along


class Basis(NamedTuple):
    name: str
    """Either "dct" or "dst"."""
    type: int

    @property
    def transposed(self) -> Basis:
        return Basis(self.name, {2: 3, 3: 2}.get(self.type, self.type))

    @property
    def offset(self) -> float:
        return float(self.name == "dst") if self.type % 2 else 0.5

    def half_period(self, length: int) -> int:
        return length if self.type > 1 else length + (1 if self.name == "dst" else -1)

    def end_weights(self, length: int) -> Array:
        """An input that lies on an axis of symmetry is shared with its mirror image."""
        on_axis = (np.arange(length) + self.offset) % self.half_period(length) == 0
        return np.where(on_axis, math.sqrt(0.5), 1)


@pb.op(name="scipy.dct", kind="linear", pure=True, trusted=True)
def orthogonal(x: Array, *, name: str, type: int, axis: int, norm: str) -> Array:
    """A multiple of an orthogonal matrix. The axis counts from the end."""
    transform = getattr(scipy("fft"), name)
    return np.asarray(transform(x, type, axis=axis, norm=norm, orthogonalize=True))


@orthogonal.backward
def _(g: Tensor, *, name: str, type: int, axis: int, norm: str) -> Any:
    return orthogonal.apply(g, **Basis(name, type).transposed._asdict(), axis=axis, norm=norm)


orthogonal.shape(lambda x, **_: (x.shape, x.dtype))
orthogonal.batch(lambda mapped, x, **settings: orthogonal.apply(x, **settings))


def _by_fft(x: Tensor, basis: Basis, norm: str) -> Tensor:
    """As `orthogonal` along the last axis, for a device that has only the FFT."""
    length, other = x.shape[-1], basis.transposed
    steps, half = np.arange(length), basis.half_period(length)
    scale = 2 / (2 * half) ** {"backward": 0, "ortho": 0.5, "forward": 1}[norm]
    turn = -1j * np.pi / half
    before = basis.end_weights(length) * np.exp(turn * steps * other.offset)
    after = other.end_weights(length) * np.exp(turn * basis.offset * (steps + other.offset))
    y = pb.fft.fft(x * tensor_like(x, before), 2 * half)[..., :length] * tensor_like(
        x, scale * after
    )
    return y.real if basis.name == "dct" else -y.imag


def _weighted(x: Tensor, weights: Array, axis: int) -> Tensor:
    if (weights == 1).all():
        return x
    return x * tensor_like(x, weights.reshape(along(axis, x.ndim, -1, 1)))


def transformed(x: Tensor, basis: Basis, axis: int, norm: str, orthogonalize: bool) -> Tensor:
    if x.dtype.kind == "c":  # for which SciPy drops `orthogonalize`
        parts = [transformed(part, basis, axis, norm, orthogonalize) for part in (x.real, x.imag)]
        return parts[0] + 1j * parts[1]
    length = x.shape[axis]
    if basis.half_period(length) < 1:
        raise ValueError("a DCT of type 1 needs at least two points")
    if not orthogonalize:
        x = _weighted(x, basis.end_weights(length), axis)
    if x.device == "cpu":
        x = orthogonal.apply(x, **basis._asdict(), axis=axis - x.ndim, norm=norm)
    else:
        x = pb.moveaxis(_by_fft(pb.moveaxis(x, axis, -1), basis, norm), -1, axis)
    return x if orthogonalize else _weighted(x, 1 / basis.transposed.end_weights(length), axis)
