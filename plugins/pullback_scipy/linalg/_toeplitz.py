"""Products and solves with Toeplitz and circulant matrices, which never form the matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import Array, batch_solves, scipy
from pullback_scipy._unsupported import refuses
from pullback_scipy.linalg._operands import check_right_side, operands, over_batches
from pullback_scipy.linalg._special import diagonals_of, from_diagonals


def _convolved(a: Tensor, b: Tensor, length: int) -> Tensor:
    """The circular convolution of each column, padded to at least this length."""
    length = scipy("fft").next_fast_len(max(length, 1), True)
    there, back = (pb.fft.fft, pb.fft.ifft) if a.dtype.kind == "c" else (pb.fft.rfft, pb.fft.irfft)
    return back(there(a, length, axis=0) * there(b, length, axis=0), length, axis=0)


@pb.op(name="scipy.solve_toeplitz", pure=True, holomorphic=True, fixed_shape=True)
def levinson(diagonals: Array, b: Array) -> Array:
    if not b.size:
        return b.copy()
    corner = len(b) - 1
    column_and_row = diagonals[corner:].copy(), diagonals[corner::-1].copy()
    return np.asarray(scipy("linalg").solve_toeplitz(column_and_row, b.copy(), check_finite=False))


batch_solves(levinson)


@levinson.backward
def _(g: Tensor, out: Tensor, diagonals: Tensor) -> tuple[Tensor, ...]:
    for_b = levinson(diagonals[::-1], g)
    if not g.size:
        return pb.zeros_like(diagonals), for_b
    lags = _convolved(-for_b, out[::-1], len(diagonals))[: len(diagonals)]
    return lags if g.ndim == 1 else lags.sum(axis=1), for_b


def _system(caller: str, c_or_cr: Any, b: Any, finite: bool) -> tuple[Tensor, int, Tensor]:
    """Give the diagonals, the width and the right side, in double precision as SciPy does."""
    given = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    converted = operands(caller, *given, b, finite=finite)
    *sides, right = (x.astype(np.result_type(x.dtype, np.float64)) for x in converted)
    diagonals, width = diagonals_of(*sides)
    check_right_side(caller, width, right)
    return diagonals, width, right


def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Tensor:
    """Solve `toeplitz(c, r) @ x = b`, from the first column or its pair with the first row."""
    diagonals, width, right = _system("solve_toeplitz", c_or_cr, b, check_finite)
    if diagonals.shape[-1] != max(2 * width - 1, 0):
        raise ValueError("solve_toeplitz needs a first column and a first row of one length")
    if right.device != "cpu":
        return pb.linalg.solve(from_diagonals(diagonals, width), right)
    x: Tensor = over_batches(levinson, [1, 2], diagonals, right)
    return x


@refuses("workers")
def matmul_toeplitz(
    c_or_cr: Any, x: Any, check_finite: bool = False, workers: int | None = None
) -> Tensor:
    """Give `toeplitz(c, r) @ x`, by the FFT."""
    diagonals, width, right = _system("matmul_toeplitz", c_or_cr, x, check_finite)

    def one(diagonals: Tensor, x: Tensor) -> Tensor:
        kernel = diagonals if x.ndim == 1 else diagonals[:, None]
        return _convolved(kernel, x, len(diagonals))[width - 1 : len(diagonals)]

    product: Tensor = over_batches(one, [1, 2], diagonals, right)
    return product


def solve_circulant(
    c: Any,
    b: Any,
    singular: str = "raise",
    tol: float | None = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Tensor:
    """Solve `circulant(c) @ x = b`. With `singular="lstsq"`, leave out the vanishing modes."""
    column, right = map(pb.atleast_1d, operands("solve_circulant", c, b))
    column, right = pb.moveaxis(column, caxis, -1), pb.moveaxis(right, baxis, -1)
    if (size := column.shape[-1]) != right.shape[-1]:
        raise ValueError(f"solve_circulant: c has length {size}, and b {right.shape[-1]}")
    if singular not in ("raise", "lstsq"):
        raise ValueError(f'solve_circulant: singular is "raise" or "lstsq", not {singular!r}')
    spectrum = pb.fft.fft(column)
    sizes = pb.abs(spectrum.detach())
    limit = sizes.max(axis=-1, keepdims=True) * size * np.finfo(float).eps if tol is None else tol
    vanishes = sizes <= limit
    if singular == "raise":
        message = "solve_circulant: the matrix is nearly singular"
        spectrum = checked(spectrum, ~vanishes, np.linalg.LinAlgError, message)
    x = pb.fft.ifft(pb.where(vanishes, 0, pb.fft.fft(right) / pb.where(vanishes, 1, spectrum)))
    return pb.moveaxis(x if right.dtype.kind == "c" else x.real, -1, outaxis)
