"""Sparse matrices whose stored values are a tensor."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, check_system, on_cpu, scipy
from pullback_scipy._factors import Factors, solve


class SparseMatrix:
    """A matrix with `values[k]` at `(rows[k], columns[k])`. Entries at one position add up.

    `a @ x` and `x @ a` take a dense vector or matrix on the device of the values, or another
    `SparseMatrix`. `a + b`, `a - b` and a scalar times `a` are sparse.
    """

    __array_ufunc__ = None  # so that arrays and tensors leave `x @ a` to this class

    def __init__(self, values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> None:
        self.values = pb.asarray(values)
        height, width = map(operator.index, shape)
        self.shape = (height, width)
        self.rows = _positions("rows", rows, height, self.values.shape)
        self.columns = _positions("columns", columns, width, self.values.shape)
        self._factors = Factors(self.rows, self.columns, self.shape)
        self._is_transposed = False  # with respect to its factors

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseMatrix:
        """Copy a SciPy sparse matrix. Its values are in the order of `matrix.tocoo()`."""
        entries = scipy("sparse").coo_array(matrix)
        return cls(entries.data, entries.row, entries.col, entries.shape)

    def with_values(self, values: Any) -> SparseMatrix:
        """Give a matrix with other values at the same positions."""
        other = copy.copy(self)
        other.values = pb.asarray(values)
        if other.values.shape != self.rows.shape:
            raise ValueError(f"with_values needs shape {self.rows.shape}, not {other.values.shape}")
        other._factors, other._is_transposed = Factors(self.rows, self.columns, self.shape), False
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
        """The transpose, which shares this matrix's values and factors."""
        other = copy.copy(self)
        other.rows, other.columns, other.shape = self.columns, self.rows, self.shape[::-1]
        other._is_transposed = not self._is_transposed
        return other

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            raise TypeError("a SparseMatrix adds to another. Use from_scipy, or toarray().")
        if other.shape != self.shape:
            raise ValueError(f"sparse matrices of shapes {self.shape} and {other.shape} do not add")
        return SparseMatrix(
            pb.concatenate([self.values, other.values]),
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.columns, other.columns]),
            self.shape,
        )

    def __neg__(self) -> SparseMatrix:
        return self.with_values(-self.values)

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        return self + -other

    def __mul__(self, scalar: Any) -> SparseMatrix:
        if isinstance(scalar, SparseMatrix) or np.ndim(scalar):
            raise TypeError("* multiplies a SparseMatrix by a scalar. For a product, use @.")
        return self.with_values(self.values * scalar)

    __rmul__ = __mul__

    @overload
    def __matmul__(self, other: SparseMatrix) -> SparseMatrix: ...
    @overload
    def __matmul__(self, other: pb.Tensor | Array | Sequence[Any]) -> pb.Tensor: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseMatrix):
            return self._times_sparse(other)
        x = self._dense(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"a sparse matrix of shape {self.shape} cannot multiply {x.shape}")
        terms = (self.values if x.ndim == 1 else self.values[:, None]) * x[self.columns]
        product = pb.zeros((self.shape[0], *x.shape[1:]), terms.dtype, device=terms.device)
        pb.add.at(product, self.rows, terms)
        return product

    def __rmatmul__(self, other: Any) -> pb.Tensor:
        x = self._dense(other)
        if x.ndim not in (1, 2) or x.shape[-1] != self.shape[0]:
            raise ValueError(f"{x.shape} cannot multiply a sparse matrix of shape {self.shape}")
        return (self.T @ x.T).T

    def _dense(self, other: Any) -> pb.Tensor:
        with pb.device(self.values.device):
            return pb.asarray(other)

    def _times_sparse(self, other: SparseMatrix) -> SparseMatrix:
        """Store a product for each pair of entries that meet."""
        if self.shape[1] != other.shape[0]:
            raise ValueError(f"a sparse matrix of shape {self.shape} cannot multiply {other.shape}")
        inner = self.shape[1]
        left, right = (_one_hot(self.columns, inner) @ _one_hot(other.rows, inner).T).tocoo().coords
        values, shape = self.values[left] * other.values[right], (self.shape[0], other.shape[1])
        return SparseMatrix(values, self.rows[left], other.columns[right], shape)

    def __repr__(self) -> str:
        return f"<SparseMatrix of shape {self.shape} with {self.values.size} stored values>"


def _one_hot(positions: Array, size: int) -> Any:
    entries = np.ones(len(positions), bool), (np.arange(len(positions)), positions)
    return scipy("sparse").csr_array(entries, shape=(len(positions), size))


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


def spsolve(a: Any, b: Any) -> pb.Tensor:
    """Solve `a @ x = b` for a `SparseMatrix` or a SciPy sparse matrix, and a dense `b`.

    Derivatives, and later solves with the same `SparseMatrix` or its `T`, reuse the LU factors.
    """
    if scipy("sparse").issparse(a):
        with pb.device("cpu"):
            a = SparseMatrix.from_scipy(a)
    if not isinstance(a, SparseMatrix):
        raise TypeError("spsolve needs a sparse matrix. For a dense one, use pb.linalg.solve.")
    values, right = on_cpu("spsolve", a.values), on_cpu("spsolve", b)
    check_system("spsolve", a.shape, right.shape)
    return solve(values, right, factors=a._factors, transposed=a._is_transposed)
