"""SciPy's sparse classes. Each is a format, in the family of the arrays or of the matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, dense_tensor, scipy
from pullback_scipy._pattern import Pattern, identity_entries, sides_of
from pullback_scipy.sparse._base import Sparse, as_sparse, issparse
from pullback_scipy.sparse._entries import Entries, host_indices, known


def _is_shape(given: Any) -> bool:
    return isinstance(given, tuple) and all(isinstance(n, int | np.integer) for n in given)


def _may_be_zero(values: Tensor) -> bool:
    try:
        return bool((values == 0).any())
    except pb.errors.TrackingError:  # it is mapped
        return True


def from_numbered(values: Tensor, numbered: Any) -> Entries:
    """Give the entries of a SciPy matrix that holds, from 1, the number of each value."""
    entries = numbered.tocoo()
    pattern = Pattern(entries.row, entries.col, entries.shape)
    return Entries(values[entries.data.astype(np.intp) - 1], pattern)


class _Constructed(Sparse):
    """Takes what SciPy's classes do. SciPy checks the indices, on a matrix of the same pattern."""

    def __init__(self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> None:
        if _is_shape(arg1):
            self._is_vector = len(arg1) == 1
            nothing = np.zeros(0, np.intp)
            sides = sides_of(scipy("sparse").coo_array(arg1).shape)
            entries = Entries(pb.zeros(0, dtype), Pattern(nothing, nothing, sides))
        elif isinstance(arg1, tuple):
            entries = self._from_parts(pb.asarray(arg1[0], dtype), *arg1[1:], shape=shape)
        else:
            given = arg1 if issparse(arg1) else dense_tensor(arg1)
            source = as_sparse(given).asformat(self.format)
            entries = (source if dtype is None else source.astype(dtype, copy=False))._settled()
            self._is_vector = len(given.shape) == 1 and not self._is_matrix
        self._hold(entries.values.copy() if copy else entries.values, entries.pattern)
        if shape is not None and tuple(shape) != self.shape:
            raise ValueError(f"{type(self).__name__}: the shape is {self.shape}, and not {shape}")

    def _from_parts(self, values: Tensor, *parts: Any, shape: Any) -> Entries:
        raise TypeError(f"{type(self).__name__} takes a shape or a matrix. Convert a coo_array.")

    def _from_triplets(self, values: Tensor, places: Any, shape: Any) -> Entries:
        indices = tuple(np.asarray(host_indices(x)) for x in host_indices(places))
        marks = scipy("sparse").coo_array((np.zeros(values.shape, bool), indices), shape=shape)
        if marks.ndim > 2 or (marks.ndim == 1 and self._is_matrix):
            raise ValueError(f"a {type(self).__name__} of tensors cannot have {marks.ndim} axes")
        self._is_vector = marks.ndim == 1
        sides = sides_of(marks.shape)
        return Entries(values, Pattern(marks.row.astype(np.intp), marks.col.astype(np.intp), sides))


class _Valued(_Constructed):
    """A format whose `data` is the vector of its values."""

    @property
    def data(self) -> Tensor:
        """The stored values. A write to them, or a new vector, changes the matrix."""
        values = self.values
        if len(values) == math.prod(self.shape) and known(values) is None and _may_be_zero(values):
            raise pb.errors.TrackingError(
                "this matrix stores every element, since a zero may have a gradient, so its `data` "
                "would hold zeros that SciPy's does not. Make it from the entries that you mean, "
                "as (dense[mask], np.nonzero(mask)), or take `values`, which has the zeros."
            )
        return values

    @data.setter
    def data(self, values: Any) -> None:
        self.values = self.with_values(values).values


class _Coo(_Valued):
    format = "coo"

    def _from_parts(self, values: Tensor, *parts: Any, shape: Any) -> Entries:
        if len(parts) != 1:
            raise TypeError(f"{type(self).__name__} takes the pair (data, (rows, columns))")
        return self._from_triplets(values, parts[0], shape)

    @property
    def row(self) -> Array:
        """The row of each value."""
        return self.rows

    @property
    def col(self) -> Array:
        """The column of each value."""
        return self.columns

    @property
    def coords(self) -> tuple[Array, ...]:
        """The position of each value along each axis."""
        return (self.rows, self.columns)[self._is_vector :]


class _Compressed(_Valued):
    def _from_parts(self, values: Tensor, *parts: Any, shape: Any) -> Entries:
        if len(parts) == 1:
            entries = self._from_triplets(values.copy(), parts[0], shape)
            return entries.sorted(by_columns=self._by_columns)
        arrays = np.zeros(values.shape, bool), *(np.array(host_indices(x)) for x in parts)
        marks = getattr(scipy("sparse"), f"{self.format}_array")(arrays, shape=shape)
        marks.check_format()
        self._is_vector, entries = marks.ndim == 1, marks.tocoo()
        pattern = Pattern(entries.row, entries.col, sides_of(marks.shape))
        return Entries(values if len(values) == len(pattern) else values[: len(pattern)], pattern)

    @property
    def _lines(self) -> Pattern:
        return self._pattern.T if self._by_columns else self._pattern

    @property
    def indices(self) -> Array:
        """The position of each value within its row, or in CSC its column."""
        return self._lines.columns

    @property
    def indptr(self) -> Array:
        """Where in `data` each row starts, or in CSC each column."""
        return self._lines.pointers.copy()


class _Csr(_Compressed):
    format = "csr"


class _Csc(_Compressed):
    format, _by_columns = "csc", True


class _Dia(_Constructed):
    format = "dia"

    def _from_parts(self, values: Tensor, *parts: Any, shape: Any) -> Entries:
        numbers = np.arange(1, values.size + 1).reshape(values.shape)
        numbered = scipy("sparse").dia_array((numbers, *map(host_indices, parts)), shape=shape)
        return from_numbered(values.ravel(), numbered.tocsr()).sorted().pruned()


class _Filled(_Constructed):
    """A format that is made empty, and then filled."""

    always = True
    """Has `pb.adopt` use this class even for constants, since a tensor may be written later."""


class _Lil(_Filled):
    format = "lil"


class _Dok(_Filled):
    format = "dok"


class sparray(Sparse):
    """The family in which `*` and `**` work element by element, and an index may drop an axis."""

    _is_matrix = False

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other)

    __rmul__ = __mul__

    def __pow__(self, n: Any) -> Sparse:
        return self.power(n)


