"""Sparse matrices whose stored values are a tensor."""

from __future__ import annotations

import copy
import operator
from typing import Any

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, check_system, on_cpu, scipy


class SparseMatrix:
    """A matrix with `values[k]` at `(rows[k], columns[k])`. Entries at one position add up.

    `a @ x` and `a.T @ x` take a dense vector or matrix, on the device of the values.
    """

    def __init__(self, values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> None:
        self.values = pb.asarray(values)
        height, width = map(operator.index, shape)
        self.shape = (height, width)
        self.rows = _positions("rows", rows, height, self.values.shape)
        self.columns = _positions("columns", columns, width, self.values.shape)
        self._factors = Factors(self.rows, self.columns, self.shape)

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseMatrix:
        """Copy a SciPy sparse matrix. Its values are in the order of `matrix.tocoo()`."""
        entries = scipy("sparse").coo_array(matrix)
        return cls(entries.data, entries.row, entries.col, entries.shape)

    def with_values(self, values: Any) -> SparseMatrix:
        """Give a matrix with other values at the same positions."""
        other = copy.copy(self)
        other.values = pb.asarray(values)
        if other.values.shape != self.values.shape:
            raise ValueError(
                f"with_values needs shape {self.values.shape}, not {other.values.shape}"
            )
        other._factors = Factors(self.rows, self.columns, self.shape)
        return other

    def to_scipy(self) -> Any:
        """Give a `scipy.sparse.csr_array`, through which no gradient flows."""
        entries = (self.values.numpy(), (self.rows, self.columns))
        return scipy("sparse").csr_array(entries, shape=self.shape)

    def toarray(self) -> pb.Tensor:
        """Give the dense tensor."""
        dense = pb.zeros(self.shape, self.values.dtype, device=self.values.device)
        pb.add.at(dense, (self.rows, self.columns), self.values)
        return dense

    @property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self.values, self.columns, self.rows, (self.shape[1], self.shape[0]))

    def __matmul__(self, other: Any) -> pb.Tensor:
        with pb.device(self.values.device):
            x = pb.asarray(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"a sparse matrix of shape {self.shape} cannot multiply {x.shape}")
        terms = (self.values if x.ndim == 1 else self.values[:, None]) * x[self.columns]
        product = pb.zeros((self.shape[0], *x.shape[1:]), terms.dtype, device=terms.device)
        pb.add.at(product, self.rows, terms)
        return product

    def __repr__(self) -> str:
        return f"<SparseMatrix of shape {self.shape} with {self.values.size} stored values>"


def _positions(name: str, given: Any, bound: int, shape: tuple[int, ...]) -> Array:
    positions = np.asarray(given)
    if positions.size and positions.dtype.kind not in "iu":
        raise TypeError(f"SparseMatrix: {name} must be integers, not {positions.dtype}")
    if len(shape) != 1 or positions.shape != shape:
        raise ValueError(
            f"SparseMatrix: values and {name} must be vectors of one length, but their shapes are "
            f"{shape} and {positions.shape}"
        )
    if positions.size and not 0 <= positions.min() <= positions.max() < bound:
        raise ValueError(f"SparseMatrix: {name} must be at least 0 and less than {bound}")
    positions = positions.astype(np.intp)
    positions.flags.writeable = False
    return positions


class Factors:
    """The LU factors of the values last seen, which a solve shares with all its derivatives."""

    def __init__(self, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self._shape = rows, columns, shape
        self._last: tuple[Array, Any] | None = None

    def of(self, values: Array) -> Any:
        last = self._last  # the values differ after a write, and for each example of a batch
        if last is None or last[0].dtype != values.dtype or not np.array_equal(last[0], values):
            last = self._last = values.copy(), self._factorise(values)
        return last[1]

    def _factorise(self, values: Array) -> Any:
        if not np.isfinite(values).all():
            raise np.linalg.LinAlgError("spsolve: the matrix holds NaN or infinity")
        matrix = scipy("sparse").csc_array((values, (self.rows, self.columns)), shape=self._shape)
        try:
            return scipy("sparse.linalg").splu(matrix)
        except RuntimeError as error:
            raise np.linalg.LinAlgError(f"spsolve: {error}") from None


@pb.op(name="scipy.spsolve", pure=True, holomorphic=True)
def solve(values: Array, b: Array, *, factors: Factors, transposed: bool) -> Any:
    dtype = np.result_type(values, b, np.float32)
    lu = factors.of(values.astype(dtype, copy=False))
    return lu.solve(b.astype(dtype, copy=False), "T" if transposed else "N")


@solve.backward
def _(
    g: pb.Tensor, out: pb.Tensor, values: pb.Tensor, *, factors: Factors, transposed: bool
) -> Any:
    for_b = solve(values, g, factors=factors, transposed=not transposed)
    left, right = (out, -for_b) if transposed else (-for_b, out)
    for_values = left[factors.rows] * right[factors.columns]
    return for_values if g.ndim == 1 else for_values.sum(axis=1), for_b


def spsolve(a: Any, b: Any) -> pb.Tensor:
    """Solve `a @ x = b` for a `SparseMatrix` or a SciPy sparse matrix, and a dense `b`.

    Derivatives, and later solves with the same `SparseMatrix`, reuse the LU factors.
    """
    if scipy("sparse").issparse(a):
        with pb.device("cpu"):
            a = SparseMatrix.from_scipy(a)
    if not isinstance(a, SparseMatrix):
        raise TypeError("spsolve needs a sparse matrix. For a dense one, use pb.linalg.solve.")
    values, right = on_cpu("spsolve", a.values), on_cpu("spsolve", b)
    check_system("spsolve", a.shape, right.shape)
    result: pb.Tensor = solve(values, right, factors=a._factors, transposed=False)
    return result
