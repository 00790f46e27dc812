"""Building sparse matrices from diagonals, blocks and other matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._operands import device_of, tensors
from pullback_scipy._pattern import Pattern
from pullback_scipy.sparse._base import Sparse, as_sparse, class_for, issparse
from pullback_scipy.sparse._entries import Entries, host_indices
from pullback_scipy.sparse._formats import dia_matrix, from_numbered


def _made(entries: Entries, format: str, is_matrix: bool, dtype: Any = None) -> Sparse:
    if dtype is not None:
        entries = entries._replace(values=entries.values.astype(dtype))
    return class_for("coo", is_matrix)._of(*entries).asformat(format)


def _all_sparse(given: Sequence[Any]) -> tuple[list[Sparse], bool]:
    """Give matrices on one device, and whether the result is of the matrices' family."""
    device = device_of(given, default="cpu")
    matrices = [as_sparse(x, device) for x in given]
    return matrices, all(m._is_matrix for m, x in zip(matrices, given, strict=True) if issparse(x))


def _from_diagonals(
    diagonals: Any, offsets: Any, shape: Any, format: str | None, dtype: Any, is_matrix: bool
) -> Sparse:
    offsets = host_indices(offsets)
    if np.ndim(offsets):
        vectors = [pb.atleast_1d(x) for x in tensors(*diagonals)]
    else:
        vectors, offsets = [pb.atleast_1d(tensors(diagonals)[0])], [offsets]
    if any(x.ndim > 1 for x in vectors) or len(vectors) != len(offsets):
        raise ValueError("diags needs one offset for each diagonal, which is a number or a vector")
    values = pb.concatenate(vectors)
    numbers = np.split(
        np.arange(1.0, len(values) + 1), np.cumsum([len(x) for x in vectors[:-1]]).astype(int)
    )
    numbered = scipy("sparse").diags_array(numbers, offsets=offsets, shape=shape, format="csr")
    if dtype is None and values.dtype.kind not in "fc":
        dtype = np.float64
    return _made(from_numbered(values, numbered).pruned(), format or "dia", is_matrix, dtype)


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Sparse:
    """Give the sparse array with these diagonals, each a vector or a number."""
    return _from_diagonals(diagonals, offsets, shape, format, dtype, False)


def diags(
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Sparse:
    """Give the sparse matrix with these diagonals, each a vector or a number."""
    return _from_diagonals(diagonals, offsets, shape, format, dtype, True)


def spdiags(
    data: Any, diags: Any, m: Any = None, n: int | None = None, format: str | None = None
) -> Sparse:
    """Give the sparse matrix with a row of `data` on each diagonal, aligned by columns."""
    values = pb.atleast_2d(tensors(data)[0])
    shape = (values.shape[1],) * 2 if m is None and n is None else m if n is None else (m, n)
    return dia_matrix((values, diags), shape=shape).asformat(format)


def _identity(
    m: int, n: int | None, k: int, dtype: Any, format: str | None, is_matrix: bool
) -> Sparse:
    ones = as_sparse(scipy("sparse").eye_array(m, n, k=k, dtype=dtype, format="csr"))
    return _made(ones._settled(), format or "dia", is_matrix)


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: str | None = None
) -> Sparse:
    """Give the sparse array with ones on a diagonal."""
    return _identity(m, n, k, dtype, format, False)


def eye(
    m: int, n: int | None = None, k: int = 0, dtype: Any = float, format: str | None = None
) -> Sparse:
    """Give the sparse matrix with ones on a diagonal."""
    return _identity(m, n, k, dtype, format, True)


def identity(n: int, dtype: Any = "d", format: str | None = None) -> Sparse:
    """Give the sparse identity matrix."""
    return eye(n, dtype=dtype, format=format)


def kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    """Give the Kronecker product. Its format is "coo" unless you name another."""
    (left, right), is_matrix = _all_sparse([A, B])
    (height, width), inner = right._pattern.shape, left._pattern.shape
    rows = np.add.outer(left.rows * height, right.rows).ravel()
    columns = np.add.outer(left.columns * width, right.columns).ravel()
    pattern = Pattern(rows, columns, (inner[0] * height, inner[1] * width))
    values = pb.outer(left.values, right.values).ravel()
    return _made(Entries(values, pattern), format or "coo", is_matrix)


