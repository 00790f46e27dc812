"""The ops of the Fourier transforms. The adjoint of each is another of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pullback._base.annotations import HasType, HostArray, Namespace
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback._graph.lowering import takes_complex
from pullback._graph.op import op
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor
from pullback._ops.common import Axes, batches_along_axis, with_length
from pullback._ops.fft.lowering import transform
from pullback._registry.backend import AnyBackend, Array
from pullback._registry.devices import resolve
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The `norm` that gives the transform in the other direction the same factor."""


@batches_along_axis
@op(name="fft.fft", kind="linear", pure=True, trusted=True)
def complex_transform(x: Array, *, axis: int, norm: str, inverse: bool, xp: Namespace) -> Array:
    return (xp.fft.ifft if inverse else xp.fft.fft)(x, None, axis, norm)


@op(name="fft.fftn", kind="linear", pure=True, trusted=True)
def over_axes(x: Array, *, axes: Axes, norm: str, inverse: bool, backend: AnyBackend) -> Array:
    """An op of its own, so that a backend's kernel can work in place after the first axis."""
    along = complex_transform._kernels[resolve(backend.device_of(x))]
    for axis in reversed(axes):
        x = along(x, axis=axis, norm=norm, inverse=inverse)
    return x


over_axes.batch(
    lambda mapped, x, axes, **rest: over_axes.apply(x, axes=tuple(i + 1 for i in axes), **rest)
)


@batches_along_axis
@op(name="fft.rfft", kind="linear", pure=True, trusted=True)
def from_real(x: Array, *, axis: int, norm: str, xp: Namespace) -> Array:
    return xp.fft.rfft(x, None, axis, norm)


@batches_along_axis
@op(name="fft.irfft", kind="linear", pure=True, trusted=True)
def to_real(x: Array, *, n: int, axis: int, norm: str, backend: AnyBackend) -> Array:
    """`x` has exactly n // 2 + 1 bins."""
    if not backend.on_host:  # cuFFT does not promise to ignore these imaginary parts
        x = x.copy()
        for unpaired in (0,) if n % 2 else (0, -1):
            index = (*(slice(None),) * axis, unpaired)
            x[index] = x[index].real
    return backend.namespace.fft.irfft(x, n, axis, norm)


def _pair_weights(n: int, weight: float) -> HostArray:
    """The weight goes to the bins that stand for a mirror image too: all but 0 and n / 2."""
    weights = np.ones(n // 2 + 1)
    weights[1 : (n + 1) // 2] = weight
    return weights


def _beside(weights: HostArray, bins: HasType, axis: int) -> HostArray:
    return weights.astype(np.finfo(bins.dtype).dtype).reshape(
        -1, *[1] * len(bins.shape[axis + 1 :])
    )


def _weigh_pairs(bins: Tensor, n: int, axis: int, weight: float) -> Tensor:
    return bins * convert(_beside(_pair_weights(n, weight), bins, axis), bins.device)


complex_transform.backward(
    x=lambda g, axis, norm, inverse: complex_transform.apply(
        g, axis=axis, norm=OPPOSITE[norm], inverse=not inverse
    )
)
over_axes.backward(
    x=lambda g, axes, norm, inverse: over_axes.apply(
        g, axes=axes, norm=OPPOSITE[norm], inverse=not inverse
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

complex_transform.shape(lambda x, **settings: (x.shape, None))
over_axes.shape(lambda x, **settings: (x.shape, None))
from_real.shape(lambda x, axis, norm: (with_length(x.shape, axis, x.shape[axis] // 2 + 1), None))
to_real.shape(lambda x, n, axis, norm: (with_length(x.shape, axis, n), None))


def _scale(n: int, norm: str, inverse: bool) -> float:
    return n**-0.5 if norm == "ortho" else 1 / n if (norm == "backward") == inverse else 1.0


def _parts(build: Lowering, x: Expr, out: ArrayType) -> Sequence[Expr]:
    parts = build.parts(x) if x.dtype.kind == "c" else [x]
    return [build.cast(part, np.finfo(out.dtype).dtype) for part in parts]


@over_axes.lower
@takes_complex
def _lower(build: Lowering, out: ArrayType, x: Expr, axes: Axes, norm: str, inverse: bool) -> Expr:
    parts = _parts(build, x, out)
    for axis in reversed(axes):
        n = x.shape[axis]
        parts = transform(build, parts, axis, n, 1 if inverse else -1, _scale(n, norm, inverse))
    return build.from_parts(*parts)


@complex_transform.lower
@takes_complex
def _(build: Lowering, out: ArrayType, x: Expr, axis: int, norm: str, inverse: bool) -> Expr:
    return _lower(build, out, x, (axis,), norm, inverse)


@from_real.lower
@takes_complex
def _(build: Lowering, out: ArrayType, x: Expr, axis: int, norm: str) -> Expr:
    n, parts = x.shape[axis], _parts(build, x, out)
    return build.from_parts(
        *transform(build, parts, axis, n, -1, _scale(n, norm, False), bins=out.shape[axis])
    )


@to_real.lower
@takes_complex
def _(build: Lowering, out: ArrayType, x: Expr, n: int, axis: int, norm: str) -> Expr:
    if x.dtype.kind != "c":
        raise NotFusable("its spectrum is real")
    weights = _beside(_pair_weights(n, 2), out, axis)
    parts = [
        build.ufunc("multiply", part, build.array(own))
        for part, own in zip(build.parts(x), (weights, 2 * (weights - 1)), strict=True)
    ]
    return transform(build, parts, axis, n, 1, _scale(n, norm, True), count=1)[0]
