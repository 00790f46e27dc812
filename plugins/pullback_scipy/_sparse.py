"""Sparse matrices whose stored values are a tensor. `pullback_scipy.sparse` builds on them."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any, Self, TypeVar, overload

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, check_system, dense_tensor, on_cpu, scipy
from pullback_scipy._factors import Factors, solve
from pullback_scipy._pattern import Pattern, product, sides_of

Kind = TypeVar("Kind", bound="SparseMatrix")


class SparseMatrix:
    """A matrix with `values[k]` at `(rows[k], columns[k])`. Entries at one position add up.

    `a @ x` and `x @ a` take a dense vector or matrix on the device of the values, or another
    `SparseMatrix`. `a + b`, `a - b` and a scalar times `a` are sparse.
    """

    __array_ufunc__ = None  # so that arrays and tensors leave `x @ a` to this class

    def __init__(self, values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> None:
        values = pb.asarray(values)
        height, width = map(operator.index, shape)
        rows = _positions("rows", rows, height, values.shape)
        columns = _positions("columns", columns, width, values.shape)
        self._hold(values, Pattern(rows, columns, (height, width)))

    def _hold(self, values: Tensor, pattern: Pattern) -> None:
        self.values, self._pattern = values, pattern
        self._factors = Factors(pattern.rows, pattern.columns, pattern.shape)
        self._is_transposed = False  # with respect to its factors

    @classmethod
    def _of(cls, values: Tensor, pattern: Pattern) -> Self:
        matrix = object.__new__(cls)
        matrix._hold(values, pattern)
        return matrix

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "rows" in state:  # as release 0.1.0 pickled it
            self._pattern = Pattern(*map(vars(self).pop, ("rows", "columns", "shape")))

    @property
    def rows(self) -> Array:
        """The row of each value."""
        return self._pattern.rows

    @property
    def columns(self) -> Array:
        """The column of each value."""
        return self._pattern.columns

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and of columns."""
        return self._pattern.shape

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseMatrix:
        """Copy a SciPy sparse matrix. Its values are in the order of `matrix.tocoo()`."""
        entries = scipy("sparse").coo_array(matrix)
        return SparseMatrix(entries.data, entries.row, entries.col, entries.shape)

    def with_values(self, values: Any) -> Self:
        """Give a matrix with other values at the same positions."""
        values = pb.asarray(values)
        if values.shape != self.rows.shape:
            raise ValueError(f"with_values needs shape {self.rows.shape}, not {values.shape}")
        return self._of(values, self._pattern)

    def to_scipy(self) -> Any:
        """Give a `scipy.sparse.csr_array`, through which no gradient flows."""
        entries = (self.values.numpy(), (self.rows, self.columns))
        return scipy("sparse").csr_array(entries, shape=self._pattern.shape)

    def toarray(self) -> Tensor:
        """Give the dense tensor."""
        dense = pb.zeros(self._pattern.shape, self.values.dtype, device=self.values.device)
        pb.add.at(dense, (self.rows, self.columns), self.values)
        return dense

    @property
    def T(self) -> SparseMatrix:
        """The transpose, which shares this matrix's values and factors."""
        return self._transposed_as(type(self))

    def _transposed_as(self, kind: type[Kind]) -> Kind:
        other = kind._of(self.values, self._pattern.T)
        other._factors, other._is_transposed = self._factors, not self._is_transposed
        return other

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            raise TypeError("a SparseMatrix adds to another. Use from_scipy, or toarray().")
        if other.shape != self.shape:
            raise ValueError(f"sparse matrices of shapes {self.shape} and {other.shape} do not add")
        rows = np.concatenate([self.rows, other.rows])
        columns = np.concatenate([self.columns, other.columns])
        values = pb.concatenate([self.values, other.values])
        return SparseMatrix._of(values, Pattern(rows, columns, self._pattern.shape))

    def __neg__(self) -> Self:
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
    def __matmul__(self, other: Tensor | Array | Sequence[Any]) -> Tensor: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseMatrix):
            return self._times_sparse(other)
        x = self._dense(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[-1]:
            raise ValueError(f"a sparse matrix of shape {self.shape} cannot multiply {x.shape}")
        return product(self.values, x, self._pattern)

    def __rmatmul__(self, other: Any) -> Tensor:
        x = self._dense(other)
        if x.ndim not in (1, 2) or x.shape[-1] != self.shape[0]:
            raise ValueError(f"{x.shape} cannot multiply a sparse matrix of shape {self.shape}")
        return product(self.values, x.T, self._pattern.T).T

    def _dense(self, other: Any) -> Tensor:
        if isinstance(other, Tensor):
            return pb.asarray(other)
        with pb.device(self.values.device):
            return dense_tensor(other)

    def _times_sparse(self, other: SparseMatrix) -> SparseMatrix:
        """Store a product for each pair of entries that meet."""
        (height, inner), (depth, width) = self._pattern.shape, other._pattern.shape
        if inner != depth:
            raise ValueError(f"a sparse matrix of shape {self.shape} cannot multiply {other.shape}")
        left, right = (_one_hot(self.columns, inner) @ _one_hot(other.rows, inner).T).tocoo().coords
        pattern = Pattern(self.rows[left], other.columns[right], (height, width))
        return SparseMatrix._of(self.values[left] * other.values[right], pattern)

    def _solve(self, caller: str, b: Any) -> Tensor:
        values, right = on_cpu(caller, self.values), on_cpu(caller, b)
        check_system(caller, self.shape, right.shape)
        return solve(values, right, factors=self._factors, transposed=self._is_transposed)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of shape {self.shape} with {self.values.size} stored values>"
        )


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
    return positions.astype(np.intp)


_seen: dict[int, tuple[list[Array], Pattern, Factors]] = {}
"""By the id of each living SciPy matrix: its shape and indices as last seen, and ours for them."""


def standing_for(matrix: Any, device: str) -> SparseMatrix:
    """Give a SciPy matrix as ours. A loop that uses it again finds its pattern and its factors."""
    stored = matrix if matrix.format in ("coo", "csc", "csr") else matrix.tocsr()
    if stored.ndim > 2:
        raise ValueError(f"a sparse array beside tensors has one or two axes, not {stored.ndim}")
    indices = stored.coords if stored.format == "coo" else (stored.indptr, stored.indices)
    state, last = [stored.shape, *indices], _seen.get(id(matrix))
    if last is None or len(state) != len(last[0]) or not all(map(np.array_equal, state, last[0])):
        if last is None:
            weakref.finalize(matrix, _seen.pop, id(matrix), None)
        entries = stored.tocoo()
        shape = sides_of(stored.shape)
        pattern = Pattern(entries.row.astype(np.intp), entries.col.astype(np.intp), shape)
        factors = Factors(pattern.rows, pattern.columns, shape)
        last = _seen[id(matrix)] = [*map(np.array, state)], pattern, factors
    with pb.device(device):
        data = stored.data if len(stored.data) == len(last[1]) else stored.data[: len(last[1])]
        ours = SparseMatrix._of(pb.asarray(data), last[1])
    ours._factors = last[2]
    return ours


def spsolve(a: Any, b: Any) -> Tensor:
    """Solve `a @ x = b` for a `SparseMatrix` or a SciPy sparse matrix, and a dense `b`.

    Derivatives, and later solves with the same matrix or its `T`, reuse the LU factors.
    """
    if scipy("sparse").issparse(a):
        a = standing_for(a, "cpu")
    if not isinstance(a, SparseMatrix):
        raise TypeError("spsolve needs a sparse matrix. For a dense one, use pb.linalg.solve.")
    return a._solve("spsolve", b)