class spmatrix(Sparse):
    """The family in which `*` and `**` are matrix products, and every result has two axes."""

    _is_matrix = True

    def __mul__(self, other: Any) -> Any:
        return self.dot(other)

    def __rmul__(self, other: Any) -> Any:
        return (
            self.multiply(other)
            if not issparse(other) and not np.ndim(other)
            else self.__rmatmul__(other)
        )

    def __pow__(self, power: int) -> Sparse:
        return matrix_power(self, power)

    def getrow(self, i: int) -> Any:
        """Give a row, as a matrix."""
        return self.tocsr()[i]  # type: ignore[attr-defined]

    def getcol(self, j: int) -> Any:
        """Give a column, as a matrix."""
        return self.asformat(self._result_format)[:, j]

    def getH(self) -> Sparse:
        """Give the conjugate transpose."""
        return self.conj().T

    def getformat(self) -> str:
        """Give the format's name."""
        return self.format

    def get_shape(self) -> tuple[int, ...]:
        """Give the shape."""
        return self.shape

    def asfptype(self) -> Sparse:
        """Give the matrix with a floating dtype."""
        return self.astype(np.result_type(self.dtype, np.float32), copy=False)


def matrix_power(A: Any, power: int) -> Sparse:
    """Raise a square sparse matrix to a whole power that is not negative."""
    matrix = as_sparse(A)
    if matrix.shape != matrix.shape[::-1] or matrix.ndim != 2:
        raise TypeError(f"matrix_power needs a square matrix, not shape {matrix.shape}")
    if power != int(power) or power < 0:
        raise ValueError(f"matrix_power needs a whole power that is not negative, not {power}")
    if not power:
        return matrix._like(Entries(*identity_entries(matrix.shape[0], matrix.values)), "csr")
    found = matrix.copy()
    for bit in f"{int(power):b}"[1:]:
        found = found @ found
        found = found @ matrix if bit == "1" else found
    return found


class coo_array(_Coo, sparray):
    """A sparse array from `(data, (rows, columns))`. Entries at one place add up."""


class coo_matrix(_Coo, spmatrix):
    """A sparse matrix from `(data, (rows, columns))`. Entries at one place add up."""


class csr_array(_Csr, sparray):
    """A sparse array in rows, from `(data, (rows, columns))` or `(data, indices, indptr)`."""


class csr_matrix(_Csr, spmatrix):
    """A sparse matrix in rows, from `(data, (rows, columns))` or `(data, indices, indptr)`."""


class csc_array(_Csc, sparray):
    """A sparse array in columns, from `(data, (rows, columns))` or `(data, indices, indptr)`."""


class csc_matrix(_Csc, spmatrix):
    """A sparse matrix in columns, from `(data, (rows, columns))` or `(data, indices, indptr)`."""


class dia_array(_Dia, sparray):
    """A sparse array from `(data, offsets)`, with a row of `data` for each diagonal."""


class dia_matrix(_Dia, spmatrix):
    """A sparse matrix from `(data, offsets)`, with a row of `data` for each diagonal."""


class lil_array(_Lil, sparray):
    """A sparse array to be filled by indexing."""


class lil_matrix(_Lil, spmatrix):
    """A sparse matrix to be filled by indexing."""


class dok_array(_Dok, sparray):
    """A sparse array to be filled by indexing."""


class dok_matrix(_Dok, spmatrix):
    """A sparse matrix to be filled by indexing."""


def isspmatrix(x: Any) -> bool:
    """Tell whether it is of the family of sparse matrices, and not of the sparse arrays."""
    return x._is_matrix if isinstance(x, Sparse) else bool(scipy("sparse").isspmatrix(x))


def _format_test(format: str) -> Any:
    def test(x: Any) -> bool:
        return isspmatrix(x) and x.format == format

    test.__name__ = test.__qualname__ = f"isspmatrix_{format}"
    test.__doc__ = f"Tell whether it is a `{format}_matrix`."
    return test


isspmatrix_coo, isspmatrix_csc, isspmatrix_csr, isspmatrix_dia, isspmatrix_dok, isspmatrix_lil = (
    map(_format_test, ("coo", "csc", "csr", "dia", "dok", "lil"))
)