def kronsum(A: Any, B: Any, format: str | None = None) -> Sparse:
    """Give `kron(I, A) + kron(B, I)`, for square matrices."""
    (first, second), is_matrix = _all_sparse([A, B])
    if any(x.ndim != 2 or x.shape[0] != x.shape[1] for x in (first, second)):
        raise ValueError(f"kronsum needs square matrices, not {first.shape} and {second.shape}")
    with pb.device(first.values.device):
        ones = [eye(x.shape[0], dtype=x.dtype) for x in (first, second)]
    total = kron(ones[1], first) + kron(second, ones[0])
    return _made(total._settled(), format or "csr", is_matrix)


def _starts(sizes: dict[int, set[int]], count: int, what: str) -> list[int]:
    for i, found in sizes.items():
        if len(found) > 1:
            raise ValueError(
                f"the blocks in {what} {i} do not fit: they have {sorted(found)} {what}s"
            )
    return np.cumsum([0, *(min(sizes.get(i, {0})) for i in range(count))]).tolist()  # type: ignore[no-any-return]


def _from_blocks(blocks: Any, format: str | None, dtype: Any, as_array: bool = False) -> Sparse:
    grid = [list(row) if isinstance(row, list | tuple | np.ndarray) else None for row in blocks]
    if not grid or any(row is None or len(row) != len(grid[0] or ()) for row in grid):
        raise ValueError("the blocks must be a list of rows of one length")
    given = {
        (i, j): x for i, row in enumerate(grid) for j, x in enumerate(row or ()) if x is not None
    }
    matrices, is_matrix = _all_sparse([*given.values()])
    heights: dict[int, set[int]] = {}
    widths: dict[int, set[int]] = {}
    for (i, j), matrix in zip(given, matrices, strict=True):
        heights.setdefault(i, set()).add(matrix._pattern.shape[0])
        widths.setdefault(j, set()).add(matrix._pattern.shape[1])
    tops, lefts = _starts(heights, len(grid), "row"), _starts(widths, len(grid[0] or ()), "column")
    parts = [(x._settled(), tops[i], lefts[j]) for (i, j), x in zip(given, matrices, strict=True)]
    if format is None:
        formats = {x.format for x in matrices}
        is_full = len(given) == len(grid) * len(grid[0] or ())
        format = formats.pop() if is_full and formats in ({"csr"}, {"csc"}) else "coo"
    entries = Entries.joined(parts, (tops[-1], lefts[-1]))
    return _made(entries, format, is_matrix and not as_array, dtype)


def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> Sparse:
    """Give the sparse array of a grid of blocks, with None for a block of zeros."""
    return _from_blocks(blocks, format, dtype, as_array=True)


def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    """Give the sparse matrix of a grid of blocks, with None for a block of zeros."""
    return _from_blocks(blocks, format, dtype)


def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    """Join sparse matrices side by side."""
    return _from_blocks([[*blocks]], format, dtype)


def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    """Join sparse matrices one below another."""
    return _from_blocks([[block] for block in blocks], format, dtype)


def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    """Give the sparse matrix with these blocks along its diagonal."""
    matrices, is_matrix = _all_sparse([*mats])
    corners = np.cumsum([(0, 0), *(x._pattern.shape for x in matrices)], axis=0).tolist()
    parts = [(x._settled(), top, left) for x, (top, left) in zip(matrices, corners, strict=False)]
    return _made(Entries.joined(parts, (*corners[-1],)), format or "coo", is_matrix, dtype)


def _triangle(A: Any, side: Any, k: int, format: str | None) -> Sparse:
    (matrix,), is_matrix = _all_sparse([A])
    kept = matrix._settled().where(side(matrix.columns - matrix.rows, k))
    return _made(kept, format or "coo", is_matrix)


def tril(A: Any, k: int = 0, format: str | None = None) -> Sparse:
    """Give the entries on and below a diagonal."""
    return _triangle(A, np.less_equal, k, format)


def triu(A: Any, k: int = 0, format: str | None = None) -> Sparse:
    """Give the entries on and above a diagonal."""
    return _triangle(A, np.greater_equal, k, format)


def find(A: Any) -> tuple[Array, Array, Tensor]:
    """Give the rows, the columns and the values of the entries. A zero that may vary is one."""
    values, pattern = as_sparse(A)._sorted().pruned()
    narrow = scipy("sparse").get_index_dtype(maxval=max(pattern.shape))
    return pattern.rows.astype(narrow), pattern.columns.astype(narrow), values.copy()
