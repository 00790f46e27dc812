"""Matrices with a structure, built from the vectors or blocks that define them."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import tensors
from pullback_scipy.linalg._operands import check_matrices


def _joined(*vectors: Tensor) -> Tensor:
    stack = np.broadcast_shapes(*(x.shape[:-1] for x in vectors))
    return pb.concatenate([pb.broadcast_to(x, (*stack, x.shape[-1])) for x in vectors], axis=-1)


def _arranged(vector: Tensor, rows: Any, columns: Any) -> Tensor:
    """The matrix whose element `(i, j)` is `vector[rows[i] + columns[j]]`."""
    return vector[..., np.add.outer(rows, columns)]


def diagonals_of(c: Any, r: Any = None) -> tuple[Tensor, int]:
    """Give a Toeplitz matrix's diagonals, from the upper right corner down, and its width."""
    column, row = map(pb.atleast_1d, tensors(c, c if r is None else r))
    if r is None and row.dtype.kind == "c":
        row = pb.conj(row)
    return _joined(row[..., :0:-1], column), row.shape[-1]


def from_diagonals(diagonals: Tensor, width: int) -> Tensor:
    height = diagonals.shape[-1] - max(width - 1, 0)
    return _arranged(diagonals, np.arange(height), np.arange(width)[::-1])


def toeplitz(c: Any, r: Any = None) -> Tensor:
    """Give the matrix with constant diagonals whose first column is `c`, and first row `r`."""
    return from_diagonals(*diagonals_of(c, r))


def circulant(c: Any) -> Tensor:
    """Give the matrix whose columns are the rotations of `c`."""
    column = pb.atleast_1d(tensors(c)[0])
    steps = np.arange(column.shape[-1])
    return _arranged(column, steps, -steps)


def hankel(c: Any, r: Any = None) -> Tensor:
    """Give the matrix with constant antidiagonals whose first column is `c`, and last row `r`."""
    column, row = map(pb.atleast_1d, tensors(c, c if r is None else r))
    if column.ndim > 1 or row.ndim > 1:  # SciPy flattens them up to 1.18, and takes a batch after
        raise ValueError("hankel takes vectors. Flatten them, or for a batch use pb.vmap.")
    row = pb.zeros_like(row) if r is None else row
    return _arranged(_joined(column, row[1:]), np.arange(len(column)), np.arange(len(row)))


def convolution_matrix(a: Any, n: int, mode: str = "full") -> Tensor:
    """Give the matrix whose product with a vector `v` of length `n` is `convolve(a, v, mode)`."""
    kernel = pb.atleast_1d(tensors(a)[0])
    if n <= 0 or not (length := kernel.shape[-1]):
        raise ValueError("convolution_matrix needs a positive n, and at least one element in a")
    overlap = min(n, length) - 1
    trims = {"full": (0, 0), "valid": (overlap, overlap), "same": (overlap // 2, -(-overlap // 2))}
    if mode not in trims:
        raise ValueError(f"convolution_matrix: mode must be one of {(*trims,)}, not {mode!r}")
    full = from_diagonals(pb.pad(kernel, [(0, 0)] * (kernel.ndim - 1) + [(n - 1, n - 1)]), n)
    return full[..., trims[mode][0] : full.shape[-2] - trims[mode][1], :]


def _with_subdiagonal(first_row: Tensor, below: Any) -> Tensor:
    size = first_row.shape[-1]
    stack = np.broadcast_shapes(first_row.shape[:-1], np.shape(below)[:-1])
    dtype = pb.result_type(first_row, below)
    matrix = pb.zeros((*stack, size, size), dtype, device=first_row.device)
    matrix[..., 0, :] = first_row
    matrix[..., np.arange(1, size), np.arange(size - 1)] = below
    return matrix


def companion(a: Any) -> Tensor:
    """Give the matrix whose eigenvalues are the roots of the polynomial with these coefficients."""
    coefficients = pb.atleast_1d(tensors(a)[0])
    if coefficients.shape[-1] < 2:
        raise ValueError("companion needs at least two coefficients")
    first, message = coefficients[..., :1], "companion: the first coefficient must not be zero"
    first = checked(first, first != 0, ValueError, message)
    return _with_subdiagonal(-coefficients[..., 1:] / first, 1)


def leslie(f: Any, s: Any) -> Tensor:
    """Give the matrix of a population's growth, from its fecundities and survival rates."""
    fecundity, survival = map(pb.atleast_1d, tensors(f, s))
    if not 0 < survival.shape[-1] == fecundity.shape[-1] - 1:
        raise ValueError("leslie: s must have one element less than f, and at least one")
    return _with_subdiagonal(fecundity, survival)


def fiedler(a: Any) -> Tensor:
    """Give the matrix of the distances `abs(a[i] - a[j])`."""
    points = pb.atleast_1d(tensors(a)[0])
    return pb.abs(points[..., :, None] - points[..., None, :])


def block_diag(*arrs: Any) -> Tensor:
    """Give the matrix with these blocks along its diagonal."""
    blocks = [pb.atleast_2d(block) for block in tensors(*(arrs or ([],)))]
    stack = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    corners = np.cumsum([(0, 0), *(block.shape[-2:] for block in blocks)], axis=0).tolist()
    matrix = pb.zeros((*stack, *corners[-1]), pb.result_type(*blocks), device=blocks[0].device)
    for block, start, stop in zip(blocks, corners, corners[1:], strict=False):
        matrix[..., start[0] : stop[0], start[1] : stop[1]] = block
    return matrix


def diagsvd(s: Any, M: int, N: int) -> Tensor:
    """Give the `M` by `N` matrix with singular values on its diagonal."""
    (values,) = tensors(s)
    if values.shape[-1:] != (min(M, N),):
        raise ValueError(f"diagsvd needs {min(M, N)} singular values, not shape {values.shape}")
    matrix = pb.zeros((*values.shape[:-1], M, N), values.dtype, device=values.device)
    matrix[..., np.arange(min(M, N)), np.arange(min(M, N))] = values
    return matrix


def khatri_rao(a: Any, b: Any) -> Tensor:
    """Give the Kronecker product of each column of `a` with the same column of `b`."""
    left, right = tensors(a, b)
    check_matrices("khatri_rao", left, right, square=False)
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(f"khatri_rao needs as many columns in {left.shape} as in {right.shape}")
    products = left[..., :, None, :] * right[..., None, :, :]
    *stack, outer, inner, width = products.shape
    return products.reshape(*stack, outer * inner, width)
