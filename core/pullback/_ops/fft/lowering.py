"""Small transforms as matrix products, so that a loop that has them stays one native call.

A length `rows * columns` takes two products, by Cooley and Tukey's split: one down the columns,
then the twiddle factors, then one along the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pullback._base.annotations import HostArray
from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering
from pullback.errors import NotFusable

MAX_MULTIPLICATIONS = 2**18
"""About as many as take the time that leaving compiled code for the library does."""
_MAX_UNSPLIT = 32


def _roots(n: int, down: int, across: int, sign: int) -> HostArray:
    """The matrix `exp(sign * 2j * pi * j * k / n)`, exact at the quarter turns."""
    quarters, rest = np.divmod(np.outer(range(down), range(across)) % n * 4 + n // 2, n)
    roots = np.exp(0.5j * np.pi * (rest - n // 2) / n) * np.array([1, 1j, -1, -1j])[quarters % 4]
    return np.asarray(roots if sign > 0 else roots.conj())


def _times(
    build: Lowering, matrix: HostArray, parts: Sequence[Expr], count: int, axis: int
) -> list[Expr]:
    """Apply a matrix along one of the last two axes, and give the first `count` parts.

    The parts are joined along that axis, so one real product does it all. Its result has the new
    axis second to last.
    """
    (down, across), x = matrix.shape, build.concatenate(parts, axis)
    real = np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
    real = real[: count * down, : len(parts) * across].astype(x.dtype)
    *stack, rows, columns = range(len(x.shape))
    x = build.transpose(x, (*stack, columns, rows)) if axis == -1 else x
    y = build.matmul(build.array(real), x)
    return [
        build.take(y, (..., slice(n * down, (n + 1) * down), slice(None))) for n in range(count)
    ]


def transform(
    build: Lowering,
    parts: Sequence[Expr],
    axis: int,
    n: int,
    sign: int,
    scale: float,
    *,
    bins: int | None = None,
    count: int = 2,
) -> list[Expr]:
    """Transform a real part and any imaginary one, padded to `n`, into `count` parts of `bins`."""
    shape, bins = parts[0].shape, bins or n
    lines, given = math.prod(shape) // shape[axis], shape[axis]
    columns = next(k for k in range(math.isqrt(n) if n > _MAX_UNSPLIT else 1, 0, -1) if not n % k)
    rows = n // columns
    if lines * n * 2 * (len(parts) * rows + count * columns) > MAX_MULTIPLICATIONS:
        raise NotFusable("it is large, so the FFT library does it better")
    for part in parts:  # a product would turn an infinity into NaN where the library does not
        build.require(build.ufunc("isfinite", part))
    others = [i for i in range(len(shape)) if i != axis]
    parts = [build.reshape(build.transpose(x, (*others, axis)), (lines, given)) for x in parts]
    if columns == 1:
        parts = _times(build, _roots(n, bins, given, sign) * scale, parts, count, -1)
        parts = [build.transpose(x, (1, 0)) for x in parts]
    else:
        filled, kept = -(-given // columns), -(-bins // rows)
        if missing := filled * columns - given:
            zeros = build.broadcast(build.cast(0, parts[0].dtype), (lines, missing))
            parts = [build.concatenate([x, zeros], 1) for x in parts]
        parts = [build.reshape(x, (lines, filled, columns)) for x in parts]
        z = build.from_parts(*_times(build, _roots(rows, rows, filled, sign), parts, 2, -2))
        twiddles = (_roots(n, rows, columns, sign) * scale).astype(z.dtype)
        planes = build.from_parts(build.array(twiddles.real), build.array(twiddles.imag))
        parts = build.parts(build.ufunc("multiply", z, planes))
        parts = _times(build, _roots(columns, kept, columns, sign), parts, count, -1)
        parts = [
            build.take(build.reshape(x, (lines, kept * rows)), (..., slice(bins))) for x in parts
        ]
    moved = (*(shape[i] for i in others), bins)
    back = np.argsort((*others, axis)).tolist()
    return [build.transpose(build.reshape(x, moved), back) for x in parts]
